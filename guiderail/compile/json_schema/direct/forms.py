"""Tells which subschemas the kernels can write, and how.

Each test here is local: it looks at a subschema's own keywords, and at most at the types of its branches. A
child of any form may be NEEDS_ALGEBRA, and so is every subschema that is malformed.
"""

from __future__ import annotations

from guiderail.compile.json_schema.direct.document import TYPE_NAMES, Document
from guiderail.compile.json_schema.direct.keywords import (
    ADDITIONAL_PROPERTIES,
    ANY_OF,
    CONST,
    ENUM,
    ID,
    ITEMS,
    MAX_ITEMS,
    MIN_ITEMS,
    MIN_LENGTH,
    MINIMUM,
    NULLABLE,
    ONE_OF,
    OTHER_OF_ARRAYS,
    OTHER_OF_OBJECTS,
    PROPERTIES,
    REQUIRED,
    TYPE,
    UNIQUE_ITEMS,
    index_members,
    is_schema,
    keyword_of,
    member,
    subschema,
    target_of,
)
from guiderail.compile.json_schema.direct.tape import (
    ABSENT,
    ARRAY,
    DECIMAL,
    FALSE,
    INTEGER,
    NULL,
    OBJECT,
    STRING,
    TRUE,
    look_up,
    table_number,
)
from guiderail.fsm.native import kernel
from guiderail.fsm.native.tables import MISSING

ANYTHING = 1
LISTED = 2  # `enum` or `const`, of strings, integers, booleans and null
TYPED = 3  # some types, each with its own keywords
UNION = 4  # `anyOf` or `oneOf`, whose branches need not be compared
NEEDS_ALGEBRA = 5

# A type is a set of the tape's kinds.
NULLS, BOOLEANS, STRINGS = 1 << NULL, 1 << FALSE | 1 << TRUE, 1 << STRING
INTEGERS, NUMBERS, ARRAYS, OBJECTS = 1 << INTEGER, 1 << INTEGER | 1 << DECIMAL, 1 << ARRAY, 1 << OBJECT
_ALL_TYPES = NULLS | BOOLEANS | STRINGS | NUMBERS | ARRAYS | OBJECTS
_LISTABLE = NULLS | BOOLEANS | STRINGS | INTEGERS

_OF_TYPE = 1 << TYPE | 1 << NULLABLE
_OF_OBJECTS, _OF_ARRAYS = (1 << ITEMS) - (1 << PROPERTIES), (1 << MIN_LENGTH) - (1 << ITEMS)
_OF_STRINGS, _OF_NUMBERS = (1 << MINIMUM) - (1 << MIN_LENGTH), (1 << ID) - (1 << MINIMUM)
OF_SCALARS = _OF_STRINGS | _OF_NUMBERS
_KNOWN = (_OF_TYPE | _OF_OBJECTS | _OF_ARRAYS | OF_SCALARS) & ~(1 << OTHER_OF_OBJECTS | 1 << OTHER_OF_ARRAYS)

_MOST_DIGITS = 9  # of a count, which then fits in 31 bits
_ZERO = ord("0")


@kernel
def parts_of(document: Document, value: int, is_list: bool) -> tuple[int, int]:
    """The first and the end of a list's items; or of the value itself, as a list of one."""
    return value + is_list, document.tape.values[value].after


@kernel
def _types_named(document: Document, value: int) -> int:
    """Those that `type` allows, or MISSING if it is malformed."""
    values, names = document.tape.values, keyword_of(document, value, TYPE)
    if names == ABSENT:
        return _ALL_TYPES
    nullable = keyword_of(document, value, NULLABLE)
    types = NULLS if nullable != ABSENT and values[nullable].kind == TRUE else 0
    first, end = parts_of(document, names, values[names].kind == ARRAY)
    for item in range(first, end):
        name, table = values[item], table_number(TYPE_NAMES)
        if name.kind != STRING:
            return MISSING
        types |= look_up(document.settings.names, table, document.tape.text, name.start, name.end, MISSING)
    return types  # MISSING has every bit, so an unknown name stays in the result


@kernel
def listed_values(document: Document, value: int) -> tuple[int, int]:
    listed = keyword_of(document, value, ENUM)
    return parts_of(document, listed or keyword_of(document, value, CONST), listed != ABSENT)


@kernel
def _kinds_listed(document: Document, value: int) -> int:
    """Those among the values of `enum`, or else of `const`, and their parts. MISSING if it is malformed."""
    values, listed, kinds = document.tape.values, keyword_of(document, value, ENUM), 0
    first, end = listed_values(document, value)
    for item in range(first, end):
        kinds |= 1 << values[item].kind
    return kinds if listed == ABSENT or values[listed].kind == ARRAY else MISSING


