"""Interned sets of tokens: a list of ids when small, a bitmask row when large."""

from __future__ import annotations

import numpy as np

from guiderail.fsm.native import Int32, Ints, Struct, Vec, inline, kernel
from guiderail.fsm.native.tables import Interner, intern_cells

# A set is named by the place in `cells` where it starts. A list is stored as its length and then its ids,
# and a row as ROW and then its 32-bit words.
NO_TOKENS = 0
ROW = -1
LONGEST_LIST = 160  # setting this many bits takes about as long as merging a row of 128k


class TokenSets(Struct):
    width: int  # words in a row
    cells: Vec[Int32]
    interner: Interner
    # What the next `take_set` will join.
    tokens: Vec[Int32]
    sets: Vec[Int32]


@inline
def row_of(sets: TokenSets, place: int) -> Ints:
    return sets.cells.cells(place + 1, place + 1 + sets.width)


@inline
def is_allowed(row: Ints, token: int) -> bool:
    return bool(row[token >> 5] >> (token & 31) & 1)


@inline
def allow(row: Ints, token: int) -> None:
    row[np.uint64(token >> 5)] |= 1 << (token & 31)  # unsigned, or numba would test for an index from the end


@inline
def forbid(row: Ints, token: int) -> None:
    row[token >> 5] &= ~(1 << (token & 31))


@kernel
def merge_into(sets: TokenSets, place: int, row: Ints) -> None:
    """Allow a set's tokens in a row."""
    if sets.cells[place] == ROW:
        other = row_of(sets, place)
        for word in range(len(other)):
            row[word] |= other[word]
    else:
        for token in sets.cells.cells(place + 1, place + 1 + sets.cells[place]):
            allow(row, token)


@kernel
def take_set(sets: TokenSets) -> int:
    """The union of `sets.tokens` and `sets.sets`, which are used up."""
    cells, start = sets.cells, len(sets.cells)
    if len(sets.sets) == 0 and len(sets.tokens) <= LONGEST_LIST:
        cells.append(len(sets.tokens))
        cells.extend(sets.tokens, 0, len(sets.tokens))
    else:
        cells.resize(start + 1 + sets.width)
        cells[start] = ROW
        row = row_of(sets, start)
        for i in range(len(sets.sets)):
            merge_into(sets, sets.sets[i], row)
        for i in range(len(sets.tokens)):
            allow(row, sets.tokens[i])
    sets.tokens.clear()
    sets.sets.clear()
    return intern_cells(sets.interner, cells)
