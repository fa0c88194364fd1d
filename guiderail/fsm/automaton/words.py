"""Barred words: a finite set of texts that a lexeme may not be, under any spelling.

An open object's extra key is any string but the declared ones. Subtracting them from the string's term
would give every object new heads, and each a walk of the vocabulary. So the set runs beside the head
instead, and is gone after the first byte that no word has.

A character is spelled plainly or with a backslash escape (`\\n`, `\\u000a`, a surrogate pair).
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.automaton.program import END_OF_TEXT, NO_WORDS
from guiderail.fsm.lexicon.derivatives import step
from guiderail.fsm.lexicon.terms import (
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
from guiderail.fsm.native.tables import MISSING, Map, Runs, clear, find, intern_cells, put

NEVER = 2**30 + 2**29  # the distance of what cannot finish; real ones stop at 2**30

# A set is a place in `Words.cells`: a header, then one cell per word that is still possible, which is
# (its place in the texts << 4) + how many bytes of an escape have been matched, at most 12.
_COUNT, _HAS_ENDED, _NEXT_BYTES, _HEADER = 0, 1, 2, 10
_BACKSLASH = ord("\\")
_LETTER_U = ord("u")
_ESCAPED, _ESCAPES = tuple(b'"\\/\b\f\n\r\t'), tuple(b'"\\/bfnrt')
_HEX_DIGITS = tuple(b"0123456789abcdef")


class _Probe(NamedTuple):
    head: int
    room: int
    words: int
    depth: int
    first_byte: int


class Words(Struct):
    texts: Vec[UInt8]  # the program's
    cells: Vec[Int32]
    runs: Runs
    steps: Map
    # Scratch.
    probes: Vec[_Probe]
    probed: Map  # a character's spellings meet again, and are followed once from there


@inline
def has_ended(words: Words, barred: int) -> bool:
    """Whether the text so far is a barred word."""
    return barred != NO_WORDS and words.cells[barred + _HAS_ENDED] != 0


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
        for word in range(8):
            cells[start + _NEXT_BYTES + word] = -1
    elif words.texts[place] == END_OF_TEXT:
        cells[start + _HAS_ENDED] = 1
    else:
        set_bit(cells, start + _NEXT_BYTES, words.texts[place])
        set_bit(cells, start + _NEXT_BYTES, _BACKSLASH)


@inline
def end_set(words: Words) -> int:
    return intern_cells(words.runs, words.cells)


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
    code, length = _character_at(words.texts, place)
    if escaped == 1 and byte != _LETTER_U:
        for i in range(len(_ESCAPES)):
            if _ESCAPED[i] == code and _ESCAPES[i] == byte:
                add_word(words, start, place + 1, 0)
        return
    unit, total, column = code, 6, escaped % 6
    if code > 0xFFFF:
        unit, total = (0xD7C0 + (code >> 10) if escaped < 6 else 0xDC00 + (code & 0x3FF)), 12
    if column < 2:
        matches = byte == (_BACKSLASH if column == 0 else _LETTER_U)
    else:
        matches = (byte | 0x20 if byte >= 0x40 else byte) == _HEX_DIGITS[unit >> 4 * (5 - column) & 15]
    if matches and escaped + 1 == total:
        add_word(words, start, place + length, 0)
    elif matches:
        add_word(words, start, place, escaped + 1)


@kernel
def step_words(words: Words, barred: int, byte: int) -> int:
    """What is left of the words that go on with this byte."""
    if not has_bit(words.cells, barred + _NEXT_BYTES, byte):
        return NO_WORDS
    after = find(words.steps, barred, byte, 0, 0)
    if after != MISSING:
        return after
    start = begin_set(words)
    for i in range(barred + _HEADER, barred + _HEADER + words.cells[barred + _COUNT]):
        place, escaped = words.cells[i] >> 4, words.cells[i] & 15
        expected = words.texts[place]
        if escaped > 0:
            _step_escape(words, start, place, escaped, byte)
        elif byte == _BACKSLASH:
            if expected != END_OF_TEXT and expected & 0xC0 != 0x80:
                add_word(words, start, place, 1)
        elif byte == expected and expected != END_OF_TEXT:
            add_word(words, start, place + 1, 0)
    return put(words.steps, barred, byte, 0, 0, end_set(words))


@inline
def room_after(terms: Terms, head: int, room: int) -> int:
    """The units that are left once a head, whose row exists, has taken a byte."""
    return room if room == UNBOUNDED else room - terms.all[head].begins_unit


@kernel
def way_past(words: Words, terms: Terms, head: int, room: int, barred: int) -> tuple[int, int]:
    """The length and first byte of a short text that ends the lexeme and is not barred, or NEVER.

    Breadth first along the words; off them, the head's own cheapest text serves. After the byte that
    is returned, the length is one less.
    """
    if head == NOTHING or least_units(terms, head) > room:
        return NEVER, 0
    if barred == NO_WORDS:
        return least_bytes(terms, head), MISSING
    if is_nullable(terms, head) and not has_ended(words, barred):
        return 0, MISSING
    probes, best, best_byte, done = words.probes, NEVER, MISSING, 0
    probes.clear()
    clear(words.probed)
    probes.append(_Probe(head, room, barred, 0, MISSING))
    while done < len(probes):
        head, room, barred, depth, first_byte = probes[done]
        done += 1
        for i in range(256):
            if depth + 1 >= best:
                return best, best_byte
            byte = terms.preference[i]
            after = step(terms, head, byte)
            left = room_after(terms, head, room)
            if after == NOTHING or least_units(terms, after) > left:
                continue
            rest, first = step_words(words, barred, byte), (byte if depth == 0 else first_byte)
            if rest != NO_WORDS and (has_ended(words, rest) or not is_nullable(terms, after)):
                if put(words.probed, after, left, rest, 0, len(probes)) == len(probes):
                    probes.append(_Probe(after, left, rest, depth + 1, first))
            elif depth + 1 + least_bytes(terms, after) < best:
                best, best_byte = depth + 1 + least_bytes(terms, after), first
    return best, best_byte
