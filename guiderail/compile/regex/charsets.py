"""Sets of code points, as sorted inclusive ranges that neither overlap nor touch."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

CharSet = tuple[tuple[int, int], ...]

LAST_CODE_POINT = 0x10FFFF
EVERYTHING: CharSet = ((0, LAST_CODE_POINT),)


def from_ranges(ranges: Iterable[tuple[int, int]]) -> CharSet:
    """The union of inclusive ranges, given in any order."""
    merged: list[tuple[int, int]] = []
    end = -2
    for low, high in sorted(ranges):
        if low > end + 1:
            merged.append((low, high))
            end = high
        elif high > end:
            merged[-1] = (merged[-1][0], high)
            end = high
    return tuple(merged)


def from_text(text: Iterable[str]) -> CharSet:
    return from_ranges((code, code) for code in map(ord, text))


def complement(chars: CharSet) -> CharSet:
    gaps, start = [], 0
    for low, high in chars:
        if start < low:
            gaps.append((start, low - 1))
        start = high + 1
    if start <= LAST_CODE_POINT:
        gaps.append((start, LAST_CODE_POINT))
    return tuple(gaps)


def intersection(first: CharSet, second: CharSet) -> CharSet:
    return complement(from_ranges(complement(first) + complement(second)))


def difference(first: CharSet, second: CharSet) -> CharSet:
    return intersection(first, complement(second))


def symmetric_difference(first: CharSet, second: CharSet) -> CharSet:
    return from_ranges(difference(first, second) + difference(second, first))


def clip(chars: CharSet, first: int, last: int) -> CharSet:
    """The members from `first` to `last`."""
    return tuple([(max(low, first), min(high, last)) for low, high in chars if low <= last and high >= first])


def to_bits(chars: CharSet) -> int:
    """An integer with bit c set for each member c. For small code points only."""
    bits = 0
    for low, high in chars:
        bits |= (2 << high) - (1 << low)
    return bits


def partition(sets: list[CharSet]) -> list[tuple[int, CharSet]]:
    """Split all code points into the classes that `sets` cannot tell apart.

    Each class comes after an integer whose bit i says whether `sets[i]` holds it.
    """
    flips = {0: 0, LAST_CODE_POINT + 1: 0}
    for index, chars in enumerate(sets):
        for low, high in chars:
            flips[low] = flips.get(low, 0) ^ (1 << index)
            flips[high + 1] = flips.get(high + 1, 0) ^ (1 << index)
    classes: dict[int, list[tuple[int, int]]] = {}
    points, holders = sorted(flips), 0
    for start, stop in pairwise(points):
        holders ^= flips[start]
        classes.setdefault(holders, []).append((start, stop - 1))
    return [(holders, tuple(ranges)) for holders, ranges in classes.items()]
