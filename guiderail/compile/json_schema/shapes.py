"""The normal form that every schema is brought to.

A `Shape` is a union of finitely many values and of *rules*, each for one type of value. No rule holds
`allOf`, `oneOf`, `not` or the like. The rules for arrays and objects name their children as `Schema`s,
whose own shapes are found on first use: that is what lets a schema refer to itself.

A child is always a conjunction of the document's subschemas and their negations. There are finitely
many of those, so combining recursive schemas comes to an end.

Shapes and rules never change once they are built.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from guiderail.compile.json_schema.document import Json, Raw, identity
from guiderail.compile.json_schema.numbers import Numbers
from guiderail.fsm.lexicon import Term

if TYPE_CHECKING:
    from guiderail.compile.json_schema.resolve import Scope

_NO_ENTRIES: dict[Any, Any] = {}


class Schema:
    """A subschema of the document, a conjunction of `parts`, or the negation of either."""

    __slots__ = ("keywords", "negated", "opposite", "parts", "raw", "scope", "shape")

    scope: Scope  # only where there is `raw`

    def __init__(self, raw: Raw | None = None, keywords: frozenset[str] = frozenset()) -> None:
        self.raw = raw
        self.keywords = keywords  # the keys of `raw` that constrain
        self.negated = False
        self.opposite: Schema | None = None
        self.parts: tuple[Schema, ...] = ()
        self.shape: Shape | None = None

    def negation(self) -> Schema:
        if self.opposite is None:
            self.opposite = other = Schema(self.raw, self.keywords)
            other.parts, other.negated, other.opposite = self.parts, True, self
            if self.raw is not None:
                other.scope = self.scope
        return self.opposite

    def conjuncts(self) -> tuple[Schema, ...]:
        return self.parts if self.parts and not self.negated else (self,)

    def place(self) -> Raw | None:
        """Where in the document to report a fault."""
        return self.raw or next((part.raw for part in self.parts if part.raw), None)


@dataclass(slots=True, eq=False)
class StringRule:
    term: Term | None = None  # for the text between the quotes; None admits any
    least: int = 0
    most: int | None = None
    excluded: frozenset[str] = frozenset()


@dataclass(slots=True, eq=False)
class NumberRule:
    numbers: Numbers
    integer: bool = False  # declared as one, and so never written with a fraction


@dataclass(slots=True, eq=False)
class Count:
    """Of the items from index `start` on, between `least` and `most` match `item`."""

    item: Schema
    start: int
    least: int
    most: int | None


@dataclass(slots=True, eq=False)
class ArrayRule:
    prefix: tuple[Schema, ...]
    rest: Schema
    least: int = 0
    most: int | None = None
    counts: tuple[Count, ...] = ()
    # The schema whose `uniqueItems` must hold, and one whose `uniqueItems` must fail.
    unique: Raw | None = None
    repeating: Raw | None = None

    def item(self, index: int) -> Schema:
        return self.prefix[index] if index < len(self.prefix) else self.rest


@dataclass(slots=True, eq=False)
class Clause:
    """A set of keys, and a schema for their values."""

    value: Schema
    skipped: Mapping[str, object]  # keys that are not in the set
    pattern: Term | None = None  # which the keys match
    unless: tuple[Term, ...] = ()  # none of which they match
    names: Schema | None = None  # which they satisfy

    def is_plain(self) -> bool:
        """Whether the set holds every key that is not skipped."""
        return self.pattern is None and not self.unless and self.names is None


# What a schema says of the keys that it does not list. A conjunction takes the greatest.
SILENT, LISTS_KEYS, OPENED = range(3)


@dataclass(slots=True, eq=False)
class ObjectRule:
    properties: Mapping[str, Schema]
    required: Mapping[str, None]  # a set, in order
    declared: Mapping[str, object]  # the properties that no negation brought in, in order
    clauses: tuple[Clause, ...] = ()  # each holds for all of its keys that are present
    witnesses: tuple[Clause, ...] = ()  # each holds for at least one key that is present
    names: Schema | None = None
    least: int = 0
    most: int | None = None
    openness: int = SILENT
    needs: tuple[tuple[str, str], ...] = ()  # where the first key is present, so is the second


# Bits that tell which valid values a shape may have left out. That it lacks one of those proves nothing.
SOME_STRINGS, SOME_VALUES = 1, 2


@dataclass(slots=True, eq=False)
class Shape:
    values: Mapping[Hashable, Json]  # by their `identity`
    strings: tuple[StringRule, ...] = ()
    numbers: tuple[NumberRule, ...] = ()
    arrays: tuple[ArrayRule, ...] = ()
    objects: tuple[ObjectRule, ...] = ()
    narrowed: int = 0

    def has_rules(self) -> bool:
        return bool(self.strings or self.numbers or self.arrays or self.objects)

    def lists(self, *kinds: type) -> bool:
        return any(type(value) in kinds for value in self.values.values())

    def may_have_strings(self) -> bool:
        return bool(self.strings or self.narrowed or self.lists(str))


def constant(shape: Shape) -> Schema:
    """A schema that is no part of the document."""
    schema = Schema()
    schema.shape = shape
    return schema


def object_rule(
    properties: Mapping[str, Schema] = _NO_ENTRIES, required: tuple[str, ...] = (), **rest: Any
) -> ObjectRule:
    """A rule that declares no key."""
    return ObjectRule(properties, dict.fromkeys(required), _NO_ENTRIES, **rest)


def with_objects(*rules: ObjectRule) -> Shape:
    """The objects of these rules, and every value that is no object."""
    return Shape(LITERALS, ALL_STRINGS, ALL_NUMBERS, ALL_ARRAYS, rules)


def having(key: str) -> Shape:
    return Shape({}, objects=(object_rule(required=(key,)),))


def lacking(key: str) -> Shape:
    """The complement of `having`."""
    return with_objects(object_rule({key: NONE}))


def exactly(value: Json) -> Shape:
    """An array or object as a rule that admits it alone."""
    if isinstance(value, list):
        items = tuple(constant(Shape({identity(item): item})) for item in value)
        return Shape({}, arrays=(ArrayRule(items, NONE, len(items)),))
    members = {key: constant(Shape({identity(member): member})) for key, member in value.items()}
    return Shape({}, objects=(ObjectRule(members, dict.fromkeys(value), members, (Clause(NONE, members),)),))


def smaller(first: int | None, second: int | None) -> int | None:
    """The tighter of two upper bounds."""
    return first if second is None else second if first is None else min(first, second)


ANY, NONE = Schema(), Schema()
ANY.opposite, NONE.opposite = NONE, ANY

ONE = frozenset({1})
LITERALS: dict[Hashable, Json] = {identity(value): value for value in (None, True, False)}
ALL_STRINGS = (StringRule(),)
ALL_NUMBERS = (NumberRule(Numbers()),)
ALL_INTEGERS = (NumberRule(Numbers(multiples=ONE), integer=True),)
ALL_ARRAYS = (ArrayRule((), ANY),)
ALL_OBJECTS = (object_rule(),)

ANY.shape = EVERYTHING = Shape(LITERALS, ALL_STRINGS, ALL_NUMBERS, ALL_ARRAYS, ALL_OBJECTS)
NONE.shape = Shape({})

TYPES = {
    "null": Shape({None: None}),
    "boolean": Shape({identity(value): value for value in (True, False)}),
    "string": Shape({}, strings=ALL_STRINGS),
    "number": Shape({}, numbers=ALL_NUMBERS),
    "integer": Shape({}, numbers=ALL_INTEGERS),
    "array": Shape({}, arrays=ALL_ARRAYS),
    "object": Shape({}, objects=ALL_OBJECTS),
}


def _type_schema(shape: Shape) -> Schema:
    fractions = (NumberRule(Numbers(non_multiples=ONE)),)
    rest = Shape(
        {key: value for key, value in LITERALS.items() if key not in shape.values},
        () if shape.strings else ALL_STRINGS,
        fractions if shape.numbers is ALL_INTEGERS else () if shape.numbers else ALL_NUMBERS,
        () if shape.arrays else ALL_ARRAYS,
        () if shape.objects else ALL_OBJECTS,
    )
    schema = constant(shape)
    schema.opposite = constant(rest)
    schema.opposite.opposite = schema
    return schema


# Most subschemas give a type and nothing else. All documents share these for them.
TYPE_SCHEMAS = {name: _type_schema(shape) for name, shape in TYPES.items()}
