"""The kernels that plan and advance resident slots. All they need is found from the slot's number."""

import triton
import triton.language as tl

from guiderail.runtime.backends.triton import layout as at
from guiderail.runtime.backends.triton.bitmasks import (
    allow,
    clear,
    close_plan,
    forbid,
    links_of,
    merge_rows,
    scratch_of,
    write_list,
)
from guiderail.runtime.backends.triton.launching import launched
from guiderail.runtime.backends.triton.logits import pointer, row_at
from guiderail.runtime.backends.triton.steering import add_boosts, armed_guards, commit_token
from guiderail.runtime.backends.triton.walk import follow, position_of, spell, table, walk


@triton.jit
def _load_integer(address, step, size, index):
    place = address.to(tl.int64) + index.to(tl.int64) * step
    if size == 8:  # noqa: SIM108 (a statement, so that only one of the loads is made)
        value = tl.load(pointer(place, tl.int64))
    else:
        value = tl.load(pointer(place, tl.int32)).to(tl.int64)
    return value


@triton.jit
def _entry_of(directory, capacity, slot):
    """And whether the slot is resident. If not, the entry is the extra one, which allows only EOS."""
    entries, number = pointer(directory, tl.int64), tl.maximum(slot, 0) % capacity
    is_resident = (slot >= 0) & (tl.load(entries + number * at.ENTRY_WIDTH + at.ENTRY.slot) == slot)
    return entries + tl.where(is_resident, number, capacity) * at.ENTRY_WIDTH, is_resident


@triton.jit
def _merge_parts(bits, padded, size, machine, record, is_fresh):
    """Add a state's sets: first all its rows, then its lists side by side."""
    first = tl.load(record + at.STATE.first_part)
    parts, count = table(machine, at.MACHINE.parts) + first, tl.load(record + at.STATE.parts_end) - first
    rows = 0
    for start in range(0, count, at.LANES):
        lanes = start + tl.arange(0, at.LANES)
        rows += tl.sum((tl.load(parts + lanes, lanes < count, 0) < 0).to(tl.int32), 0)
    if is_fresh | (rows > 0):
        width = tl.cdiv(size, 32).to(tl.int32)
        merge_rows(bits, padded, size, table(machine, at.MACHINE.rows), width, parts, rows, is_fresh)
    list_starts, tokens = table(machine, at.MACHINE.list_starts), table(machine, at.MACHINE.tokens)
    for start in range(rows, count, at.LISTS):
        some = start + tl.arange(0, at.LISTS)[:, None]
        lists = list_starts + tl.load(parts + some, some < count, 0)
        starts, ends = tl.load(lists, some < count, 0), tl.load(lists + 1, some < count, 0)
        for offset in range(0, tl.max(ends - starts), at.LIST_LANES):
            places = starts + offset + tl.arange(0, at.LIST_LANES)[None, :]
            allow(bits, tl.load(tokens + places, places < ends, 0), places < ends)
    tl.debug_barrier()


@triton.jit
def _recheck(bits, position, record, spelling):
    """Write each recheck's verdict, and return the highest cost that an allowed one leaves."""
    bounds = table(position[0], at.MACHINE.list_starts) + tl.load(record + at.STATE.rechecks)
    listed, end, worst = table(position[0], at.MACHINE.tokens), tl.load(bounds + 1), 0
    for start in range(tl.load(bounds), end, at.LANES):
        lanes = start + tl.arange(0, at.LANES)
        chosen = lanes < end
        tokens = tl.load(listed + lanes, chosen, 0)
        alive, cost, _, _, _, _ = walk(position, spell(spelling, tokens, chosen), chosen, False)
        allow(bits, tokens, alive)
        forbid(bits, tokens, chosen & (alive == 0))
        worst = tl.maximum(worst, tl.max(tl.where(alive, cost, 0), 0))
    tl.debug_barrier()
    return worst


@triton.jit
def _gather(bits, padded, size, position, spelling):
    """Write the mask as far as it can be told without the budget, the length limit and the bound on depth.

    Return the highest cost that a token of it can leave, the leeway (as `leeway_of`), and whether the text
    is complete.
    """
    machine, memory, state, _, top, total = position
    worst, cost, traits, ceiling, depth = 0, 0, 0, 0, top
    while (cost == 0) & (depth >= 0):  # a state that may return also allows what it returns to
        record = table(machine, at.MACHINE.states) + state * at.STATE_WIDTH
        _merge_parts(bits, padded, size, machine, record, depth == top)
        worst = tl.maximum(worst, tl.load(record + at.STATE.worst) + total)
        worst = tl.maximum(worst, _recheck(bits, position, record, spelling))
        cost = tl.load(record + at.STATE.cost)
        traits |= tl.load(record + at.STATE.traits)
        ceiling = tl.maximum(ceiling, tl.load(record + at.STATE.ceiling) + total)
        depth -= 1
        if (cost == 0) & (depth >= 0):
            popped = table(machine, at.MACHINE.returns) + tl.load(memory + at.STACK + depth) * at.RETURN_WIDTH
            state = tl.load(popped + at.RETURN.state)
            total -= tl.load(popped + at.RETURN.cost)
    leeway = tl.maximum(cost + total - 1, tl.where(traits == at.IS_PROTECTED | at.IS_BOUNDED, ceiling, -1))
    return worst, tl.where(traits == at.IS_PROTECTED, at.NEVER, leeway), cost == 0


