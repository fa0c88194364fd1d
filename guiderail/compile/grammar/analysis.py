"""What holds of a grammar as a whole. Nothing here recurses from rule to rule, so chains may be long."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from guiderail.compile.grammar.rules import Choice, Expression, Grammar, Ref, Repeat, parts, references


def check(grammar: Grammar) -> None:
    """Refuse an undefined rule, and a reachable one that derives no text."""
    rules = grammar.rules
    for rule in rules.values():
        for ref in references(rule.body):
            if ref.name not in rules:
                raise ref.place.error(undefined(ref.name, rules))
    bodies = {name: rule.body for name, rule in rules.items()}
    productive = productive_rules(bodies)
    for group in components(bodies, grammar.start):  # callees first, so the innermost rule is blamed
        for name in sorted(set(group) - productive, key=lambda name: rules[name].place):
            raise rules[name].place.error(f"the rule {name!r} derives no text: none of its alternatives ends")


def undefined(name: str, defined: Mapping[str, object]) -> str:
    hint = "".join(f"; did you mean {near!r}?" for near in get_close_matches(name, defined, n=1, cutoff=0.75))
    return f"{name!r} is not defined{hint}"


def components(bodies: Mapping[str, Expression], start: str) -> Iterator[list[str]]:
    """The groups of mutually recursive rules that `start` reaches, callees first (Tarjan, 1972)."""
    open_rules = [start]
    depths = {start: 0}  # the lowest index in `open_rules` that each rule is known to reach
    path = [(start, 0, references(bodies[start]))]
    while path:
        name, index, uses = path[-1]
        for use in uses:
            if use.name not in depths:
                depths[use.name] = len(open_rules)
                path.append((use.name, len(open_rules), references(bodies[use.name])))
                open_rules.append(use.name)
                break
            depths[name] = min(depths[name], depths[use.name])
        else:
            path.pop()
            if depths[name] == index:
                group = open_rules[index:]
                del open_rules[index:]
                depths.update(dict.fromkeys(group, len(bodies)))  # closed, so it lowers no other rule
                yield group
            else:
                caller = path[-1][0]
                depths[caller] = min(depths[caller], depths[name])


def productive_rules(bodies: Mapping[str, Expression]) -> set[str]:
    """The rules that derive some text, in linear time: each expression counts the parts it waits for."""
    waits: list[int] = []
    owners: list[int | str] = []  # of each expression: the one around it, or the rule whose body it is
    uses: dict[str, list[int]] = defaultdict(list)
    pending: list[tuple[Expression, int | str]] = [(body, name) for name, body in bodies.items()]
    while pending:
        expression, owner = pending.pop()
        inner = () if isinstance(expression, Repeat) and expression.least == 0 else parts(expression)
        if isinstance(expression, Ref):
            uses[expression.name].append(len(waits))
        pending += ((part, len(waits)) for part in inner)
        waits.append(1 if isinstance(expression, Ref | Choice) else len(inner))
        owners.append(owner)

    productive = set()
    ready = [index for index, count in enumerate(waits) if count == 0]
    while ready:
        owner = owners[ready.pop()]
        if isinstance(owner, str):
            productive.add(owner)
        for waiting in uses[owner] if isinstance(owner, str) else [owner]:
            waits[waiting] -= 1
            if waits[waiting] == 0:
                ready.append(waiting)
    return productive
