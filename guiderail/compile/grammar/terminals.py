"""Character classes and Lark's patterns, as lexemes and terminals."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TypeGuard

from guiderail.compile.grammar.backtracking import Backtracking, nodes_of
from guiderail.compile.grammar.readings import Language
from guiderail.compile.grammar.rules import LONG_REPEAT, Lexeme, Terminal
from guiderail.compile.memo import per_lexicon
from guiderail.compile.regex import char_term, regex_term
from guiderail.compile.regex.dialects import PYTHON
from guiderail.compile.regex.encodings import plain_encoding
from guiderail.compile.regex.parser import parse
from guiderail.compile.regex.plain import plain_term
from guiderail.compile.regex.syntax import EMPTY_TEXT, Chars, Choice, Look, Node, Repeat, Sequence
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import NOTHING, Lexicon, Term

_WIDE = 26  # a class with this many characters may start thousands of tokens
_FAR = 10**12  # any longer span counts as this long, so that nested counts cannot overflow a float
_FAR_BOUND = 99  # optional turns of a repeat, as in `{1,100}`


def character_class(ranges: list[tuple[int, int]], negated: bool, lexicon: Lexicon) -> Lexeme:
    return Lexeme(char_term(ranges, lexicon, negated=negated), negated or _is_wide(ranges))


def check_pattern(pattern: str, flags: str) -> None:
    """Refuse a malformed pattern on its own, before it is joined to others whose brackets might mend it."""
    parse(pattern, PYTHON, flags)


def width(pattern: str) -> tuple[float, float]:
    """The fewest and the most characters of a match."""
    return _span(parse(pattern, PYTHON).tree, with_looks=False)


def term_terminal(term: Term) -> Terminal:
    return Terminal(Lexeme(term, 1, True), Language.of(term))


@per_lexicon
def pattern_terminal(lexicon: Lexicon, pattern: str, backtracks: bool) -> Terminal:
    """Every text that the pattern matches whole, except that a lazy repeat ends at its first chance.

    With `backtracks`, only the texts at whose end `re.match` would stop.
    """
    caution = ""
    try:
        tree = parse(pattern, PYTHON).tree
        nodes = nodes_of(tree)
        sees_outside = tree.asserts and _looks_outside(tree, 0, 0)
        if sees_outside or any(node.lazy for node in nodes if _is_variable(node)):
            machine = Backtracking(tree, lexicon, cuts_all=backtracks)
            language, after = machine.at_start(), machine.after_characters() if sees_outside else ()
        else:
            term = regex_term(pattern, lexicon)
            if backtracks and _order_may_matter(tree):
                term, caution = _first_matches(tree, term, lexicon)
            language, after = Language.of(term), ()
    except ConstraintError as error:  # its column is in a pattern that the user never wrote
        raise ConstraintError(error.cause) from None
    if sees_outside and _span(tree)[0] == 0:
        raise ConstraintError(
            "a terminal that may be empty cannot have an anchor or a lookaround at its edge"
        )
    term = lexicon.union(language.term, *(later.term for _, later in after))
    outline = plain_term(_rewritten(tree, _outlined), plain_encoding(lexicon)) if _varies(tree) else None
    return Terminal(tree_lexeme(tree, term), language, after, sees_outside, outline, caution=caution)


def tree_lexeme(tree: Node, term: Term) -> Lexeme:
    """The lexeme for the term of a pattern."""
    weight = sum(isinstance(node, Chars) and _is_wide(node.members) for node in nodes_of(tree))
    return Lexeme(term, weight, _span(tree)[1] > LONG_REPEAT)


def _is_variable(node: Node) -> TypeGuard[Repeat]:
    return isinstance(node, Repeat) and node.least != node.most


def _varies(node: Node) -> bool:
    """Whether its matches differ in length, so that one may be the start of another."""
    least, most = _span(node, with_looks=False)
    return least != most


def _order_may_matter(tree: Node) -> bool:
    """Whether `re` might stop short of the longest match. One greedy repeat alone never does."""
    nodes = nodes_of(tree)
    has_choices = sum(map(_is_variable, nodes)) > 1 or any(isinstance(node, Choice) for node in nodes)
    return has_choices and _varies(tree)


def _first_matches(tree: Node, term: Term, lexicon: Lexicon) -> tuple[Term, str]:
    """The texts of the pattern's term at whose end `re.match` stops, and a caution if that is not known.

    Where those are all of its texts, the result is the very same term, whose masks are shared.
    """

    def matches(tree: Node, *, only_first: bool) -> Term:
        return Backtracking(tree, lexicon, cuts_all=only_first).at_start().term

    try:
        if any(map(_is_far, nodes_of(tree))):  # it is expanded only if the order matters without its bound
            loose = _rewritten(tree, _unbounded)
            if lexicon.subtract(matches(loose, only_first=False), matches(loose, only_first=True)) == NOTHING:
                return term, ""
        first = matches(tree, only_first=True)
        return term if lexicon.subtract(term, first) == NOTHING else first, ""
    except ConstraintError as error:
        return term, f"it is taken to match all that it can, where Lark may stop sooner, since {error.cause}"


def _is_far(node: Node) -> TypeGuard[Repeat]:
    return isinstance(node, Repeat) and node.most is not None and node.most - node.least >= _FAR_BOUND


def _unbounded(node: Node) -> Node:
    return Repeat(node.item, node.least, None) if _is_far(node) else node


def _outlined(node: Node) -> Node:
    """The node with no assertion and no count: `x{3,30}` becomes `x+`."""
    if isinstance(node, Repeat) and (node.most is None or node.most > 1):
        return Repeat(node.item, min(node.least, 1), None)
    return EMPTY_TEXT if isinstance(node, Look) else node


def _rewritten(node: Node, change: Callable[[Node], Node]) -> Node:
    """The tree with `change` applied to each node outside its lookarounds, the inner ones first."""
    if isinstance(node, Sequence | Choice):
        node = type(node)([_rewritten(item, change) for item in node.items])
    elif isinstance(node, Repeat):
        node = Repeat(_rewritten(node.item, change), node.least, node.most, lazy=node.lazy)
    return change(node)


def _is_wide(ranges: Iterable[tuple[int, int]]) -> bool:
    return sum(high - low + 1 for low, high in ranges) >= _WIDE


def _span(node: Node, *, with_looks: bool = True) -> tuple[float, float]:
    """The fewest characters that a match takes, and the most that it takes or looks at."""
    if isinstance(node, Look):
        return 0, _span(node.item)[1] if with_looks else 0
    if isinstance(node, Repeat):
        least, most = _span(node.item, with_looks=with_looks)
        is_endless = node.most is None or most > _FAR
        return min(least * node.least, _FAR), math.inf if is_endless else most * (node.most or 0)
    if isinstance(node, Sequence | Choice):
        leasts, mosts = zip(
            *([_span(item, with_looks=with_looks) for item in node.items] or [(0, 0)]), strict=True
        )
        return (sum(leasts), sum(mosts)) if isinstance(node, Sequence) else (min(leasts), max(mosts))
    return 1, 1


def _looks_outside(node: Node, before: float, after: float) -> bool:
    """Whether an assertion can see further than the characters that are sure to lie before and after it."""
    if not node.asserts:
        return False
    if isinstance(node, Look):
        if node.item.asserts:  # an inner one may look the other way
            return _span(node)[1] > min(before, after)
        return _span(node)[1] > (before if node.behind else after)
    if isinstance(node, Repeat):
        return _looks_outside(node.item, before, after)
    if isinstance(node, Choice):
        return any(_looks_outside(item, before, after) for item in node.items)
    assert isinstance(node, Sequence)
    after += _span(node)[0]
    for item in node.items:
        least = _span(item)[0]
        after -= least
        if _looks_outside(item, before, after):
            return True
        before += least
    return False
