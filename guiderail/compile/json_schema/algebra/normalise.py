"""From a subschema, or its negation, to its `Shape`.

A subschema is the conjunction of its keywords, so its negation is the union of theirs. Both are read
from the keywords, and neither is derived from the other. A shape may therefore leave out values that it
cannot describe, and still be sound under `not`, `oneOf` and `if`: complementing such a shape would let
those very values in.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from guiderail.compile.json_schema.algebra.combine import Combiner
from guiderail.compile.json_schema.algebra.keywords import (
    APPLICATORS,
    UNEVALUATED,
    Keywords,
    key_set,
    listed_values,
)
from guiderail.compile.json_schema.algebra.negate import complement, other_than
from guiderail.compile.json_schema.algebra.one_of import only_one
from guiderail.compile.json_schema.algebra.shapes import (
    EVERYTHING,
    Shape,
    having,
    lacking,
    object_set,
    only_objects,
    with_objects,
)
from guiderail.compile.json_schema.algebra.unevaluated import Unevaluated
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.document import Raw, SchemaError, placed
from guiderail.compile.json_schema.resolve import ANY, DEPENDENCIES, NONE, Resolver, Schema, Scope
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon

_TYPED_ENUM = frozenset({"type", "enum"})
_TYPED_ONE_OF = frozenset({"type", "oneOf"})


class Normaliser(Combiner):
    def __init__(
        self, lexicon: Lexicon, resolver: Resolver, budget: Budget, cautions: list[SchemaError]
    ) -> None:
        super().__init__(lexicon, budget, cautions)
        self._resolver = resolver
        self._keywords = Keywords(lexicon, resolver, cautions)

    def read(self, schema: Schema) -> Shape:
        raw, keywords = schema.raw, schema.keywords
        if raw is None:  # the negation of one of `TYPE_SCHEMAS`
            return complement(self.shape(schema.negation()), self.lexicon)
        if schema.negated:
            return self._read_negated(schema, raw)
        if keywords.isdisjoint(APPLICATORS):
            return self._keywords.read(raw, keywords, schema.scope)
        if keywords <= _TYPED_ENUM and raw.get("type", "string") == "string":  # the usual enum, quickly
            values = raw["enum"]
            if type(values) is list and set(map(type, values)) == {str}:
                return Shape({value: value for value in values})
        shape = self._read_evaluated(schema, raw)
        for keyword in UNEVALUATED:
            if keyword in keywords:
                shape = Unevaluated(self, self._resolver, schema, keyword).holding(shape)
        return shape

    def _read_evaluated(self, schema: Schema, raw: Raw, outer: Shape = EVERYTHING) -> Shape:
        """All but the `UNEVALUATED` keywords, with declared keys in the order that they are written."""
        keywords, scope = schema.keywords, schema.scope
        shape = self.meet(outer, self._keywords.read(raw, keywords, scope))
        before: list[str] = []  # the applicators that are written before `properties`
        after: list[str] = []
        for keyword in raw:
            if keyword == "properties":
                before, after = after, before
            elif keyword in keywords and keyword in APPLICATORS and keyword not in UNEVALUATED:
                after.append(keyword)
        try:
            for keyword in reversed(before):
                shape = self._apply(shape, raw, keyword, scope, in_front=True)
            for keyword in after:
                shape = self._apply(shape, raw, keyword, scope, in_front=False)
        except ConstraintError as error:
            raise placed(error, raw, keyword) from None
        return shape

    def _apply(self, shape: Shape, raw: Raw, keyword: str, scope: Scope, *, in_front: bool) -> Shape:
        """`shape` under one more keyword, whose keys go in front of those it has or behind them."""

        def add(old: Shape, new: Shape) -> Shape:
            return self.meet(new, old) if in_front else self.meet(old, new)

        if keyword in ("enum", "const"):
            return self.meet(Shape(listed_values(raw, keyword)), shape)
        if keyword in DEPENDENCIES:
            for key, then in self._resolver.dependent_schemas(raw, keyword, scope).items():
                shape = add(shape, self.join([lacking(key), self.meet(having(key), self.shape(then))]))
            needs = tuple(_needs(raw[keyword]))
            return self.meet(shape, with_objects(object_set(needs=needs))) if needs else shape
        parts = self._resolver.in_place(raw, keyword, scope)
        if keyword == "anyOf":
            return add(shape, self.join([self.shape(part) for part in parts]))
        if keyword == "oneOf":
            return only_one(self, [add(shape, self.shape(part)) for part in parts], parts)
        if keyword == "not":
            return add(shape, self.shape(parts[0].negation()))
        if keyword == "if":
            return shape if parts[1] is parts[2] is ANY else add(shape, self._conditional(*parts))
        for part in reversed(parts) if in_front else parts:
            shape = add(shape, self._part_within(part, shape))
        return shape

    def _part_within(self, part: Schema, outer: Shape) -> Shape:
        """The shape of `part`. It may leave out values that `outer` rejects anyway.

        The key that tells the branches of a `oneOf` apart is often required only outside it. Read alone,
        the branches would overlap, and be split along each other's negations for nothing.
        """
        is_one_of = "oneOf" in part.keywords and part.keywords <= _TYPED_ONE_OF
        if part.raw and is_one_of and len(outer.objects) == 1 and outer.objects[0].required:
            required = object_set(required=tuple(outer.objects[0].required))
            return self._read_evaluated(part, part.raw, replace(outer, objects=(required,)))
        return self.shape(part)

    def _conditional(self, condition: Schema, then: Schema, otherwise: Schema) -> Shape:
        cases = ((condition, then), (condition.negation(), otherwise))
        return self.join([self.meet_all(map(self.shape, case)) for case in cases if NONE not in case])

    def _read_negated(self, schema: Schema, raw: Raw) -> Shape:
        keywords, scope = schema.keywords, schema.scope
        ways = [complement(self._keywords.read(raw, keywords, scope, covering=True), self.lexicon)]
        for keyword in raw:
            if keyword in keywords and keyword in APPLICATORS:
                try:
                    if keyword in UNEVALUATED:
                        ways.append(Unevaluated(self, self._resolver, schema.negation(), keyword).failing())
                    else:
                        ways += self._ways_to_fail(raw, keyword, scope)
                except ConstraintError as error:
                    raise placed(error, raw, keyword) from None
        return self.join(ways)

    def _ways_to_fail(self, raw: Raw, keyword: str, scope: Scope) -> Iterator[Shape]:
        if keyword in ("enum", "const"):
            yield self.meet_all(other_than(list(listed_values(raw, keyword).values()), self.lexicon))
            return
        parts = self._resolver.in_place(raw, keyword, scope)
        if keyword in DEPENDENCIES:
            for key, then in self._resolver.dependent_schemas(raw, keyword, scope).items():
                yield self.meet(having(key), self.shape(then.negation()))
            for key, needed in _needs(raw[keyword]):
                yield only_objects(properties={needed: NONE}, required=(key,))
        elif keyword == "not":
            yield self.shape(parts[0])
        elif keyword == "if":
            yield self._conditional(parts[0], parts[1].negation(), parts[2].negation())
        elif keyword in ("anyOf", "oneOf"):
            yield self.meet_all(self.shape(part.negation()) for part in parts)
            for pair in combinations(parts, 2) if keyword == "oneOf" else ():
                self.budget.spend(5)
                yield self.meet_all(map(self.shape, pair))
        else:
            yield from (self.shape(part.negation()) for part in parts)


def _needs(entries: Raw) -> Iterator[tuple[str, str]]:
    for key in entries:
        if type(entries[key]) is list:
            yield from ((key, needed) for needed in key_set(entries, key))
