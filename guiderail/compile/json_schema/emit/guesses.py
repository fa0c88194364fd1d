"""What is left of a shape when a parser must guess each value's type from its text and the schema.

`<parameter=n>3</parameter>` does not say whether it holds a string. vLLM's parsers try the schema's types in
turn, and the string last. Under `{"anyOf": [{"type": "string"}, {"type": "integer", "minimum": 5}]}` they
would read the string "3" as a number that is too small. So a string may not look like a value of another
type, unless all values of that type are valid.
"""

from __future__ import annotations

import re
from dataclasses import replace
from decimal import Decimal

from guiderail.compile.finishing import mark_like
from guiderail.compile.json_schema.algebra.shapes import (
    ALL_ARRAYS,
    ALL_INTEGERS,
    ALL_NUMBERS,
    ALL_OBJECTS,
    LITERALS,
    NumberSet,
    Shape,
    StringSet,
)
from guiderail.compile.json_schema.emit.scalars import string_body
from guiderail.compile.json_schema.emit.styles import Style
from guiderail.compile.json_schema.terms import strings
from guiderail.fsm.lexicon import Lexicon

# They use Python's `int`, `float` and `json.loads`, and for an array or object take whatever the last gives.
_NUMBER = r"[-+]?(?:\d[\d_]*(?:\.[\d_]*)?|\.\d[\d_]*)(?:e[-+]?\d[\d_]*)?"
_BOOLEAN = "true|false|1|0"
# Containers are told by their first member, which is enough to leave a title such as "[draft] Q3 [v2]".
_ARRAY = r'\[\s*(?:(?:[-\d"\[{]|true|false|null|nan|infinity).*)?\]'
_OBJECT = r'\{\s*(?:".*)?\}'
_JSON = rf'{_NUMBER}|true|false|null|{_ARRAY}|{_OBJECT}|"(?:[^"\\]|\\.)*"'


def as_guessed(lexicon: Lexicon, shape: Shape, style: Style) -> Shape:
    if style.item and not (style.labels or style.quote):
        shape = _told_by_content(shape)
    if not (shape.strings or shape.lists(str)):
        return shape
    if _names_no_type(shape):  # then all is read as a string
        is_free = any(map(is_any_string, shape.strings))
        return shape if is_free and (style.labels or style.item) else Shape({}, shape.strings)
    if shape.arrays or shape.objects or shape.lists(list, dict):
        return unlike(lexicon, shape, _JSON)
    lookalikes = [_BOOLEAN] if sum(type(value) is bool for value in shape.values.values()) == 1 else []
    if shape.lists(int, Decimal) or not (_are_all(shape, ALL_NUMBERS) or _are_all(shape, ALL_INTEGERS)):
        lookalikes.append(_NUMBER)
    return unlike(lexicon, shape, "|".join(lookalikes)) if lookalikes else shape


def unlike(lexicon: Lexicon, shape: Shape, lookalikes: str = _JSON) -> Shape:
    """The shape without the strings that look like these values."""
    pattern = rf"(?is)\s*(?:{lookalikes})\s*"
    values = {
        key: value
        for key, value in shape.values.items()
        if not (isinstance(value, str) and re.fullmatch(pattern, value))
    }
    alts = []
    for alt in shape.strings:
        body, removed = string_body(lexicon, alt), strings.matching_in_python(lexicon, pattern)
        alts.append(replace(alt, term=mark_like(lexicon, strings.without(lexicon, body, removed), body)))
    return replace(shape, values=values, strings=tuple(alts))


def is_any_string(alt: StringSet) -> bool:
    return alt.term is None and alt.most is None and not (alt.least or alt.excluded)


def _names_no_type(shape: Shape) -> bool:
    has_containers = shape.arrays is ALL_ARRAYS and shape.objects is ALL_OBJECTS
    return has_containers and shape.numbers is ALL_NUMBERS and LITERALS.keys() <= shape.values.keys()


def _are_all(shape: Shape, numbers: tuple[NumberSet, ...]) -> bool:
    return all(
        (alt.numbers, alt.integer) == (numbers[0].numbers, numbers[0].integer) for alt in shape.numbers
    )


def _told_by_content(shape: Shape) -> Shape:
    """With no brackets and no quotes, an array looks like an object, and an empty one like a string."""
    if _names_no_type(shape):
        return shape
    if shape.arrays and shape.objects:
        shape = replace(shape, arrays=()) if shape.arrays is ALL_ARRAYS else replace(shape, objects=())
    if (shape.strings or shape.lists(str)) and not any(map(is_any_string, shape.strings)):
        arrays = tuple(replace(alt, least=max(alt.least, 1)) for alt in shape.arrays)
        objects = tuple(replace(alt, least=max(alt.least, 1)) for alt in shape.objects)
        return replace(shape, arrays=arrays, objects=objects)
    return shape
