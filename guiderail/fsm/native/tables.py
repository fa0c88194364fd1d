"""Hash tables, interning and sorting for kernels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from guiderail.fsm.native import Int32, Ints, Struct, Vec, inline, kernel
from guiderail.fsm.native.memory import element_size, vector_method

MISSING = -1

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SPREAD = np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)
_BLOCK = 16  # cells of a long sequence, such as a row of tokens, that are hashed at once


class Pair(NamedTuple):
    """Two integers. The vector that holds them says what they mean, and readers unpack them by name."""

    first: int
    second: int


class _Entry(NamedTuple):
    a: int
    b: int
    c: int
    d: int
    stored: int  # the value plus one, so that a zeroed entry is vacant


class Map(Struct):
    """Four 32-bit integers to a non-negative one. Open addressing, at most half full."""

    entries: Vec[_Entry]  # a power of two of them, or none
    count: int


class Interner(Struct):
    """Numbers the distinct sequences of elements that one vector holds end to end.

    Append a sequence to the vector and call `vector.intern(interner, tag)`, which returns its number and
    whether it is new. A sequence that was there already, with the same tag, is taken off again.
    """

    ids: Map
    ends: Vec[Int32]  # in 32-bit cells; a sequence starts where the one before ends


class Worklist(Struct):
    """Pairs for a search to visit, each at most once."""

    pending: Vec[Pair]
    seen: Map


@inline
def _mix(state: int, word: int) -> int:
    # Unsigned, so that the shift brings the well-mixed high bits down instead of the sign.
    mixed = (np.uint64(state) + np.uint64(word) * _GOLDEN) * _SPREAD
    return np.int64(mixed ^ (mixed >> _HALF))  # type: ignore[return-value]


@inline
def _slot(entries: Vec[_Entry], size: int, a: int, b: int, c: int, d: int) -> int:
    """Where the key is, or would go, among the first `size` entries."""
    slot = _mix(_mix(0, (a << 32) + b), (c << 32) + d) & (size - 1)
    while True:
        found = entries[slot]
        if found.stored == 0 or (found.a == a and found.b == b and found.c == c and found.d == d):
            return slot
        slot = (slot + 1) & (size - 1)


@kernel
def find(table: Map, a: int, b: int, c: int, d: int) -> int:
    """The key's value, or MISSING."""
    if table.count == 0:
        return MISSING
    return table.entries[_slot(table.entries, len(table.entries), a, b, c, d)].stored - 1


@kernel
def _double(table: Map) -> None:
    entries, old = table.entries, len(table.entries)
    size = max(32, 2 * old)
    entries.resize(size + old)
    for i in range(old):  # move the old entries past the end of the new table, to insert from there
        entries[size + i] = entries[i]
        entries[i] = _Entry(0, 0, 0, 0, 0)
    for i in range(size, size + old):
        moved = entries[i]
        if moved.stored != 0:
            entries[_slot(entries, size, moved.a, moved.b, moved.c, moved.d)] = moved
    entries.resize(size)


@kernel
def put(table: Map, a: int, b: int, c: int, d: int, value: int) -> int:
    """Give a key this value unless it has one, and return the value that it now has."""
    if 2 * table.count >= len(table.entries):
        _double(table)
    slot = _slot(table.entries, len(table.entries), a, b, c, d)
    if table.entries[slot].stored == 0:
        table.entries[slot] = _Entry(a, b, c, d, value + 1)
        table.count += 1
    return table.entries[slot].stored - 1


@inline
def clear(table: Map) -> None:
    table.entries.clear()
    table.count = 0


@inline
def clear_interner(interner: Interner) -> None:
    clear(interner.ids)
    interner.ends.clear()


@inline
def insert(table: Map, a: int, b: int, c: int) -> bool:
    """Add a key to a map that serves as a set, and say whether it is new."""
    count = table.count
    return put(table, a, b, c, 0, count) == count


@inline
def visit(worklist: Worklist, first: int, second: int) -> None:
    if insert(worklist.seen, first, second, 0):
        worklist.pending.append(Pair(first, second))


@inline
def intern_value(ids: Map, values: Vec[Int32], value: int) -> int:
    """The index of a value in `values`, to which it is appended if `ids` does not know it."""
    index = put(ids, value, 0, 0, 0, len(values))
    if index == len(values):
        values.append(value)
    return index


@kernel
def intern_pair(ids: Map, pairs: Vec[Pair], first: int, second: int) -> int:
    """The same for a pair."""
    index = put(ids, first, second, 0, 0, len(pairs))
    if index == len(pairs):
        pairs.append(Pair(first, second))
    return index


@inline
def start_of(interner: Interner, number: int) -> int:
    """The cell at which a sequence starts."""
    return interner.ends[number - 1] if number > 0 else 0


@inline
def _block_sum(cells: Ints, start: int) -> int:
    """Each cell times its own odd weight. No product waits for another, as each `_mix` does for the last."""
    total = np.uint64(0)
    for i in range(_BLOCK):
        total += np.uint64(cells[np.uint64(start + i)]) * np.uint64(_mix(1, i) | 1)
    return np.int64(total)  # type: ignore[return-value]


@kernel
def _number_last(interner: Interner, cells: Ints, tag: int) -> tuple[int, bool]:
    """Number the sequence at the end of `cells`, and say whether it is new."""
    fresh = len(interner.ends)
    start = start_of(interner, fresh)
    length = len(cells) - start
    digest, hashed = 0, start
    while hashed + _BLOCK <= len(cells):
        digest, hashed = _mix(digest, _block_sum(cells, hashed)), hashed + _BLOCK
    for i in range(hashed, len(cells) - 1, 2):
        digest = _mix(digest, (cells[i] << 32) + cells[i + 1])
    if length & 1:
        digest = _mix(digest, cells[len(cells) - 1])
    attempt = 0  # tells apart the sequences whose digests collide
    while True:
        number = put(interner.ids, digest & 0x7FFFFFFF, length, tag, attempt, fresh)
        if number == fresh:
            interner.ends.append(len(cells))
            return number, True
        other, difference = start_of(interner, number), 0
        for i in range(length):
            difference |= cells[np.uint64(other + i)] ^ cells[np.uint64(start + i)]
        if difference == 0:
            return number, False
        attempt += 1


@vector_method
def _intern(vector: Any, interner: Interner, tag: int) -> tuple[int, bool]:
    number, is_new = _number_last(interner, vector.cells(0, vector.length), tag)
    vector.length = 4 * interner.ends[len(interner.ends) - 1] // element_size(vector)
    return number, is_new


@kernel
def intern_cells(interner: Interner, cells: Vec[Int32]) -> int:
    """Intern the sequence just appended to a vector of integers, and return where it starts."""
    return start_of(interner, cells.intern(interner, 0)[0])


@kernel
def sort_unique(values: Vec[int], start: int) -> None:
    """Sort the vector from `start` on (Shell's method, in place) and drop repeats."""
    end, gap = len(values), 1
    while gap < (end - start) // 3:
        gap = 3 * gap + 1
    while gap > 0:
        for i in range(start + gap, end):
            value, j = values[i], i
            while j - gap >= start and values[j - gap] > value:
                values[j] = values[j - gap]
                j -= gap
            values[j] = value
        gap //= 3
    kept = min(start + 1, end)
    for i in range(start + 1, end):
        if values[i] != values[kept - 1]:
            values[kept] = values[i]
            kept += 1
    values.resize(kept)
