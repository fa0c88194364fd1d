"""The Triton kernels of a resident step. All they need is on the device, found from the slot's number.

`apply` is `gather`, `refine`, `settle` and then `mask_rows`; `advance` is one kernel.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from guiderail.fsm.automaton import masks
from guiderail.fsm.lexicon.terms import UNBOUNDED
from guiderail.fsm.tables import tables
from guiderail.runtime.gpu.rows import (
    LANES,
    allow,
    clear,
    forbid,
    merge_row,
    revive,
    top,
    write_ends,
    write_list,
)
from guiderail.runtime.gpu.walk import (
    COST,
    DOUBTS,
    END_COUNT,
    END_TOKENS,
    FIRST_PART,
    LIST_STARTS,
    MOST_HEIGHT,
    MOST_NEEDS,
    PARTS,
    PARTS_END,
    RESUMED,
    RETURN_COST,
    RETURN_WIDTH,
    RETURNS,
    ROWS,
    STATE_WIDTH,
    STATES,
    TOKENS,
    WORST,
    fields_of,
    table,
    walk,
)


class Seat(NamedTuple):
    """A resident slot, in 64-bit fields. Slot n has seat n % capacity, and seat `capacity` has ended."""

    slot: int
    machine: int  # an address
    log: int  # the address of a ring of the tokens taken
    log_size: int
    max_tokens: int
    min_tokens: int
    length: int = 0
    state: int = tables.START
    room: int = UNBOUNDED
    depth: int = 0
    total: int = 0  # the cost of the returns on the stack
    is_cut: int = 0  # whether the budget banned the top token in the last `apply`


class Note(NamedTuple):
    """What `gather` leaves for the kernels after it, per row."""

    seat: int
    budget: int  # NO_BUDGET if every token fits
    free_length: int  # a token of up to this many bytes meets no limit of budget, room or depth
    may_end: int


(
    SLOT,
    MACHINE,
    LOG,
    LOG_SIZE,
    MAX_TOKENS,
    MIN_TOKENS,
    LENGTH,
    STATE,
    ROOM,
    DEPTH,
    TOTAL,
    IS_CUT,
    SEAT_WIDTH,
) = fields_of(Seat)
SEAT, BUDGET, FREE_LENGTH, MAY_END, NOTE_WIDTH = fields_of(Note)
FINISHED, NO_BUDGET = tl.constexpr(tables.FINISHED), tl.constexpr(masks.NO_BUDGET)
CUT_BIT = tl.constexpr(30)  # of an entry in a log
REFINED = tl.constexpr(2048)  # tokens per program


@triton.jit
def _seat_of(slot, seats, capacity):
    number = tl.maximum(slot, 0) % capacity
    return tl.where((slot >= 0) & (tl.load(seats + number * SEAT_WIDTH + SLOT) == slot), number, capacity).to(
        tl.int32
    )


@triton.jit
def _pointer(field):
    return tl.load(field).to(tl.pointer_type(tl.int32))


@triton.jit
def _position(seat):
    state, room = tl.load(seat + STATE).to(tl.int32), tl.load(seat + ROOM).to(tl.int32)
    return state, room, tl.load(seat + DEPTH).to(tl.int32), tl.load(seat + TOTAL).to(tl.int32)


@triton.jit
def _list(machine, number):
    starts = table(machine, LIST_STARTS) + number
    return table(machine, TOKENS) + tl.load(starts), tl.load(starts + 1) - tl.load(starts)


@triton.jit
def _merge_parts(bits, machine, record, width):
    for place in range(tl.load(record + FIRST_PART), tl.load(record + PARTS_END)):
        part = tl.load(table(machine, PARTS) + place)
        if part < 0:
            merge_row(bits, table(machine, ROWS) + (-1 - part) * width, width)
        else:
            listed, count = _list(machine, part)
            write_list(bits, listed, count, True)


@triton.jit
def _try_doubts(bits, machine, record, spelling, seat, stack, most_depth):
    """Write each doubt's verdict, and return the highest cost that an allowed one leaves."""
    listed, count = _list(machine, tl.load(record + DOUBTS))
    state, room, depth, total = _position(seat)
    worst = 0
    for start in range(0, count, LANES):
        lanes = start + tl.arange(0, LANES)
        chosen = lanes < count
        tokens = tl.load(listed + lanes, chosen, 0)
        alive, cost, _, _, _, _ = walk(
            machine, spelling, stack, most_depth, tokens, chosen, state, room, depth, total, False
        )
        allow(bits, tokens, alive)
        forbid(bits, tokens, chosen & (alive == 0))
        worst = tl.maximum(worst, tl.max(tl.where(alive, cost, 0), 0))
    tl.debug_barrier()
    return worst


