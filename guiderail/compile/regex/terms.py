"""From a pattern to its term: parse, rewrite the ends, lower."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from guiderail.compile.memo import Pattern, per_lexicon
from guiderail.compile.regex import anchors
from guiderail.compile.regex.charsets import CharSet, complement, from_ranges
from guiderail.compile.regex.dialects import PYTHON, Dialect
from guiderail.compile.regex.encodings import Encoding, plain_encoding
from guiderail.compile.regex.lookaround import TooComplex, lookaround_term
from guiderail.compile.regex.parser import parse
from guiderail.compile.regex.plain import plain_term
from guiderail.compile.regex.scanner import error_at
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon, Term

# The fields of a `CharAutomaton`: the (characters, next state) of each state, and the final states.
_Automaton = tuple[Sequence[Sequence[tuple[CharSet, int]]], Sequence[int]]


def regex_term(pattern: str | _Automaton, lexicon: Lexicon, *, flags: Iterable[str] = "") -> Term:
    """The UTF-8 texts that a pattern in Python's syntax matches whole. It may be `NOTHING`.

    `flags` are the letters of inline flags, as a Lark terminal carries them.
    """
    encoding = plain_encoding(lexicon)
    if not isinstance(pattern, str):
        edges, finals = pattern
        return lexicon.automaton(
            [[(encoding.char(chars), to) for chars, to in row] for row in edges], set(finals)
        )
    letters = "".join(sorted(set(flags)))
    if unknown := letters.strip("aimsux"):
        raise ConstraintError(f"bad flag {unknown[0]!r}", where="regex")
    return pattern_term(lexicon, pattern, encoding, PYTHON, flags=letters)


def char_term(ranges: Iterable[tuple[int, int]], lexicon: Lexicon, *, negated: bool = False) -> Term:
    """One character in UTF-8, from these inclusive ranges of code points or from outside them."""
    members = from_ranges(ranges)
    return plain_encoding(lexicon).char(complement(members) if negated else members)


@per_lexicon
def pattern_term(
    lexicon: Lexicon,
    pattern: str,
    encoding: Encoding,
    dialect: Dialect,
    *,
    flags: str = "",
    search: bool = False,
) -> Term:
    """The texts that a pattern matches whole, or anywhere with `search`."""
    first_assertion = 0
    try:
        tree, first_assertion = parse(pattern, dialect, flags)
        tree = anchors.search(tree) if search else anchors.whole(tree)
        term = lookaround_term(tree, encoding) if tree.asserts else plain_term(tree, encoding)
    except TooComplex:
        cause = "the assertions from here on need too many states (Limits.assertion_steps)"
        raise error_at(pattern, first_assertion, cause) from None
    except RecursionError:  # the caller may have left little of the stack
        raise error_at(pattern, first_assertion, "groups are nested too deep") from None
    encoding.names[term] = Pattern(pattern)
    return term
