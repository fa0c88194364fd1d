"""The third stage: intersection and union of shapes.

Every result admits only what it should. One that may lack valid values is marked `narrowed`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sized
from decimal import Decimal
from itertools import chain
from typing import TypeVar

from guiderail.compile.json_schema import strings
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.document import Json, Refusal, placed
from guiderail.compile.json_schema.judge import Judge, Loop
from guiderail.compile.json_schema.shapes import (
    ALL_ARRAYS,
    ALL_NUMBERS,
    ALL_OBJECTS,
    ALL_STRINGS,
    ANY,
    EVERYTHING,
    NONE,
    SOME_STRINGS,
    SOME_VALUES,
    ArrayRule,
    NumberRule,
    ObjectRule,
    Schema,
    Shape,
    StringRule,
    exactly,
    smaller,
)
from guiderail.compile.json_schema.thin import MOST_RULES, thin
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon, Term

Rule = TypeVar("Rule", StringRule, NumberRule, ArrayRule, ObjectRule)

_FEW_NUMBER_RULES = 8


class Combiner:
    def __init__(self, lexicon: Lexicon, budget: Budget, read: Callable[[Schema], Shape]) -> None:
        """`read` gives the shape of a subschema of the document, or of its negation."""
        self.lexicon = lexicon
        self.budget = budget
        self.judge = Judge(self)
        self.has_narrowed = False  # whether alternatives were dropped for being too many
        self._read = read
        self._conjunctions: dict[frozenset[Schema], Schema] = {}
        self._halves: dict[Schema, tuple[Schema, Schema]] = {}  # what each conjunction was first made of
        self._unfinished: set[Schema] = set()

    def shape(self, schema: Schema) -> Shape:
        shape = schema.shape
        if shape is not None:
            return shape
        unfinished = self._unfinished
        if schema in unfinished:
            raise Loop("references lead back here without going into any value", schema.place())
        unfinished.add(schema)
        try:
            if not schema.parts:
                shape = self._read(schema)
            elif schema.negated:
                shape = self.join([self.shape(part.negation()) for part in schema.parts])
            else:
                first, second = self._halves[schema]
                shape = self.meet_all(map(self.shape, (first, second) if first.shape else schema.parts))
        except ConstraintError as error:
            raise placed(error, schema.place()) from None
        finally:
            unfinished.remove(schema)
        schema.shape = shape
        return shape

    def both(self, first: Schema, second: Schema) -> Schema:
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
                schema = Schema()
                schema.parts = parts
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
        judge = self.judge
        result = Shape({}, narrowed=first.narrowed | second.narrowed)
        if result.narrowed and not (first.may_have_strings() and second.may_have_strings()):
            result.narrowed &= ~SOME_STRINGS
        if first.strings and second.strings:
            texts = self._product(first.strings, second.strings, ALL_STRINGS, self._meet_strings)
            rules = self._merged([rule for rule in texts if not judge.no_string(rule)])
            result.strings = _bounded(rules, first.strings, second.strings)
        if first.numbers and second.numbers:
            ranges = self._product(first.numbers, second.numbers, ALL_NUMBERS, _meet_numbers)
            distinct = {(rule.numbers, rule.integer): rule for rule in ranges if not judge.no_number(rule)}
            result.numbers = _bounded(self._widest(list(distinct.values())), first.numbers, second.numbers)
        if first.arrays and second.arrays:
            result.arrays = self._product(first.arrays, second.arrays, ALL_ARRAYS, self.meet_arrays)
            if len(result.arrays) > 1:
                arrays = [rule for rule in result.arrays if not judge.no_array(rule)]
                result.arrays = _bounded(arrays, first.arrays, second.arrays)
        if first.objects and second.objects:
            result.objects = self._product(first.objects, second.objects, ALL_OBJECTS, self.meet_objects)
            if len(result.objects) > 1 and ALL_OBJECTS not in (first.objects, second.objects):
                self.thin(result, max(first.objects, second.objects, key=len))
        if first.values:
            self._keep_admitted(first, second, result)
        if second.values:
            self._keep_admitted(second, first, result)
        return result

    def _widest(self, rules: list[NumberRule]) -> list[NumberRule]:
        if not _FEW_NUMBER_RULES < len(rules) <= MOST_RULES:
            return rules
        self.budget.spend(3 * len(rules) ** 2)
        kept: list[NumberRule] = []
        for rule in rules:
            if not any(_includes(other, rule) for other in kept):
                kept = [*(other for other in kept if not _includes(rule, other)), rule]
        return kept

    def _merged(self, rules: list[StringRule]) -> list[StringRule]:
        """Distinct rules stay apart if they can, since a union of terms makes later products larger."""
        rules = list({(rule.term, rule.least, rule.most, rule.excluded): rule for rule in rules}.values())
        if len(rules) <= MOST_RULES:
            return rules
        groups: dict[tuple[int, int | None, frozenset[str]], list[Term | None]] = {}
        for rule in rules:
            groups.setdefault((rule.least, rule.most, rule.excluded), []).append(rule.term)
        return [
            StringRule(None if None in terms else self.lexicon.union(*filter(None, terms)), *limits)
            for limits, terms in groups.items()
        ]

    def thin(self, shape: Shape, before: Sized) -> None:
        """Shorten the objects of a shape that is being built, which came of the rules `before`."""
        rules = [rule for rule in shape.objects if not self.judge.no_object(rule)]
        rules, narrowed = thin(rules, len(before), self.budget)
        shape.objects = _bounded(rules, before)
        if narrowed:
            shape.narrowed |= SOME_VALUES
            self.has_narrowed = True

    def _keep_admitted(self, source: Shape, other: Shape, result: Shape) -> None:
        """Add to `result`, which is being built, the values of `source` that `other` admits."""
        judge, kept = self.judge, dict(result.values)
        self.budget.spend(len(source.values) // 8)
        any_string, has_rules, doubts = other.strings is ALL_STRINGS, other.has_rules(), judge.doubts
        for key, value in source.values.items():
            if (any_string and type(value) is str) or key in other.values:
                if key not in kept or type(value) is int:
                    kept[key] = value
            elif has_rules:
                try:
                    if judge.obeys_a_rule(other, value):
                        whole = type(value) is Decimal and all(rule.integer for rule in other.numbers)
                        kept[key] = int(value) if whole else value
                except Loop:  # a child of the value is subject to the very schema that is being read
                    rules = self.meet(exactly(value), Shape({}, arrays=other.arrays, objects=other.objects))
                    result.arrays += rules.arrays
                    result.objects += rules.objects
                    result.narrowed |= rules.narrowed
        result.values = kept
        if judge.doubts != doubts:
            result.narrowed |= SOME_VALUES

    def _product(
        self,
        first: tuple[Rule, ...],
        second: tuple[Rule, ...],
        everything: tuple[Rule, ...],
        meet: Callable[[Rule, Rule], Rule],
    ) -> tuple[Rule, ...]:
        if first is everything or first is second:
            return second
        if second is everything:
            return first
        self.budget.spend(10 * len(first) * len(second))
        return tuple(one if one is other else meet(one, other) for one in first for other in second)

    def _meet_strings(self, first: StringRule, second: StringRule) -> StringRule:
        term = first.term if second.term is None else second.term
        if first.term is not None and second.term is not None and first.term != second.term:
            self.budget.spend_on_terms()
            term = strings.both(self.lexicon, first.term, second.term)
        least, most = max(first.least, second.least), smaller(first.most, second.most)
        return StringRule(term, least, most, first.excluded | second.excluded)

    def meet_arrays(self, first: ArrayRule, second: ArrayRule) -> ArrayRule:
        length = max(len(first.prefix), len(second.prefix))
        self.budget.spend(5 + length)
        return ArrayRule(
            tuple(self.both(first.item(index), second.item(index)) for index in range(length)),
            self.both(first.rest, second.rest),
            max(first.least, second.least),
            smaller(first.most, second.most),
            tuple(dict.fromkeys(first.counts + second.counts)),
            first.unique or second.unique,
            first.repeating or second.repeating,
        )

    def meet_objects(self, first: ObjectRule, second: ObjectRule) -> ObjectRule:
        self.budget.spend(5 + (len(first.properties) + len(second.properties)) // 8)
        properties = {**first.properties, **second.properties}
        for key in first.properties.keys() & second.properties.keys():
            properties[key] = self.both(first.properties[key], second.properties[key])
        return ObjectRule(
            properties,
            {**first.required, **second.required},
            {**first.declared, **second.declared} if second.declared else first.declared,
            tuple(dict.fromkeys(first.clauses + second.clauses)),
            tuple(dict.fromkeys(first.witnesses + second.witnesses)),
            self.both(first.names, second.names)
            if first.names and second.names
            else first.names or second.names,
            max(first.least, second.least),
            smaller(first.most, second.most),
            max(first.openness, second.openness),
            tuple(dict.fromkeys(first.needs + second.needs)),
        )


def _meet_numbers(first: NumberRule, second: NumberRule) -> NumberRule:
    return NumberRule(first.numbers.meet(second.numbers), first.integer or second.integer)


def _includes(wide: NumberRule, narrow: NumberRule) -> bool:
    return wide.integer <= narrow.integer and wide.numbers.meet(narrow.numbers) == narrow.numbers


def _either(groups: list[tuple[Rule, ...]], everything: tuple[Rule, ...]) -> tuple[Rule, ...]:
    return everything if everything in groups else tuple(dict.fromkeys(chain.from_iterable(groups)))


def _bounded(rules: list[Rule], *factors: Sized) -> tuple[Rule, ...]:
    """A union may be as long as the schema wrote it, but may not multiply without end."""
    if len(rules) > max(MOST_RULES, *map(len, factors)):
        raise Refusal(f"it splits into more than {MOST_RULES} alternatives")
    return tuple(rules)
