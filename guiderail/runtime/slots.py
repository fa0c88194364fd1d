"""The slot table: the state and history of every sequence, in native memory.

`Runtime` and the hosts that take bitmasks both keep their sequences here, so they share one budget rule,
and a batch is planned or advanced by one kernel call.

A slot's history is a chain of steps from its last token back to its first. Forks share their common past,
so the chains form a tree, in which each step counts the slots and steps that point to it. A fork thus
takes constant time, and a step that nothing points to goes on a free list.
"""

from __future__ import annotations

import logging
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.fsm.automaton import Automaton
from guiderail.fsm.automaton.arena import DEAD, FAILED, FINISHED, PENDING, Arena
from guiderail.fsm.automaton.loading import is_end_token
from guiderail.fsm.automaton.masks import NO_BUDGET
from guiderail.fsm.automaton.queries import next_state
from guiderail.fsm.native import (
    Int32,
    Ints,
    Owner,
    Ref,
    Struct,
    Vec,
    checked_entry,
    entry,
    inline,
    kernel,
    packed,
)
from guiderail.runtime.budget import budget_of
from guiderail.runtime.jobs import (
    DONE,
    NOT_FORCED,
    Batch,
    Jobs,
    RowJob,
    find_masks,
    run_to_end,
    serial_of,
    write_bits,
)

NO_INDEX = -1  # in place of a slot's index: pass this position over
NO_SLOT = -1  # what None is in a tensor of slots
NO_STEP = 0
_BAD_ARGUMENT = -2

LIMIT_WARNING = (
    "a step passed Limits.step_work, or found its tables spoilt by an interrupt or a lack of "
    "memory: the sequence is offered fewer tokens than its constraint allows, or ends early"
)
_log = logging.getLogger("guiderail")


class Step(Struct):
    previous: Int32  # of a free step: the next free one
    references: Int32
    token: Int32
    state: Int32  # before the token
    is_noted: Int32  # whether drafts/learning.py has read it


class Record(Struct):
    arena: Ref[Arena]
    lexicon: int  # its `serial_of`
    max_tokens: int  # counting EOS, or NO_BUDGET
    min_tokens: int
    state: int
    length: int
    ended_at: int  # the length with the first end token that was allowed, or 0
    # The first place whose mask was narrowed or that a step failed to reach (see fsm/automaton/bounds.py).
    # It may lie ahead, after drafts or a rollback, and counts only once the sequence has come to it.
    limit_length: int
    limit_state: int  # DEAD after a failed token, or if there is no such place
    hit_limit: int
    was_reported: int
    last_step: int


class Table(Struct):
    records: Vec[Record]
    steps: Vec[Step]  # the first is unused, and stands for NO_STEP
    free_step: int
    unreported: int  # records that have hit the limit since Python last asked
    # Scratch, for the arguments of one call.
    indices: Vec[Int32]
    tokens: Vec[Int32]
    draft_ends: Vec[Int32]
    batch: Batch


@inline
def take(vector: Vec[Int32], given: bytes) -> None:
    vector.clear()
    vector.load(given)


@inline
def is_token(arena: Arena, token: int) -> bool:
    return 0 <= token < len(arena.shared.forest.offsets) - 1


@kernel
def _release(table: Table, step: int) -> None:
    """Drop one reference to a step, and free the part of its chain that nothing else holds."""
    while step != NO_STEP:
        found = table.steps[step]
        found.references -= 1
        if found.references > 0:
            return
        previous = found.previous
        found.previous, table.free_step = table.free_step, step
        step = previous


@inline
def _reach_limit(table: Table, record: Record) -> None:
    table.unreported += 1 - record.was_reported
    record.hit_limit = record.was_reported = 1


@kernel
def note_limit(table: Table, record: Record, length: int, state: int) -> None:
    """For the mask of this place, or with DEAD for the token that should have led to it."""
    if not record.hit_limit or length < record.limit_length:
        record.limit_length, record.limit_state = length, state
        if state == DEAD or length == record.length:
            _reach_limit(table, record)


