"""`unevaluatedProperties` and `unevaluatedItems`.

What counts as evaluated depends on which branches hold. So the values are split into cases, in each of
which it is known, and the keyword then acts as `additionalProperties` or `items` would. Under
`oneOf: [{properties: {a: ...}}, {properties: {b: ...}}]` there are two cases: the first branch holds and the
keyword applies to every key but `a`, or the second holds and it applies to every key but `b`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from guiderail.compile.json_schema.algebra.combine import Combiner
from guiderail.compile.json_schema.algebra.keywords import matching, tuple_keywords
from guiderail.compile.json_schema.algebra.predicates import ReferenceLoop
from guiderail.compile.json_schema.algebra.shapes import (
    EVERYTHING,
    OPENED,
    TYPES,
    ArraySet,
    Clause,
    Count,
    Shape,
    having,
    lacking,
    only_objects,
)
from guiderail.compile.json_schema.document import Raw, placed
from guiderail.compile.json_schema.resolve import ANY, Resolver, Schema
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Term


@dataclass(frozen=True, slots=True)
class _Evaluated:
    everything: bool = False
    keys: frozenset[str] = frozenset()
    patterns: frozenset[Term] = frozenset()
    first_items: int = 0
    matched_items: tuple[Schema, ...] = ()

    def __or__(self, other: _Evaluated) -> _Evaluated:
        if self.everything or other.everything:
            return _ALL_EVALUATED
        return _Evaluated(
            False,
            self.keys | other.keys,
            self.patterns | other.patterns,
            max(self.first_items, other.first_items),
            tuple(dict.fromkeys(self.matched_items + other.matched_items)),
        )


_ALL_EVALUATED = _Evaluated(everything=True)
_NONE_EVALUATED = _Evaluated()

# Each case is what is evaluated, with the condition under which it is.
_Cases = list[tuple[_Evaluated, Shape]]


class Unevaluated:
    """One of the two keywords in one subschema."""

    def __init__(self, combiner: Combiner, resolver: Resolver, schema: Schema, keyword: str) -> None:
        assert schema.raw is not None
        self._combiner = combiner
        self._resolver = resolver
        self._schema = schema
        self._keyword = keyword
        self._of_objects = keyword == "unevaluatedProperties"
        self._kind = TYPES["object" if self._of_objects else "array"]
        self._value = resolver.child(schema.raw, keyword, schema.scope)
        # To show that the keyword holds, it is enough to know of some branches that they hold. To show
        # that it fails, it must also be known of all the others that they do not.
        self._exhaustive = False
        self._visiting: set[Schema] = set()

    def holding(self, shape: Shape) -> Shape:
        """`shape`, which is that of the other keywords, under this one."""
        combiner = self._combiner
        subject = combiner.meet(shape, self._kind)
        others = {key: value for key, value in shape.values.items() if key not in subject.values}
        rest = replace(shape, values=others)
        ways = [replace(rest, objects=()) if self._of_objects else replace(rest, arrays=())]
        try:
            cases = [(_ALL_EVALUATED, self._kind)] if self._value is ANY else self._cases(self._schema)
            for evaluated, condition in cases:
                ways.append(combiner.meet_all((subject, condition, self._rest_holds(evaluated))))
        except ConstraintError as error:
            raise placed(error, self._schema.raw, self._keyword) from None
        return combiner.join(ways)

    def failing(self) -> Shape:
        """Every value that fails this keyword alone, and perhaps some that fail the others too."""
        self._exhaustive = True
        cases = [] if self._value is ANY else self._cases(self._schema)
        meet, join = self._combiner.meet, self._combiner.join
        return join([meet(given, self._rest_fails(seen)) for seen, given in cases if not seen.everything])

    def _rest_holds(self, evaluated: _Evaluated) -> Shape:
        if self._of_objects:
            clauses = () if evaluated.everything else (_other_keys(evaluated, self._value),)
            return only_objects(clauses=clauses, openness=OPENED)
        if evaluated.everything:
            return self._kind
        return Shape(
            {}, arrays=(ArraySet((ANY,) * evaluated.first_items, self._stray(evaluated).negation()),)
        )

    def _rest_fails(self, evaluated: _Evaluated) -> Shape:
        if self._of_objects:
            return only_objects(witnesses=(_other_keys(evaluated, self._value.negation()),))
        count = Count(self._stray(evaluated), evaluated.first_items, 1, None)
        return Shape({}, arrays=(ArraySet(counts=(count,)),))

    def _stray(self, evaluated: _Evaluated) -> Schema:
        """An item that no `contains` matches and the keyword rejects."""
        item = self._value.negation()
        for matched in evaluated.matched_items:
            item = self._combiner.both(item, matched.negation())
        return item

    def _cases(self, schema: Schema) -> _Cases:
        """The cases among the values that satisfy `schema`. Of other values they say nothing."""
        raw = schema.raw
        if raw is None:
            return [(_NONE_EVALUATED, self._kind)]
        if schema in self._visiting:
            raise ReferenceLoop(raw)
        own = self._own(schema, raw)
        cases = [(own, self._kind)]
        self._visiting.add(schema)
        for keyword in () if own.everything else raw:
            if keyword in schema.keywords and keyword != "not":
                for choice in self._choices(schema, raw, keyword):
                    cases = self._product(cases, choice)
        self._visiting.remove(schema)
        return cases

    def _choices(self, schema: Schema, raw: Raw, keyword: str) -> Iterator[_Cases]:
        """The independent ways in which a keyword splits the values."""
        resolver, shape_of = self._resolver, self._combiner.shape
        parts = resolver.in_place(raw, keyword, schema.scope)
        if dependents := resolver.dependent_schemas(raw, keyword, schema.scope):
            for key, then in dependents.items():
                yield [*self._given(having(key), then), (_NONE_EVALUATED, lacking(key))]
        elif keyword == "oneOf":
            yield [case for part in parts for case in self._given(shape_of(part), part)]
        elif keyword == "anyOf":
            for part in parts:
                if any(evaluated != _NONE_EVALUATED for evaluated, _ in self._cases(part)):
                    left_out = shape_of(part.negation()) if self._exhaustive else EVERYTHING
                    yield [*self._given(shape_of(part), part), (_NONE_EVALUATED, left_out)]
        elif keyword == "if":
            condition, then, otherwise = parts
            holds = self._product(self._given(shape_of(condition), condition), self._cases(then))
            yield holds + self._given(shape_of(condition.negation()), otherwise)
        else:
            yield from map(self._cases, parts)

    def _given(self, condition: Shape, schema: Schema) -> _Cases:
        return self._product([(_NONE_EVALUATED, condition)], self._cases(schema))

    def _product(self, first: _Cases, second: _Cases) -> _Cases:
        combiner = self._combiner
        merged: dict[_Evaluated, list[Shape]] = {}
        for evaluated, condition in first:
            for more, further in second:
                combiner.budget.spend(40)
                shape = combiner.meet(condition, further)
                if len(first) * len(second) == 1 or not combiner.is_empty_shape(shape):
                    merged.setdefault(evaluated | more, []).append(shape)
        return [(evaluated, combiner.join(shapes)) for evaluated, shapes in merged.items()]

    def _own(self, schema: Schema, raw: Raw) -> _Evaluated:
        keywords, resolver, scope = schema.keywords, self._resolver, schema.scope
        if self._keyword in keywords and schema is not self._schema:
            return _ALL_EVALUATED
        if self._of_objects:
            if "additionalProperties" in keywords:
                return _ALL_EVALUATED
            keys, sources = (
                resolver.named_children(raw, keyword, scope) if keyword in keywords else {}
                for keyword in ("properties", "patternProperties")
            )
            patterns = (
                matching(self._combiner.lexicon, source, raw, "patternProperties") for source in sources
            )
            return _Evaluated(keys=frozenset(keys), patterns=frozenset(patterns))
        prefix, rest = tuple_keywords(raw, keywords)
        if rest in keywords:
            return _ALL_EVALUATED
        matches = "contains" in keywords and scope.draft.contains_evaluates
        return _Evaluated(
            first_items=len(resolver.children(raw, prefix, scope)) if prefix in keywords and prefix else 0,
            matched_items=(resolver.child(raw, "contains", scope),) if matches else (),
        )


def _other_keys(evaluated: _Evaluated, value: Schema) -> Clause:
    return Clause(value, dict.fromkeys(sorted(evaluated.keys)), unless=tuple(sorted(evaluated.patterns)))
