"""Reads an object's keywords, and follows references that are JSON pointers.

Python fills in which keyword each name is in each draft (see settings.py). The rules for `$ref` and `$id` are
those of resolve.py, and a reference that needs any more of them is left to it.
"""

from __future__ import annotations

from guiderail.compile.json_schema.direct.document import FIRST_DRAFT, Document, Subschema
from guiderail.compile.json_schema.direct.tape import (
    ABSENT,
    ARRAY,
    FALSE,
    OBJECT,
    ROOT,
    STRING,
    TRUE,
    look_up,
    table_number,
)
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING

TYPE, NULLABLE, ENUM, CONST, REF, ALL_OF, ANY_OF, ONE_OF, OTHER_APPLICATOR = range(9)
PROPERTIES, REQUIRED, ADDITIONAL_PROPERTIES, OTHER_OF_OBJECTS = range(9, 13)
ITEMS, MIN_ITEMS, MAX_ITEMS, UNIQUE_ITEMS, OTHER_OF_ARRAYS = range(13, 18)
MIN_LENGTH, MAX_LENGTH, PATTERN, FORMAT = range(18, 22)
MINIMUM, MAXIMUM, EXCLUSIVE_MINIMUM, EXCLUSIVE_MAXIMUM, MULTIPLE_OF = range(22, 27)
# These constrain nothing. The second id counts only where the first is not given.
ID, SECOND_ID, SCHEMA = range(27, 30)
_KEYWORDS = 30

_MOST_ALIASES = 16  # in a row; a longer chain may be a loop
_HASH, _SLASH, _TILDE, _PERCENT = b"#/~%"
_INDEXED, _HAS_DUPLICATES = 1, 2


@kernel
def keyword_named(document: Document, key: int) -> int:
    """The keyword that a key is in the document's draft, or MISSING."""
    name, table = document.tape.values[key], table_number(FIRST_DRAFT + max(document.draft, 0))
    return look_up(document.settings.names, table, document.tape.text, name.start, name.end, MISSING)


@kernel
def _read(document: Document, value: int) -> None:
    values, first = document.tape.values, len(document.keywords)
    document.keywords.resize(first + _KEYWORDS)
    made = document.subschemas.add()
    made.target, values[value].subschema, key = MISSING, len(document.subschemas), value + 1
    while key < values[value].after:
        keyword = keyword_named(document, key)
        if keyword != MISSING:
            document.keywords[first + keyword] = key + 1
            made.given |= 1 << keyword if keyword < ID else 0
        key = values[key + 1].after
    if made.given >> REF & 1 and document.settings.drafts[document.draft]:
        made.given = 1 << REF


@kernel
def subschema(document: Document, value: int) -> Subschema:
    """An object, read on first use. The pointer holds only until another one is read."""
    if document.tape.values[value].subschema == 0:
        _read(document, value)
    return document.subschemas[document.tape.values[value].subschema - 1]


@kernel
def keyword_of(document: Document, value: int, keyword: int) -> int:
    """The value of a keyword in an object that has been read, or ABSENT."""
    return document.keywords[(document.tape.values[value].subschema - 1) * _KEYWORDS + keyword]


@inline
def is_schema(document: Document, value: int) -> bool:
    return document.tape.values[value].kind in (OBJECT, TRUE, FALSE)


@kernel
def index_members(document: Document, value: int) -> bool:
    """Prepare an object for `member`. False if it is none, or if it has a key twice."""
    values, text, key = document.tape.values, document.tape.text, value + 1
    found = values[value]
    if found.kind == OBJECT and not found.is_indexed:
        found.is_indexed, table = _INDEXED, table_number(value)
        while key < found.after:
            if look_up(document.names, table, text, values[key].start, values[key].end, key + 1) != key + 1:
                found.is_indexed = _HAS_DUPLICATES
            key = values[key + 1].after
    return found.is_indexed == _INDEXED


@kernel
def member(document: Document, value: int, start: int, end: int) -> int:
    """The value of the key that these bytes spell, or MISSING."""
    return look_up(document.names, table_number(value), document.tape.text, start, end, MISSING)


@kernel
def resource_of(document: Document, value: int) -> int:
    """The innermost object with an id that is this value or holds it; the root if there is none."""
    values = document.tape.values
    while value > ROOT:
        if values[value].kind == OBJECT:
            is_hidden = subschema(document, value).given >> REF & 1 & document.settings.drafts[document.draft]
            name = values[keyword_of(document, value, ID) or keyword_of(document, value, SECOND_ID)]
            is_uri = name.kind == STRING and name.start < name.end and document.tape.text[name.start] != _HASH
            if is_uri and not is_hidden:
                return value
        value = values[value].parent
    return ROOT


@kernel
def _pointed_at(document: Document, value: int, start: int, end: int) -> int:
    """Follow the steps of a pointer. ABSENT if there is no such value, and MISSING if we cannot tell."""
    text = document.tape.text
    while start < end:
        step_end = start + 1
        while step_end < end and text[step_end] != _SLASH:
            if text[step_end] == _TILDE or text[step_end] == _PERCENT:
                return MISSING
            step_end += 1
        if text[start] != _SLASH or not index_members(document, value):
            return MISSING
        value, start = member(document, value, start + 1, step_end), step_end
        if value == MISSING:
            return ABSENT
    return value


@kernel
def _alias_of(document: Document, value: int) -> int:
    """What a bare `$ref`, or an applicator with one branch, stands for. Any other stands for itself."""
    values, given, found = document.tape.values, subschema(document, value).given, MISSING
    if given == 1 << REF:
        pointer = values[keyword_of(document, value, REF)]
        if (
            pointer.kind == STRING
            and pointer.start < pointer.end
            and document.tape.text[pointer.start] == _HASH
        ):
            found = _pointed_at(document, resource_of(document, value), pointer.start + 1, pointer.end)
            if found == ABSENT:
                found = _pointed_at(document, ROOT, pointer.start + 1, pointer.end)
    for keyword in (ALL_OF, ANY_OF, ONE_OF):
        branches = keyword_of(document, value, keyword)
        if given == 1 << keyword and values[branches].kind == ARRAY and values[branches].parts == 1:
            found = branches + 1
    return found if found > ABSENT and is_schema(document, found) else value


@kernel
def target_of(document: Document, value: int) -> int:
    """The boolean, or the object that has been read, at the end of a schema's chain of aliases."""
    if document.tape.values[value].kind != OBJECT:
        return value
    target = subschema(document, value).target
    if target == MISSING:
        target = found = value
        for _ in range(_MOST_ALIASES):
            alias = _alias_of(document, found) if document.tape.values[found].kind == OBJECT else found
            if alias == found:
                target = found
                break
            found = alias
        subschema(document, value).target = target
    return target
