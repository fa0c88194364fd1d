"""The syntax tree of a pattern.

Groups and flags are gone from it, and every anchor is a lookaround.
Nodes never change, and compare by identity.
"""

from __future__ import annotations

from collections import abc

from guiderail.compile.regex.charsets import EVERYTHING, CharSet, complement, from_text


class Node:
    __slots__ = ("asserts",)
    asserts: bool  # whether it holds a `Look`


class Chars(Node):
    """One character of a set."""

    __slots__ = ("members",)

    def __init__(self, members: CharSet) -> None:
        self.members = members
        self.asserts = False


class _Several(Node):
    __slots__ = ("items",)

    def __init__(self, items: abc.Sequence[Node]) -> None:
        self.items = items
        self.asserts = True in [item.asserts for item in items]


class Sequence(_Several):
    __slots__ = ()


class Choice(_Several):
    __slots__ = ()


class Repeat(Node):
    """`lazy` decides which match is found first, never whether there is one."""

    __slots__ = ("item", "lazy", "least", "most")

    def __init__(self, item: Node, least: int, most: int | None, *, lazy: bool = False) -> None:
        self.item = item
        self.least = least
        self.most = most
        self.lazy = lazy
        self.asserts = item.asserts


class Look(Node):
    """The empty text, where a match of `item` starts (or ends, if `behind`), or where none does."""

    __slots__ = ("behind", "item", "negated")

    def __init__(self, item: Node, *, behind: bool = False, negated: bool = False) -> None:
        self.item = item
        self.behind = behind
        self.negated = negated
        self.asserts = True


QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}  # each with its least and most

EMPTY_TEXT = Sequence(())
ANY_CHAR = Chars(EVERYTHING)
ANY_TEXT = Repeat(ANY_CHAR, 0, None)

START = Look(ANY_CHAR, behind=True, negated=True)
END = Look(ANY_CHAR, negated=True)
END_OF_LAST_LINE = Look(Sequence((Repeat(Chars(from_text("\n")), 0, 1), END)))


def line_edge(line_breaks: CharSet, *, start: bool) -> Node:
    return Look(Chars(complement(line_breaks)), behind=start, negated=True)


def word_edge(word: CharSet, *, negated: bool) -> Node:
    letter = Chars(word)
    return Choice(
        (
            Sequence((Look(letter, behind=True), Look(letter, negated=not negated))),
            Sequence((Look(letter, behind=True, negated=True), Look(letter, negated=negated))),
        )
    )
