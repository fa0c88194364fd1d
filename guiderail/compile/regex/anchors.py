"""Rewrites the ends of a pattern, so that the usual anchors cost nothing.

The result always describes the whole text. Assertions that are not at an end stay as they are.
"""

from __future__ import annotations

from collections.abc import Callable

from guiderail.compile.regex.charsets import complement, difference, intersection
from guiderail.compile.regex.syntax import (
    ANY_TEXT,
    EMPTY_TEXT,
    END,
    END_OF_LAST_LINE,
    START,
    Chars,
    Choice,
    Node,
    Repeat,
    Sequence,
)

_FIRST, _LAST = 0, -1


def whole(tree: Node) -> Node:
    """The texts that `tree` matches from start to end."""
    return _unanchored(_unanchored(tree, _LAST), _FIRST)


def search(tree: Node) -> Node:
    """The texts in which `tree` matches somewhere."""
    tree = _trimmed(_trimmed(tree, _FIRST), _LAST)
    return _search_by_runs(tree) or _search_by_first_start(tree) or _padded(_padded(tree, _LAST), _FIRST)


def _search_by_runs(tree: Node) -> Node | None:
    """A cheaper search for a pattern that starts with a repeated class, such as `[0-9]{40}`.

    Trying a match from every digit would keep up to 40 counts under way. It is enough to count from the
    start of each run of digits.
    """
    run, *rest = tree.items if isinstance(tree, Sequence) and tree.items else [tree]
    if not (isinstance(run, Repeat) and isinstance(run.item, Chars)):
        return None
    other = Chars(complement(run.item.members))
    if rest:
        skipped, last = Repeat(run.item, 0, None), Repeat(run.item, run.least, None)
    else:  # the first run that is long enough will do
        skipped, last = Repeat(run.item, 0, run.least - 1), run
    return _padded(Sequence([Repeat(Sequence((skipped, other)), 0, None), last, *rest]), _LAST)


def _search_by_first_start(tree: Node) -> Node | None:
    """The same for one character and then a run, such as `[a-z][^.]{50}`.

    Each letter would start a count of its own. But if a later letter of a run has 50 characters after it, so
    has the first. That holds if the run ends the pattern, or has no upper bound.
    """
    match tree.items if isinstance(tree, Sequence) else ():
        case [Chars() as first, Repeat(item=Chars() as item) as run, *rest] if not rest or run.most is None:
            any_run_start = Repeat(Sequence((ANY_TEXT, Chars(complement(item.members)))), 0, 1)
            skipped = Repeat(Chars(difference(item.members, first.members)), 0, None)
            within = Sequence((any_run_start, skipped, Chars(intersection(first.members, item.members))))
            before = Sequence((ANY_TEXT, Chars(difference(first.members, item.members))))
            return _padded(Sequence([Choice((within, before)), run, *rest]), _LAST)
    return None


def _unanchored(node: Node, side: int) -> Node:
    """`node`, given that it stands at this side of the text."""
    if not node.asserts:
        return node
    if node is START if side == _FIRST else node in (END, END_OF_LAST_LINE):
        return EMPTY_TEXT
    if isinstance(node, Choice | Sequence):
        return _at_side(_unanchored, node, side)
    if isinstance(node, Repeat) and node.most == 1:
        return Repeat(_unanchored(node.item, side), node.least, 1)
    return node


def _padded(node: Node, side: int) -> Node:
    """`node` with any text at this side of it."""
    if node is (START if side == _FIRST else END):
        return EMPTY_TEXT
    if node is EMPTY_TEXT or node is ANY_TEXT:
        return ANY_TEXT
    if node.asserts and isinstance(node, Choice | Sequence):
        return _at_side(_padded, node, side)
    return Sequence((ANY_TEXT, node) if side == _FIRST else (node, ANY_TEXT))


def _at_side(rewrite: Callable[[Node, int], Node], node: Choice | Sequence, side: int) -> Node:
    """Rewrite the children that touch this side: all of a choice's, and one of a sequence's."""
    if isinstance(node, Choice):
        return Choice([rewrite(item, side) for item in node.items])
    items = list(node.items)
    items[side] = rewrite(items[side], side)
    return Sequence(items)


def _trimmed(node: Node, side: int) -> Node:
    """`node` without what padding at this side makes needless: a search for `a+b*` is one for `a`.

    This saves states, and each state may cost a walk over the vocabulary.
    """
    if isinstance(node, Repeat):
        if node.least <= 1:
            return _trimmed(node.item, side) if node.least else EMPTY_TEXT
        # Before padding, more turns change nothing. Allowing them lets a match that is further on include
        # one that started later, so that only the first need be followed.
        is_open = side == _LAST and not isinstance(node.item, Chars) and not node.item.asserts
        return Repeat(node.item, node.least, None if is_open else node.least)
    if isinstance(node, Choice):
        branches = [_trimmed(item, side) for item in node.items]
        return EMPTY_TEXT if EMPTY_TEXT in branches else Choice(branches)
    if isinstance(node, Sequence):
        inward = node.items if side == _FIRST else node.items[::-1]
        for index, item in enumerate(inward):
            if (edge := _trimmed(item, side)) is not EMPTY_TEXT:
                kept = [edge, *inward[index + 1 :]]
                return Sequence(kept if side == _FIRST else kept[::-1])
        return EMPTY_TEXT
    return node
