"""Reads the keywords that each constrain one type of value, such as `minLength` or `properties`.

A subschema's keywords of this kind give a shape with at most one alternative of each type, except that
a pattern may give several sets of strings. Keywords that combine subschemas (`APPLICATORS`) are applied to
that shape by `normalise`.
"""

from __future__ import annotations

from collections.abc import Hashable
from decimal import Decimal

from guiderail.compile.json_schema.algebra.shapes import (
    ALL_INTEGERS,
    EVERYTHING,
    LISTS_KEYS,
    OPENED,
    SOME_STRINGS,
    TYPES,
    ArraySet,
    Clause,
    Count,
    NumberSet,
    ObjectSet,
    Shape,
    StringSet,
    smaller,
)
from guiderail.compile.json_schema.document import (
    Json,
    Raw,
    SchemaError,
    exact,
    identity,
    keyword_value,
    malformed,
    placed,
)
from guiderail.compile.json_schema.resolve import ANY, DEPENDENCIES, NONE, REFERENCES, Resolver, Scope
from guiderail.compile.json_schema.terms import formats, strings
from guiderail.compile.json_schema.terms.numbers import Numbers, Rational
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon, Term

_OF_STRINGS = frozenset({"minLength", "maxLength", "pattern", "format"})
_OF_NUMBERS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
_OF_ARRAYS = frozenset({"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"})
_RARE_OF_OBJECTS = frozenset({"patternProperties", "propertyNames", "minProperties", "maxProperties"})
_OF_OBJECTS = _RARE_OF_OBJECTS | {"properties", "required", "additionalProperties"}
_ASSERTIONS = _OF_STRINGS | _OF_NUMBERS | _OF_ARRAYS | _OF_OBJECTS | {"type"}
UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
APPLICATORS = frozenset(
    {"enum", "const", "allOf", "anyOf", "oneOf", "not", "if", *REFERENCES, *DEPENDENCIES, *UNEVALUATED}
)
_FAR = 2**31  # stands for a larger count, since no output is this long


class Keywords:
    def __init__(self, lexicon: Lexicon, resolver: Resolver, cautions: list[SchemaError]) -> None:
        self._lexicon = lexicon
        self._resolver = resolver
        self._cautions = cautions

    def read(self, raw: Raw, keywords: frozenset[str], scope: Scope, *, covering: bool = False) -> Shape:
        """A format that cannot be exact gives a subset, or with `covering` a superset, fit to be negated."""
        if keywords.isdisjoint(_ASSERTIONS):
            return EVERYTHING
        types = _types(raw, keywords) if "type" in keywords else EVERYTHING
        shape = Shape(types.values, types.strings, types.numbers, types.arrays, types.objects)
        if shape.objects and not keywords.isdisjoint(_OF_OBJECTS):
            shape.objects = (self._object(raw, keywords, scope),)
        elif raw.get("required") is True:  # draft 3's spelling, which binds the parent whatever the type
            raise malformed(raw, "required", "a list of strings")
        if shape.strings and not keywords.isdisjoint(_OF_STRINGS):
            shape.strings = self._strings(raw, covering)
            shape.narrowed = SOME_STRINGS if raw.get("format") in formats.NARROWED else 0
        if shape.arrays and not keywords.isdisjoint(_OF_ARRAYS):
            shape.arrays = (self._array(raw, keywords, scope),)
        if shape.numbers and not keywords.isdisjoint(_OF_NUMBERS):
            shape.numbers = (_number(raw, shape.numbers[0]),)
        return shape

    def _strings(self, raw: Raw, covering: bool) -> tuple[StringSet, ...]:
        lexicon, term, counted = self._lexicon, None, None
        if "format" in raw:
            read = formats.format_cover if covering else formats.format_term
            term = read(lexicon, keyword_value(raw, "format", str))
            counted = raw["format"] if raw["format"] in formats.LONGEST and not covering else None
        alts = [StringSet(term)]
        if "pattern" in raw:
            pattern = keyword_value(raw, "pattern", str)
            try:
                alts = [
                    StringSet(part if term is None else strings.both(lexicon, term, part), implied_most=most)
                    for part, most in strings.matching_bounded(lexicon, pattern)
                ]
            except ConstraintError as error:
                raise placed(error, raw, "pattern") from None
            self._check_classes(pattern, raw, "pattern")
        least, most = _count(raw, "minLength") or 0, _count(raw, "maxLength")
        for alt in alts:
            if counted:
                alt.format, alt.implied_most = counted, smaller(alt.implied_most, formats.LONGEST[counted])
            alt.least, alt.most = least, smaller(most, alt.implied_most)
            alt.has_form = "format" in raw or "pattern" in raw
        return tuple(alts)

    def _check_classes(self, pattern: str, raw: Raw, keyword: str) -> None:
        if caution := strings.misread_class(self._lexicon, pattern):
            self._cautions.append(placed(caution, raw, keyword))

    def _array(self, raw: Raw, keywords: frozenset[str], scope: Scope) -> ArraySet:
        resolver = self._resolver
        prefix, rest = tuple_keywords(raw, keywords)
        alt = ArraySet(
            tuple(resolver.children(raw, prefix, scope)) if prefix else (),
            resolver.child(raw, rest, scope) if rest in raw else ANY,
            _count(raw, "minItems") or 0,
            _count(raw, "maxItems"),
        )
        if "uniqueItems" in keywords and keyword_value(raw, "uniqueItems", bool):
            alt.unique = raw
        if "contains" in keywords:
            least = _count(raw, "minContains") if "minContains" in keywords else None
            most = _count(raw, "maxContains") if "maxContains" in keywords else None
            if least != 0 or most is not None:
                item = resolver.child(raw, "contains", scope)
                alt.counts = (Count(item, 0, 1 if least is None else least, most),)
        return alt

    def _object(self, raw: Raw, keywords: frozenset[str], scope: Scope) -> ObjectSet:
        resolver = self._resolver
        listed = "properties" in keywords
        properties = resolver.named_children(raw, "properties", scope) if listed else {}
        required = key_set(raw, "required") if "required" in keywords else {}
        alt = ObjectSet(properties, required, properties)
        if listed:
            alt.openness = LISTS_KEYS
        patterns: tuple[Term, ...] = ()
        if not keywords.isdisjoint(_RARE_OF_OBJECTS):
            alt.least = _count(raw, "minProperties") or 0
            alt.most = _count(raw, "maxProperties")
            if "propertyNames" in keywords:
                alt.names = resolver.child(raw, "propertyNames", scope)
            if "patternProperties" in keywords:
                values = resolver.named_children(raw, "patternProperties", scope)
                patterns = tuple(
                    matching(self._lexicon, source, raw, "patternProperties") for source in values
                )
                for source in values:
                    self._check_classes(source, raw, "patternProperties")
                alt.clauses = tuple(
                    Clause(value, {}, term) for term, value in zip(patterns, values.values(), strict=True)
                )
                alt.openness = LISTS_KEYS
        if "additionalProperties" in keywords:
            given = raw["additionalProperties"]
            value = NONE if given is False else resolver.child(raw, "additionalProperties", scope)
            if value is not ANY:
                alt.clauses += (Clause(value, properties, None, patterns),)
            alt.openness = OPENED
        return alt


