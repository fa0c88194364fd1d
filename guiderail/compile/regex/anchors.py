"""Rewrites the ends of a pattern, so that the usual anchors cost nothing.

The result always describes the whole text. Assertions that are not at an end stay as they are.
"""

from __future__ import annotations

from guiderail.compile.regex.charsets import complement
from guiderail.compile.regex.syntax import (
    ANY_TEXT,
    END,
    END_OF_LAST_LINE,
    NO_TEXT,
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
    return _search_by_runs(tree) or _padded(_padded(tree, _LAST), _FIRST)


def _search_by_runs(tree: Node) -> Node | None:
    """The search for a pattern that starts like `[0-9]{40}`, which counts from the start of each run alone.

    Trying every start would keep as many counts under way as the run is long.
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


def _unanchored(node: Node, side: int) -> Node:
    """`node`, given that it stands at this side of the text."""
    if not node.asserts:
        return node
    if node is START if side == _FIRST else node in (END, END_OF_LAST_LINE):
        return NO_TEXT
    if isinstance(node, Choice):
        return Choice([_unanchored(item, side) for item in node.items])
    if isinstance(node, Sequence):
        items = list(node.items)
        items[side] = _unanchored(items[side], side)
        return Sequence(items)
    if isinstance(node, Repeat) and node.most == 1:
        return Repeat(_unanchored(node.item, side), node.least, 1)
    return node


def _padded(node: Node, side: int) -> Node:
    """`node` with any text at this side of it."""
    if node is (START if side == _FIRST else END):
        return NO_TEXT
    if node is NO_TEXT or node is ANY_TEXT:
        return ANY_TEXT
    if node.asserts and isinstance(node, Choice):
        return Choice([_padded(item, side) for item in node.items])
    if node.asserts and isinstance(node, Sequence):
        items = list(node.items)
        items[side] = _padded(items[side], side)
        return Sequence(items)
    return Sequence((ANY_TEXT, node) if side == _FIRST else (node, ANY_TEXT))


def _trimmed(node: Node, side: int) -> Node:
    """`node` without what padding at this side makes needless: a search for `a+b*` is one for `a`.

    This saves states, and each state may cost a walk over the vocabulary.
    """
    if isinstance(node, Repeat):
        if node.least <= 1:
            return _trimmed(node.item, side) if node.least else NO_TEXT
        return Repeat(node.item, node.least, node.least)
    if isinstance(node, Choice):
        branches = [_trimmed(item, side) for item in node.items]
        return NO_TEXT if NO_TEXT in branches else Choice(branches)
    if isinstance(node, Sequence):
        inward = node.items if side == _FIRST else node.items[::-1]
        for index, item in enumerate(inward):
            if (edge := _trimmed(item, side)) is not NO_TEXT:
                kept = [edge, *inward[index + 1 :]]
                return Sequence(kept if side == _FIRST else kept[::-1])
        return NO_TEXT
    return node
