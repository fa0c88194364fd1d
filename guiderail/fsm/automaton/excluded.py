"""Excluded words: a finite set of texts that a lexeme may not be, under any spelling.

An open object's extra key is any string but the declared ones. Subtracting them from the string's term
would give every object new heads, and each of those a walk of the vocabulary. So a thread keeps the set
beside its head instead, and steps the two together. {"id", "name"} becomes {"d"} after `i`, and NO_WORDS
after `x`. The lexeme may not end where the set holds the empty text.

A character is spelled plainly or with a backslash escape (`\\n`, `\\u000a`, a surrogate pair). A word is a
string's plain characters, or else JSON text as it was written, whose own escapes and whitespace mean nothing.

A set is some words and a *parent* set, so adding a word takes constant time and space. Steps are remembered,
which makes the sets a trie that is built where it is walked, and shared by all that have a common ancestor.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.automaton.captures import Captures, captured_byte
from guiderail.fsm.automaton.program import END_OF_TEXT, NO_WORDS
from guiderail.fsm.lexicon.terms import BYTE_SET_CELLS, has_bit, set_bit
from guiderail.fsm.native import Int32, Struct, UInt8, Vec, inline, kernel
from guiderail.fsm.native.tables import MISSING, Interner, Map, find, intern_cells, put

UNKNOWN_WORDS = -1  # those of an UNKNOWN_CAPTURE

# A word's source is a capture, which is JSON text, or else one of these, in the program's texts.
PLAIN_TEXT, JSON_TEXT = -1, -2
# A word's progress is one of these, or the bytes of its next character that have been matched: as a positive
# number if they are an escape, and as a negative one if they are UTF-8 and the word has an escape there.
IN_STRING, BETWEEN_STRINGS = 0, -4

# A set is a place in `Words.cells`. Its header has the number of its own words, its parent, whether any word
# is complete, and the set of bytes that may continue one. Its own words follow.
_COUNT, _PARENT, _HAS_ENDED, _NEXT_BYTES, _HEADER = 0, 1, 2, 3, 3 + BYTE_SET_CELLS
_BACKSLASH, _QUOTE, _LETTER_U = b'\\"u'
_WHITESPACE = tuple(b" \t\r\n")
_ESCAPED, _ESCAPES = tuple(b'"\\/\b\f\n\r\t'), tuple(b'"\\/bfnrt')
_HEX_DIGITS = tuple(b"0123456789abcdef")


class Word(NamedTuple):
    """What is left of a word."""

    source: int
    place: int
    progress: int


_WORD_CELLS = len(Word._fields)


class Words(Struct):
    texts: Vec[UInt8]  # the program's
    captures: Captures
    cells: Vec[Int32]
    interner: Interner
    steps: Map  # (set, byte) -> set
    # Scratch.
    ancestors: Vec[Int32]


@inline
def has_ended(words: Words, excluded: int) -> bool:
    """Whether the text so far is an excluded word."""
    return excluded != NO_WORDS and words.cells[excluded + _HAS_ENDED] != 0


@inline
def _byte_at(words: Words, source: int, place: int) -> int:
    return words.texts[place] if source < 0 else captured_byte(words.captures, source, place)


@kernel
def begin_set(words: Words, parent: int) -> int:
    """Start a set, to which `add_word` adds. The first one made must be left empty: it is NO_WORDS."""
    cells, start = words.cells, len(words.cells)
    cells.resize(start + _HEADER)
    cells[start + _PARENT] = parent
    for cell in range(_HAS_ENDED, _HEADER if parent != NO_WORDS else 0):
        cells[start + cell] = cells[parent + cell]
    return start


@kernel
def add_word(words: Words, start: int, source: int, place: int, progress: int) -> None:
    cells, byte = words.cells, _byte_at(words, source, place)
    while progress == BETWEEN_STRINGS and byte in _WHITESPACE:
        place += 1
        byte = _byte_at(words, source, place)
    for cell in Word(source, place, progress):
        cells.append(cell)
    cells[start + _COUNT] += 1
    if byte == END_OF_TEXT:
        cells[start + _HAS_ENDED] = 1
    elif progress == BETWEEN_STRINGS:
        set_bit(cells, start + _NEXT_BYTES, byte)
        for blank in _WHITESPACE:
            set_bit(cells, start + _NEXT_BYTES, blank)
    elif progress == IN_STRING and (source == PLAIN_TEXT or byte != _BACKSLASH):
        set_bit(cells, start + _NEXT_BYTES, byte)
        set_bit(cells, start + _NEXT_BYTES, _BACKSLASH)
    else:  # any byte: `_step_word` decides
        for cell in range(BYTE_SET_CELLS):
            cells[start + _NEXT_BYTES + cell] = -1


@kernel
def end_set(words: Words, start: int) -> int:
    parent = words.cells[start + _PARENT]
    if start != NO_WORDS and words.cells[start + _COUNT] == 0:
        words.cells.resize(start)
        return parent
    return intern_cells(words.interner, words.cells)


@kernel
def with_capture(words: Words, excluded: int, capture: int, is_string_body: bool) -> int:
    """The set with one more word."""
    start = begin_set(words, excluded)
    add_word(words, start, capture, 0, IN_STRING if is_string_body else BETWEEN_STRINGS)
    return end_set(words, start)


@kernel
def _hexadecimal_at(words: Words, source: int, place: int) -> int:
    value = 0
    for i in range(place, place + 4):
        digit = _byte_at(words, source, i)
        value = value << 4 | (digit & 15) + (9 if digit >= 0x40 else 0)
    return value


@kernel
def _character_at(words: Words, source: int, place: int) -> tuple[int, int]:
    """The code point that starts here, and its length in the word."""
    lead = _byte_at(words, source, place)
    if lead == _BACKSLASH and source != PLAIN_TEXT:
        letter = _byte_at(words, source, place + 1)
        for i in range(len(_ESCAPES)):
            if _ESCAPES[i] == letter:
                return _ESCAPED[i], 2
        code = _hexadecimal_at(words, source, place + 2)
        if code >> 10 != 0xD800 >> 10 or _byte_at(words, source, place + 6) != _BACKSLASH:
            return code, 6
        is_escape = _byte_at(words, source, place + 7) == _LETTER_U
        low = _hexadecimal_at(words, source, place + 8) if is_escape else 0
        if low >> 10 != 0xDC00 >> 10:  # a listed string may hold a high surrogate alone
            return code, 6
        return (code - 0xD7C0) << 10 | low & 0x3FF, 12
    if lead < 0x80:
        return lead, 1
    length = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    code = lead & (0x7F >> length)
    for i in range(1, length):
        code = code << 6 | _byte_at(words, source, place + i) & 0x3F
    return code, length


@kernel
def _in_escape(code: int, matched: int, byte: int) -> tuple[bool, bool]:
    """Whether a byte continues an escape of this character, and whether it would be the last."""
    if matched == 1 and byte != _LETTER_U:
        for i in range(len(_ESCAPES)):
            if _ESCAPED[i] == code and _ESCAPES[i] == byte:
                return True, True
        return False, True
    utf16, total, column = code, 6, matched % 6
    if code > 0xFFFF:  # two escapes, for the high and the low surrogate
        utf16, total = (0xD7C0 + (code >> 10) if matched < 6 else 0xDC00 + (code & 0x3FF)), 12
    if column < 2:
        return byte == (_BACKSLASH if column == 0 else _LETTER_U), False
    digit = _HEX_DIGITS[utf16 >> 4 * (5 - column) & 15]
    return (byte | 0x20 if byte >= 0x40 else byte) == digit, matched + 1 == total


@kernel
def _in_utf8(code: int, matched: int, byte: int) -> tuple[bool, bool]:
    """The same for its UTF-8. A bare quote is never a character: it ends the string."""
    if code < 0x80:
        return byte == code and byte != _QUOTE, True
    left = (1 if code < 0x800 else 2 if code < 0x10000 else 3) - matched
    marks = 0x80 if matched > 0 else 0xFF80 >> left & 0xFF
    return byte == marks | code >> 6 * left & 0x3F, left == 0


@kernel
def _step_word(words: Words, start: int, word: Word, byte: int) -> None:
    """Add what is left of a word after this byte, if it takes the byte, to the set at `start`."""
    source, place, progress = word
    expected, is_json = _byte_at(words, source, place), source != PLAIN_TEXT
    if expected == END_OF_TEXT:
        return
    if progress == BETWEEN_STRINGS:
        if byte in _WHITESPACE:
            add_word(words, start, source, place, progress)
        elif byte == expected:
            add_word(words, start, source, place + 1, IN_STRING if byte == _QUOTE else BETWEEN_STRINGS)
    elif is_json and expected == _QUOTE:
        if byte == _QUOTE:
            add_word(words, start, source, place + 1, BETWEEN_STRINGS)
    elif progress == IN_STRING and byte == _BACKSLASH:
        if expected & 0xC0 != 0x80:
            add_word(words, start, source, place, 1)
    elif progress > 0 or (is_json and expected == _BACKSLASH):
        code, length = _character_at(words, source, place)
        matches, is_last = (
            _in_escape(code, progress, byte) if progress > 0 else _in_utf8(code, -progress, byte)
        )
        if matches and is_last:
            add_word(words, start, source, place + length, IN_STRING)
        elif matches:
            add_word(words, start, source, place, progress + 1 if progress > 0 else progress - 1)
    elif byte == expected:
        add_word(words, start, source, place + 1, IN_STRING)


@inline
def _known_step(words: Words, excluded: int, byte: int) -> int:
    is_taken = has_bit(words.cells, excluded + _NEXT_BYTES, byte)
    return find(words.steps, excluded, byte, 0, 0) if is_taken else NO_WORDS


@kernel
def step_words(words: Words, excluded: int, byte: int) -> int:
    """What is left of the words that go on with this byte."""
    cells, ancestors, after = words.cells, words.ancestors, _known_step(words, excluded, byte)
    while after == MISSING:
        ancestors.append(excluded)
        excluded = cells[excluded + _PARENT]
        after = _known_step(words, excluded, byte)
    while len(ancestors) > 0:
        excluded, start = ancestors.pop(), begin_set(words, after)
        first = excluded + _HEADER
        for i in range(first, first + _WORD_CELLS * cells[excluded + _COUNT], _WORD_CELLS):
            _step_word(words, start, Word(cells[i], cells[i + 1], cells[i + 2]), byte)
        after = put(words.steps, excluded, byte, 0, 0, end_set(words, start))
    return after