@triton.jit
def gather(slots, slot_step, seats, capacity, stacks, most_depth, spelling, size, scratch, rows, notes):
    """A row's bitmask, as far as it can be told without the budget, the room and the bound on depth."""
    index, width = tl.program_id(0), tl.cdiv(size, 32)
    slot = tl.load(slots + index * slot_step).to(tl.int64)
    tl.store(rows + index, tl.where(slot < 0, -1, index))
    if slot >= 0:
        number = _seat_of(slot, seats, capacity)
        seat, stack = seats + number * SEAT_WIDTH, stacks + number * most_depth
        machine, bits = _pointer(seat + MACHINE), scratch + index.to(tl.int64) * 2 * width
        state, room, depth, total = _position(seat)
        free_length = tl.minimum(
            room - tl.load(machine + MOST_NEEDS), most_depth - depth - tl.load(machine + MOST_HEIGHT)
        )
        clear(bits, width)
        worst = 0
        cost = 0
        while (cost == 0) & (depth >= 0):  # a state that may return also allows what it returns to
            record = table(machine, STATES) + state * STATE_WIDTH
            _merge_parts(bits, machine, record, width)
            worst = tl.maximum(worst, tl.load(record + WORST) + total)
            worst = tl.maximum(worst, _try_doubts(bits, machine, record, spelling, seat, stack, most_depth))
            cost = tl.load(record + COST)
            depth -= 1
            if (cost == 0) & (depth >= 0):
                popped = table(machine, RETURNS) + tl.load(stack + depth) * RETURN_WIDTH
                state = tl.load(popped + RESUMED)
                total -= tl.load(popped + RETURN_COST)

        # A sequence that was pushed past its budget ends as soon as it can.
        budget = tl.maximum(tl.load(seat + MAX_TOKENS) - tl.load(seat + LENGTH) - 2, cost + total - 1)
        if worst > budget:
            clear(bits + width, width)
        note = notes + index * NOTE_WIDTH
        tl.store(note + SEAT, number)
        tl.store(note + BUDGET, tl.where(worst > budget, budget.to(tl.int32), NO_BUDGET))
        tl.store(note + FREE_LENGTH, tl.where(worst > budget, 0, free_length))
        tl.store(note + MAY_END, (cost == 0).to(tl.int32))


@triton.jit
def refine(seats, stacks, most_depth, spelling, longest, size, scratch, rows, notes):
    """Near a limit, walk the tokens that could pass it. The second bitmask gets those over the budget."""
    index, width = tl.program_id(1), tl.cdiv(size, 32)
    note = notes + index * NOTE_WIDTH
    free_length = tl.load(note + FREE_LENGTH)
    if (tl.load(rows + index) >= 0) & (free_length < longest):
        number, budget = tl.load(note + SEAT), tl.load(note + BUDGET)
        seat, stack = seats + number * SEAT_WIDTH, stacks + number * most_depth
        machine, bits = _pointer(seat + MACHINE), scratch + index.to(tl.int64) * 2 * width
        state, room, depth, total = _position(seat)
        first = tl.program_id(0) * REFINED
        for start in range(first, tl.minimum(first + REFINED, size), LANES):
            tokens = start + tl.arange(0, LANES)
            chosen = (tl.load(bits + (tokens >> 5), tokens < size, 0) >> (tokens & 31) & 1) != 0
            length = tl.load(spelling + tokens + 1, chosen, 0) - tl.load(spelling + tokens, chosen, 0)
            chosen &= length > free_length
            tl.debug_barrier()
            alive, cost, _, _, _, _ = walk(
                machine, spelling, stack, most_depth, tokens, chosen, state, room, depth, total, False
            )
            is_over = alive & (cost > budget)
            forbid(bits, tokens, chosen & ((alive == 0) | is_over))
            allow(bits + width, tokens, is_over)


