"""From a pattern to its term: parse, rewrite the ends, take out length bounds, lower."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from guiderail.compile.memo import Pattern, per_lexicon
from guiderail.compile.regex import anchors, syntax
from guiderail.compile.regex.charsets import CharSet, complement, from_ranges
from guiderail.compile.regex.dialects import PYTHON, Dialect
from guiderail.compile.regex.encodings import Encoding, plain_encoding
from guiderail.compile.regex.lengths import Cut, bounded_tail, pieces_of
from guiderail.compile.regex.lookaround import TooComplex, lookaround_term
from guiderail.compile.regex.parser import parse
from guiderail.compile.regex.plain import plain_term
from guiderail.compile.regex.scanner import error_at
from guiderail.compile.regex.syntax import ANY_CHAR, ANY_TEXT, Node, Repeat
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import NOTHING, Lexicon, Term

_SHORT_TRY_DIVISOR = 20  # of `Limits.assertion_steps`; see `_term`

# The fields of a `CharAutomaton`: the (characters, next state) of each state, and the final states.
AutomatonFields = tuple[Sequence[Sequence[tuple[CharSet, int]]], Sequence[int]]


class Bounded(NamedTuple):
    """The texts of a term that have at most so many characters, which `Program.limited` can count."""

    term: Term
    most: int | None


def regex_term(pattern: str | AutomatonFields, lexicon: Lexicon, *, flags: Iterable[str] = "") -> Term:
    """The UTF-8 texts that a pattern in Python's syntax matches whole. It may be `NOTHING`.

    `flags` are the letters of inline flags, as a Lark terminal carries them.
    """
    encoding = plain_encoding(lexicon)
    if not isinstance(pattern, str):
        edges, finals = pattern
        return lexicon.automaton(
            [[(encoding.char(chars), to) for chars, to in row] for row in edges], set(finals)
        )
    return pattern_term(lexicon, pattern, encoding, PYTHON, flags=_letters(flags))


def regex_terms(
    pattern: str | AutomatonFields, lexicon: Lexicon, *, flags: Iterable[str] = ""
) -> tuple[Bounded, ...]:
    """The same texts as `regex_term`, with length bounds kept beside the terms."""
    if not isinstance(pattern, str):
        return (Bounded(regex_term(pattern, lexicon), None),)
    return pattern_terms(lexicon, pattern, plain_encoding(lexicon), PYTHON, flags=_letters(flags))


def _letters(flags: Iterable[str]) -> str:
    letters = "".join(sorted(set(flags)))
    if unknown := letters.strip("aimsux"):
        raise ConstraintError(f"bad flag {unknown[0]!r}", where="regex")
    return letters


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
    """The texts that a pattern matches whole, or anywhere with `search`.

    A length bound costs a state for each length here. Where a counter can keep it, use `pattern_terms`.
    """
    with _tree_of(pattern, dialect, flags, search) as tree:
        term = _term(tree, encoding)
    encoding.names[term] = Pattern(pattern)
    return term


@per_lexicon
def pattern_terms(
    lexicon: Lexicon,
    pattern: str,
    encoding: Encoding,
    dialect: Dialect,
    *,
    flags: str = "",
    search: bool = False,
) -> tuple[Bounded, ...]:
    """The same texts as `pattern_term`, as a union of one or more terms with a length bound beside each."""
    with _tree_of(pattern, dialect, flags, search) as tree:
        terms = [Bounded(_term(piece, encoding), most) for piece, most in pieces_of(tree)]
    for term, most in terms:
        if most is None and len(terms) == 1:
            encoding.names[term] = Pattern(pattern)
        else:  # the term is only a part of this pattern, and may be the whole of another
            encoding.names.setdefault(term, Pattern(pattern))
    possible = (
        Bounded(term, most)
        for term, most in terms
        if term != NOTHING and (most is None or lexicon.least_units(term) <= most)
    )
    return tuple(possible) or (Bounded(NOTHING, None),)


@contextmanager
def _tree_of(pattern: str, dialect: Dialect, flags: str, search: bool) -> Iterator[Node]:
    """The tree for the whole text. If it proves too costly to lower, the error points into the pattern."""
    first_assertion = 0
    try:
        tree, first_assertion = parse(pattern, dialect, flags)
        yield anchors.search(tree) if search else anchors.whole(tree)
    except TooComplex:
        cause = "the assertions from here on need too many states (Limits.assertion_steps)"
        raise error_at(pattern, first_assertion, cause) from None
    except RecursionError:  # the caller may have left little of the stack
        raise error_at(pattern, first_assertion, "groups are nested too deep") from None


def _term(tree: Node, encoding: Encoding) -> Term:
    """With a length bound in it, a tree can be lowered in two ways.

    `lookaround_term` works on whole characters, but in Python. The kernels multiply a term by a count far
    faster, but have states within each character, of which a Unicode class has hundreds. So the first gets a
    short try, then comes the second, and then the first in full.
    """
    if not tree.asserts:
        return plain_term(tree, encoding)
    steps = encoding.lexicon.limits.assertion_steps
    if cut := bounded_tail(tree):
        with suppress(TooComplex):
            return lookaround_term(tree, encoding, steps // _SHORT_TRY_DIVISOR)
        with suppress(ConstraintError):  # Limits.product_terms
            return _multiplied(cut, encoding)
    return lookaround_term(tree, encoding, steps)


def _multiplied(cut: Cut, encoding: Encoding) -> Term:
    lexicon, tails = encoding.lexicon, []
    for tree, most in cut.tail:
        tail = _term(tree, encoding)
        if most is not None:
            tail = lexicon.intersect(tail, plain_term(Repeat(ANY_CHAR, 0, most), encoding))
        tails.append(tail)
    term = lexicon.concat(plain_term(cut.head, encoding), lexicon.union(*tails))
    allowed = _term(syntax.Sequence([*cut.looks, ANY_TEXT]), encoding)
    return lexicon.intersect(term, allowed, within=plain_term(ANY_TEXT, encoding))
