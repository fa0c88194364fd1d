"""From a pattern to its term: parse, rewrite the ends, lower."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from guiderail.compile.regex import anchors
from guiderail.compile.regex.charsets import complement, from_ranges
from guiderail.compile.regex.dialects import PYTHON, Dialect
from guiderail.compile.regex.encodings import Encoding
from guiderail.compile.regex.foreign import fsm_term
from guiderail.compile.regex.lookaround import TooComplex, lookaround_term
from guiderail.compile.regex.parser import parse
from guiderail.compile.regex.plain import plain_term
from guiderail.compile.regex.scanner import error_at
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon, Term

if TYPE_CHECKING:
    from guiderail.compile.char_automaton import CharAutomaton


def regex_term(pattern: str | CharAutomaton, lexicon: Lexicon, *, flags: Iterable[str] = "") -> Term:
    """The UTF-8 texts that a pattern in Python's syntax matches whole. It may be `NOTHING`.

    `flags` are the letters of inline flags, as a Lark terminal carries them.
    """
    encoding = Encoding.of(lexicon)
    if not isinstance(pattern, str):
        return fsm_term(pattern, encoding)
    letters = "".join(sorted(set(flags)))
    if unknown := letters.strip("aimsux"):
        raise ConstraintError(f"bad flag {unknown[0]!r}", where="regex")
    return pattern_term(pattern, encoding, PYTHON, flags=letters)


def char_term(ranges: Iterable[tuple[int, int]], lexicon: Lexicon, *, negated: bool = False) -> Term:
    """One character in UTF-8, from these inclusive ranges of code points or from outside them."""
    members = from_ranges(ranges)
    return Encoding.of(lexicon).char(complement(members) if negated else members)


def pattern_term(
    pattern: str, encoding: Encoding, dialect: Dialect, *, flags: str = "", search: bool = False
) -> Term:
    """The texts that a pattern matches whole, or anywhere with `search`."""
    memo, key = encoding.lexicon.memo, (pattern, encoding, dialect, flags, search)
    term: Term | None = memo.get(key)
    if term is None:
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
        memo[key] = term
    return term
