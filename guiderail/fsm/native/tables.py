"""Hash tables, interning and sorting for kernels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from guiderail.fsm.native import Int32, Ints, Struct, Vec, inline, kernel

MISSING = -1

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SPREAD = np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)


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


class Runs(Struct):
    """Numbers the distinct runs of elements that are appended to one vector, which the caller keeps."""

    ids: Map
    ends: Vec[Int32]  # in 32-bit cells; a run starts where the one before ends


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
    for i in range(old):  # park the old entries past the new table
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
def run_start(runs: Runs, run: int) -> int:
    return runs.ends[run - 1] if run > 0 else 0


@kernel
def intern(runs: Runs, pool: Ints, tag: int) -> tuple[int, bool]:
    """Number the run that has just been appended to `pool`, and say whether it is new.

    If it is not, the caller takes it off again. Equal runs with different tags are different.
    """
    fresh = len(runs.ends)
    start = run_start(runs, fresh)
    length = len(pool) - start
    digest = 0
    for i in range(start, len(pool) - 1, 2):
        digest = _mix(digest, (pool[i] << 32) + pool[i + 1])
    if length & 1:
        digest = _mix(digest, pool[len(pool) - 1])
    attempt = 0
    while True:
        run = put(runs.ids, digest & 0x7FFFFFFF, length, tag, attempt, fresh)
        if run == fresh:
            runs.ends.append(len(pool))
            return run, True
        other, difference = run_start(runs, run), 0
        for i in range(length):
            difference |= pool[other + i] ^ pool[start + i]
        if difference == 0:
            return run, False
        attempt += 1


@kernel
def intern_cells(runs: Runs, pool: Vec[Int32]) -> int:
    """Intern the run just appended to a vector of integers, and return where it starts."""
    run, is_new = intern(runs, pool.cells(0, len(pool)), 0)
    if not is_new:
        pool.resize(runs.ends[len(runs.ends) - 1])
    return run_start(runs, run)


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
