"""Takes a bound on the length of the whole text out of a pattern with assertions.

An assertion is expanded together with every count that it spans. In `(?=.{4,253}$)` before labels of up to 63
characters, that is 253 times 63 states. But `Program.limited` can count characters beside a term, at no cost.
So the pattern is rewritten as *pieces*, each a tree and a bound, whose union it is:

    (?=.*[0-9]).{8,64}        (?=.*[0-9]).{8,}     at most 64
    (?=.{1,253}$)NAME         NAME                 at most 253
    (?=.{1,253}-?$)NAME       NAME                 at most 253, and
                              (?=.+-$)NAME         at most 254

A count can go if it is in a sequence that covers the whole text and whose other items have fixed widths. Such
a sequence is the pattern itself, or the body of a lookahead that stands first and ends in `$`.
"""

from __future__ import annotations

from itertools import product, takewhile
from math import inf, prod
from typing import NamedTuple, cast

from guiderail.compile.regex.charsets import CharSet, difference, from_ranges, from_text, intersection
from guiderail.compile.regex.syntax import (
    ANY_CHAR,
    ANY_TEXT,
    EMPTY_TEXT,
    END,
    END_OF_LAST_LINE,
    START,
    Chars,
    Choice,
    Look,
    Node,
    Repeat,
    Sequence,
)

_SMALL_COUNT = 16  # up to here, a count is cheap to expand
_MOST_PIECES = 8  # every step of decoding follows each, so past this a count is expanded instead
_FINAL_NEWLINE = Repeat(Chars(from_text("\n")), 0, 1)


class Piece(NamedTuple):
    tree: Node
    most: int | None  # characters


class Cut(NamedTuple):
    looks: list[Look]  # that stand first, and see the whole text
    head: Node  # without assertions
    tail: list[Piece]  # which never look back into a head


_Way = tuple[list[Node], int | None]  # items, and the bound under which they stand for others


def pieces_of(tree: Node) -> list[Piece]:
    """Pieces whose union is `tree`, which describes the whole text. Just `tree`, if no count can go."""
    if not tree.asserts:
        return [Piece(tree, None)]
    by_bound: dict[int | None, list[Node]] = {}
    for branch, most in _split(tree):
        by_bound.setdefault(most, []).append(branch)
    if set(by_bound) <= {None} or len(by_bound) > _MOST_PIECES:
        return [Piece(tree, None)]
    return [Piece(Choice(trees) if trees[1:] else trees[0], most) for most, trees in by_bound.items()]


def bounded_tail(tree: Node) -> Cut | None:
    """Cut `tree` where a bound on the rest begins: at its start, or as in `USER@(?=.{1,253}$)NAME`."""
    if (pieces := pieces_of(tree))[0].tree is not tree:
        return Cut([], EMPTY_TEXT, pieces)
    looks, body = _looks_and_body(_flat(tree))
    head = list(takewhile(lambda item: not item.asserts, body))
    tail = Sequence(body[len(head) :])
    if not (head and tail.items and isinstance(tail.items[0], Look)) or _looks_behind(tail):
        return None
    pieces = pieces_of(tail)
    return None if pieces[0].tree is tail else Cut(looks, Sequence(head), pieces)


def _split(tree: Node) -> list[Piece]:
    if not tree.asserts:
        return [Piece(tree, None)]
    looks, body = _looks_and_body(_flat(tree))
    if not looks and len(body) == 1:
        (only,) = body
        if isinstance(only, Choice):
            return [piece for branch in only.items for piece in _split(branch)]
        if isinstance(only, Repeat) and (only.least, only.most) == (0, 1):
            return [Piece(EMPTY_TEXT, None), *_split(only.item)]
    alphabet, shortest = _alphabet(Sequence(body)), _width(Sequence(body))[0]
    parts = [_look_ways(look, alphabet, shortest) or [([look], None)] for look in looks]
    is_spanned = any(_reach(look) > _SMALL_COUNT for look in looks) or any(item.asserts for item in body[-1:])
    parts.append((is_spanned and _uncounted(body, alphabet)) or [(body, None)])
    if prod(map(len, parts)) > _MOST_PIECES:
        return [Piece(tree, None)]
    pieces = []
    for ways in product(*parts):
        whole = Sequence([item for items, _ in ways for item in items])
        most = min((most for _, most in ways if most is not None), default=None)
        pieces.append(Piece(whole if most is None else _without_counts_from(whole, most), most))
    return pieces


def _without_counts_from(node: Node, most: int) -> Node:
    """`node` for texts of at most so many characters, which can use up no count as large as that."""
    if isinstance(node, Sequence | Choice):
        items = [_without_counts_from(item, most) for item in node.items]
        return node if items == list(node.items) else type(node)(items)
    if not isinstance(node, Repeat | Look):
        return node
    item = _without_counts_from(node.item, most)
    if isinstance(node, Look):
        return node if item is node.item else Look(item, behind=node.behind, negated=node.negated)
    count = None if node.most is None or node.most >= max(most, node.least + 1) else node.most
    return node if item is node.item and count == node.most else Repeat(item, node.least, count)


def _looks_and_body(items: list[Node]) -> tuple[list[Look], list[Node]]:
    """The lookarounds at the start of the text, but for `^`, and the other items."""
    if items[:1] == [ANY_TEXT] and any(map(_is_anchored, _first_looks(items[1:]))):
        items = items[1:]  # the padding of a search, as in `(?=^.{1,9}$)`, which must be empty
    looks = _first_looks(items)
    return [look for look in looks if look is not START], items[len(looks) :]