@kernel
def _take_unreported(table: Table) -> int:
    count, table.unreported = table.unreported, 0
    return count


@inline
def push(table: Table, record: Record, token: int, state: int) -> None:
    if record.limit_length > record.length:  # a token that failed here is not the one that was taken
        record.hit_limit = 0
    if state == FAILED:
        note_limit(table, record, record.length + 1, DEAD)
        state = DEAD
    elif state != DEAD and state == record.limit_state and record.length + 1 == record.limit_length:
        _reach_limit(table, record)
    step = table.free_step
    if step == NO_STEP:
        step = max(len(table.steps), 1)
        table.steps.resize(step + 1)
    else:
        table.free_step = table.steps[step].previous
    made = table.steps[step]  # it takes over the record's reference to the step before
    made.previous, made.references, made.token, made.state = record.last_step, 1, token, record.state
    made.is_noted = 0
    record.last_step, record.state = step, state
    record.length += 1
    if state == FINISHED and record.ended_at == 0 and is_end_token(record.arena, token):
        record.ended_at = record.length


@kernel
def _vacant_index(table: Table, index: int) -> int:
    """Clear the record of a slot that was dropped or, for NO_INDEX, make a new one."""
    if index == NO_INDEX:
        table.records.add()
        return len(table.records) - 1
    _release(table, table.records[index].last_step)
    table.records[index].last_step = NO_STEP
    return index


@kernel
def _start(table: Table, index: int, arena: Arena, lexicon: int, state: int, most: int, least: int) -> None:
    record = table.records[index]
    record.arena, record.lexicon, record.max_tokens, record.min_tokens = arena, lexicon, most, least
    record.state, record.length, record.ended_at = state, 0, 0
    record.limit_length, record.limit_state, record.hit_limit, record.was_reported = 0, DEAD, 0, 0


@kernel
def _fork(table: Table, index: int, parent: int) -> None:
    ours, theirs = table.records[index], table.records[parent]
    _start(table, index, theirs.arena, theirs.lexicon, theirs.state, theirs.max_tokens, theirs.min_tokens)
    ours.length, ours.ended_at, ours.last_step = theirs.length, theirs.ended_at, theirs.last_step
    ours.limit_length, ours.limit_state = theirs.limit_length, theirs.limit_state
    ours.hit_limit, ours.was_reported = theirs.hit_limit, theirs.was_reported
    if ours.last_step != NO_STEP:
        table.steps[ours.last_step].references += 1


@kernel
def roll_back(table: Table, index: int, count: int) -> bool:
    record = table.records[index]
    if not 0 <= count <= record.length:
        return False
    step = record.last_step
    for _ in range(count):
        record.state, step = table.steps[step].state, table.steps[step].previous
    if step != NO_STEP:
        table.steps[step].references += 1
    _release(table, record.last_step)
    record.last_step = step
    record.length -= count
    if record.ended_at > record.length:
        record.ended_at = 0
    if record.limit_length > record.length:
        record.hit_limit = 0
    return True


@kernel
def _advance(table: Table, indices: bytes, tokens: bytes, start: int) -> int:
    """Commit a token per index, allowed or not. If one is outside the vocabulary, nothing is committed."""
    take(table.indices, indices)
    take(table.tokens, tokens)
    if start == 0:
        for i in range(len(table.indices)):
            index = table.indices[i]
            if index != NO_INDEX and not is_token(table.records[index].arena, table.tokens[i]):
                return _BAD_ARGUMENT
    for i in range(start, len(table.indices)):
        if table.indices[i] != NO_INDEX:
            record = table.records[table.indices[i]]
            state = next_state(record.arena, record.state, table.tokens[i])
            if state == PENDING:
                return i
            push(table, record, table.tokens[i], state)
    return DONE