def matching(lexicon: Lexicon, pattern: str, raw: Raw, keyword: str) -> Term:
    """The strings in which the pattern of a keyword matches."""
    try:
        return strings.matching(lexicon, pattern)
    except ConstraintError as error:
        raise placed(error, raw, keyword) from None


def tuple_keywords(raw: Raw, keywords: frozenset[str]) -> tuple[str | None, str]:
    """The keyword that lists an array's first items, if any does, and the keyword for the others."""
    if "prefixItems" in keywords:
        return "prefixItems", "items"
    return ("items", "additionalItems") if type(raw.get("items")) is list else (None, "items")


def listed_values(raw: Raw, keyword: str) -> dict[Hashable, Json]:
    """The values of `enum` or `const`."""
    values = [raw[keyword]] if keyword == "const" else keyword_value(raw, keyword, list)
    return {value if type(value) is str else identity(value): value for value in values}


def key_set(raw: Raw, keyword: str) -> dict[str, None]:
    keys = raw[keyword]
    if type(keys) is not list or not set(map(type, keys)) <= {str}:
        raise malformed(raw, keyword, "a list of strings")
    return dict.fromkeys(keys)


def _types(raw: Raw, keywords: frozenset[str]) -> Shape:
    given = raw["type"]
    if type(given) is str and given in TYPES and "nullable" not in keywords:
        return TYPES[given]
    names = given if type(given) is list else [given]
    if not all(type(name) is str and name in TYPES for name in names):
        hint = ' (write "null" in quotes)' if None in names else ""
        raise malformed(raw, "type", f"one or more of {', '.join(TYPES)}{hint}")
    if "nullable" in keywords and raw["nullable"] is True:
        names = [*names, "null"]
    return Shape(
        {key: value for name in names for key, value in TYPES[name].values.items()},
        EVERYTHING.strings if "string" in names else (),
        EVERYTHING.numbers if "number" in names else ALL_INTEGERS if "integer" in names else (),
        EVERYTHING.arrays if "array" in names else (),
        EVERYTHING.objects if "object" in names else (),
    )


def _number(raw: Raw, kind: NumberSet) -> NumberSet:
    multiples = kind.numbers.multiples
    if "multipleOf" in raw:
        step = _rational(raw, "multipleOf")
        if step <= 0:
            raise malformed(raw, "multipleOf", "above zero")
        multiples |= {step}
    low, open_below = _bound(raw, "minimum", "exclusiveMinimum", 1)
    high, open_above = _bound(raw, "maximum", "exclusiveMaximum", -1)
    return NumberSet(Numbers(low, high, open_below, open_above, multiples), kind.integer)


def _bound(raw: Raw, closed: str, exclusive: str, inwards: int) -> tuple[Rational | None, bool]:
    """The tighter bound on one side, and whether it is exclusive."""
    bound = _rational(raw, closed) if closed in raw else None
    given = raw.get(exclusive, False)
    if type(given) is bool:  # as in draft 4
        return bound, given and bound is not None
    other = _rational(raw, exclusive)
    return (other, True) if bound is None or (other - bound) * inwards >= 0 else (bound, False)


def _rational(raw: Raw, keyword: str) -> Rational:
    if type(raw[keyword]) not in (int, Decimal):
        raise malformed(raw, keyword, "a number")
    try:
        return exact(raw[keyword])
    except ConstraintError as error:
        raise placed(error, raw, keyword) from None


def _count(raw: Raw, keyword: str) -> int | None:
    if keyword not in raw:
        return None
    count = raw[keyword]
    if type(count) is Decimal and count.is_finite() and count >= 0 and count == count.to_integral_value():
        count = int(count) if count < _FAR else _FAR
    if type(count) is not int or count < 0:
        raise malformed(raw, keyword, "a whole number, zero or more")
    return count
