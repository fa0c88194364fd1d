"""The *domain* of a place in an array with `uniqueItems`: the values that may stand there.

A domain is kept in a form from which used values can be left out. *Listed* values are written one by one,
so a used one is simply not written. *Free* strings and numbers are too many for that: they are one lexeme,
which excludes the used ones and captures the text that the model writes. The strings of a long `enum` count
as free, and so do its numbers, so that a state's size does not depend on their number.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from guiderail.compile.json_schema.algebra.shapes import Shape, StringSet
from guiderail.compile.json_schema.document import Json, as_word, spell_body, spell_scalar
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.scalars import (
    Samples,
    decode_body,
    is_in,
    number_samples,
    string_body,
    string_samples,
)
from guiderail.compile.json_schema.resolve import Schema
from guiderail.compile.json_schema.terms.numbers import number_term
from guiderail.fsm.automaton.program import FAIL, NO_WORDS, RETURN, Node, Program, Words
from guiderail.fsm.lexicon import NOTHING, Lexicon, Term

FEW_VALUES = 4  # listed values that are written one by one

Read = Callable[[bytes], Hashable]  # from a captured text to the identity of its value


class Value(NamedTuple):
    identity: Hashable
    text: bytes  # of a scalar
    rule: Node = FAIL  # of an array or object

    def outline(self, program: Program, then: Node) -> Node:
        """Its part of a lazy node's outline. A scalar has none, since its bytes are counted instead."""
        return then if self.text else program.call(self.rule, then)


class Excluded(NamedTuple):
    """Values that a capture may not be."""

    strings: Words = NO_WORDS
    numbers: Words = NO_WORDS


NONE_EXCLUDED = Excluded()


class _Free(NamedTuple):
    """Strings or numbers too many to list."""

    term: Term
    samples: Samples
    string: StringSet | None = None
    listed: frozenset[Hashable] = frozenset()  # all of them, if they come from an `enum`

    def has(self, lexicon: Lexicon, identity: Hashable) -> bool:
        if self.listed:
            return identity in self.listed
        if self.string is not None:
            return is_in(lexicon, identity, self.string, self.term)
        return isinstance(identity, int | Decimal) and lexicon.matches(self.term, spell_scalar(identity))


class Domain:
    """No method raises once it is made, so it may be used inside a step."""

    def __init__(self, context: Context, schema: Schema, alike: Container[type] = (list, dict)) -> None:
        """Free arrays cannot be compared, so their identity is `list`; likewise objects and `dict`.

        Listed values of the types in `alike` take that identity too, since they may equal a free one.
        """
        lexicon, shape = context.lexicon, context.shape(schema)
        self._context = context
        self.scalars: list[Value] = []
        self.containers: list[Value] = []
        free = _as_free(lexicon, shape.values, FEW_VALUES + 1)
        context.budget.spend(len(shape.values))
        for key, value in shape.values.items():
            if isinstance(value, list | dict):
                rule = context.literal(value, RETURN)
                self.containers.append(Value(type(value) if type(value) in alike else key, b"", rule))
            elif not any(key in entry.listed for entry in free):
                self.scalars.append(Value(key, spell_scalar(value)))
        for container, part in (
            (list, Shape({}, arrays=shape.arrays)),
            (dict, Shape({}, objects=shape.objects)),
        ):
            if part.has_alts():
                self.containers.append(Value(container, b"", context.value_in(part, schema, RETURN)))
        self._has_free_strings = bool(shape.strings)
        free += [_Free(string_body(lexicon, alt), string_samples(lexicon, alt), alt) for alt in shape.strings]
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

    def distinct_scalars(self) -> Iterator[Value]:
        taken: set[Hashable] = set()
        for value in self.unused(taken):
            taken.add(value.identity)
            if value.text:
                yield value

    def is_sampled_whole(self) -> bool:
        """Whether `unused`, once it has ended, gave every value. It may miss strings under a length limit."""
        return not (self._has_free_strings or any(free.samples.was_given_up for free in self.free))

    def has(self, identity: Hashable) -> bool:
        """Whether a scalar is among its values."""
        return self._is_free(identity) or any(value.identity == identity for value in self.scalars)

    def free_part(self, identities: Iterable[Hashable]) -> Domain:
        """A domain whose free values are only those of its own that are among these."""
        part = copy.copy(self)
        part.free = _as_free(self._context.lexicon, {key: key for key in identities if self._is_free(key)}, 1)
        return part

    def text_of(self, identity: Hashable) -> bytes:
        """The plain spelling of one of its scalars. It is empty for any other value."""
        if self._is_free(identity):
            return spell_scalar(identity)
        return next((value.text for value in self.scalars if value.identity == identity), b"")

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

    def excluding(self, identities: Iterable[Hashable], earlier: Excluded = NONE_EXCLUDED) -> Excluded:
        """These values and the `earlier` ones, which are not written again."""
        program, free = self._context.program, [key for key in identities if self._is_free(key)]
        strings = sorted(as_word(key) for key in free if isinstance(key, str))
        numbers = sorted(spell_scalar(key) for key in free if not isinstance(key, str))
        return Excluded(program.words(strings, earlier.strings), program.words(numbers, earlier.numbers))

    def capture(
        self, excluded: Excluded, follow: Callable[[Read], Node], quote_is_open: bool = False
    ) -> Node:
        """A free value that is not excluded, and what `follow` makes to come after it.

        All strings lead to the same nodes, as do all numbers, so a value in two sets has only one reading.
        """
        program, strings, numbers = self._context.program, FAIL, FAIL
        after_string = after_number = None
        for term, _, string, _ in self.free:
            if string is None:
                after_number = follow(_read_number) if after_number is None else after_number
                branch = program.limited(term, after_number, excluded=excluded.numbers, capture=True)
                numbers = program.fork(numbers, branch)
            else:
                after_string = after_string or program.text(b'"', follow(decode_body))
                words = program.words(sorted(map(as_word, string.excluded)), excluded.strings)
                branch = program.limited(
                    term, after_string, most_units=string.most, excluded=words, capture=True
                )
                strings = program.fork(strings, branch)
        return program.fork(
            numbers, program.text(b'"', strings) if strings and not quote_is_open else strings
        )

    def _is_free(self, scalar: Hashable) -> bool:
        return any(free.has(self._context.lexicon, scalar) for free in self.free)


def _as_free(lexicon: Lexicon, values: Mapping[Hashable, Json], fewest: int) -> list[_Free]:
    """The strings among listed values as one set, and the numbers as another, if there are enough of them."""
    strings = [value for value in values.values() if type(value) is str]
    numbers = [value for value in values.values() if type(value) in (int, Decimal)]
    return [
        _Free(
            lexicon.union(*map(lexicon.literal, map(spell, part))),
            Samples(iter(part)),
            string,
            frozenset(part),
        )
        for part, spell, string in ((strings, spell_body, StringSet()), (numbers, spell_scalar, None))
        if len(part) >= fewest
    ]


def _read_number(text: bytes) -> Decimal:
    return Decimal(text.decode())