@launched
def plan_resident(
    slots: tl.int64,
    slot_step: tl.int64,
    slot_size: tl.int64,
    directory: tl.int64,
    capacity: tl.int64,
    longest: tl.int64,
    logits: tl.int64,
    stride: tl.int64,
    step: tl.int64,
    form: tl.int64,
    size: tl.int64,
    scratch: tl.int64,
    spelling: tl.int64,
    LAYOUT: tl.constexpr,
):
    """A program per row. `longest` is the vocabulary's longest token, in bytes."""
    index = tl.program_id(0)
    bits, padded, note = scratch_of(scratch, index, size)
    slot = _load_integer(slots, slot_step, slot_size, index)
    tl.store(note + at.NOTE.row, tl.where(slot < 0, -1, index))
    if slot >= 0:
        entry, _ = _entry_of(directory, capacity, slot)
        position, steering = position_of(entry), follow(entry, at.ENTRY.steering)
        machine, memory, state, units_left, depth, _ = position
        row, length = row_at(logits, stride, step, form, index), tl.load(memory + at.SLOT.length)
        add_boosts(row, memory, steering)

        phrase, free_length, budget = tl.load(memory + at.SLOT.phrase), at.NEVER, at.NEVER
        is_free = phrase == tl.load(memory + at.SLOT.phrase_end)
        may_end, is_tight = is_free & False, is_free & False
        if is_free:
            worst, leeway, may_end = _gather(bits, padded, size, position, pointer(spelling, tl.int32))
            budget = tl.maximum(tl.load(memory + at.SLOT.max_tokens) - length - 2, leeway)  # as `budget_of`
            is_over = (state == at.FINISHED) & (depth == 0)  # on a stack, that state only ends a rule
            is_tight = (worst > budget) & (is_over == 0)
            cells_left = (
                tl.load(memory + at.SLOT.most_depth) - depth - tl.load(machine + at.MACHINE.most_height)
            )
            free_length = tl.minimum(units_left - tl.load(machine + at.MACHINE.most_needs), cells_left)
            free_length = tl.where(is_tight, -1, tl.where(is_over, at.NEVER, free_length))
            if is_tight:
                clear(bits + padded, padded)
        else:
            clear(bits, padded)
            write_list(bits, steering + phrase, 1, True)

        tl.store(memory + at.SLOT.decision, 0)
        tl.store(note + at.NOTE.is_tight, is_tight.to(tl.int32))
        tl.store(note + at.NOTE.budget, budget)
        tl.store(note + at.NOTE.free_length, free_length)
        tl.store(links_of(note) + at.LINK.entry, tl.where(is_free, entry.to(tl.int64), 0))
        tl.store(links_of(note) + at.LINK.outcome, 0)
        ends, end_count = table(machine, at.MACHINE.end_tokens), tl.load(machine + at.MACHINE.end_count)
        holds_end = length < tl.load(memory + at.SLOT.min_tokens)
        needs_survey = is_tight | (free_length < longest) | (is_free & (armed_guards(memory, steering) != 0))
        close_plan(bits, padded, note, row, ends, end_count, may_end, holds_end, needs_survey)


@launched
def read_cuts(
    slots: tl.int64,
    slot_step: tl.int64,
    slot_size: tl.int64,
    directory: tl.int64,
    capacity: tl.int64,
    found: tl.int64,
    LAYOUT: tl.constexpr,
):
    """A program per slot."""
    index = tl.program_id(0)
    entry, is_resident = _entry_of(directory, capacity, _load_integer(slots, slot_step, slot_size, index))
    decision = tl.load(follow(entry, at.ENTRY.memory) + at.SLOT.decision)
    tl.store(pointer(found, tl.int32) + index, (is_resident & (decision == at.CUT)).to(tl.int32))


@launched
def advance(
    slots: tl.int64,
    slot_step: tl.int64,
    slot_size: tl.int64,
    directory: tl.int64,
    capacity: tl.int64,
    given: tl.int64,
    given_step: tl.int64,
    given_size: tl.int64,
    count: tl.int64,
    is_replay: tl.int64,
    size: tl.int64,
    spelling: tl.int64,
    LAYOUT: tl.constexpr,
):
    """A program per slot commits `count` tokens. One outside the vocabulary is taken as an end token.

    A replay moves only the position in the machine: the host has written the rest of the fields.
    """
    index, texts = tl.program_id(0), pointer(spelling, tl.int32)
    entry, is_resident = _entry_of(directory, capacity, _load_integer(slots, slot_step, slot_size, index))
    if is_resident:
        machine, memory, state, units_left, depth, total = position_of(entry)
        ends = table(machine, at.MACHINE.end_tokens)
        for turn in range(count):
            wide = _load_integer(given, given_step, given_size, index * count + turn)
            token = tl.where((wide >= 0) & (wide < size), wide.to(tl.int32), tl.load(ends))
            if is_replay == 0:
                commit_token(memory, follow(entry, at.ENTRY.steering), texts, token)
            tokens = token + tl.zeros([1], tl.int32)
            chosen = tokens >= 0
            for end in range(tl.load(machine + at.MACHINE.end_count)):
                chosen &= tokens != tl.load(ends + end)
            position = machine, memory, state, units_left, depth, total
            alive, _, states, lane_units, depths, totals = walk(
                position, spell(texts, tokens, chosen), chosen, True
            )
            state = tl.max(tl.where(alive, states, at.FINISHED), 0)
            units_left = tl.max(lane_units, 0)
            depth = tl.max(tl.where(alive, depths, 0), 0)
            total = tl.max(tl.where(alive, totals, 0), 0)
        tl.debug_barrier()
        tl.store(memory + at.SLOT.state, state)
        tl.store(memory + at.SLOT.units_left, units_left)
        tl.store(memory + at.SLOT.depth, depth)
        tl.store(memory + at.SLOT.total, total)
