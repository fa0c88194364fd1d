"""The words on edges. Text that must be written stands bare; a description stands in angle quotes."""

from __future__ import annotations

from collections.abc import Iterable

from guiderail.compile.memo import Pattern, term_names
from guiderail.compile.regex.charsets import CharSet, complement, from_ranges
from guiderail.fsm.lexicon import Lexicon, Term
from guiderail.fsm.vocabulary import Vocabulary

_LONGEST = 40
_MOST_RANGES = 8
_SURROGATES = ((0xD800, 0xDFFF),)


def literal(text: str) -> str:
    return clipped(text).replace(" ", "␣")


def described(words: str) -> str:
    return f"‹{words}›"


def clipped(text: str, longest: int = _LONGEST) -> str:
    return printable(text if len(text) <= longest else text[: longest - 1] + "…")


def printable(text: str) -> str:
    """On one line, with escapes for what cannot be seen."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def characters(chars: CharSet) -> str:
    if len(chars) == 1 and chars[0][0] == chars[0][1]:
        return literal(chr(chars[0][0]))
    others = complement(from_ranges(chars + _SURROGATES))
    if not others:
        return described("any")
    is_negated = chars[-1][1] > 0xFFFF and len(others) <= len(chars)
    return described(f"not {_ranges(others)}" if is_negated else _ranges(chars))


def token(vocabulary: Vocabulary, token_id: int) -> str:
    names = (name for name, special in vocabulary.special_tokens.items() if special == token_id)
    name = vocabulary.decode([token_id]).decode(errors="replace") or next(names, str(token_id))
    return described(f"token {clipped(name)}")


def listed(words: Iterable[str]) -> str:
    return clipped(", ".join(f'"{word}"' for word in words), _LONGEST * 3 // 4)


def json_label(lexicon: Lexicon, term: Term) -> str | None:
    """None for a term of plain text. A JSON term is only named, since its escapes would swamp a drawing."""
    names = term_names(lexicon)
    if term in names.punctuation:
        return names.punctuation[term]
    if term in names.quoted:
        return f'"{summary(lexicon, names.quoted[term], names.json)}"'
    return summary(lexicon, term, names.json) if term in names.json else None


def summary(lexicon: Lexicon, term: Term, names: dict[Term, object]) -> str:
    """The term's name, or else an example of it."""
    name = names[term] if term in names else _example(lexicon, term)
    return described(f"/{clipped(name)}/" if isinstance(name, Pattern) else str(name))


def _example(lexicon: Lexicon, term: Term) -> str:
    if not 0 < lexicon.least_units(term) <= 1000:
        return "restricted text"
    return f"such as {clipped(lexicon.shortest(term).decode(errors='replace'))}"


def _ranges(chars: CharSet) -> str:
    # Of a class such as \w, the first few scripts would say nothing.
    few = chars if len(chars) <= _MOST_RANGES else [span for span in chars if span[0] < 0x80] or chars[:2]
    shown = [
        literal(chr(low)) + ("" if low == high else ("-" if high > low + 1 else " ") + literal(chr(high)))
        for low, high in few[:_MOST_RANGES]
    ]
    return " ".join(shown) + (" …" if len(chars) > len(shown) else "")
