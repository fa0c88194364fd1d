"""Intersection (`meet`) and union (`join`) of shapes, and the shape of each schema once it is known.

A union puts the alternatives side by side. An intersection distributes: each alternative of one shape meets
each of the same type in the other, so their numbers multiply and the result may need pruning.

No result admits a value that it should not. One that may lack valid values is marked `narrowed`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sized
from decimal import Decimal
from itertools import chain
from typing import TypeVar

from guiderail.compile.json_schema.algebra.predicates import Predicates, ReferenceLoop
from guiderail.compile.json_schema.algebra.prune import prune, widest
from guiderail.compile.json_schema.algebra.shapes import (
    ALL_ARRAYS,
    ALL_NUMBERS,
    ALL_OBJECTS,
    ALL_STRINGS,
    EVERYTHING,
    SHARED_SHAPES,
    SOME_STRINGS,
    SOME_VALUES,
    ArraySet,
    Constant,
    NumberSet,
    ObjectSet,
    Shape,
    StringSet,
    exactly,
    smaller,
)
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.document import Json, SchemaError, placed
from guiderail.compile.json_schema.resolve import ANY, NONE, Schema
from guiderail.compile.json_schema.terms import strings
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon, Term
from guiderail.limits import MOST_ALTERNATIVES

Alt = TypeVar("Alt", StringSet, NumberSet, ArraySet, ObjectSet)

_FEW_NUMBER_SETS = 8  # up to here, dropping those that others include is not worth its time


class Combiner(Predicates):
    def __init__(self, lexicon: Lexicon, budget: Budget, cautions: list[SchemaError]) -> None:
        super().__init__(lexicon, budget)
        self.has_pruned = False  # whether valid objects were lost because the alternatives were too many
        self._cautions = cautions
        self._shapes = dict(SHARED_SHAPES)
        self._conjunctions: dict[frozenset[Schema], Schema] = {}
        self._halves: dict[Schema, tuple[Schema, Schema]] = {}  # what each conjunction was first made of
        self._unfinished: dict[Schema, None] = {}  # whose shapes are being found, outermost first

    @abstractmethod
    def read(self, schema: Schema) -> Shape:
        """The shape of a subschema of the document, or of its negation, from its keywords."""

    def shape(self, schema: Schema) -> Shape:
        if shape := self._shapes.get(schema) or self._known_shape(schema):
            return shape
        if schema in self._unfinished:
            raise ReferenceLoop(schema.place())
        self._unfinished[schema] = None
        try:
            if not schema.parts:
                shape = self.read(schema)
            elif schema.negated:
                shape = self.join([self.shape(part.negation()) for part in schema.parts])
            else:
                first, second = self._halves[schema]
                parts = (first, second) if self._known_shape(first) else schema.parts
                shape = self.meet_all(map(self.shape, parts))
        except ConstraintError as error:
            raise placed(error, schema.place()) from None
        finally:
            del self._unfinished[schema]
        self._shapes[schema] = shape
        return shape

    def _known_shape(self, schema: Schema) -> Shape | None:
        return schema.shape if isinstance(schema, Constant) else self._shapes.get(schema)

    def tags(self, alt: ObjectSet, key: str) -> Mapping[Hashable, Json] | None:
        """The values that the subschema of `key` lists, if it allows no others."""
        schema = alt.properties.get(key)
        if schema is None:
            return None
        if self._known_shape(schema) is None:
            self.is_empty(schema)  # finds the shape, unless that would loop or go too deep
        shape = self._known_shape(schema)
        return None if shape is None or shape.narrowed or shape.has_alts() else shape.values

    def both(self, first: Schema, second: Schema) -> Schema:
        """The conjunction, whose shape is found only when asked for. The same parts give the same object."""
        if first is ANY or first is second or second is NONE:
            return second
        if second is ANY or first is NONE:
            return first
        parts = tuple(dict.fromkeys(first.conjuncts() + second.conjuncts()))
        key = frozenset(parts)
        schema = self._conjunctions.get(key)
        if schema is None:
            self.budget.spend(10 + len(parts))
            if any(part.opposite in key for part in parts):
                schema = NONE
            else:
                schema = Schema(parts=parts)
                self._halves[schema] = (first, second)
            self._conjunctions[key] = schema
        return schema

    def join(self, shapes: list[Shape]) -> Shape:
        if len(shapes) == 1:
            return shapes[0]
        values: dict[Hashable, Json] = {}
        narrowed = 0
        for shape in shapes:
            values.update(shape.values)
            narrowed |= shape.narrowed
        return Shape(
            values,
            _either([shape.strings for shape in shapes], ALL_STRINGS),
            _either([shape.numbers for shape in shapes], ALL_NUMBERS),
            _either([shape.arrays for shape in shapes], ALL_ARRAYS),
            _either([shape.objects for shape in shapes], ALL_OBJECTS),
            narrowed,
        )

    def meet_all(self, shapes: Iterable[Shape]) -> Shape:
        result = EVERYTHING
        for shape in shapes:
            result = self.meet(result, shape)
        return result

    def meet(self, first: Shape, second: Shape) -> Shape:
        """The values in both. Keys that `first` declares come before those of `second`."""
        if first is EVERYTHING or first is second:
            return second
        if second is EVERYTHING:
            return first
        result = Shape({}, narrowed=first.narrowed | second.narrowed)
        if result.narrowed and not (first.may_have_strings() and second.may_have_strings()):
            result.narrowed &= ~SOME_STRINGS
        if first.strings and second.strings:
            texts = self._product(first.strings, second.strings, ALL_STRINGS, self._meet_strings)
            alts = self._merged([alt for alt in texts if not self.no_string(alt)])
            result.strings = _bounded(alts, first.strings, second.strings)
        if first.numbers and second.numbers:
            ranges = self._product(first.numbers, second.numbers, ALL_NUMBERS, _meet_numbers)
            distinct = {(alt.numbers, alt.integer): alt for alt in ranges if not alt.numbers.is_empty()}
            result.numbers = _bounded(self._widest(list(distinct.values())), first.numbers, second.numbers)
        if first.arrays and second.arrays:
            result.arrays = self._product(first.arrays, second.arrays, ALL_ARRAYS, self.meet_arrays)
            if len(result.arrays) > 1:
                arrays = [alt for alt in result.arrays if not self.no_array(alt)]
                result.arrays = _bounded(arrays, first.arrays, second.arrays)
        if first.objects and second.objects:
            result.objects = self._product(first.objects, second.objects, ALL_OBJECTS, self.meet_objects)
            if len(result.objects) > 1 and ALL_OBJECTS not in (first.objects, second.objects):
                self.prune(result, max(first.objects, second.objects, key=len))
        if first.values:
            self._keep_admitted(first, second, result)
        if second.values:
            self._keep_admitted(second, first, result)
        return result

    def _widest(self, alts: list[NumberSet]) -> list[NumberSet]:
        if not _FEW_NUMBER_SETS < len(alts) <= MOST_ALTERNATIVES:
            return alts
        self.budget.spend(3 * len(alts) ** 2)
        return widest(alts, _includes)

    def _merged(self, alts: list[StringSet]) -> list[StringSet]:
        """Drop duplicates. Unite terms only if there are too many, since that makes later products larger."""
        alts = list({(alt.term, alt.least, alt.most, alt.excluded): alt for alt in alts}.values())
        if len(alts) <= MOST_ALTERNATIVES:
            return alts
        groups: dict[tuple[int, int | None, frozenset[str]], list[Term | None]] = {}
        for alt in alts:
            groups.setdefault((alt.least, alt.most, alt.excluded), []).append(alt.term)
        return [
            StringSet(None if None in terms else self.lexicon.union(*filter(None, terms)), *limits)
            for limits, terms in groups.items()
        ]

    def prune(self, shape: Shape, before: Sized) -> None:
        """Prune the objects of a shape under construction, which came from the alternatives `before`."""
        alts = [alt for alt in shape.objects if not self.no_object(alt)]
        alts, narrowed = prune(alts, len(before), self.budget)
        shape.objects = _bounded(alts, before)
        if narrowed:
            shape.narrowed |= SOME_VALUES
            self.note_pruning()

    def note_pruning(self) -> None:
        """Warn, once for a document, that valid objects were dropped from the shape that is being found."""
        if not self.has_pruned:
            self.has_pruned = True
            cause = "it has too many alternatives to keep, so some valid objects may be ruled out"
            cause += " (Limits.schema_steps)" if self.budget.is_strained() else ""
            place = next(filter(None, map(Schema.place, reversed(self._unfinished))), None)
            self._cautions.append(SchemaError(cause, place))

    def _keep_admitted(self, source: Shape, other: Shape, result: Shape) -> None:
        """Add to `result`, which is being built, the values of `source` that `other` admits."""
        kept = dict(result.values)
        self.budget.spend(len(source.values) // 8)
        any_string, has_alts, unsure = other.strings is ALL_STRINGS, other.has_alts(), self.unsure_rejections
        for key, value in source.values.items():
            if (any_string and type(value) is str) or key in other.values:
                if key not in kept or type(value) is int:
                    kept[key] = value
            elif has_alts:
                try:
                    if self.any_alt_admits(other, value):
                        whole = type(value) is Decimal and all(alt.integer for alt in other.numbers)
                        kept[key] = int(value) if whole else value
                except ReferenceLoop:
                    # A child of the value is subject to the very schema that is being read. Keep the value
                    # as an alternative, whose children are tested later.
                    later = self.meet(exactly(value), Shape({}, arrays=other.arrays, objects=other.objects))
                    result.arrays += later.arrays
                    result.objects += later.objects
                    result.narrowed |= later.narrowed
        result.values = kept
        if self.unsure_rejections != unsure:
            result.narrowed |= SOME_VALUES

    def _product(
        self,
        first: tuple[Alt, ...],
        second: tuple[Alt, ...],
        everything: tuple[Alt, ...],
        meet: Callable[[Alt, Alt], Alt],
    ) -> tuple[Alt, ...]:
        if first is everything or first is second:
            return second
        if second is everything:
            return first
        self.budget.spend(10 * len(first) * len(second))
        return tuple(one if one is other else meet(one, other) for one in first for other in second)

    def _meet_strings(self, first: StringSet, second: StringSet) -> StringSet:
        term = first.term if second.term is None else second.term
        if first.term is not None and second.term is not None and first.term != second.term:
            self.budget.spend_on_terms()
            term = strings.both(self.lexicon, first.term, second.term)
        least, most = max(first.least, second.least), smaller(first.most, second.most)
        implied_most = smaller(first.implied_most, second.implied_most)
        excluded = first.excluded | second.excluded
        format, has_form = first.format or second.format, first.has_form or second.has_form
        return StringSet(term, least, most, excluded, implied_most, format, has_form)

    def meet_arrays(self, first: ArraySet, second: ArraySet) -> ArraySet:
        length = max(len(first.prefix), len(second.prefix))
        self.budget.spend(5 + length)
        return ArraySet(
            tuple(self.both(first.item(index), second.item(index)) for index in range(length)),
            self.both(first.rest, second.rest),
            max(first.least, second.least),
            smaller(first.most, second.most),
            tuple(dict.fromkeys(first.counts + second.counts)),
            first.unique or second.unique,
            first.repeating or second.repeating,
        )

    def meet_objects(self, first: ObjectSet, second: ObjectSet) -> ObjectSet:
        self.budget.spend(5 + (len(first.properties) + len(second.properties)) // 8)
        properties = {**first.properties, **second.properties}
        for key in first.properties.keys() & second.properties.keys():
            properties[key] = self.both(first.properties[key], second.properties[key])
        names = first.names or second.names
        return ObjectSet(
            properties,
            {**first.required, **second.required},
            {**first.declared, **second.declared} if second.declared else first.declared,
            tuple(dict.fromkeys(first.clauses + second.clauses)),
            tuple(dict.fromkeys(first.witnesses + second.witnesses)),
            names and self.both(names, second.names or ANY),
            max(first.least, second.least),
            smaller(first.most, second.most),
            max(first.openness, second.openness),
            tuple(dict.fromkeys(first.needs + second.needs)),
        )


def _meet_numbers(first: NumberSet, second: NumberSet) -> NumberSet:
    return NumberSet(first.numbers.meet(second.numbers), first.integer or second.integer)


def _includes(wide: NumberSet, narrow: NumberSet) -> bool:
    return wide.integer <= narrow.integer and wide.numbers.meet(narrow.numbers) == narrow.numbers


def _either(groups: list[tuple[Alt, ...]], everything: tuple[Alt, ...]) -> tuple[Alt, ...]:
    return everything if everything in groups else tuple(dict.fromkeys(chain.from_iterable(groups)))


def _bounded(alts: list[Alt], *factors: Sized) -> tuple[Alt, ...]:
    """Refuse a product with too many alternatives, unless one of its `factors` already had as many."""
    if len(alts) > max(MOST_ALTERNATIVES, *map(len, factors)):
        raise SchemaError(f"it splits into more than {MOST_ALTERNATIVES} alternatives")
    return tuple(alts)
