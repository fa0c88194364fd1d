"""Whole values as regular terms, with one spelling each, so that the kernels can compare them as text.

Whitespace and escapes stay free, since excluded words see through those. Numbers get their plain spelling,
and an object has only its named keys, in order. That leaves out some texts: `[1.50]`, an undeclared key, a
value nested very deeply. A `Signature` says whether any were left out.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from guiderail.compile.json_schema.algebra.shapes import (
    ArraySet,
    ObjectSet,
    Shape,
    StringSet,
    exactly,
    smaller,
)
from guiderail.compile.json_schema.document import Json, SchemaError, spell_body, spell_scalar
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.keys import named_keys, value_of, with_extras
from guiderail.compile.json_schema.emit.scalars import bounded_body
from guiderail.compile.json_schema.resolve import NONE, Schema
from guiderail.compile.json_schema.terms import strings
from guiderail.compile.json_schema.terms.numbers import number_term
from guiderail.compile.json_schema.terms.punctuation import quoted
from guiderail.fsm.lexicon import EMPTY, NOTHING, Term
from guiderail.limits import DEEPEST_SIGNATURE, LONGEST_SAMPLE


class Signature(NamedTuple):
    term: Term
    is_whole: bool  # whether it has every text that would be allowed without `uniqueItems`


_NONE_OF_IT = Signature(NOTHING, False)


class Signatures:
    """`depth` counts the arrays and objects round a value, within one item.

    Two alternatives could order the same object differently. So objects are left out wherever a value can
    be reached in two ways, which is what `is_ambiguous` says.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._lexicon, self._terms = context, context.lexicon, context.terms
        self._known: dict[tuple[Schema, int, bool], Signature] = {}

    def value(self, schema: Schema, depth: int, is_ambiguous: bool = False) -> Signature:
        key = schema, depth, is_ambiguous
        if key not in self._known:
            self._context.budget.spend(20)
            shape = self._context.shape(schema)
            parts = (
                self.scalars(shape, depth),
                self.arrays(shape, depth, is_ambiguous),
                self.objects(shape, depth, is_ambiguous),
            )
            self._known[key] = self._any_of(parts)
        return self._known[key]

    def scalars(self, shape: Shape, depth: int) -> Signature:
        """One spelling for a number counts as a loss only within an array or object."""
        lexicon = self._lexicon
        listed = [value for value in shape.values.values() if not isinstance(value, list | dict)]
        self._context.budget.spend(10 * len(listed))
        parts = [Signature(lexicon.literal(spell_scalar(value)), True) for value in listed]
        for number in shape.numbers:
            parts.append(
                Signature(number_term(lexicon, number.numbers, canonical=True), number.integer or not depth)
            )
        for string in shape.strings:
            # A term under `maxLength` takes a state for each length.
            is_costly = string.term is not None and string.most != string.implied_most
            parts.append(_NONE_OF_IT if is_costly else Signature(quoted(lexicon, self.body(string)), True))
        return self._any_of(parts)

    def body(self, string: StringSet) -> Term:
        lexicon = self._lexicon
        term = bounded_body(lexicon, string)
        if string.excluded:
            self._context.budget.spend_on_terms()
            excluded = lexicon.union(*(strings.spelling(lexicon, word) for word in string.excluded))
            term = strings.without(lexicon, term, excluded)
        if term != NOTHING and lexicon.least_units(term) > LONGEST_SAMPLE:
            raise SchemaError(
                f"keys and unique items must be able to end within {LONGEST_SAMPLE:,} characters"
            )
        return term

    def arrays(self, shape: Shape, depth: int, is_ambiguous: bool = False) -> Signature:
        is_ambiguous |= len(shape.arrays) + shape.lists(list) > 1
        listed = [exactly(value).arrays[0] for value in _listed(shape, list)]
        return self._any_of(self._array(alt, depth, is_ambiguous) for alt in (*listed, *shape.arrays))

    def objects(self, shape: Shape, depth: int, is_ambiguous: bool = False) -> Signature:
        alts = [*(exactly(value).objects[0] for value in _listed(shape, dict)), *shape.objects]
        if alts and (is_ambiguous or len(shape.objects) + shape.lists(dict) > 1):
            return _NONE_OF_IT
        return self._any_of(self._object(alt, depth) for alt in alts)

    def members(self, alt: ObjectSet, values: dict[str, Term]) -> Term:
        """At least one of these members, in order, from inside the first key to the end of the last value."""
        lexicon, terms = self._lexicon, self._terms
        first, later = NOTHING, EMPTY
        for key, value in reversed(values.items()):
            member = lexicon.concat(lexicon.literal(spell_body(key)), terms.colon, value, later)
            after_comma = lexicon.concat(terms.next_string, member)
            first = member if key in alt.required else lexicon.union(member, first)
            later = after_comma if key in alt.required else lexicon.union(after_comma, later)
        return first

    def _array(self, alt: ArraySet, depth: int, is_ambiguous: bool) -> Signature:
        if (
            depth >= DEEPEST_SIGNATURE
            or alt.counts
            or alt.unique
            or alt.repeating
            or alt.least > LONGEST_SAMPLE
        ):
            return _NONE_OF_IT
        lexicon, comma = self._lexicon, self._terms.comma
        most = smaller(alt.most, len(alt.prefix)) if alt.rest is NONE else alt.most
        if most is not None and most < alt.least:
            return Signature(NOTHING, True)
        written = max(len(alt.prefix), 1) if most is None else min(max(len(alt.prefix), 1), most)
        *items, rest = (self.value(alt.item(index), depth + 1, is_ambiguous) for index in range(written + 1))
        more = None if most is None else most - written
        term = lexicon.repeat(lexicon.concat(comma, rest.term), max(alt.least - written, 0), more)
        for index in reversed(range(written)):
            term = lexicon.concat(comma if index else EMPTY, items[index].term, term)
            term = lexicon.union(term, EMPTY) if 0 < index >= alt.least else term
        filled = lexicon.concat(term, self._terms.close_array) if written else NOTHING
        ending = lexicon.union(filled, NOTHING if alt.least else lexicon.literal(b"]"))
        is_whole = all(item.is_whole for item in items) and (rest.is_whole or more == 0)
        return Signature(lexicon.concat(self._terms.open_array, ending), is_whole)

    def _object(self, alt: ObjectSet, depth: int) -> Signature:
        context, lexicon, terms = self._context, self._lexicon, self._terms
        keys = with_extras(context, alt, named_keys(alt))
        if depth >= DEEPEST_SIGNATURE or keys.need_state(alt):
            return _NONE_OF_IT
        values = {key: self.value(value_of(context, alt, key), depth + 1) for key in keys.named}
        members = self.members(alt, {key: value.term for key, value in values.items()})
        filled = lexicon.concat(terms.first_key, members, terms.close_object)
        term = lexicon.union(filled, NOTHING if alt.required or alt.least else terms.empty_object)
        is_ordered = not context.any_order or len(values) <= 1
        return Signature(term, is_ordered and not keys.extras and all(v.is_whole for v in values.values()))

    def _any_of(self, parts: Iterable[Signature]) -> Signature:
        terms, wholes = zip(Signature(NOTHING, True), *parts, strict=True)
        return Signature(self._lexicon.union(*terms), all(wholes))


def _listed(shape: Shape, kind: type) -> list[Json]:
    return [value for value in shape.values.values() if type(value) is kind]