def _first_looks(items: list[Node]) -> list[Look]:
    return cast(list[Look], list(takewhile(lambda item: isinstance(item, Look), items)))


def _is_anchored(look: Look) -> bool:
    return look is START or (not (look.behind or look.negated) and _flat(look.item)[:1] == [START])


def _look_ways(look: Look, alphabet: CharSet, shortest: int) -> list[_Way] | None:
    """What can stand for a first lookahead, if texts have `shortest` or more characters of `alphabet`."""
    if look.behind:
        return None
    items = _flat(look.item)
    items = items[1:] if items[:1] == [START] else items
    end = items.pop() if items and items[-1] in (END, END_OF_LAST_LINE) else None
    if look.negated:  # `(?!.{254})` and `(?!.{254,}$)`
        run = _run_of_any(items, alphabet)
        is_bound = run and run.least > _SMALL_COUNT and (end is None or run.most is None)
        return [([], run.least - 1)] if run and is_bound else None
    if end is None:
        return None
    ways = _uncounted([*items, _FINAL_NEWLINE] if end is END_OF_LAST_LINE else items, alphabet)
    return ways and [(_whole_text_look(items, alphabet, shortest), most) for items, most in ways]


def _whole_text_look(items: list[Node], alphabet: CharSet, shortest: int) -> list[Node]:
    """A lookahead for these items and the end. If only their least count matters, it is decided early."""
    run = _run_of_any(items, alphabet)
    if run is None:
        return [Look(Sequence([*items, END]))]
    return [Look(Repeat(ANY_CHAR, run.least, run.least))] if run.least > shortest else []


def _run_of_any(items: list[Node], alphabet: CharSet) -> Repeat | None:
    """The only item, if it repeats a class that holds the whole alphabet."""
    run = items[0] if len(items) == 1 else None
    if isinstance(run, Repeat) and isinstance(run.item, Chars) and not difference(alphabet, run.item.members):
        return run
    return None


def _uncounted(items: list[Node], alphabet: CharSet) -> list[_Way] | None:
    """The items without their largest count, once for each combination of the widths of the others."""
    counts = [
        (item.most or 0) if isinstance(item, Repeat) and item.least != item.most else 0 for item in items
    ]
    if max(counts, default=0) <= _SMALL_COUNT:
        return None
    index = counts.index(max(counts))
    run = items[index]
    assert isinstance(run, Repeat)
    forms = [_fixed_forms(item, alphabet) for item in items]
    turn, widest = _width(run.item)
    forms[index] = [[Repeat(run.item, run.least, None)]] if 0 < turn == widest else []
    if not 0 < prod(map(len, forms)) <= _MOST_PIECES:
        return None
    ways: list[_Way] = []
    for chosen in product(*forms):
        written = [item for form in chosen for item in form]
        ways.append((written, _width(Sequence(written))[0] + (counts[index] - run.least) * turn))
    return ways


def _fixed_forms(item: Node, alphabet: CharSet) -> list[list[Node]]:
    """Sequences of one width each, whose union is `item` over `alphabet`. None at all if that takes many."""
    if _is_fixed(item):
        return [[item]]
    if isinstance(item, Choice) and all(map(_is_fixed, item.items)):
        return [[branch] for branch in item.items]
    if not (isinstance(item, Repeat) and _is_fixed(item.item)) or item.most is None:
        return []
    if item.least == 0 and isinstance(item.item, Chars) and not intersection(item.item.members, alphabet):
        return [[]]
    counts = range(item.least, item.most + 1)
    return [[Repeat(item.item, n, n)] if n else [] for n in counts] if len(counts) <= _MOST_PIECES else []


def _flat(node: Node) -> list[Node]:
    return [leaf for item in node.items for leaf in _flat(item)] if isinstance(node, Sequence) else [node]


def _is_fixed(node: Node) -> bool:
    least, most = _width(node)
    return least == most


def _width(node: Node) -> tuple[int, int | None]:
    """The fewest and the most characters that a match takes."""
    if isinstance(node, Repeat):
        least, most = _width(node.item)
        return least * node.least, None if most is None or node.most is None else most * node.most
    if isinstance(node, Sequence | Choice):
        widths = list(map(_width, node.items))
        leasts, mosts = [least for least, _ in widths], [most for _, most in widths if most is not None]
        least, most = (
            (sum(leasts), sum(mosts)) if isinstance(node, Sequence) else (min(leasts), max([0, *mosts]))
        )
        return least, most if len(mosts) == len(widths) else None
    return (0, 0) if isinstance(node, Look) else (1, 1)


def _reach(look: Look) -> float:
    most = _width(look.item)[1]
    return inf if most is None else most


def _alphabet(tree: Node) -> CharSet:
    """Every character that a match may hold."""
    sets, nodes = set(), [tree]
    for node in nodes:
        if isinstance(node, Chars):
            sets.add(node.members)
        elif isinstance(node, Sequence | Choice):
            nodes += node.items
        elif isinstance(node, Repeat):
            nodes.append(node.item)
    return from_ranges(span for members in sets for span in members)


def _looks_behind(node: Node) -> bool:
    if isinstance(node, Sequence | Choice):
        return node.asserts and any(map(_looks_behind, node.items))
    if isinstance(node, Look) and node.behind:
        return True
    return isinstance(node, Repeat | Look) and _looks_behind(node.item)
