"""The second stage: from a subschema, or its negation, to its `Shape`.

A subschema is the conjunction of its keywords, so its negation is the union of theirs. Both are read
from the keywords, and neither is derived from the other. A shape may therefore leave out values that it
cannot describe, and still be sound under `not`, `oneOf` and `if`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from guiderail.compile.json_schema.assertions import Assertions, key_set, listed_values
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.combine import Combiner
from guiderail.compile.json_schema.document import Raw, keyword_value, placed
from guiderail.compile.json_schema.negate import complement, other_than
from guiderail.compile.json_schema.one_of import only_one
from guiderail.compile.json_schema.resolve import REFERENCES, Resolver, Scope
from guiderail.compile.json_schema.shapes import (
    ANY,
    EVERYTHING,
    NONE,
    Schema,
    Shape,
    having,
    lacking,
    object_rule,
    with_objects,
)
from guiderail.compile.json_schema.unevaluated import UNEVALUATED, Unevaluated
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon

_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_APPLICATORS = frozenset(
    {"enum", "const", "allOf", "anyOf", "oneOf", "not", "if", *REFERENCES, *_DEPENDENCIES, *UNEVALUATED}
)
_TYPED_ENUM = frozenset({"type", "enum"})
_TYPED_ONE_OF = frozenset({"type", "oneOf"})
_ONLY_STRINGS = {str}


class Normaliser:
    def __init__(self, lexicon: Lexicon, resolver: Resolver, budget: Budget) -> None:
        self.resolver = resolver
        self.assertions = Assertions(lexicon, resolver)
        self.combiner = Combiner(lexicon, budget, self._read)
        self._lexicon = lexicon

    def in_place(self, raw: Raw, keyword: str, scope: Scope) -> list[Schema]:
        """The subschemas that a keyword applies to the value itself, as against its children."""
        resolver = self.resolver
        if keyword in REFERENCES:
            return [resolver.target(raw, keyword, scope)]
        if keyword in ("allOf", "anyOf", "oneOf"):
            return resolver.children(raw, keyword, scope)
        if keyword == "if":
            return [
                resolver.child(raw, name, scope) if name in raw else ANY for name in ("if", "then", "else")
            ]
        if keyword == "not":
            return [resolver.child(raw, keyword, scope)]
        if keyword in _DEPENDENCIES:
            return list(self.dependent_schemas(raw, keyword, scope).values())
        return []

    def dependent_schemas(self, raw: Raw, keyword: str, scope: Scope) -> dict[str, Schema]:
        if keyword not in _DEPENDENCIES:
            return {}
        entries = keyword_value(raw, keyword, dict)
        return {
            key: self.resolver.child(entries, key, scope) for key in entries if type(entries[key]) is not list
        }

    def mentions(self, schema: Schema) -> dict[str, None]:
        """The keys that `schema` declares in any of its branches, in the order of their first mention.

        Behind them come the keys that are only required or depended on.
        """
        keys: dict[str, None] = {}
        others: dict[str, None] = {}
        visited: set[Schema] = set()

        def visit(schema: Schema) -> None:
            visited.add(schema)
            for part in schema.parts:
                visit(part)
            raw = schema.raw or {}
            for keyword in raw:
                if keyword == "properties" and keyword in schema.keywords and type(raw[keyword]) is dict:
                    keys.update(dict.fromkeys(raw[keyword]))
                elif keyword == "required" and keyword in schema.keywords and type(raw[keyword]) is list:
                    others.update(key_set(raw, keyword))
                elif keyword in schema.keywords and keyword in _APPLICATORS:
                    parts = self.in_place(raw, keyword, schema.scope)  # which checks the keyword's form
                    if keyword in _DEPENDENCIES:
                        others.update(dict.fromkeys(raw[keyword]))
                    for part in parts:
                        if part not in visited:
                            visit(part)

        visit(schema)
        return keys | others

    def _read(self, schema: Schema) -> Shape:
        raw, keywords = schema.raw, schema.keywords
        assert raw is not None
        if schema.negated:
            return self._read_negated(schema, raw)
        if keywords.isdisjoint(_APPLICATORS):
            return self.assertions.read(raw, keywords, schema.scope)
        if keywords <= _TYPED_ENUM and raw.get("type", "string") == "string":  # the usual enum, quickly
            values = raw["enum"]
            if type(values) is list and set(map(type, values)) == _ONLY_STRINGS:
                return Shape({value: value for value in values})
        shape = self._read_evaluated(schema, raw)
        for keyword in UNEVALUATED:
            if keyword in keywords:
                shape = Unevaluated(self, schema, keyword).holding(shape)
        return shape

    def _read_evaluated(self, schema: Schema, raw: Raw, context: Shape = EVERYTHING) -> Shape:
        """All but the `UNEVALUATED` keywords, with declared keys in the order that they are written."""
        keywords, scope = schema.keywords, schema.scope
        shape = self.combiner.meet(context, self.assertions.read(raw, keywords, scope))
        before: list[str] = []
        after: list[str] = []
        for keyword in raw:
            if keyword == "properties":
                before, after = after, before
            elif keyword in keywords and keyword in _APPLICATORS and keyword not in UNEVALUATED:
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
        combiner = self.combiner
        shape_of, meet, join = combiner.shape, combiner.meet, combiner.join

        def add(old: Shape, new: Shape) -> Shape:
            return meet(new, old) if in_front else meet(old, new)

        if keyword in ("enum", "const"):
            return meet(Shape(listed_values(raw, keyword)), shape)
        if keyword in _DEPENDENCIES:
            for key, then in self.dependent_schemas(raw, keyword, scope).items():
                shape = add(shape, join([lacking(key), meet(having(key), shape_of(then))]))
            needs = tuple(_needs(raw[keyword]))
            return meet(shape, with_objects(object_rule(needs=needs))) if needs else shape
        parts = self.in_place(raw, keyword, scope)
        if keyword == "anyOf":
            return add(shape, join([shape_of(part) for part in parts]))
        if keyword == "oneOf":
            return only_one(combiner, [add(shape, shape_of(part)) for part in parts], parts)
        if keyword == "not":
            return add(shape, shape_of(parts[0].negation()))
        if keyword == "if":
            return shape if parts[1] is parts[2] is ANY else add(shape, self._conditional(*parts))
        for part in reversed(parts) if in_front else parts:
            shape = add(shape, self._part_within(part, shape))
        return shape

    def _part_within(self, part: Schema, context: Shape) -> Shape:
        """The shape of `part`, as far as `context` goes.

        The key that tells the branches of a `oneOf` apart is often required only outside it. Read alone,
        the branches would overlap, and be split along each other's negations for nothing.
        """
        if (
            part.raw
            and "oneOf" in part.keywords
            and part.keywords <= _TYPED_ONE_OF
            and len(context.objects) == 1
        ):
            required = tuple(context.objects[0].required)
            if required:
                outline = replace(context, objects=(object_rule(required=required),))
                return self._read_evaluated(part, part.raw, outline)
        return self.combiner.shape(part)

    def _conditional(self, condition: Schema, then: Schema, otherwise: Schema) -> Shape:
        combiner = self.combiner
        cases = ((condition, then), (condition.negation(), otherwise))
        return combiner.join(
            [combiner.meet_all(map(combiner.shape, case)) for case in cases if NONE not in case]
        )

    def _read_negated(self, schema: Schema, raw: Raw) -> Shape:
        keywords, scope = schema.keywords, schema.scope
        ways = [complement(self.assertions.read(raw, keywords, scope, covering=True), self._lexicon)]
        for keyword in raw:
            if keyword in keywords and keyword in _APPLICATORS:
                try:
                    if keyword in UNEVALUATED:
                        ways.append(Unevaluated(self, schema.negation(), keyword).failing())
                    else:
                        ways += self._ways_to_fail(raw, keyword, scope)
                except ConstraintError as error:
                    raise placed(error, raw, keyword) from None
        return self.combiner.join(ways)

    def _ways_to_fail(self, raw: Raw, keyword: str, scope: Scope) -> Iterator[Shape]:
        combiner = self.combiner
        shape_of = combiner.shape
        if keyword in ("enum", "const"):
            yield combiner.meet_all(other_than(list(listed_values(raw, keyword).values()), self._lexicon))
            return
        parts = self.in_place(raw, keyword, scope)
        if keyword in _DEPENDENCIES:
            for key, then in self.dependent_schemas(raw, keyword, scope).items():
                yield combiner.meet(having(key), shape_of(then.negation()))
            for key, needed in _needs(raw[keyword]):
                yield Shape({}, objects=(object_rule({needed: NONE}, (key,)),))
        elif keyword == "not":
            yield shape_of(parts[0])
        elif keyword == "if":
            yield self._conditional(parts[0], parts[1].negation(), parts[2].negation())
        elif keyword in ("anyOf", "oneOf"):
            yield combiner.meet_all(shape_of(part.negation()) for part in parts)
            for pair in combinations(parts, 2) if keyword == "oneOf" else ():
                combiner.budget.spend(5)
                yield combiner.meet_all(map(shape_of, pair))
        else:
            yield from (shape_of(part.negation()) for part in parts)


def _needs(entries: Raw) -> Iterator[tuple[str, str]]:
    for key in entries:
        if type(entries[key]) is list:
            yield from ((key, needed) for needed in key_set(entries, key))
