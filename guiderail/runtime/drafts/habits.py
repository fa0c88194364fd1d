"""How often each outcome has followed a context: all that a drafter remembers from one sequence to the next.

A *context* is a hash, and has a row with its few commonest outcomes. Old counts fade as new ones come. When
there are too many rows, all are dropped, as other tables are.
"""

from __future__ import annotations

from guiderail.fsm.native import Int32, Struct, Vec, inline, kernel
from guiderail.fsm.native.tables import MISSING, Map, clear, find, put
from guiderail.limits import MOST_HABITS

_OUTCOMES = 6  # in a row, each followed by its count
_WIDTH = 2 * _OUTCOMES
_ODD_MULTIPLIER = 0x5851F42D4C957F2D


class Habits(Struct):
    rows: Map  # context -> a place in `cells`
    cells: Vec[Int32]


@inline
def mixed(context: int, value: int) -> int:
    """A context with one more value in it. Products wrap round in a kernel."""
    product = (context + value + 1) * _ODD_MULTIPLIER
    return product ^ (product >> 29 & 0x7FFFFFFFF)


@inline
def row_of(habits: Habits, context: int) -> int:
    """MISSING if the context is new."""
    return find(habits.rows, context & 0x7FFFFFFF, context >> 32, 0, 0)


@inline
def count_of(habits: Habits, row: int, outcome: int) -> int:
    if row != MISSING:
        for cell in range(row, row + _WIDTH, 2):
            if habits.cells[cell] == outcome:
                return habits.cells[cell + 1]
    return 0


@kernel
def count(habits: Habits, context: int, outcome: int, memory: int) -> None:
    """Count an outcome, in place of the rarest if it is new. A row is halved when it has `memory` counts."""
    cells = habits.cells
    if habits.rows.count >= MOST_HABITS:
        clear(habits.rows)
        cells.clear()
    row = put(habits.rows, context & 0x7FFFFFFF, context >> 32, 0, 0, len(cells))
    if row == len(cells):
        cells.resize(row + _WIDTH)
    own, rarest, total = MISSING, row, 0
    for cell in range(row, row + _WIDTH, 2):
        total += cells[cell + 1]
        own = cell if own == MISSING and cells[cell] == outcome else own
        rarest = cell if cells[cell + 1] < cells[rarest + 1] else rarest
    if own == MISSING:
        own, cells[rarest], cells[rarest + 1] = rarest, outcome, 0
    for cell in range(row, row + _WIDTH if total >= memory else row, 2):
        cells[cell + 1] >>= 1
    cells[own + 1] += 1