@kernel
def accept_tokens(table: Table, index: int, tokens: bytes, start: int) -> int:
    """Commit tokens for as long as they are allowed. When done, return the complement of their number."""
    take(table.tokens, tokens)
    record = table.records[index]
    for i in range(start, len(table.tokens)):
        token = table.tokens[i]
        state = next_state(record.arena, record.state, token) if is_token(record.arena, token) else DEAD
        if state == PENDING:
            return i
        if state == FAILED:
            note_limit(table, record, record.length + 1, DEAD)
        if state <= DEAD:
            return ~i
        push(table, record, token, state)
    return ~len(table.tokens)


@kernel
def _add_job(table: Table, batch: Batch, index: int, state: int, length: int, row: int) -> bool:
    job, record = batch.jobs.add(), table.records[index]
    job.index = index
    job.arena, job.lexicon, job.state, job.length = record.arena, record.lexicon, state, length
    job.max_tokens, job.min_tokens = record.max_tokens, record.min_tokens
    job.row, job.forced, job.boosts_end = row, NOT_FORCED, len(batch.boosts)
    return find_masks(job)


@kernel
def _plan(table: Table, batch: Batch, indices: bytes, draft_ends: bytes, drafts: bytes, start: int) -> int:
    """Find the masks of the jobs that were loaded. Add a job for each index and for each of its drafts.

    Positions count the loaded jobs and then the indices. When done, return the complement of the batch's
    number of jobs. `draft_ends` is empty if no index has drafts.
    """
    for i in range(start, batch.loaded):
        if not find_masks(batch.jobs[i]):
            return i
    take(table.indices, indices)
    take(table.tokens, drafts)
    take(table.draft_ends, draft_ends)
    table.draft_ends.resize(len(table.indices))
    for i in range(max(start - batch.loaded, 0), len(table.indices)):
        if table.indices[i] == NO_INDEX:
            continue
        record, kept = table.records[table.indices[i]], len(batch.jobs)
        state, first = record.state, table.draft_ends[i - 1] if i > 0 else 0
        for depth in range(1 + table.draft_ends[i] - first):
            if depth > 0:
                state = next_state(record.arena, max(state, DEAD), table.tokens[first + depth - 1])
            length, row = record.length + depth, i + first + depth
            if state == PENDING or not _add_job(
                table, batch, table.indices[i], max(state, DEAD), length, row
            ):
                batch.jobs.resize(kept)
                return batch.loaded + i
    for i in range(len(batch.jobs) - 1, -1, -1):  # backwards, so that a slot keeps its earliest row
        job = batch.jobs[i]
        if job.hit_limit:
            note_limit(table, table.records[job.index], job.length, job.state)
    return ~len(batch.jobs)


@kernel
def job_at(table: Table, index: int, state: int, length: int) -> RowJob:
    """A job of the table's own, valid until the next. One of its masks is PENDING if it is not ready."""
    table.batch.jobs.clear()
    _add_job(table, table.batch, index, state, length, 0)
    return table.batch.jobs[0]


@inline
def _own_job(table: Table, index: int) -> RowJob:
    """`job_at` for the slot's next token."""
    record = table.records[index]
    job = job_at(table, index, record.state, record.length)
    if job.hit_limit:
        note_limit(table, record, record.length, record.state)
    return job


@kernel
def _fill(table: Table, indices: bytes, out: Ints, start: int) -> int:
    take(table.indices, indices)
    for i in range(start, len(table.indices)):
        width = table.records[table.indices[i]].arena.shared.sets.width
        if len(out) != width * len(table.indices):
            return _BAD_ARGUMENT
        job = _own_job(table, table.indices[i])
        if PENDING in (job.tight_mask, job.whole_mask):
            return i
        write_bits(job, job.tight_mask, out[i * width : (i + 1) * width])
    return DONE


@kernel
def _fill_both(table: Table, index: int, out: Ints, unlimited: Ints) -> int:
    """Return whether the budget may ban something, and only then write `unlimited`. Or return PENDING."""
    record = table.records[index]
    if not len(out) == len(unlimited) == record.arena.shared.sets.width:
        return _BAD_ARGUMENT
    job = _own_job(table, index)
    if PENDING in (job.tight_mask, job.whole_mask):
        return PENDING
    write_bits(job, job.tight_mask, out)
    if job.tight_mask == job.whole_mask:
        return 0
    write_bits(job, job.whole_mask, unlimited)
    return 1


