"""Recursion that is only a loop, rewritten as one."""

from __future__ import annotations

from collections.abc import Iterable

from guiderail.compile.grammar.rules import (
    EMPTY_TEXT,
    Expression,
    Ref,
    Repeat,
    Separated,
    alternatives,
    choice,
    sequence,
    steps,
)


def without_left_recursion(name: str, body: Expression) -> Expression:
    """`a ::= a x | y` is `y x*` (Arden's rule), and `a ::= a x a | y` is `y` separated by `x`.

    The automaton could do without either, but the second would cost it more with every operator.
    """

    def is_itself(part: Expression) -> bool:
        return isinstance(part, Ref) and part.name == name

    operands, suffixes, operators = [], [], []
    for branch in alternatives(body):
        head, *rest = steps(branch) or [EMPTY_TEXT]
        if not is_itself(head):
            operands.append(branch)
        elif rest and is_itself(rest[-1]):
            operators.append(sequence(rest[:-1]))
        else:
            suffixes.append(sequence(rest))
    operand = choice(operands)
    if suffixes:
        operand = sequence([operand, Repeat(choice(suffixes), 0, None)])
    return Separated(operand, choice(operators)) if operators else operand


def with_lists(items: Iterable[Expression]) -> list[Expression]:
    """Replace each `x (a x | b x)*` with `x` separated by `a | b`."""
    found: list[Expression] = []
    for item in items:
        if found and isinstance(item, Repeat) and (item.least, item.most) == (0, None):
            branches = list(map(steps, alternatives(item.item)))
            if branches and all(branch[-1:] == (found[-1],) for branch in branches):
                item = Separated(found.pop(), choice(sequence(branch[:-1]) for branch in branches))
        found.append(item)
    return found
