"""The normal form that every schema is brought to.

A `Shape` is a union of listed values and of *alternatives* (`alt` in the code). Each alternative is a set of
values of one type, with no `allOf`, `oneOf` or `not` left in it. For example,

    {"anyOf": [{"const": null}, {"type": "string", "maxLength": 3}]}

is the listed value `null` and one alternative, `StringSet(most=3)`.

An `ArraySet` or `ObjectSet` names its children as `Schema`s, whose own shapes are found on first use: that is
what lets a schema refer to itself. A child is always a conjunction of the document's subschemas and their
negations. There are finitely many of those, so combining recursive schemas comes to an end.

Shapes and alternatives never change once they are built.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from guiderail.compile.json_schema.document import Json, Raw, identity
from guiderail.compile.json_schema.resolve import ANY, NONE, TYPE_SCHEMAS, Schema
from guiderail.compile.json_schema.terms.numbers import Numbers
from guiderail.fsm.lexicon import Term

_NO_ENTRIES: dict[Any, Any] = {}


@dataclass(slots=True, eq=False)
class StringSet:
    term: Term | None = None  # for the text between the quotes; None admits any
    least: int = 0
    most: int | None = None
    excluded: frozenset[str] = frozenset()
    implied_most: int | None = None  # the bound that a pattern or format sets, which `most` includes
    format: str | None = None  # one of `formats.LONGEST` that the strings have
    has_form: bool = False  # a format or a pattern, though it may be one that admits any text


@dataclass(slots=True, eq=False)
class NumberSet:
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
class ArraySet:
    prefix: tuple[Schema, ...] = ()
    rest: Schema = ANY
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


# What a schema says of the keys that it does not list: nothing; nothing, though it does list some; or what
# their values must be. `disable_additional_properties` closes the second kind. A conjunction takes the max.
SILENT, LISTS_KEYS, OPENED = range(3)


@dataclass(slots=True, eq=False)
class ObjectSet:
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


# The bits of `Shape.narrowed`: the shape may lack some valid strings, or valid values of any type. A value
# that such a shape rejects may still be valid, so the rejection cannot be used to prove anything.
SOME_STRINGS, SOME_VALUES = 1, 2


@dataclass(slots=True, eq=False)
class Shape:
    values: Mapping[Hashable, Json]  # by their `identity`
    strings: tuple[StringSet, ...] = ()
    numbers: tuple[NumberSet, ...] = ()
    arrays: tuple[ArraySet, ...] = ()
    objects: tuple[ObjectSet, ...] = ()
    narrowed: int = 0

    def has_alts(self) -> bool:
        return bool(self.strings or self.numbers or self.arrays or self.objects)

    def lists(self, *kinds: type) -> bool:
        return any(type(value) in kinds for value in self.values.values())

    def may_have_strings(self) -> bool:
        return bool(self.strings or self.narrowed or self.lists(str))


class Constant(Schema):
    """A schema that is no part of the document, and is given by its shape."""

    __slots__ = ("shape",)

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape


def object_set(
    properties: Mapping[str, Schema] = _NO_ENTRIES, required: tuple[str, ...] = (), **rest: Any
) -> ObjectSet:
    """An `ObjectSet` that declares no key, so it has no say in the order of keys."""
    return ObjectSet(properties, dict.fromkeys(required), _NO_ENTRIES, **rest)


def with_objects(*alts: ObjectSet) -> Shape:
    """The objects of these alternatives, and every value that is no object."""
    return Shape(LITERALS, ALL_STRINGS, ALL_NUMBERS, ALL_ARRAYS, alts)


def only_objects(**fields: Any) -> Shape:
    """The objects of one `object_set`, and nothing else."""
    return Shape({}, objects=(object_set(**fields),))


def having(key: str) -> Shape:
    return only_objects(required=(key,))


def lacking(key: str) -> Shape:
    """The complement of `having`."""
    return with_objects(object_set({key: NONE}))


def exactly(value: Json) -> Shape:
    """An array or object as an alternative that admits it alone."""
    if isinstance(value, list):
        items = tuple(Constant(Shape({identity(item): item})) for item in value)
        return Shape({}, arrays=(ArraySet(items, NONE, len(items)),))
    members = {key: Constant(Shape({identity(member): member})) for key, member in value.items()}
    return Shape({}, objects=(ObjectSet(members, dict.fromkeys(value), members, (Clause(NONE, members),)),))


def smaller(first: int | None, second: int | None) -> int | None:
    """The tighter of two upper bounds."""
    return first if second is None else second if first is None else min(first, second)


LITERALS: dict[Hashable, Json] = {identity(value): value for value in (None, True, False)}
ALL_STRINGS = (StringSet(),)
ALL_NUMBERS = (NumberSet(Numbers()),)
ALL_INTEGERS = (NumberSet(Numbers(multiples=frozenset({1})), integer=True),)
ALL_ARRAYS = (ArraySet(),)
ALL_OBJECTS = (object_set(),)

EVERYTHING = Shape(LITERALS, ALL_STRINGS, ALL_NUMBERS, ALL_ARRAYS, ALL_OBJECTS)

TYPES = {
    "null": Shape({None: None}),
    "boolean": Shape({identity(value): value for value in (True, False)}),
    "string": Shape({}, strings=ALL_STRINGS),
    "number": Shape({}, numbers=ALL_NUMBERS),
    "integer": Shape({}, numbers=ALL_INTEGERS),
    "array": Shape({}, arrays=ALL_ARRAYS),
    "object": Shape({}, objects=ALL_OBJECTS),
}


# The shapes of the schemas that all documents share.
SHARED_SHAPES = {ANY: EVERYTHING, NONE: Shape({})} | {TYPE_SCHEMAS[name]: TYPES[name] for name in TYPES}
