"""Terms for the body of a JSON string, without its quotes.

Each allows every spelling of a character and counts it as one unit, so intersecting or subtracting
these terms does the same to the decoded strings.
"""

from __future__ import annotations

import re

from guiderail.compile.finishing import mark_like
from guiderail.compile.memo import per_lexicon, term_names
from guiderail.compile.regex.charsets import EVERYTHING, difference, from_text
from guiderail.compile.regex.dialects import ECMA, PYTHON
from guiderail.compile.regex.encodings import json_encoding, plain_encoding
from guiderail.compile.regex.parser import first_rust_class
from guiderail.compile.regex.scanner import error_at
from guiderail.compile.regex.terms import Bounded, pattern_term, pattern_terms
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon, Term
from guiderail.fsm.lexicon.substitution import Substitution

_RUST_SYNTAX = re.compile(r":\]|\]\]|&&|--|~~")  # a quick test, which spares most patterns a second reading


def any_string(lexicon: Lexicon) -> Term:
    return of_length(lexicon, 0, None)


@per_lexicon
def of_length(lexicon: Lexicon, least: int, most: int | None) -> Term:
    """The strings of `least` to `most` code points."""
    term = lexicon.repeat(json_encoding(lexicon).char(EVERYTHING), least, most)
    bounds = f"{least} or more" if most is None else f"{least} to {most}"
    term_names(lexicon).json[term] = "text" if (least, most) == (0, None) else f"{bounds} characters"
    return term


def matching(lexicon: Lexicon, pattern: str) -> Term:
    """The strings in which an ECMA-262 pattern matches somewhere. Errors name the column."""
    return pattern_term(lexicon, pattern, json_encoding(lexicon), ECMA, search=True)


def matching_in_python(lexicon: Lexicon, pattern: str) -> Term:
    """The strings that a pattern matches whole, as `re` reads it."""
    return pattern_term(lexicon, pattern, json_encoding(lexicon), PYTHON)


def matching_bounded(lexicon: Lexicon, pattern: str) -> tuple[Bounded, ...]:
    """The same strings as `matching`, with a bound on their length kept beside each term."""
    return pattern_terms(lexicon, pattern, json_encoding(lexicon), ECMA, search=True)


@per_lexicon
def misread_class(_: Lexicon, pattern: str) -> ConstraintError | None:
    """A warning if the pattern has a class that validators read otherwise than its author meant it."""
    index = first_rust_class(pattern) if _RUST_SYNTAX.search(pattern) else None
    cause = (
        "ECMA-262 has no POSIX classes, nested classes or set operations, "
        "so this class is read as validators read it: as a list of characters up to the first ]"
    )
    return None if index is None else error_at(pattern, index, cause)


def both(lexicon: Lexicon, first: Term, second: Term) -> Term:
    return lexicon.intersect(first, second, within=any_string(lexicon))


def without(lexicon: Lexicon, kept: Term, removed: Term) -> Term:
    return lexicon.subtract(kept, removed, within=any_string(lexicon))


def without_characters(lexicon: Lexicon, body: Term, characters: str) -> Term:
    """The strings that hold none of these characters. It is `body` itself if that never mentions one."""
    encoding, removed = json_encoding(lexicon), from_text(characters)

    def narrowed(term: Term) -> Term | None:
        members = encoding.members.get(term)
        return None if members is None else encoding.char(difference(members, removed))

    return Substitution(lexicon, narrowed, any_string(lexicon)).of(body)


@per_lexicon
def raw(lexicon: Lexicon, body: Term) -> Term:
    """The same strings as plain UTF-8, in which nothing is escaped."""
    known, char, names = json_encoding(lexicon).members, plain_encoding(lexicon).char, term_names(lexicon)
    any_text = lexicon.repeat(char(EVERYTHING), 0, None)
    term = Substitution(lexicon, lambda term: char(known[term]) if term in known else None, any_text).of(body)
    if body in names.json:
        names.plain.setdefault(term, names.json[body])
    return mark_like(lexicon, term, body)


@per_lexicon
def spelling(lexicon: Lexicon, text: str) -> Term:
    """Every spelling of one string; `NOTHING` if it holds a lone surrogate."""
    char = json_encoding(lexicon).char
    return lexicon.concat(*[char(((code, code),)) for code in map(ord, text)])
