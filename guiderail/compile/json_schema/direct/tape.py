"""A JSON parser that lists a document's values in the order in which they start.

    {"a": [1, 2], "b": 3}    ->    OBJECT  KEY a  ARRAY  INTEGER 1  INTEGER 2  KEY b  INTEGER 3

A container's first part is the next value on the tape, and each value knows which one follows all of its own
parts. Strings are unescaped where they stand, which never makes them longer, so nothing else is copied.

It accepts only documents that Python's parser reads the same way, and never says what is wrong with one.
"""

from __future__ import annotations

from guiderail.fsm.native import Alias, Int32, Struct, UInt8, Vec, inline, kernel
from guiderail.fsm.native.tables import MISSING, Map, find, put

NULL, FALSE, TRUE, INTEGER, DECIMAL, STRING, KEY, ARRAY, OBJECT = range(9)

ABSENT = 0  # the value of a keyword that is not given; it is TRUE, which as a schema allows everything
ROOT = 1

NEW_TABLE = -2  # as the default of `look_up`: a number that serves as a table in its turn

# What `escape_letter` and the parser both know. The solidus is last, since only the parser uses it.
_ESCAPED, _LETTERS = tuple(b'"\\\b\f\n\r\t/'), tuple(b'"\\bfnrt/')
_QUOTE, _BACKSLASH, _LETTER_U, _COMMA, _COLON, _MINUS, _PLUS, _POINT, _ZERO = b'"\\u,:-+.0'
_OPEN_ARRAY, _OPEN_OBJECT, _LETTER_E = b"[{e"
_NULL, _TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false"))
_CHUNK = 8  # bytes of a name for each lookup
# Python refuses documents that go far beyond these, and it alone words the error.
_MOST_DEPTH, _MOST_DIGITS = 200, 100


class Value(Struct):
    kind: Int32
    start: Int32  # in `Tape.text`; a string's leaves out the quotes
    end: Int32
    parent: Int32
    after: Int32  # the next value that is no part of this one
    parts: Int32  # of a container: its items, or its keys and their values
    number: Int32  # of an object: its place in `Tape.objects`
    source_end: Alias  # of a string: where it ended before it was unescaped, with its quote
    # Left for the reader of the tape.
    subschema: Int32
    is_required: UInt8
    is_indexed: UInt8


class Tape(Struct):
    text: Vec[UInt8]  # and then a chunk of zeros, so that no scan needs to test for the end
    values: Vec[Value]
    objects: Vec[Int32]  # in the order in which they end, which is that of `json`'s `object_hook`


@kernel
def escape_letter(byte: int) -> int:
    """What follows the backslash in the short escape that a byte needs, or MISSING."""
    for i in range(len(_ESCAPED) - 1):
        if _ESCAPED[i] == byte:
            return _LETTERS[i]
    return MISSING


@inline
def _skip_blanks(text: Vec[UInt8], at: int) -> int:
    while text[at] <= 32 and 1 << text[at] & (1 << 32 | 1 << 13 | 1 << 10 | 1 << 9):
        at += 1
    return at


@kernel
def _bytes_at(text: Vec[UInt8], at: int, count: int) -> int:
    """Up to eight bytes as one integer, the first lowest."""
    word = 0
    for i in range(count):
        word |= text[at + i] << 8 * i
    return word


@kernel
def _code_unit(text: Vec[UInt8], at: int) -> int:
    """The value of the escape that starts here and has four hexadecimal digits, or MISSING."""
    if text[at] != _BACKSLASH or text[at + 1] != _LETTER_U:
        return MISSING
    code = 0
    for i in range(at + 2, at + 6):
        is_letter = 0x61 <= text[i] | 0x20 <= 0x66
        if not (is_letter or 0x30 <= text[i] <= 0x39):
            return MISSING
        code = code << 4 | (text[i] & 15) + 9 * is_letter
    return code


@kernel
def _escape(text: Vec[UInt8], at: int) -> tuple[int, int]:
    """The code point of the escape that starts here, and its length. A lone surrogate is MISSING."""
    for i in range(len(_LETTERS)):
        if _LETTERS[i] == text[at + 1]:
            return _ESCAPED[i], 2
    code = _code_unit(text, at)
    if code >> 11 != 0xD800 >> 11:
        return code, 6
    low = _code_unit(text, at + 6)
    is_pair = code >> 10 == 0xD800 >> 10 and low >> 10 == 0xDC00 >> 10
    return ((code - 0xD7C0) << 10 | low & 0x3FF if is_pair else MISSING), 12


