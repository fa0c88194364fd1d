"""Excluded words: a finite set of texts that a lexeme may not be, under any spelling.

An open object's extra key is any string but the declared ones. Subtracting them from the string's term
would give every object new heads, and each of those a walk of the vocabulary. So a thread keeps the set
beside its head instead, and steps the two together. {"id", "name"} becomes {"d"} after `i`, and NO_WORDS
after `x`. The lexeme may not end where the set holds the empty text.

A character is spelled plainly or with a backslash escape (`\\n`, `\\u000a`, a surrogate pair).
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.automaton.costs import INFINITE_COST
from guiderail.fsm.automaton.program import END_OF_TEXT, NO_WORDS
from guiderail.fsm.lexicon.derivatives import step
from guiderail.fsm.lexicon.terms import (
    BYTE_SET_CELLS,
    NOTHING,
    UNBOUNDED,
    Terms,
    has_bit,
    is_nullable,
    least_bytes,
    least_units,
    set_bit,
)
from guiderail.fsm.native import Int32, Struct, UInt8, Vec, inline, kernel
from guiderail.fsm.native.tables import MISSING, Interner, Map, clear, find, insert, intern_cells, put

# A set is a place in `Words.cells`. Its header has the number of words, whether one of them is complete, and
# the set of bytes that may continue one. Then each word has a cell: (the place in the texts of its next
# character or byte << 4) + how many bytes of an escape for that character have been matched, at most 11.
_COUNT, _HAS_ENDED, _NEXT_BYTES, _HEADER = 0, 1, 2, 10
_BACKSLASH = ord("\\")
_LETTER_U = ord("u")
_ESCAPED, _ESCAPES = tuple(b'"\\/\b\f\n\r\t'), tuple(b'"\\/bfnrt')
_HEX_DIGITS = tuple(b"0123456789abcdef")


class _Probe(NamedTuple):
    """A text that `shortest_ending` has tried: what it leaves, its length and how it starts."""

    head: int
    units_left: int
    excluded: int
    depth: int
    first_byte: int


class Words(Struct):
    texts: Vec[UInt8]  # the program's
    cells: Vec[Int32]
    interner: Interner
    steps: Map  # (set, byte) -> set
    # Scratch.
    probes: Vec[_Probe]
    probed: Map  # all spellings of a character leave the same probe, which is followed only once


@inline
def has_ended(words: Words, excluded: int) -> bool:
    """Whether the text so far is an excluded word."""
    return excluded != NO_WORDS and words.cells[excluded + _HAS_ENDED] != 0


@kernel
def begin_set(words: Words) -> int:
    """Start a set, to which `add_word` adds. The first one made must be left empty: it is NO_WORDS."""
    start = len(words.cells)
    words.cells.resize(start + _HEADER)
    return start


@kernel
def add_word(words: Words, start: int, place: int, escaped: int) -> None:
    cells = words.cells
    cells.append((place << 4) + escaped)
    cells[start + _COUNT] += 1
    if escaped > 0:
        for cell in range(BYTE_SET_CELLS):  # any byte: `_step_escape` decides
            cells[start + _NEXT_BYTES + cell] = -1
    elif words.texts[place] == END_OF_TEXT:
        cells[start + _HAS_ENDED] = 1
    else:
        set_bit(cells, start + _NEXT_BYTES, words.texts[place])
        set_bit(cells, start + _NEXT_BYTES, _BACKSLASH)


@inline
def end_set(words: Words) -> int:
    return intern_cells(words.interner, words.cells)


@kernel
def _character_at(texts: Vec[UInt8], place: int) -> tuple[int, int]:
    """The code point that starts here, and its length."""
    lead = texts[place]
    if lead < 0x80:
        return lead, 1
    length = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    code = lead & (0x7F >> length)
    for i in range(1, length):
        code = code << 6 | texts[place + i] & 0x3F
    return code, length


@kernel
def _step_escape(words: Words, start: int, place: int, escaped: int, byte: int) -> None:
    """Add a word to the set at `start` if the byte continues the escape of the character at `place`."""
    code, length = _character_at(words.texts, place)
    if escaped == 1 and byte != _LETTER_U:
        for i in range(len(_ESCAPES)):
            if _ESCAPED[i] == code and _ESCAPES[i] == byte:
                add_word(words, start, place + 1, 0)
        return
    utf16, total, column = code, 6, escaped % 6
    if code > 0xFFFF:  # two escapes, for the high and the low surrogate
        utf16, total = (0xD7C0 + (code >> 10) if escaped < 6 else 0xDC00 + (code & 0x3FF)), 12
    if column < 2:
        matches = byte == (_BACKSLASH if column == 0 else _LETTER_U)
    else:
        matches = (byte | 0x20 if byte >= 0x40 else byte) == _HEX_DIGITS[utf16 >> 4 * (5 - column) & 15]
    if matches and escaped + 1 == total:
        add_word(words, start, place + length, 0)
    elif matches:
        add_word(words, start, place, escaped + 1)


@kernel
def step_words(words: Words, excluded: int, byte: int) -> int:
    """What is left of the words that go on with this byte."""
    if not has_bit(words.cells, excluded + _NEXT_BYTES, byte):
        return NO_WORDS
    after = find(words.steps, excluded, byte, 0, 0)
    if after != MISSING:
        return after
    start = begin_set(words)
    for i in range(excluded + _HEADER, excluded + _HEADER + words.cells[excluded + _COUNT]):
        place, escaped = words.cells[i] >> 4, words.cells[i] & 15
        expected = words.texts[place]
        if escaped > 0:
            _step_escape(words, start, place, escaped, byte)
        elif byte == _BACKSLASH:
            if expected != END_OF_TEXT and expected & 0xC0 != 0x80:
                add_word(words, start, place, 1)
        elif byte == expected and expected != END_OF_TEXT:
            add_word(words, start, place + 1, 0)
    return put(words.steps, excluded, byte, 0, 0, end_set(words))


@inline
def units_after(terms: Terms, head: int, units_left: int) -> int:
    """The units that are left once a head has taken a byte, after `need_derivatives`."""
    return units_left if units_left == UNBOUNDED else units_left - terms.all[head].begins_unit


@kernel
def shortest_ending(words: Words, terms: Terms, head: int, units_left: int, excluded: int) -> tuple[int, int]:
    """The length and first byte of a short text that ends the lexeme, but not as an excluded word.

    The length is INFINITE_COST if there is none. The search goes breadth first along the words; once a text
    has left them all, the head's own shortest text completes it. After the byte that is returned, the length
    is one less, so following these bytes always ends the lexeme.
    """
    if head == NOTHING or least_units(terms, head) > units_left:
        return INFINITE_COST, 0
    if excluded == NO_WORDS:
        return least_bytes(terms, head), MISSING
    if is_nullable(terms, head) and not has_ended(words, excluded):
        return 0, MISSING
    probes, best, best_byte, done = words.probes, INFINITE_COST, MISSING, 0
    probes.clear()
    clear(words.probed)
    probes.append(_Probe(head, units_left, excluded, 0, MISSING))
    while done < len(probes):
        head, units_left, excluded, depth, first_byte = probes[done]
        done += 1
        for i in range(256):
            if depth + 1 >= best:
                return best, best_byte
            byte = terms.preference[i]
            after = step(terms, head, byte)
            left = units_after(terms, head, units_left)
            if after == NOTHING or least_units(terms, after) > left:
                continue
            rest, first = step_words(words, excluded, byte), (byte if depth == 0 else first_byte)
            if rest != NO_WORDS and (has_ended(words, rest) or not is_nullable(terms, after)):
                if insert(words.probed, after, left, rest):
                    probes.append(_Probe(after, left, rest, depth + 1, first))
            elif depth + 1 + least_bytes(terms, after) < best:
                best, best_byte = depth + 1 + least_bytes(terms, after), first
    return best, best_byte