@kernel
def count_of(document: Document, value: int, keyword: int, default: int) -> int:
    """MISSING unless it is a small whole number."""
    number, count = keyword_of(document, value, keyword), 0
    found = document.tape.values[number]
    if number == ABSENT:
        return default
    if (
        found.kind != INTEGER
        or found.end - found.start > _MOST_DIGITS
        or document.tape.text[found.start] < _ZERO
    ):
        return MISSING
    for at in range(found.start, found.end):
        count = 10 * count + document.tape.text[at] - _ZERO
    return count


@kernel
def _is_plain_array(document: Document, value: int) -> bool:
    unique = keyword_of(document, value, UNIQUE_ITEMS)
    return (
        is_schema(document, keyword_of(document, value, ITEMS))
        and (unique == ABSENT or document.tape.values[unique].kind == FALSE)
        and count_of(document, value, MIN_ITEMS, 0) != MISSING
        and count_of(document, value, MAX_ITEMS, 0) != MISSING
    )


@kernel
def _is_plain_object(document: Document, value: int) -> bool:
    """This also sets `is_required`: on the schema of a declared key, and on the first mention of another."""
    values, text = document.tape.values, document.tape.text
    properties, required = keyword_of(document, value, PROPERTIES), keyword_of(document, value, REQUIRED)
    if properties != ABSENT and not index_members(document, properties):
        return False
    key = properties + 1
    while key < values[properties].after:
        if not is_schema(document, key + 1):
            return False
        key = values[key + 1].after
    if required != ABSENT and values[required].kind != ARRAY:
        return False
    for item in range(required + 1, values[required].after):
        name = values[item]
        if name.kind != STRING:
            return False
        found = member(document, properties, name.start, name.end)
        if found == MISSING:
            found = look_up(document.names, table_number(required), text, name.start, name.end, item)
        values[found].is_required = 1
    return is_schema(document, keyword_of(document, value, ADDITIONAL_PROPERTIES))


@kernel
def branches_of(document: Document, value: int) -> int:
    return keyword_of(document, value, ANY_OF) or keyword_of(document, value, ONE_OF)


@kernel
def _is_plain_union(document: Document, value: int) -> bool:
    """Whether each branch declares its types, and they keep the branches apart.

    Under `oneOf` no type may come twice. Under `anyOf` scalars may, but the algebra merges the key orders of
    several objects, and a step is cheaper if it has dropped an array that another includes.
    """
    values, branches, seen = document.tape.values, branches_of(document, value), 0
    may_repeat = 0 if keyword_of(document, value, ONE_OF) else ~(ARRAYS | OBJECTS)
    branch = branches + 1
    while branch < values[branches].after:
        target = target_of(document, branch)
        if values[target].kind != OBJECT:
            return False
        given, types = subschema(document, target).given, MISSING
        if given >> TYPE & 1:
            types = _types_named(document, target)
        elif given & (1 << ENUM | 1 << CONST):
            types = _kinds_listed(document, target)
        if types == MISSING or types & seen & ~may_repeat:
            return False
        seen |= types | (NUMBERS if types & NUMBERS else 0)  # 1.0 is an integer too
        branch = values[branch].after
    return values[branches].kind == ARRAY


@kernel
def _find_form(document: Document, value: int) -> int:
    found, types = subschema(document, value), _types_named(document, value)
    if found.given == 1 << ANY_OF or found.given == 1 << ONE_OF:
        return UNION if _is_plain_union(document, value) else NEEDS_ALGEBRA
    required = keyword_of(document, value, REQUIRED)
    is_draft_3 = required != ABSENT and document.tape.values[required].kind == TRUE
    if types == MISSING or is_draft_3:
        return NEEDS_ALGEBRA
    # A keyword for a type that the value cannot have says nothing.
    found.given &= ~((0 if types & OBJECTS else _OF_OBJECTS) | (0 if types & ARRAYS else _OF_ARRAYS))
    found.given &= ~((0 if types & STRINGS else _OF_STRINGS) | (0 if types & NUMBERS else _OF_NUMBERS))
    found.types, given = types, found.given
    if given == 0:
        return ANYTHING
    if given & ~_OF_TYPE == 1 << ENUM or given & ~_OF_TYPE == 1 << CONST:
        return NEEDS_ALGEBRA if _kinds_listed(document, value) & ~_LISTABLE else LISTED
    if given & ~_KNOWN or (types & ARRAYS and not _is_plain_array(document, value)):
        return NEEDS_ALGEBRA
    return NEEDS_ALGEBRA if types & OBJECTS and not _is_plain_object(document, value) else TYPED


@kernel
def form_of(document: Document, value: int) -> int:
    """Of an object that `target_of` has returned."""
    form = subschema(document, value).form
    if form == 0:
        form = _find_form(document, value)
        subschema(document, value).form = form
    return form
