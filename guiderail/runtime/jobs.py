"""What is to be done to each row of a batch, and the masks that this takes, on the host."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from struct import Struct as Packing
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from guiderail.compile.processors.hooks import Tokens
from guiderail.fsm.automaton import Automaton
from guiderail.fsm.automaton.arena import DEAD, FAILED, FINISHED, PENDING, Arena
from guiderail.fsm.automaton.bounds import is_spoilt
from guiderail.fsm.automaton.masks import mask_of, mask_within, write_mask
from guiderail.fsm.lexicon import Lexicon
from guiderail.fsm.native import Int32, Ints, Owner, Ref, Struct, Vec, entry, kernel, zero_bytes
from guiderail.fsm.vocabulary.token_sets import allow
from guiderail.runtime.budget import budget_of
from guiderail.runtime.turns import Turn

DONE = -1  # see `run_to_end`
NOT_FORCED = -1


class RowJob(Struct):
    """What to do to one row of logits. `Jobs.add` packs these fields in order, and zeroes the last three."""

    arena: Ref[Arena]
    lexicon: int  # its `serial_of`
    state: int
    length: int
    max_tokens: int
    min_tokens: int  # until then, EOS is allowed only if nothing else is
    index: int  # of its slot in the table
    row: int
    forced: int  # the only token to allow, or NOT_FORCED
    has_guard: int  # whether hooks will look at the masked row
    boosts_end: int  # its boosts start where the previous job's end
    whole_mask: int
    tight_mask: int  # under the budget; the same number unless that may ban a token
    hit_limit: int  # whether a mask was narrowed, or failed and left only EOS


class RowBoost(Struct):
    address: int  # of 32-bit token ids, all within the vocabulary
    count: int
    serial: int
    weight: float


class Batch(Struct):
    jobs: Vec[RowJob]
    loaded: int  # of the jobs, which came from Python
    boosts: Vec[RowBoost]
    # Scratch.
    bits: Vec[Int32]
    end_logits: Vec[int]


@kernel
def find_masks(job: RowJob) -> bool:
    """False if the call must be repeated. A dead sequence is masked as a finished one: only EOS."""
    if job.state == DEAD:
        job.state = FINISHED
    if job.forced != NOT_FORCED:
        return True
    arena, state = job.arena, job.state
    tight = whole = FAILED
    if not is_spoilt(arena):
        # In this order, one search gives both masks if the budget bans nothing.
        tight = whole = mask_within(arena, state, budget_of(arena, state, job.length, job.max_tokens))
    if tight >= 0 and not arena.masks[tight].is_narrowed:
        whole = mask_of(arena, state)
    if tight == FAILED:
        job.forced, job.hit_limit = arena.end_tokens[0], state != FINISHED
        return True
    if whole == FAILED or (whole >= 0 and arena.masks[whole].is_narrowed):
        whole, job.hit_limit = tight, arena.masks[tight].is_narrowed
    job.tight_mask, job.whole_mask = tight, whole
    return whole != PENDING


@kernel
def write_bits(job: RowJob, mask: int, bits: Ints) -> None:
    """Write what a job allows under one of its masks, which is never nothing."""
    if job.forced != NOT_FORCED:
        zero_bytes(bits.ctypes.data, 4 * len(bits))
        allow(bits, job.forced)
        return
    is_accepting, holds_end = job.arena.states[job.state].is_accepting != 0, job.length < job.min_tokens
    write_mask(job.arena, mask, is_accepting and not holds_end, bits)
    if is_accepting and holds_end:
        for word in bits:
            if word != 0:
                return
        write_mask(job.arena, mask, True, bits)


@kernel
def _load(batch: Batch, jobs: bytes, boosts: bytes) -> None:
    batch.jobs.clear()
    batch.jobs.load(jobs)
    batch.loaded = len(batch.jobs)
    batch.boosts.clear()
    batch.boosts.load(boosts)


@kernel
def _list_rows(batch: Batch, rows: Ints) -> None:
    for i in range(min(len(rows), len(batch.jobs))):
        rows[i] = batch.jobs[i].row


def run_to_end(call: Callable[[int], int], automaton_at: Callable[[int], Automaton]) -> int:
    """Run a kernel over a list, expanding the lazy nodes that it meets. Return its last result.

    `call(start)` works from that position on. It returns the position at which an automaton needs an
    expansion, or a negative number once it is done.
    """
    position = call(0)

    def resume(arena: Arena, stuck: int) -> int:
        nonlocal position
        position = call(stuck)
        return PENDING if position == stuck else 0

    while position >= 0:
        automaton_at(position).resolve(resume, position)
    return position


_JOB, _BOOST = Packing("11q24x"), Packing("3qd")
_serials: WeakKeyDictionary[Lexicon, int] = WeakKeyDictionary()
_next_serial = itertools.count()


def serial_of(lexicon: Lexicon) -> int:
    """A number by which a device finds its copies of the lexicon's rows; an address could be used again."""
    if lexicon not in _serials:
        _serials[lexicon] = next(_next_serial)
    return _serials[lexicon]


class Jobs(Owner[Batch]):
    """The jobs of one pass. Those of sequences with hooks come first, and `SlotTable.plan` adds the rest.

    All masks are found before any row is touched, so that an error leaves the logits as they were.
    """

    def __init__(self) -> None:
        super().__init__(Batch)
        self._load, self._list_rows = entry(_load), entry(_list_rows)
        self.clear()

    def clear(self) -> None:
        self.count = 0
        self.turns: list[Turn] = []
        self.boosts: list[tuple[Tokens, float, int]] = []  # with the job that each belongs to
        self._packed: list[bytes] = []

    def boost(self, tokens: Tokens, weight: float) -> None:
        """For the job that is added next."""
        self.boosts.append((tokens, weight, len(self.turns)))

    def add(self, turn: Turn, index: int, row: int) -> None:
        fixed, forced = turn.fixed, turn.phrase[0] if turn.phrase else NOT_FORCED
        place = (
            fixed.automaton.data,
            fixed.lexicon,
            turn.state,
            turn.length,
            turn.max_tokens,
            fixed.min_tokens,
        )
        self._packed.append(_JOB.pack(*place, index, row, forced, fixed.has_guard, len(self.boosts)))
        self.turns.append(turn)

    def load(self) -> None:
        """Hand what was added to the kernels. `SlotTable.plan` finds the masks of the jobs not forced."""
        boosts = [_BOOST.pack(t.address, len(t.ids), t.serial, weight) for t, weight, _ in self.boosts]
        self._load(self.data, b"".join(self._packed), b"".join(boosts))
        self.count = len(self.turns)

    def rows(self) -> NDArray[np.int32]:
        rows = np.empty(self.count, np.int32)
        self._list_rows(self.data, rows)
        return rows
