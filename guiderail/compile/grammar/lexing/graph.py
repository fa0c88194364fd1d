"""A grammar's rules as a graph of points, and the sets of symbols that may come at each."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from guiderail.compile.grammar.rules import (
    Choice,
    Expression,
    Ref,
    Repeat,
    Separated,
    Sequence,
    Terminal,
    Use,
    parts,
    references,
)

Point = int
Symbols = int  # a set, with a bit for the number of each symbol

_MOST_UNROLLED = 4
_MOST_COPIED = 8  # steps of a rule without calls that is written out at each of its uses


class Step(NamedTuple):
    label: Expression  # a `Ref`, or else a leaf
    target: Point


class Graph:
    """Point 0 starts the whole text. With `inlines`, rules stand in place of their references where cheap."""

    def __init__(self, bodies: Mapping[str, Expression], start: str, *, inlines: bool) -> None:
        self.skips: list[list[Point]] = []  # the points that each leads to without reading
        self.steps: list[list[Step]] = []
        self.rules: dict[str, tuple[Point, Point]] = {}  # the start and the end of each that is called
        self._bodies = dict(bodies)
        uses = Counter([start, *(ref.name for body in bodies.values() for ref in references(body))])
        self._inlined = {
            name for name, body in bodies.items() if inlines and (uses[name] == 1 or _is_small(body))
        }
        self._pending: list[tuple[Expression, Point, Point]] = []
        self._call(start)
        while self._pending:
            self._add(*self._pending.pop())
        self.nullable = self._find_nullable()

    def calls(self) -> Iterator[tuple[Point, str, Point]]:
        for point, steps in enumerate(self.steps):
            yield from ((point, label.name, target) for label, target in steps if isinstance(label, Ref))

    def passes(self) -> list[tuple[Point, Point]]:
        """The pairs of points with only the empty text between them."""
        skips = [(point, target) for point, targets in enumerate(self.skips) for target in targets]
        return skips + [(point, target) for point, name, target in self.calls() if name in self.nullable]

    def firsts(self, symbols_of: Callable[[Expression], Symbols]) -> list[Symbols]:
        """For each point, the symbols that may come first before its rule ends."""
        sets = [union(symbols_of(label) for label, _ in steps) for steps in self.steps]
        entries = [(point, self.rules[name][0]) for point, name, _ in self.calls()]
        return spread(sets, self.passes() + entries)

    def follows(self, firsts: list[Symbols]) -> list[Symbols]:
        """For each point, the symbols that may come next, in its own rule or in any caller."""
        returns = [(self.rules[name][1], target) for _, name, target in self.calls()]
        return spread(list(firsts), self.passes() + returns)

    def lasts(self, symbols_of: Callable[[Expression], Symbols]) -> list[Symbols]:
        """For each point, the symbols that may have come last since its rule began."""
        sets = [0] * len(self.steps)
        for steps in self.steps:
            for label, target in steps:
                sets[target] |= symbols_of(label)
        exits = [(target, self.rules[name][1]) for _, name, target in self.calls()]
        return spread(sets, [(target, point) for point, target in self.passes()] + exits)

    def _point(self) -> Point:
        self.skips.append([])
        self.steps.append([])
        return len(self.steps) - 1

    def _call(self, name: str) -> None:
        if name not in self.rules:
            self.rules[name] = self._point(), self._point()
            self._pending.append((self._bodies[name], *self.rules[name]))

    def _add(self, expression: Expression, source: Point, target: Point) -> None:
        """Nothing is made to lead into `source` or out of `target`, which other branches may share."""
        pending = self._pending
        match expression:
            case Sequence(()) | Repeat(_, _, 0):
                self.skips[source].append(target)
            case Sequence(items):
                points = [source, *(self._point() for _ in items[1:]), target]
                pending += zip(items, points, points[1:], strict=False)
            case Choice(items):
                pending += ((item, source, target) for item in items)
            case Repeat(item, 0 | 1 as least, 1):
                self.skips[source] += [target] * (least == 0)
                pending.append((item, source, target))
            case Repeat(item, 0 | 1 as least, None):
                self.skips[source] += [target] * (least == 0)
                pending.append((Separated(item, Sequence(())), source, target))
            case Separated(item, separator):
                before, after = self._point(), self._point()
                self.skips[source].append(before)
                self.skips[after].append(target)
                pending += (item, before, after), (separator, after, before)
            case Repeat(item, least, most):
                pending.append((self._unrolled(item, least, most), source, target))
            case Ref(name) if name in self._inlined:
                pending.append((self._bodies[name], source, target))
            case _:
                self.steps[source].append(Step(expression, target))
                if isinstance(expression, Ref):
                    self._call(expression.name)

    def _unrolled(self, item: Expression, least: int, most: int | None) -> Expression:
        """Counts by halving: `x{7}` is `x (x x){3}`, and `x{0,7}` is `(x x){0,3} x?`."""
        name = f"a repeat's item {len(self._bodies)}"  # no rule's own name has a space
        self._bodies[name], once = item, Ref(name)
        twice = Sequence((once, once))
        if least != most and least > 0:
            return Sequence((Repeat(once, least, least), Repeat(once, 0, most and most - least)))
        assert most is not None
        if least == most:
            return Sequence(
                (once,) * most
                if most <= _MOST_UNROLLED
                else (*(once,) * (most % 2), Repeat(twice, most // 2, most // 2))
            )
        if most % 2 == 0 or most <= _MOST_UNROLLED:
            return Repeat(Sequence((once, Repeat(once, 0, most - 1))), 0, 1)
        return Sequence((Repeat(twice, 0, most // 2), Repeat(once, 0, 1)))

    def _find_nullable(self) -> set[str]:
        """A search forward from every rule's start, which waits at a call until that rule is seen to end."""
        ends, nullable = {end: name for name, (_, end) in self.rules.items()}, set()
        waiting: dict[str, list[Point]] = defaultdict(list)
        pending, seen = [start for start, _ in self.rules.values()], set()
        while pending:
            if (point := pending.pop()) in seen:
                continue
            seen.add(point)
            pending += self.skips[point]
            for label, target in self.steps[point]:
                if isinstance(label, Ref):
                    (pending if label.name in nullable else waiting[label.name]).append(target)
            if point in ends:
                nullable.add(ends[point])
                pending += waiting.pop(ends[point], ())
        return nullable


def _is_small(body: Expression) -> bool:
    items = parts(body) if isinstance(body, Choice | Sequence) else (body,)
    return len(items) <= _MOST_COPIED and all(
        isinstance(item, Use) and isinstance(item.symbol, Terminal) for item in items
    )


def union(sets: Iterable[Symbols]) -> Symbols:
    total = 0
    for symbols in sets:
        total |= symbols
    return total


def members(symbols: Symbols) -> Iterator[int]:
    while symbols:
        lowest = symbols & -symbols
        yield lowest.bit_length() - 1
        symbols ^= lowest


def spread(sets: list[Symbols], inclusions: Iterable[tuple[Point, Point]]) -> list[Symbols]:
    """Grow the sets until, of each pair of points, the first one's includes the second one's."""
    takers = defaultdict(list)
    for taker, giver in inclusions:
        takers[giver].append(taker)
    pending = [point for point in takers if sets[point]]
    while pending:
        giver = pending.pop()
        for taker in takers.get(giver, ()):
            if sets[giver] & ~sets[taker]:
                sets[taker] |= sets[giver]
                pending.append(taker)
    return sets
