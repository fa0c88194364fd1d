"""Terms for the body of a JSON string, without its quotes.

Each allows every spelling of a character and counts it as one unit, so intersecting or subtracting
these terms does the same to the decoded strings.
"""

from __future__ import annotations

from guiderail.compile.regex.charsets import EVERYTHING
from guiderail.compile.regex.dialects import ECMA
from guiderail.compile.regex.encodings import JsonEncoding
from guiderail.compile.regex.terms import pattern_term
from guiderail.fsm.lexicon import NOTHING, Lexicon, Term


def any_string(lexicon: Lexicon) -> Term:
    return of_length(lexicon, 0, None)


def of_length(lexicon: Lexicon, least: int, most: int | None) -> Term:
    """The strings of `least` to `most` code points."""
    key = (of_length, least, most)
    term: Term | None = lexicon.memo.get(key)
    if term is None:
        if most is not None and most < least:
            return NOTHING
        term = lexicon.memo[key] = lexicon.repeat(JsonEncoding.of(lexicon).char(EVERYTHING), least, most)
    return term


def matching(lexicon: Lexicon, pattern: str) -> Term:
    """The strings in which an ECMA-262 pattern matches somewhere. Errors name the column."""
    return pattern_term(pattern, JsonEncoding.of(lexicon), ECMA, search=True)


def both(lexicon: Lexicon, first: Term, second: Term) -> Term:
    return lexicon.intersect(first, second, within=any_string(lexicon))


def without(lexicon: Lexicon, kept: Term, barred: Term) -> Term:
    return lexicon.subtract(kept, barred, within=any_string(lexicon))


def spelling(lexicon: Lexicon, text: str) -> Term:
    """Every spelling of one string; `NOTHING` if it holds a lone surrogate."""
    key = (spelling, text)
    term: Term | None = lexicon.memo.get(key)
    if term is None:
        char = JsonEncoding.of(lexicon).char
        term = lexicon.memo[key] = lexicon.concat(*[char(((code, code),)) for code in map(ord, text)])
    return term
