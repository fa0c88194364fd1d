"""The terminals that a lexer looks for after each use of a terminal.

Lark's LALR parser hands its lexer the terminals that its state can take, and that state is the one reached by
shifting the terminal before. So this builds the LR(0) states, and gives each use all that may follow any use
which shares a state with it. In `"SELECT" ["ALL"] NAME ["AS" NAME]`, "ALL" is a keyword after "SELECT" and
only a name after "AS".
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping

from guiderail.compile.grammar.lexing.graph import Graph, Point, Step, Symbols, members, spread, union
from guiderail.compile.grammar.rules import Expression, Ref, Use, mapped
from guiderail.limits import MOST_LR_STATES


def with_contexts(
    bodies: Mapping[str, Expression], start: str, symbols_of: Callable[[Expression], Symbols]
) -> dict[str, Expression]:
    """The bodies with `Use.expected` filled in. Each `Use` must be an object of its own."""
    graph = Graph(bodies, start, inlines=False)
    follows = graph.follows(graph.firsts(symbols_of))
    steps = [step for steps in graph.steps for step in steps]
    expected: dict[int, Symbols] = defaultdict(int)
    for state in _states(graph, steps):
        shifted = [steps[number] for number in members(state)]
        symbols = union(follows[target] for _, target in shifted)
        for label, _ in shifted:
            expected[id(label)] |= symbols

    def filled(part: Expression) -> Expression:
        return Use(part.symbol, part.number, expected[id(part)]) if isinstance(part, Use) else part

    return {name: mapped(body, filled) for name, body in bodies.items()}


def _states(graph: Graph, steps: list[Step]) -> Iterator[int]:
    """Each as the set of the steps that have just been taken, which all have one label."""
    keys: list[Hashable] = [
        label if isinstance(label, Ref) else getattr(label, "number", None) for label, _ in steps
    ]
    alike: dict[Hashable, int] = defaultdict(int)
    for number, key in enumerate(keys):
        alike[key] |= 1 << number
    own, count = [], 0
    for leaving in graph.steps:
        own.append((1 << len(leaving)) - 1 << count)
        count += len(leaving)
    predictions: list[tuple[Point, Point]] = [
        (point, graph.rules[name][0]) for point, name, _ in graph.calls()
    ]
    skips = [(point, target) for point, targets in enumerate(graph.skips) for target in targets]
    closures = spread(own, skips + predictions)

    states: set[int] = set()
    pending, seen = [closures[0]], {closures[0]}
    while pending:
        ahead = pending.pop()
        while ahead:
            state = ahead & alike[keys[ahead.bit_length() - 1]]
            ahead ^= state
            if state not in states:
                states.add(state)
                closure = union(closures[steps[number].target] for number in members(state))
                pending += [closure] * (closure not in seen)
                seen.add(closure)
        if len(states) > MOST_LR_STATES:
            return iter(alike.values())
    return iter(states)
