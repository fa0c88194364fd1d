"""The values that may stand at one place, in a form that lets some of them be ruled out later."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Hashable, Iterator
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from guiderail.compile.json_schema.document import as_word, spell_scalar
from guiderail.compile.json_schema.numbers import number_term
from guiderail.compile.json_schema.scalars import (
    Samples,
    decode_body,
    number_samples,
    string_body,
    string_samples,
)
from guiderail.compile.json_schema.shapes import Schema, Shape, StringRule
from guiderail.fsm.automaton.program import FAIL, RETURN, Node
from guiderail.fsm.lexicon import NOTHING, Term

if TYPE_CHECKING:
    from guiderail.compile.json_schema.lower import Lowering

Read = Callable[[bytes], Hashable]  # from a captured text to the identity of its value


class Value(NamedTuple):
    identity: Hashable
    text: bytes  # of a scalar
    rule: Node = FAIL  # of an array or object


class _Free(NamedTuple):
    """Strings or numbers too many to list."""

    term: Term
    samples: Samples
    string: StringRule | None = None


class Pool:
    """Once it is made, nothing that a pool does raises, so it may be used inside a step."""

    def __init__(self, lowering: Lowering, schema: Schema, alike: Container[type] = (list, dict)) -> None:
        """Free arrays cannot be compared, so their identity is `list`; likewise objects and `dict`.

        Listed values of the types in `alike` take that identity too, since they may equal a free one.
        """
        lexicon, shape = lowering.lexicon, lowering.combiner.shape(schema)
        self._lowering = lowering
        self.scalars: list[Value] = []
        self.containers: list[Value] = []
        for key, value in shape.values.items():
            if isinstance(value, list | dict):
                rule = lowering.literal(value, RETURN)
                self.containers.append(Value(type(value) if type(value) in alike else key, b"", rule))
            else:
                self.scalars.append(Value(key, spell_scalar(value)))
        for kind, part in ((list, Shape({}, arrays=shape.arrays)), (dict, Shape({}, objects=shape.objects))):
            if part.has_rules():
                self.containers.append(Value(kind, b"", lowering.shape(part, schema, RETURN)))
        free = [
            _Free(string_body(lexicon, rule), string_samples(lexicon, rule), rule) for rule in shape.strings
        ]
        for number in shape.numbers:
            term = number_term(lexicon, number.numbers, canonical=True)
            free.append(_Free(term, number_samples(lexicon, term)))
        self.free = [entry for entry in free if entry.term != NOTHING]
        self.only_strings = not (shape.numbers or self.containers) and all(
            type(key) is str for key in shape.values
        )

    def unused(self, taken: Container[Hashable]) -> Iterator[Value]:
        """The values that are not taken, scalars first. Each is to be taken before the next is asked for."""
        yield from (value for value in self.scalars if value.identity not in taken)
        for free in self.free:
            yield from (Value(sample, spell_scalar(sample)) for sample in free.samples.avoiding(taken))
        yield from (value for value in self.containers if value.identity not in taken)

    def listed(self, more: Collection[Hashable] = ()) -> list[Value]:
        """The listed values, and those of `more` that are among the free ones."""
        values = {value.identity: value for value in self.scalars}
        for scalar in more:
            if self._is_free(scalar):
                values[scalar] = Value(scalar, spell_scalar(scalar))
        return [*values.values(), *self.containers]

    def write(self, value: Value, then: Node, *, quote_is_open: bool = False) -> Node:
        program = self._lowering.program
        if not then:
            return FAIL
        return (
            program.text(value.text[quote_is_open:], then) if value.text else program.call(value.rule, then)
        )

    def capture(
        self, barred: Collection[Hashable], follow: Callable[[Read], Node], *, quote_is_open: bool = False
    ) -> Node:
        """A free value that is not barred, and what `follow` makes to come after it."""
        program, node = self._lowering.program, FAIL
        for term, samples, string in self.free:
            if next(samples.avoiding(barred), None) is None:
                continue
            if string is None:
                words = sorted(spell_scalar(value) for value in barred if isinstance(value, int | Decimal))
                branch = program.limited(term, follow(_read_number), excluded=words, capture=True)
            else:
                words = sorted(
                    as_word(value) for value in {*barred, *string.excluded} if isinstance(value, str)
                )
                closing = program.text(b'"', follow(decode_body))
                branch = program.limited(term, closing, most_units=string.most, excluded=words, capture=True)
                branch = branch if quote_is_open else program.text(b'"', branch)
            node = program.fork(node, branch)
        return node

    def _is_free(self, scalar: Hashable) -> bool:
        if not isinstance(scalar, str | int | Decimal):
            return False
        matches, text = self._lowering.lexicon.matches, spell_scalar(scalar)
        if not isinstance(scalar, str):
            return any(string is None and matches(term, text) for term, _, string in self.free)
        return any(
            scalar not in string.excluded
            and (string.most is None or len(scalar) <= string.most)
            and matches(term, text[1:-1])
            for term, _, string in self.free
            if string is not None
        )


def _read_number(text: bytes) -> Decimal:
    return Decimal(text.decode())
