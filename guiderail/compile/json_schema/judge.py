"""Questions about shapes: whether one admits a value, and whether it is certainly empty.

The tests for emptiness err only by saying no. What they miss is trimmed from the program later.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from fractions import Fraction
from typing import TYPE_CHECKING

from guiderail.compile.fields import has_surrogate
from guiderail.compile.json_schema.document import Json, Refusal, exact, identity, spell_body
from guiderail.compile.json_schema.shapes import (
    ANY,
    NONE,
    SOME_VALUES,
    ArrayRule,
    Clause,
    NumberRule,
    ObjectRule,
    Schema,
    Shape,
    StringRule,
)
from guiderail.fsm.lexicon import NOTHING, Term

if TYPE_CHECKING:
    from guiderail.compile.json_schema.combine import Combiner

_MOST_DEPTH = 12  # how far into nested values a proof of emptiness may go


class Loop(Refusal):
    """The shape of a schema was needed while it was being found."""


class Judge:
    def __init__(self, combiner: Combiner) -> None:
        self.doubts = 0  # how many values were turned down by a narrowed shape
        self._combiner = combiner
        self._void: dict[Schema, bool] = {}
        self._depth = 0

    def admits(self, schema: Schema, value: Json) -> bool:
        if schema is ANY:
            return True
        shape = self._combiner.shape(schema)
        if identity(value) in shape.values or self.obeys_a_rule(shape, value):
            return True
        self.doubts += bool(shape.narrowed if isinstance(value, str) else shape.narrowed & SOME_VALUES)
        return False

    def may_admit(self, shape: Shape, key: Hashable, value: Json) -> bool:
        """False only if a shape that is not narrowed surely lacks `value`, whose identity is `key`."""
        if key in shape.values:
            return True
        if isinstance(value, list | dict):
            return bool(shape.arrays if isinstance(value, list) else shape.objects)
        return self.obeys_a_rule(shape, value)

    def obeys_a_rule(self, shape: Shape, value: Json) -> bool:
        if isinstance(value, str):
            return any(self.admits_string(rule, value) for rule in shape.strings)
        if isinstance(value, list):
            return any(self._admits_array(rule, value) for rule in shape.arrays)
        if isinstance(value, dict):
            return any(self._admits_object(rule, value) for rule in shape.objects)
        if value is None or isinstance(value, bool):
            return False
        return any(rule.numbers.admits(exact(value)) for rule in shape.numbers)

    def admits_string(self, rule: StringRule, text: str) -> bool:
        return (
            _within(len(text), rule.least, rule.most)
            and text not in rule.excluded
            and (rule.term is None or self._matches(rule.term, text))
        )

    def value_of(self, rule: ObjectRule, key: str) -> Schema:
        """Everything that `rule` asks of the value of `key`."""
        if rule.names is not None and not self.admits(rule.names, key):
            return NONE
        value = rule.properties.get(key, ANY)
        for clause in rule.clauses:
            if key not in clause.skipped and self.covers(clause, key):
                value = self._combiner.both(value, clause.value)
        return value

    def covers(self, clause: Clause, key: str) -> bool:
        return (
            key not in clause.skipped
            and (clause.pattern is None or self._matches(clause.pattern, key))
            and not any(self._matches(term, key) for term in clause.unless)
            and (clause.names is None or self.admits(clause.names, key))
        )

    def is_void(self, schema: Schema) -> bool:
        if schema is ANY or schema is NONE:
            return schema is NONE
        known = self._void.get(schema)
        if known is not None or self._depth >= _MOST_DEPTH:
            return bool(known)
        self._void[schema] = False  # for the time that its children take
        self._depth += 1
        try:
            self._void[schema] = self.is_empty(self._combiner.shape(schema))
        except Loop:
            pass
        finally:
            self._depth -= 1
        return self._void[schema]

    def is_empty(self, shape: Shape) -> bool:
        return (
            not shape.values
            and not shape.narrowed
            and all(map(self.no_string, shape.strings))
            and all(map(self.no_number, shape.numbers))
            and all(map(self.no_array, shape.arrays))
            and all(map(self.no_object, shape.objects))
        )

    def no_string(self, rule: StringRule) -> bool:
        if rule.term == NOTHING:
            return True
        if rule.most is None:
            return False
        return rule.least > rule.most or (
            rule.term is not None and self._combiner.lexicon.least_units(rule.term) > rule.most
        )

    def no_number(self, rule: NumberRule) -> bool:
        numbers = rule.numbers
        low, high = numbers.minimum, numbers.maximum
        if low is not None and high is not None and low >= high:
            return not numbers.admits(low)
        if not numbers.multiples:
            return False
        step = Fraction(
            math.lcm(*(multiple.numerator for multiple in numbers.multiples)),
            math.gcd(*(multiple.denominator for multiple in numbers.multiples)),
        )
        if any(step % divisor == 0 for divisor in numbers.non_multiples):
            return True
        if low is None or high is None or high - low > 4 * step:
            return False
        return not any(numbers.admits((low // step + index) * step) for index in range(6))

    def no_array(self, rule: ArrayRule) -> bool:
        both = self._combiner.both
        least = max([rule.least, *(count.start + count.least for count in rule.counts if count.least)])
        if not _within(least, 0, rule.most) or (rule.unique and rule.repeating):
            return True
        items = (*rule.prefix, rule.rest)
        return any(map(self.is_void, items[:least])) or any(
            not _within(count.least, 0, count.most)
            or (
                count.least
                and all(
                    self.is_void(both(item, count.item)) for item in (*rule.prefix[count.start :], rule.rest)
                )
            )
            for count in rule.counts
        )

    def no_object(self, rule: ObjectRule) -> bool:
        if not _within(max(rule.least, len(rule.required), bool(rule.witnesses)), 0, rule.most):
            return True
        self._combiner.budget.spend(len(rule.required))
        doubts = self.doubts
        try:
            values = [self.value_of(rule, key) for key in rule.required]
            void = NONE in values or any(map(self.is_void, values))
            void = void or any(self._lacks(rule, witness) for witness in rule.witnesses)
        except Loop:
            return False
        return void and (self.doubts == doubts or not (rule.names or rule.witnesses))

    def tags(self, rule: ObjectRule, key: str) -> Mapping[Hashable, Json] | None:
        """Values outside which `rule` allows none for `key`, if its subschema simply lists them."""
        schema = rule.properties.get(key)
        if schema is None:
            return None
        if schema.shape is None:
            self.is_void(schema)  # which finds the shape, if that can be done now
        shape = schema.shape
        return None if shape is None or shape.narrowed or shape.has_rules() else shape.values

    def _lacks(self, rule: ObjectRule, witness: Clause) -> bool:
        """Whether no key that `rule` allows can serve `witness`."""
        both = self._combiner.both
        if self.is_void(witness.value):
            return True
        for clause in rule.clauses:
            includes = clause.pattern in (None, witness.pattern) and set(clause.unless) <= set(witness.unless)
            if includes and self.is_void(both(clause.value, witness.value)):
                return all(
                    self.is_void(both(self.value_of(rule, key), witness.value))
                    for key in clause.skipped
                    if self.covers(witness, key)
                )
        return False

    def _admits_array(self, rule: ArrayRule, items: list[Json]) -> bool:
        if not _within(len(items), rule.least, rule.most):
            return False
        repeats = len(set(map(identity, items))) < len(items)
        if rule.unique if repeats else rule.repeating:
            return False
        for count in rule.counts:
            counted = items[count.start :]
            if sum(self.admits(count.item, item) for item in counted) < count.least:
                return False
            if count.most is not None:
                others = sum(self.admits(count.item.negation(), item) for item in counted)
                if len(counted) - others > count.most:
                    return False
        return all(self.admits(rule.item(index), item) for index, item in enumerate(items))

    def _admits_object(self, rule: ObjectRule, members: dict[str, Json]) -> bool:
        return (
            _within(len(members), rule.least, rule.most)
            and rule.required.keys() <= members.keys()
            and all(needed in members for key, needed in rule.needs if key in members)
            and all(self.admits(self.value_of(rule, key), value) for key, value in members.items())
            and all(
                any(self.covers(witness, key) and self.admits(witness.value, members[key]) for key in members)
                for witness in rule.witnesses
            )
        )

    def _matches(self, term: Term, text: str) -> bool:
        if has_surrogate(text):
            raise Refusal(f"{text!a} holds half of a surrogate pair, which no pattern can be tried on")
        return self._combiner.lexicon.matches(term, spell_body(text))


def _within(count: int, least: int, most: int | None) -> bool:
    return least <= count and (most is None or count <= most)
