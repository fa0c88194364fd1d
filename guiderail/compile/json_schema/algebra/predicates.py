"""Membership and emptiness: whether a shape admits a value, and whether it admits none at all.

An emptiness test answers True only when it has a proof. An empty set that it misses does no harm, since the
nodes written for it cannot finish and are trimmed when the program is loaded.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable

from guiderail.compile.fields import has_surrogate
from guiderail.compile.json_schema.algebra.shapes import (
    SOME_VALUES,
    ArraySet,
    Clause,
    Count,
    ObjectSet,
    Shape,
    StringSet,
)
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.document import Json, Raw, SchemaError, exact, identity, spell_body
from guiderail.compile.json_schema.resolve import ANY, NONE, Schema
from guiderail.fsm.lexicon import NOTHING, Lexicon, Term

_MOST_DEPTH = 12  # how far into nested values a proof of emptiness may go


class ReferenceLoop(SchemaError):
    """The shape of a schema was needed while it was being found."""

    def __init__(self, raw: Raw | None) -> None:
        super().__init__("references lead back here without going into any value", raw)


class Predicates(ABC):
    """The base of `Combiner`. Tests need the shapes of children, and finding shapes needs the tests."""

    def __init__(self, lexicon: Lexicon, budget: Budget) -> None:
        self.lexicon = lexicon
        self.budget = budget
        # Counts the values that a narrowed shape has rejected. They may be valid all the same, so a
        # conclusion is certain only if the count did not change while it was reached.
        self.unsure_rejections = 0
        self._empty: dict[Schema, bool] = {}
        self._depth = 0

    @abstractmethod
    def shape(self, schema: Schema) -> Shape: ...

    @abstractmethod
    def both(self, first: Schema, second: Schema) -> Schema: ...

    def admits(self, schema: Schema, value: Json) -> bool:
        if schema is ANY:
            return True
        shape = self.shape(schema)
        if identity(value) in shape.values or self.any_alt_admits(shape, value):
            return True
        self.unsure_rejections += bool(
            shape.narrowed if isinstance(value, str) else shape.narrowed & SOME_VALUES
        )
        return False

    def may_admit(self, shape: Shape, key: Hashable, value: Json) -> bool:
        """A quick test that does not look inside arrays and objects. `key` is the identity of `value`."""
        if key in shape.values:
            return True
        if isinstance(value, list | dict):
            return bool(shape.arrays if isinstance(value, list) else shape.objects)
        return self.any_alt_admits(shape, value)

    def any_alt_admits(self, shape: Shape, value: Json) -> bool:
        if isinstance(value, str):
            return any(self.admits_string(alt, value) for alt in shape.strings)
        if isinstance(value, list):
            return any(self._admits_array(alt, value) for alt in shape.arrays)
        if isinstance(value, dict):
            return any(self._admits_object(alt, value) for alt in shape.objects)
        if value is None or isinstance(value, bool):
            return False
        return any(alt.numbers.admits(exact(value)) for alt in shape.numbers)

    def admits_string(self, alt: StringSet, text: str) -> bool:
        return (
            _within(len(text), alt.least, alt.most)
            and text not in alt.excluded
            and (alt.term is None or self._matches(alt.term, text))
        )

    def value_of(self, alt: ObjectSet, key: str) -> Schema:
        """Everything that `alt` asks of the value of `key`."""
        if alt.names is not None and not self.admits(alt.names, key):
            return NONE
        value = alt.properties.get(key, ANY)
        for clause in alt.clauses:
            if key not in clause.skipped and self.covers(clause, key):
                value = self.both(value, clause.value)
        return value

    def covers(self, clause: Clause, key: str) -> bool:
        return (
            key not in clause.skipped
            and (clause.pattern is None or self._matches(clause.pattern, key))
            and not any(self._matches(term, key) for term in clause.unless)
            and (clause.names is None or self.admits(clause.names, key))
        )

    def is_empty(self, schema: Schema) -> bool:
        if schema is ANY or schema is NONE:
            return schema is NONE
        known = self._empty.get(schema)
        if known is not None or self._depth >= _MOST_DEPTH:
            return bool(known)
        self._empty[schema] = False  # what a recursive schema finds if its children lead back here
        self._depth += 1
        try:
            self._empty[schema] = self.is_empty_shape(self.shape(schema))
        except ReferenceLoop:
            pass
        finally:
            self._depth -= 1
        return self._empty[schema]

    def is_empty_shape(self, shape: Shape) -> bool:
        return (
            not shape.values
            and not shape.narrowed
            and all(map(self.no_string, shape.strings))
            and all(alt.numbers.is_empty() for alt in shape.numbers)
            and all(map(self.no_array, shape.arrays))
            and all(map(self.no_object, shape.objects))
        )

    def no_string(self, alt: StringSet) -> bool:
        if alt.term == NOTHING:
            return True
        if alt.most is None:
            return False
        return alt.least > alt.most or (
            alt.term is not None and self.lexicon.least_units(alt.term) > alt.most
        )

    def no_array(self, alt: ArraySet) -> bool:
        least = max([alt.least, *(count.start + count.least for count in alt.counts if count.least)])
        if not _within(least, 0, alt.most) or (alt.unique and alt.repeating):
            return True
        if any(map(self.is_empty, (*alt.prefix, alt.rest)[:least])):
            return True

        def is_unmet(count: Count) -> bool:
            matches = (self.both(item, count.item) for item in (*alt.prefix[count.start :], alt.rest))
            return count.least > 0 and all(map(self.is_empty, matches))

        return any(not _within(count.least, 0, count.most) or is_unmet(count) for count in alt.counts)

    def no_object(self, alt: ObjectSet) -> bool:
        if not _within(max(alt.least, len(alt.required), bool(alt.witnesses)), 0, alt.most):
            return True
        self.budget.spend(len(alt.required))
        unsure = self.unsure_rejections
        try:
            values = [self.value_of(alt, key) for key in alt.required]
            empty = NONE in values or any(map(self.is_empty, values))
            empty = empty or any(self._lacks(alt, witness) for witness in alt.witnesses)
        except ReferenceLoop:
            return False
        return empty and (self.unsure_rejections == unsure or not (alt.names or alt.witnesses))

    def _lacks(self, alt: ObjectSet, witness: Clause) -> bool:
        """Whether no key that `alt` allows can serve `witness`."""
        if self.is_empty(witness.value):
            return True
        for clause in alt.clauses:
            includes = clause.pattern in (None, witness.pattern) and set(clause.unless) <= set(witness.unless)
            if includes and self.is_empty(self.both(clause.value, witness.value)):
                return all(
                    self.is_empty(self.both(self.value_of(alt, key), witness.value))
                    for key in clause.skipped
                    if self.covers(witness, key)
                )
        return False

    def _admits_array(self, alt: ArraySet, items: list[Json]) -> bool:
        if not _within(len(items), alt.least, alt.most):
            return False
        repeats = len(set(map(identity, items))) < len(items)
        if alt.unique if repeats else alt.repeating:
            return False
        for count in alt.counts:
            counted = items[count.start :]
            if sum(self.admits(count.item, item) for item in counted) < count.least:
                return False
            if count.most is not None:
                others = sum(self.admits(count.item.negation(), item) for item in counted)
                if len(counted) - others > count.most:
                    return False
        return all(self.admits(alt.item(index), item) for index, item in enumerate(items))

    def _admits_object(self, alt: ObjectSet, members: dict[str, Json]) -> bool:
        return (
            _within(len(members), alt.least, alt.most)
            and alt.required.keys() <= members.keys()
            and all(needed in members for key, needed in alt.needs if key in members)
            and all(self.admits(self.value_of(alt, key), value) for key, value in members.items())
            and all(
                any(self.covers(witness, key) and self.admits(witness.value, members[key]) for key in members)
                for witness in alt.witnesses
            )
        )

    def _matches(self, term: Term, text: str) -> bool:
        if has_surrogate(text):
            raise SchemaError(f"{text!a} holds half of a surrogate pair, which no pattern can be tried on")
        return self.lexicon.matches(term, spell_body(text))


def _within(count: int, least: int, most: int | None) -> bool:
    return least <= count and (most is None or count <= most)
