"""A grammar as expressions, whichever syntax it was written in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import Node, Program
from guiderail.fsm.lexicon import Term


class Place(NamedTuple):
    line: int
    column: int

    def error(self, cause: str) -> ConstraintError:
        line, column = self
        return ConstraintError(
            cause, where=f"grammar, line {line}, column {column}", line=line, column=column
        )


@dataclass(frozen=True, slots=True)
class Literal:
    data: bytes


@dataclass(frozen=True, slots=True)
class Lexeme:
    term: Term
    weight: int  # roughly, how many wide character classes it has: each costs a walk of the vocabulary
    has_loop: bool = False  # whether it holds a long repeat


@dataclass(frozen=True, slots=True)
class Tokens:
    """One token, by its id."""

    ranges: tuple[tuple[int, int], ...]  # inclusive


@dataclass(frozen=True, slots=True)
class Embedded:
    """Text that another front end writes, such as JSON of a schema."""

    lower: Callable[[Program, Node], Node]  # given the node that follows


@dataclass(frozen=True, slots=True)
class Ref:
    name: str
    place: Place = field(compare=False)


@dataclass(frozen=True, slots=True)
class Sequence:
    items: tuple[Expression, ...]


@dataclass(frozen=True, slots=True)
class Choice:
    items: tuple[Expression, ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    item: Expression
    least: int
    most: int | None


@dataclass(frozen=True, slots=True)
class Separated:
    """`item (separator item)*`, which names its item only once."""

    item: Expression
    separator: Expression


Expression = Literal | Lexeme | Tokens | Embedded | Ref | Sequence | Choice | Repeat | Separated

LONG_REPEAT = 8  # a repeat that can run past this many is treated as a loop

NOTHING = Choice(())
EMPTY_TEXT = Sequence(())


class Rule(NamedTuple):
    body: Expression
    place: Place


class Grammar(NamedTuple):
    rules: dict[str, Rule]
    start: str


def sequence(items: Iterable[Expression]) -> Expression:
    flat = [part for item in items for part in steps(item)]
    return flat[0] if len(flat) == 1 else Sequence(tuple(flat))


def choice(items: Iterable[Expression]) -> Expression:
    flat = [part for item in items for part in alternatives(item)]
    return flat[0] if len(flat) == 1 else Choice(tuple(flat))


def steps(expression: Expression) -> tuple[Expression, ...]:
    return expression.items if isinstance(expression, Sequence) else (expression,)


def alternatives(expression: Expression) -> tuple[Expression, ...]:
    return expression.items if isinstance(expression, Choice) else (expression,)


def parts(expression: Expression) -> tuple[Expression, ...]:
    if isinstance(expression, Sequence | Choice):
        return expression.items
    if isinstance(expression, Separated):
        return (expression.item, expression.separator)
    return (expression.item,) if isinstance(expression, Repeat) else ()


def references(expression: Expression) -> Iterator[Ref]:
    """Every use of a rule, from left to right."""
    pending = [expression]
    while pending:
        part = pending.pop()
        if isinstance(part, Ref):
            yield part
        else:
            pending += reversed(parts(part))
