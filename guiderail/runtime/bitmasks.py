"""The bitmasks of a whole batch, drafts included, in one kernel call.

A host runs its model between two batches, so each call starts on cold caches, where a Python frame costs
more than a mask does. A batch is therefore described by one flat list of integers, a *run* for each slot:

    the slot's index, its first row, the number of drafts that get no row, the number of drafts, the drafts

A run has a row for the slot's next token and one for the token after each draft. Drafts are never committed.
After one that is not allowed, or is no token at all, a row allows only EOS.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from guiderail.fsm.automaton.arena import DEAD, PENDING
from guiderail.fsm.automaton.queries import next_state
from guiderail.fsm.native import Int32, Ints, Owner, Struct, Vec, entry, inline, kernel, packed, view
from guiderail.runtime.jobs import RowJob, run_to_end, write_bits
from guiderail.runtime.slots import SlotTable, Table, is_token, job_at, note_limit, take

_HEADER = 4  # of a run: the integers before its drafts
# `_fill` is done, and has found nothing else to tell, or something for `_take_narrowed`, or a bad run.
_QUIET, _NEWS, _BAD_RUN = -1, -2, -3


class _Rows(Struct):
    limited: int  # the addresses of two arrays of `count` rows of `width` words
    unlimited: int
    count: int
    width: int
    runs: Vec[Int32]
    narrowed: Vec[Int32]  # the rows that differ between the two arrays


@kernel
def _set_up(rows: _Rows, limited: int, unlimited: int, count: int, width: int) -> None:
    rows.limited, rows.unlimited, rows.count, rows.width = limited, unlimited, count, width


@inline
def _write_row(rows: _Rows, job: RowJob, row: int) -> None:
    limited = view(rows.limited + 4 * rows.width * row, rows.width, np.int32)
    write_bits(job, job.tight_mask, limited)
    if job.tight_mask != job.whole_mask:
        unlimited = view(rows.unlimited + 4 * rows.width * row, rows.width, np.int32)
        write_bits(job, job.whole_mask, unlimited)
        for word in range(rows.width):
            if limited[word] != unlimited[word]:
                rows.narrowed.append(row)
                return


@inline
def _fill_run(table: Table, rows: _Rows, at: int) -> bool:
    """False if an automaton must be expanded first."""
    index, first_row, skipped = rows.runs[at], rows.runs[at + 1], rows.runs[at + 2]
    record = table.records[index]
    state, has_noted = record.state, False
    for depth in range(1 + rows.runs[at + 3]):
        if depth > 0:
            token = rows.runs[at + _HEADER + depth - 1]
            state = next_state(record.arena, state, token) if is_token(record.arena, token) else DEAD
            if state == PENDING:
                return False
            state = max(state, DEAD)
        if depth >= skipped:
            job = job_at(table, index, state, record.length + depth)
            if PENDING in (job.tight_mask, job.whole_mask):
                return False
            if job.hit_limit and not has_noted:  # a slot keeps its earliest such row
                note_limit(table, record, job.length, job.state)
                has_noted = True
            _write_row(rows, job, first_row + depth - skipped)
    return True


@kernel
def _fill(table: Table, rows: _Rows, runs: bytes, at: int) -> int:
    """Write the runs from this position on. Return the position of one that must be repeated, or as above."""
    take(rows.runs, runs)
    if at == 0:
        rows.narrowed.clear()
    while at < len(rows.runs):
        index, first_row, drafts = rows.runs[at], rows.runs[at + 1], rows.runs[at + 3]
        if table.records[index].arena.shared.sets.width != rows.width:
            return _BAD_RUN
        if not 0 <= first_row < rows.count - (drafts - rows.runs[at + 2]):
            return _BAD_RUN
        kept = len(rows.narrowed)
        if not _fill_run(table, rows, at):
            rows.narrowed.resize(kept)
            return at
        at += _HEADER + drafts
    return _NEWS if len(rows.narrowed) > 0 or table.unreported > 0 else _QUIET


@kernel
def _take_narrowed(rows: _Rows, out: Ints) -> int:
    count = min(len(rows.narrowed), len(out))
    for i in range(count):
        out[i] = rows.narrowed[i]
    return count


@kernel
def _count_allowed(table: Table, index: int, tokens: bytes) -> int:
    take(table.tokens, tokens)
    record = table.records[index]
    state = record.state
    for i in range(len(table.tokens)):
        token = table.tokens[i]
        state = next_state(record.arena, state, token) if is_token(record.arena, token) else DEAD
        if state == PENDING:
            return PENDING
        if state <= DEAD:
            return i
    return len(table.tokens)


class Bitmasks(Owner[_Rows]):
    """`limited` has the masks. Where a budget narrowed one, `unlimited` has that row without the budget."""

    def __init__(self, table: SlotTable, limited: NDArray[np.int32]) -> None:
        if limited.dtype != np.int32 or limited.ndim != 2 or not limited.flags.carray:
            raise ValueError("bitmasks must be a writable, contiguous array of int32 in rows")
        super().__init__(_Rows)
        self.limited, self.unlimited = limited, np.empty_like(limited)
        self._table, self._narrowed = table, np.empty(len(limited), np.int32)
        self._fill, self._take_narrowed = entry(_fill), entry(_take_narrowed)
        self._count_allowed = entry(_count_allowed)
        entry(_set_up)(self.data, limited.ctypes.data, self.unlimited.ctypes.data, *limited.shape)

    def fill(self, runs: Sequence[int]) -> list[int]:
        """Write the rows of these runs, and return those that a budget narrowed."""
        table, given = self._table, packed(runs)
        if (result := self._fill(table.data, self.data, given, 0)) >= 0:
            result = run_to_end(
                lambda at: self._fill(table.data, self.data, given, at), lambda at: table.automata[runs[at]]
            )
        if result == _QUIET:
            return []
        if result == _BAD_RUN:
            raise ValueError(f"a run does not fit bitmasks of shape {self.limited.shape}")
        table.report()
        narrowed: list[int] = self._narrowed[: self._take_narrowed(self.data, self._narrowed)].tolist()
        return narrowed

    def count_allowed(self, index: int, drafts: Sequence[int]) -> int:
        """How many of these the slot's machine allows next."""
        table, given = self._table, packed(drafts)
        return table.automata[index].resolve(lambda _: self._count_allowed(table.data, index, given))
