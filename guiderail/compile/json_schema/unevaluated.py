"""`unevaluatedProperties` and `unevaluatedItems`.

What counts as evaluated depends on which branches hold. So the values are split into cases, in each of
which it is known, and the keyword then acts as `additionalProperties` or `items` would.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from guiderail.compile.json_schema.assertions import tuple_keywords
from guiderail.compile.json_schema.document import Raw, placed
from guiderail.compile.json_schema.judge import Loop
from guiderail.compile.json_schema.shapes import (
    ANY,
    EVERYTHING,
    OPENED,
    TYPES,
    ArrayRule,
    Clause,
    Count,
    Schema,
    Shape,
    having,
    lacking,
    object_rule,
)
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Term

if TYPE_CHECKING:
    from guiderail.compile.json_schema.normalise import Normaliser

UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")


@dataclass(frozen=True, slots=True)
class _Evaluated:
    everything: bool = False
    keys: frozenset[str] = frozenset()
    patterns: frozenset[Term] = frozenset()
    first_items: int = 0
    matched_items: tuple[Schema, ...] = ()

    def __or__(self, other: _Evaluated) -> _Evaluated:
        if self.everything or other.everything:
            return _ALL
        return _Evaluated(
            False,
            self.keys | other.keys,
            self.patterns | other.patterns,
            max(self.first_items, other.first_items),
            tuple(dict.fromkeys(self.matched_items + other.matched_items)),
        )


_ALL = _Evaluated(everything=True)
_NOTHING = _Evaluated()

# Each case is what is evaluated, with the condition under which it is.
_Cases = list[tuple[_Evaluated, Shape]]


class Unevaluated:
    """One of the two keywords in one subschema."""

    def __init__(self, normaliser: Normaliser, schema: Schema, keyword: str) -> None:
        assert schema.raw is not None
        self._normaliser = normaliser
        self._combiner = normaliser.combiner
        self._schema = schema
        self._keyword = keyword
        self._of_objects = keyword == "unevaluatedProperties"
        self._kind = TYPES["object" if self._of_objects else "array"]
        self._value = normaliser.resolver.child(schema.raw, keyword, schema.scope)
        # To show that the keyword holds, it is enough to know of some branches that they hold. To show
        # that it fails, it must also be known of all the others that they do not.
        self._exhaustive = False
        self._visiting: set[Schema] = set()

    def holding(self, shape: Shape) -> Shape:
        """`shape`, which is that of the other keywords, under this one."""
        combiner = self._combiner
        subject = combiner.meet(shape, self._kind)
        others = {key: value for key, value in shape.values.items() if key not in subject.values}
        ways = [
            replace(shape, values=others, objects=())
            if self._of_objects
            else replace(shape, values=others, arrays=())
        ]
        try:
            for evaluated, condition in (
                [(_ALL, self._kind)] if self._value is ANY else self._cases(self._schema)
            ):
                ways.append(combiner.meet_all((subject, condition, self._rest_holds(evaluated))))
        except ConstraintError as error:
            raise placed(error, self._schema.raw, self._keyword) from None
        return combiner.join(ways)

    def failing(self) -> Shape:
        """Values that the subschema refuses, among them all that this keyword alone refuses."""
        self._exhaustive = True
        cases = [] if self._value is ANY else self._cases(self._schema)
        meet = self._combiner.meet
        return self._combiner.join(
            [
                meet(condition, self._rest_fails(evaluated))
                for evaluated, condition in cases
                if not evaluated.everything
            ]
        )

    def _rest_holds(self, evaluated: _Evaluated) -> Shape:
        if self._of_objects:
            clauses = () if evaluated.everything else (_other_keys(evaluated, self._value),)
            return Shape({}, objects=(object_rule(clauses=clauses, openness=OPENED),))
        if evaluated.everything:
            return self._kind
        return Shape(
            {}, arrays=(ArrayRule((ANY,) * evaluated.first_items, self._stray(evaluated).negation()),)
        )

    def _rest_fails(self, evaluated: _Evaluated) -> Shape:
        if self._of_objects:
            return Shape(
                {}, objects=(object_rule(witnesses=(_other_keys(evaluated, self._value.negation()),)),)
            )
        count = Count(self._stray(evaluated), evaluated.first_items, 1, None)
        return Shape({}, arrays=(ArrayRule((), ANY, counts=(count,)),))

    def _stray(self, evaluated: _Evaluated) -> Schema:
        """An item that no `contains` matches and the keyword refuses."""
        item = self._value.negation()
        for matched in evaluated.matched_items:
            item = self._combiner.both(item, matched.negation())
        return item

    def _cases(self, schema: Schema) -> _Cases:
        """The cases among the values that satisfy `schema`. Of other values they say nothing."""
        raw = schema.raw
        if raw is None:
            return [(_NOTHING, self._kind)]
        if schema in self._visiting:
            raise Loop("references lead back here without going into any value", raw)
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
        normaliser, shape_of = self._normaliser, self._combiner.shape
        parts = normaliser.in_place(raw, keyword, schema.scope)
        if dependents := normaliser.dependent_schemas(raw, keyword, schema.scope):
            for key, then in dependents.items():
                yield [*self._given(having(key), then), (_NOTHING, lacking(key))]
        elif keyword == "oneOf":
            yield [case for part in parts for case in self._given(shape_of(part), part)]
        elif keyword == "anyOf":
            for part in parts:
                if any(evaluated != _NOTHING for evaluated, _ in self._cases(part)):
                    left_out = shape_of(part.negation()) if self._exhaustive else EVERYTHING
                    yield [*self._given(shape_of(part), part), (_NOTHING, left_out)]
        elif keyword == "if":
            condition, then, otherwise = parts
            holds = self._product(self._given(shape_of(condition), condition), self._cases(then))
            yield holds + self._given(shape_of(condition.negation()), otherwise)
        else:
            yield from map(self._cases, parts)

    def _given(self, condition: Shape, schema: Schema) -> _Cases:
        return self._product([(_NOTHING, condition)], self._cases(schema))

    def _product(self, first: _Cases, second: _Cases) -> _Cases:
        combiner = self._combiner
        merged: dict[_Evaluated, list[Shape]] = {}
        for evaluated, condition in first:
            for more, further in second:
                combiner.budget.spend(40)
                shape = combiner.meet(condition, further)
                if len(first) * len(second) == 1 or not combiner.judge.is_empty(shape):
                    merged.setdefault(evaluated | more, []).append(shape)
        return [(evaluated, combiner.join(shapes)) for evaluated, shapes in merged.items()]

    def _own(self, schema: Schema, raw: Raw) -> _Evaluated:
        keywords, normaliser, scope = schema.keywords, self._normaliser, schema.scope
        if self._keyword in keywords and schema is not self._schema:
            return _ALL
        resolver = normaliser.resolver
        if self._of_objects:
            if "additionalProperties" in keywords:
                return _ALL
            keys, sources = (
                resolver.named_children(raw, keyword, scope) if keyword in keywords else {}
                for keyword in ("properties", "patternProperties")
            )
            patterns = (normaliser.assertions.pattern(source, raw, "patternProperties") for source in sources)
            return _Evaluated(keys=frozenset(keys), patterns=frozenset(patterns))
        prefix, rest = tuple_keywords(raw, keywords)
        if rest in keywords:
            return _ALL
        matches = "contains" in keywords and scope.draft.contains_evaluates
        return _Evaluated(
            first_items=len(resolver.children(raw, prefix, scope)) if prefix in keywords and prefix else 0,
            matched_items=(resolver.child(raw, "contains", scope),) if matches else (),
        )


def _other_keys(evaluated: _Evaluated, value: Schema) -> Clause:
    return Clause(value, dict.fromkeys(sorted(evaluated.keys)), unless=tuple(sorted(evaluated.patterns)))
