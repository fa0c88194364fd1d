"""The words on edges. Text that must be written stands bare; a description stands in angle quotes."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal

from guiderail.compile.json_schema import strings
from guiderail.compile.json_schema.formats import FORMATS, format_term
from guiderail.compile.json_schema.layout import Layout
from guiderail.compile.json_schema.numbers import Numbers, Rational
from guiderail.compile.regex.charsets import CharSet, complement, from_ranges
from guiderail.compile.regex.encodings import JsonEncoding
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
    """On one line, with escapes for what cannot be seen."""
    text = text if len(text) <= longest else text[: longest - 1] + "…"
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


class Names:
    """What the front ends meant by their terms, read back from the caches of a lexicon made for one spec.

    A JSON term is always named, since its escapes and whitespace would swamp a drawing. A pattern is
    named only if it is too large to draw.
    """

    def __init__(self, lexicon: Lexicon, source: str) -> None:
        self.json: dict[Term, str] = {}
        self.patterns: dict[Term, str] = {}
        self.quoted: set[Term] = set()  # whose two quotes count as units
        self._lexicon = lexicon
        self._bodies: dict[Term, str] = {}
        cached = list(lexicon.memo.items())
        for key, term in cached:
            self._note(key, term)
        for name in FORMATS:
            if f'"{name}"' in source and (term := format_term(lexicon, name)):
                self._bodies[term] = name
        self.json.update({body: described(words) for body, words in self._bodies.items()})
        for key, value in cached:
            match key:
                case ("json string", int(body)):
                    self.quoted.add(value)
                    self.json[value] = f'"{described(self._body(body))}"'
        for _, value in cached:
            if isinstance(value, Layout):
                self._note_layout(value)

    def _note(self, key: object, term: Term) -> None:
        match key:
            case (str(pattern), JsonEncoding(), *_):
                self._bodies[term] = f"/{clipped(pattern)}/"
            case (str(pattern), _, _, _, _) | (_, str(pattern)) if isinstance(term, int):
                self.patterns[term] = described(f"/{clipped(pattern)}/")
            case (strings.of_length, int(least), most):
                bounds = f"{least} to {most}" if most is not None else f"{least} or more"
                self._bodies[term] = "text" if (least, most) == (0, None) else f"{bounds} characters"
            case (Numbers() as numbers, *_):
                self.json[term] = described(_numbers(numbers))

    def _note_layout(self, layout: Layout) -> None:
        marks = (layout.first_key, layout.colon, layout.next_string, layout.close_object)
        for mark in (*marks, layout.empty_object, layout.open_array, layout.comma, layout.close_array):
            self.json[mark] = "".join(self._lexicon.shortest(mark).decode().split())
        self.json[layout.scalar] = described("string, number, boolean or null")
        self.json[layout.types["boolean"]] = described("boolean")

    def _body(self, body: Term) -> str:
        return self._bodies.get(body) or example(self._lexicon, body)


def example(lexicon: Lexicon, term: Term) -> str:
    if not 0 < lexicon.least_units(term) <= 1000:
        return "restricted text"
    return f"such as {clipped(lexicon.shortest(term).decode(errors='replace'))}"


def _numbers(numbers: Numbers) -> str:
    low, high = numbers.minimum, numbers.maximum
    parts = [f"{'>' if numbers.exclusive_minimum else '≥'} {_decimal(low)}"] if low is not None else []
    parts += [f"{'<' if numbers.exclusive_maximum else '≤'} {_decimal(high)}"] if high is not None else []
    parts += [f"multiple of {_decimal(factor)}" for factor in sorted(numbers.multiples - {1})]
    parts += ["with exceptions"] if numbers.non_multiples or numbers.excluded else []
    return f"{'integer' if 1 in numbers.multiples else 'number'} {', '.join(parts)}".rstrip()


def _decimal(value: Rational) -> str:
    quotient = Decimal(value.numerator) / value.denominator
    return f"{quotient.normalize() if abs(quotient.adjusted()) > 20 else quotient:g}"


def _ranges(chars: CharSet) -> str:
    # Of a class such as \w, the first few scripts would say nothing.
    few = chars if len(chars) <= _MOST_RANGES else [span for span in chars if span[0] < 0x80] or chars[:2]
    shown = [
        literal(chr(low)) + ("" if low == high else ("-" if high > low + 1 else " ") + literal(chr(high)))
        for low, high in few[:_MOST_RANGES]
    ]
    return " ".join(shown) + (" …" if len(chars) > len(shown) else "")
