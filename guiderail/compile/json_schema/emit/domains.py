"""The *domain* of a place in an array with `uniqueItems`: the values that may stand there.

A domain is kept in a form from which used values can be left out. *Listed* values are written one by one,
so a used one is simply not written. *Free* strings and numbers are too many for that: they are one lexeme,
which excludes the used ones and captures the text that the model writes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Hashable, Iterator
from decimal import Decimal
from typing import NamedTuple

from guiderail.compile.json_schema.algebra.shapes import Shape, StringSet
from guiderail.compile.json_schema.document import as_word, spell_scalar
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.scalars import (
    Samples,
    decode_body,
    number_samples,
    string_body,
    string_samples,
)
from guiderail.compile.json_schema.resolve import Schema
from guiderail.compile.json_schema.terms.numbers import number_term
from guiderail.fsm.automaton.program import FAIL, RETURN, Node, Program
from guiderail.fsm.lexicon import NOTHING, Term

Read = Callable[[bytes], Hashable]  # from a captured text to the identity of its value


class Value(NamedTuple):
    identity: Hashable
    text: bytes  # of a scalar
    rule: Node = FAIL  # of an array or object

    def outline(self, program: Program, then: Node) -> Node:
        """Its part of a lazy node's outline. A scalar has none, since its bytes are counted instead."""
        return then if self.text else program.call(self.rule, then)


class _Free(NamedTuple):
    """Strings or numbers too many to list."""

    term: Term
    samples: Samples
    string: StringSet | None = None


class Domain:
    """No method raises once it is made, so it may be used inside a step."""

    def __init__(self, context: Context, schema: Schema, alike: Container[type] = (list, dict)) -> None:
        """Free arrays cannot be compared, so their identity is `list`; likewise objects and `dict`.

        Listed values of the types in `alike` take that identity too, since they may equal a free one.
        """
        lexicon, shape = context.lexicon, context.combiner.shape(schema)
        self._context = context
        self.scalars: list[Value] = []
        self.containers: list[Value] = []
        for key, value in shape.values.items():
            if isinstance(value, list | dict):
                rule = context.literal(value, RETURN)
                self.containers.append(Value(type(value) if type(value) in alike else key, b"", rule))
            else:
                self.scalars.append(Value(key, spell_scalar(value)))
        for kind, part in ((list, Shape({}, arrays=shape.arrays)), (dict, Shape({}, objects=shape.objects))):
            if part.has_alts():
                self.containers.append(Value(kind, b"", context.value_in(part, schema, RETURN)))
        free = [_Free(string_body(lexicon, alt), string_samples(lexicon, alt), alt) for alt in shape.strings]
        for number in shape.numbers:
            term = number_term(lexicon, number.numbers, canonical=True)
            free.append(_Free(term, Samples(number_samples(lexicon, term))))
        self.free = [entry for entry in free if entry.term != NOTHING]
        self.only_strings = not (shape.numbers or self.containers) and all(
            type(key) is str for key in shape.values
        )

    def unused(self, taken: Container[Hashable]) -> Iterator[Value]:
        """The values that are not taken, scalars first. Add each to `taken` before asking for the next."""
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
        program = self._context.program
        if not then:
            return FAIL
        return (
            program.text(value.text[quote_is_open:], then) if value.text else program.call(value.rule, then)
        )

    def capture(
        self, excluded: Collection[Hashable], follow: Callable[[Read], Node], *, quote_is_open: bool = False
    ) -> Node:
        """A free value that is not excluded, and what `follow` makes to come after it."""
        program, node = self._context.program, FAIL
        for term, samples, string in self.free:
            if next(samples.avoiding(excluded), None) is None:
                continue
            if string is None:
                words = sorted(spell_scalar(value) for value in excluded if isinstance(value, int | Decimal))
                branch = program.limited(term, follow(_read_number), excluded=words, capture=True)
            else:
                words = sorted(
                    as_word(value) for value in {*excluded, *string.excluded} if isinstance(value, str)
                )
                closing = program.text(b'"', follow(decode_body))
                branch = program.limited(term, closing, most_units=string.most, excluded=words, capture=True)
                branch = branch if quote_is_open else program.text(b'"', branch)
            node = program.fork(node, branch)
        return node

    def _is_free(self, scalar: Hashable) -> bool:
        if not isinstance(scalar, str | int | Decimal):
            return False
        matches, text = self._context.lexicon.matches, spell_scalar(scalar)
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