@kernel
def _read(table: Table, index: int) -> tuple[int, int, int, int, int]:
    record = table.records[index]
    return record.state, record.length, record.max_tokens, record.min_tokens, record.ended_at


@kernel
def _hit_limit(table: Table, index: int) -> bool:
    return table.records[index].hit_limit != 0


@kernel
def _list_tokens(table: Table, index: int, out: Ints) -> None:
    step = table.records[index].last_step
    for i in range(min(len(out), table.records[index].length) - 1, -1, -1):
        out[i], step = table.steps[step].token, table.steps[step].previous


@kernel
def _set_max_tokens(table: Table, index: int, max_tokens: int) -> None:
    table.records[index].max_tokens = min(max_tokens, NO_BUDGET)


def _wrong_width(words: int, automaton: Automaton) -> ValueError:
    return ValueError(f"a row of {words} words is not for {automaton.lexicon.vocabulary!r}")


class Progress(NamedTuple):
    state: int
    length: int
    max_tokens: int
    min_tokens: int
    ended_at: int


class SlotTable(Owner[Table]):
    """Threads may share a table if each slot is used by one at a time."""

    def __init__(self, *, for_bitmasks: bool = True) -> None:
        """The kernels that a bitmask host needs, or else those of a `Runtime`, are loaded now."""
        super().__init__(Table)
        self.automata: dict[int, Automaton] = {}  # by index; it keeps alive what the records point to
        self.dropped: list[int] = []  # indices that can be used again
        self.has_hit_limit = False  # whether any sequence ever has
        self.logs_limits = True  # a host that can name the request does so in its own log
        own = (
            (accept_tokens, _fill, _fill_both, _set_max_tokens)
            if for_bitmasks
            else (_advance, _plan, _fork, _list_tokens, budget_of)
        )
        for needed in (*own, _vacant_index, _start, roll_back, _read, _hit_limit):
            entry(needed)
        self._take_unreported = entry(_take_unreported)

    def add(self, automaton: Automaton, max_tokens: int = NO_BUDGET, min_tokens: int = 0) -> Slot:
        slot, lexicon = Slot(self, automaton), serial_of(automaton.lexicon)
        least = max(0, min(min_tokens, NO_BUDGET))
        entry(_start)(self.data, slot.index, automaton.data, lexicon, automaton.start, max_tokens, least)
        return slot

    def advance(self, indices: Sequence[int], tokens: Sequence[int]) -> bool:
        """Commit one token per index. False, and nothing is committed, if one is no id of the vocabulary."""
        try:
            given, advance = (packed(indices), packed(tokens)), entry(_advance)
        except (struct.error, TypeError):
            return False
        result = run_to_end(lambda i: advance(self.data, *given, i), lambda i: self.automata[indices[i]])
        self.report()
        return result == DONE

    def report(self) -> None:
        """Log each sequence that has hit the limit on a step, once."""
        for _ in range(self._take_unreported(self.data)):
            self.has_hit_limit = True
            if self.logs_limits:
                _log.warning(LIMIT_WARNING)

    def plan(self, jobs: Jobs, indices: Sequence[int], drafts: Sequence[Sequence[int]] | None) -> None:
        """Add the jobs of these slots. Each position has one row, and one more for each of its drafts."""
        tokens: list[int] = []
        draft_ends, plan = [], entry(_plan)
        for own in drafts or ():
            tokens += own
            draft_ends.append(len(tokens))
        given = jobs.data, packed(indices), packed(draft_ends), packed(tokens)

        def automaton_at(i: int) -> Automaton:
            loaded = len(jobs.turns)
            return jobs.turns[i].fixed.automaton if i < loaded else self.automata[indices[i - loaded]]

        jobs.count = ~run_to_end(lambda i: plan(self.data, *given, i), automaton_at)
        self.report()

    def fill_bitmasks(self, indices: Sequence[int], out: NDArray[np.int32]) -> None:
        """Write the tokens that may come next into a flat array, in ceil(size / 32) words per index."""
        given, fill = packed(indices), checked_entry(_fill)
        if (result := fill(self.data, given, out, 0)) >= 0:
            result = run_to_end(lambda i: fill(self.data, given, out, i), lambda i: self.automata[indices[i]])
        self.report()
        if result == _BAD_ARGUMENT:
            raise _wrong_width(len(out) // len(indices), self.automata[indices[0]])


class Slot:
    """One sequence of a table, which has it for as long as this object lives."""

    __slots__ = ("automaton", "index", "steered_at", "table")

    def __init__(self, table: SlotTable, automaton: Automaton) -> None:
        try:
            index = table.dropped.pop()
        except IndexError:
            index = NO_INDEX
        self.table, self.automaton = table, automaton
        self.steered_at: int | None = None  # see `note_steered`
        self.index = entry(_vacant_index)(table.data, index)
        table.automata[self.index] = automaton

    def __del__(self) -> None:
        # This calls no kernel, since the garbage collector may have freed the table first.
        if hasattr(self, "index"):
            self.table.automata.pop(self.index, None)
            self.table.dropped.append(self.index)

    def progress(self) -> Progress:
        return Progress._make(entry(_read)(self.table.data, self.index))

    def has_ended(self) -> bool:
        return self.progress().ended_at != 0

    def fill_bitmask(self, out: NDArray[np.int32], unlimited: NDArray[np.int32] | None = None) -> bool:
        """Write the tokens that may come next.

        If `unlimited` is given and the budget may have banned a token, also write there the mask without
        the budget, and return True. Whoever has the logits can then tell whether the model was `overruled`.
        """
        table = self.table
        if unlimited is None:
            table.fill_bitmasks((self.index,), out)
            return False
        fill = checked_entry(_fill_both)
        if (result := fill(table.data, self.index, out, unlimited)) == PENDING:
            result = self.automaton.resolve(lambda _: fill(table.data, self.index, out, unlimited))
        table.report()
        if result == _BAD_ARGUMENT:
            raise _wrong_width(min(len(out), len(unlimited)), self.automaton)
        return result == 1

    def note_steered(self, length: int) -> None:
        """Record that the model was overruled at the token after `length` others. The first is kept."""
        self.steered_at = length if self.steered_at is None else min(self.steered_at, length)

    def tokens(self) -> NDArray[np.int32]:
        tokens = np.empty(self.progress().length, np.int32)
        entry(_list_tokens)(self.table.data, self.index, tokens)
        return tokens

    def fork(self) -> Slot:
        twin = Slot(self.table, self.automaton)
        entry(_fork)(self.table.data, twin.index, self.index)
        twin.steered_at = self.steered_at
        return twin

    def accept(self, tokens: Sequence[int]) -> int:
        """Take tokens up to the first that is not allowed, or is no token at all, and return how many."""
        try:
            given = packed(tokens)
        except struct.error:  # one does not fit in 32 bits
            given = packed([token if abs(token) < 2**31 else -1 for token in tokens])
        accept, table = entry(accept_tokens), self.table.data
        if (result := accept(table, self.index, given, 0)) >= 0:
            stuck = result
            result = run_to_end(
                lambda i: accept(table, self.index, given, max(i, stuck)), lambda _: self.automaton
            )
        if ~result < len(tokens):
            self.table.report()
        return ~result

    def rollback(self, num_tokens: int) -> None:
        if not (abs(num_tokens) < 2**31 and entry(roll_back)(self.table.data, self.index, num_tokens)):
            raise ValueError(f"cannot roll back {num_tokens} tokens: there are {self.progress().length}")
        if num_tokens and self.steered_at is not None and self.steered_at >= self.progress().length:
            self.steered_at = None

    def set_max_tokens(self, max_tokens: int) -> None:
        entry(_set_max_tokens)(self.table.data, self.index, max_tokens)

    def hit_limit(self) -> bool:
        return entry(_hit_limit)(self.table.data, self.index)
