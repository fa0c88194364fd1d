"""A grammar as expressions, whichever syntax it was written in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from guiderail.compile.grammar.readings import Language
from guiderail.compile.regex.charsets import CharSet
from guiderail.errors import ConstraintError, warn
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

    def warn(self, cause: str) -> None:
        warn(str(self.error(cause)))


@dataclass(frozen=True, slots=True)
class Literal:
    data: bytes


@dataclass(frozen=True, slots=True)
class Lexeme:
    term: Term
    weight: int  # roughly, how many wide character classes it has: each costs a walk of the vocabulary
    has_loop: bool = False  # whether it holds a long repeat


@dataclass(frozen=True, slots=True)
class Terminal:
    """Lark's. Unless the grammar needs a lexer (see lexing/), it becomes its `lexeme`."""

    lexeme: Lexeme
    language: Language  # at the start of the output, and anywhere if `after` is empty
    after: tuple[tuple[CharSet, Language], ...] = ()  # by the character before, which a lookbehind sees
    sees_outside: bool = False
    outline: Term | None = None  # a superset with few states, for a pattern whose texts differ in length
    text: bytes | None = None  # if it is one string
    is_keyword: bool = False  # whether it is one string, perhaps in any case
    priority: int = 0
    is_lazy: bool = False  # llguidance's: where it matches, no other terminal does
    is_greedy: bool = True  # false for the text before a `stop`, which its lookahead alone ends
    most_tokens: int | None = None
    caution: str = ""
    place: Place = field(default=Place(1, 1), compare=False)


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
    place: Place = field(default=Place(0, 0), compare=False)


@dataclass(frozen=True, slots=True)
class Use:
    """One place at which the rules name a terminal or the like (see lexing/)."""

    symbol: Expression = field(compare=False)
    number: int  # of the symbol
    expected: int = 0  # the symbols that a lexer looks for next, as bits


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


Expression = (
    Literal | Lexeme | Terminal | Tokens | Embedded | Ref | Use | Sequence | Choice | Repeat | Separated
)

LONG_REPEAT = 8  # a repeat that can run past this many is treated as a loop

NOTHING = Choice(())
EMPTY_TEXT = Sequence(())


class Rule(NamedTuple):
    body: Expression
    place: Place


class Lexing(NamedTuple):
    """How a Lark grammar's text is cut into terminals."""

    is_greedy: bool  # whether a terminal must take all that it can
    ignored: tuple[Terminal, ...]
    reserves_keywords: bool
    ignores_at_start: bool
    ignores_at_end: bool  # and wherever else no terminal or token can come next, as before `%json`
    ignores_once: bool
    ends_output: bool  # whether nothing follows the grammar


class Grammar(NamedTuple):
    rules: dict[str, Rule]
    start: str
    lexing: Lexing | None = None  # without one, any way to cut the text will do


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


def mapped(expression: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """The expression with `change` applied to each part, the inner ones first."""
    match expression:
        case Sequence(items):
            expression = sequence(mapped(item, change) for item in items)
        case Choice(items):
            expression = choice(mapped(item, change) for item in items)
        case Repeat(item, least, most):
            expression = Repeat(mapped(item, change), least, most)
        case Separated(item, separator):
            expression = Separated(mapped(item, change), mapped(separator, change))
    return change(expression)


def references(expression: Expression) -> Iterator[Ref]:
    """Every use of a rule, from left to right."""
    pending = [expression]
    while pending:
        part = pending.pop()
        if isinstance(part, Ref):
            yield part
        else:
            pending += reversed(parts(part))