@triton.jit
def settle(logits, stride, step, size, seats, scratch, rows, notes):
    """Decide on the end tokens, note whether the budget bans the top token, and revive the row."""
    index, width = tl.program_id(0), tl.cdiv(size, 32)
    if tl.load(rows + index) >= 0:
        note = notes + index * NOTE_WIDTH
        seat = seats + tl.load(note + SEAT) * SEAT_WIDTH
        machine, bits = _pointer(seat + MACHINE), scratch + index.to(tl.int64) * 2 * width
        row = logits + index.to(tl.int64) * stride
        ends, count = table(machine, END_TOKENS), tl.load(machine + END_COUNT)
        holds_end = tl.load(seat + LENGTH) < tl.load(seat + MIN_TOKENS)
        write_ends(bits, ends, count, tl.load(note + MAY_END) != 0, holds_end, width)
        is_cut = 0
        if tl.load(note + BUDGET) != NO_BUDGET:
            write_list(bits + width, ends, count, False)
            is_cut = (top(row, step, bits, size) < top(row, step, bits + width, size)).to(tl.int32)
        tl.store(seat + IS_CUT, is_cut)
        revive(row, step, bits, size)


@triton.jit(do_not_specialize=["count"])
def advance(slots, slot_step, given, given_step, count, seats, capacity, stacks, most_depth, spelling, size):
    """Commit `count` tokens per slot. One outside the vocabulary is taken as an end token."""
    index = tl.program_id(0)
    number = _seat_of(tl.load(slots + index * slot_step).to(tl.int64), seats, capacity)
    if number != capacity:
        seat, stack = seats + number * SEAT_WIDTH, stacks + number * most_depth
        machine, log = _pointer(seat + MACHINE), _pointer(seat + LOG)
        ends, length, is_cut = table(machine, END_TOKENS), tl.load(seat + LENGTH), tl.load(seat + IS_CUT)
        state, room, depth, total = _position(seat)
        for turn in range(count):
            wide = tl.load(given + index * given_step + turn).to(tl.int64)
            token = tl.where((wide >= 0) & (wide < size), wide.to(tl.int32), tl.load(ends))
            tl.store(log + (length + turn) % tl.load(seat + LOG_SIZE), token | is_cut.to(tl.int32) << CUT_BIT)
            tokens = token + tl.zeros([1], tl.int32)
            chosen = tokens >= 0
            for end in range(tl.load(machine + END_COUNT)):
                chosen &= tokens != tl.load(ends + end)
            alive, _, states, rooms, depths, totals = walk(
                machine, spelling, stack, most_depth, tokens, chosen, state, room, depth, total, True
            )
            state = tl.max(tl.where(alive, states, FINISHED), 0)
            room = tl.max(rooms, 0)
            depth = tl.max(tl.where(alive, depths, 0), 0)
            total = tl.max(tl.where(alive, totals, 0), 0)
        tl.debug_barrier()
        tl.store(seat + LENGTH, length + count)
        tl.store(seat + STATE, state)
        tl.store(seat + ROOM, room)
        tl.store(seat + DEPTH, depth)
        tl.store(seat + TOTAL, total)
        tl.store(seat + IS_CUT, 0)