@kernel
def _string(text: Vec[UInt8], at: int) -> tuple[int, int]:
    """From after the opening quote: where the unescaped bytes end, and where the string does or MISSING."""
    while text[at] >= 32 and text[at] != _QUOTE and text[at] != _BACKSLASH:
        at += 1
    end = at
    while text[at] != _QUOTE:
        if text[at] < 32:
            return end, MISSING
        code, length, tails = text[at], 1, 0
        if code == _BACKSLASH:
            code, length = _escape(text, at)
            if code == MISSING:
                return end, MISSING
            tails = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        text[end] = code >> 6 * tails | (0xFF80 >> tails if tails else 0)
        for i in range(1, tails + 1):
            text[end + i] = 0x80 | code >> 6 * (tails - i) & 0x3F
        at, end = at + length, end + tails + 1
    return end, at + 1


@kernel
def _digits(text: Vec[UInt8], start: int) -> int:
    """Where a run of digits ends; MISSING if it has none or too many."""
    at = start
    while 0 <= text[at] - _ZERO <= 9:
        at += 1
    return at if 0 < at - start <= _MOST_DIGITS else MISSING


@kernel
def _bare_value(text: Vec[UInt8], at: int) -> tuple[int, int]:
    """The kind of a number, a boolean or null, and where it ends or MISSING."""
    if _bytes_at(text, at, 4) in (_NULL, _TRUE):
        return (NULL if text[at] == _NULL & 0xFF else TRUE), at + 4
    if _bytes_at(text, at, 5) == _FALSE:
        return FALSE, at + 5
    is_negative = text[at] == _MINUS
    at += is_negative
    kind = DECIMAL if is_negative and text[at] == _ZERO else INTEGER  # so that an INTEGER has one spelling
    at = at + 1 if text[at] == _ZERO else _digits(text, at)
    if at != MISSING and text[at] == _POINT:
        kind, at = DECIMAL, _digits(text, at + 1)
    if at != MISSING and text[at] | 0x20 == _LETTER_E:
        kind, at = DECIMAL, _digits(text, at + 1 + (text[at + 1] in (_PLUS, _MINUS)))
    return kind, at


@kernel
def _close(tape: Tape, container: int, at: int) -> bool:
    """End a container, if its closing bracket is here. In ASCII, that is two after the opening one."""
    found = tape.values[container]
    if tape.text[at] != tape.text[found.start] + 2:
        return False
    found.end, found.after, found.number = at + 1, len(tape.values), len(tape.objects)
    if found.kind == OBJECT:
        tape.objects.append(container)
    return True


@kernel
def parse(tape: Tape, document: bytes) -> bool:
    """Fill an empty tape from UTF-8, and say whether that was all one value."""
    text, values = tape.text, tape.values
    text.load(document)
    text.resize(len(document) + _CHUNK)
    values.add().kind = TRUE  # ABSENT
    at, container, depth = _skip_blanks(text, 0), ABSENT, 0
    while depth < _MOST_DEPTH:
        made = values.add()
        made.start, made.parent, made.after = at, container, len(values)
        if text[at] == _QUOTE:
            made.kind, made.start = STRING, at + 1
            made.end, at = _string(text, at + 1)
            made.source_end = at
        elif text[at] == _OPEN_ARRAY or text[at] == _OPEN_OBJECT:
            made.kind, at = ARRAY if text[at] == _OPEN_ARRAY else OBJECT, _skip_blanks(text, at + 1)
            if not _close(tape, len(values) - 1, at):
                container, depth = len(values) - 1, depth + 1
                continue
            at += 1
        else:
            made.kind, at = _bare_value(text, at)
            made.end = at
        if at == MISSING:
            return False
        while True:  # a value has ended, and may end its container in turn
            at, outer = _skip_blanks(text, at), values[container]
            if container == ABSENT:
                return at == len(document)
            outer.parts += 1
            if outer.kind == OBJECT and outer.parts & 1:
                if made.kind != STRING or text[at] != _COLON:
                    return False
                made.kind = KEY
                break
            if text[at] == _COMMA:
                break
            if not _close(tape, container, at):
                return False
            at, container, depth, made = at + 1, outer.parent, depth - 1, outer
        at = _skip_blanks(text, at + 1)
    return False


@kernel
def look_up(names: Map, table: int, text: Vec[UInt8], start: int, end: int, default: int) -> int:
    """The value of a name, which is first set to `default` unless it has one or that is MISSING.

    One map holds many tables, with negative numbers. Each is a trie with an edge for every chunk of a name,
    so that a match needs no comparison afterwards, and most names are settled by one lookup.
    """
    while table != MISSING:
        word = _bytes_at(text, start, min(end - start, _CHUNK))
        low, high, is_last = word << 32 >> 32, word >> 32, end - start <= _CHUNK
        if default == MISSING:
            table = find(names, table, end - start, low, high)
        else:
            value = default if is_last and default != NEW_TABLE else names.count
            table = put(names, table, end - start, low, high, value)
        if is_last:
            break
        start += _CHUNK
    return table


@inline
def table_number(index: int) -> int:
    return MISSING - 1 - index
