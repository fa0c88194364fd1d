"""Triton code that walks texts over a machine's `Tables`, one text to a lane.

A sequence's *position* is the tuple (machine, memory, state, units_left, depth, total).
"""

import triton
import triton.language as tl

from guiderail.runtime.backends.triton import layout as at
from guiderail.runtime.backends.triton.logits import pointer


@triton.jit
def follow(entry, FIELD: tl.constexpr):
    """The array whose address is in a field of a directory's entry."""
    return pointer(tl.load(entry + FIELD), tl.int32)


@triton.jit
def table(machine, FIELD: tl.constexpr):
    return machine + tl.load(machine + FIELD)


@triton.jit
def position_of(entry):
    machine, memory = follow(entry, at.ENTRY.machine), follow(entry, at.ENTRY.memory)
    state, units_left = tl.load(memory + at.SLOT.state), tl.load(memory + at.SLOT.units_left)
    return (
        machine,
        memory,
        state,
        units_left,
        tl.load(memory + at.SLOT.depth),
        tl.load(memory + at.SLOT.total),
    )


@triton.jit
def spell(spelling, tokens, chosen):
    """The tokens' texts, as `walk` takes them: bytes, and where each text starts and ends in them."""
    starts, ends = tl.load(spelling + tokens, chosen, 0), tl.load(spelling + tokens + 1, chosen, 0)
    return spelling.to(tl.pointer_type(tl.uint8)), starts, ends


@triton.jit
def any_of(flags):
    return tl.max(flags.to(tl.int32), 0) != 0


@triton.jit
def walk(position, texts, chosen, COMMITS: tl.constexpr):
    """Feed each chosen text to one sequence.

    Return which are allowed, what the ending then costs, and the last four parts of the position after each.
    A text is not allowed if it, or the planned ending after it, would overflow the stack.

    With COMMITS there is one lane, which pushes onto the stack itself. Otherwise the stack is only read,
    and each lane keeps its own last four pushes in a register.
    """
    machine, memory, state, units_left, depth, total = position
    text, place, end = texts
    stack, most_depth = memory + at.STACK, tl.load(memory + at.SLOT.most_depth)
    states, splits = table(machine, at.MACHINE.states), table(machine, at.MACHINE.splits)
    edges, actions = table(machine, at.MACHINE.edges), table(machine, at.MACHINE.actions)
    returns, zeros = table(machine, at.MACHINE.returns), tl.zeros_like(place)
    cost = zeros + tl.load(states + state * at.STATE_WIDTH + at.STATE.cost)
    state, units_left, depth, total = zeros + state, zeros + units_left, zeros + depth, zeros + total
    intact, pushed = depth, zeros.to(tl.int64)  # the cells that are still the sequence's own
    busy = chosen & (place < end)
    alive = busy | (chosen & (zeros + tl.load(machine + at.MACHINE.passes_special) != 0))
    while any_of(busy):
        byte, record = tl.load(text + place, busy, 0).to(tl.int32), states + state * at.STATE_WIDTH
        index = tl.load(splits + tl.load(record + at.STATE.split) * 64 + (byte >> 2)) >> (byte & 3) * 8 & 255
        takes = busy & (index != 0)
        pops = busy & (index == 0) & (tl.load(record + at.STATE.cost) == 0) & (depth > 0)

        popped = tl.load(stack + depth - 1, pops & (depth <= intact), 0)
        popped = tl.where(pops & (depth > intact), (pushed & 0xFFFF).to(tl.int32), popped)
        pops &= popped != 0
        pushed = tl.where(pops, pushed >> 16, pushed)
        depth -= pops.to(tl.int32)
        intact = tl.minimum(intact, depth)
        total -= tl.load(returns + popped * at.RETURN_WIDTH + at.RETURN.cost, pops, 0)
        state = tl.where(pops, tl.load(returns + popped * at.RETURN_WIDTH + at.RETURN.state), state)

        edge = edges + (tl.load(record + at.STATE.first_edge) + index - 1) * at.EDGE_WIDTH
        action = actions + tl.load(edge + at.EDGE.action, takes, 0) * at.ACTION_WIDTH
        new_units, push = tl.load(action + at.ACTION.units_left), tl.load(action + at.ACTION.push)
        units_left = tl.where(
            takes,
            tl.where(new_units < 0, units_left, new_units) - tl.load(action + at.ACTION.spends),
            units_left,
        )
        resumed = states + tl.load(returns + push * at.RETURN_WIDTH + at.RETURN.state) * at.STATE_WIDTH
        fits = depth + tl.maximum(tl.load(resumed + at.STATE.height), 1) <= most_depth
        takes &= (units_left >= tl.load(action + at.ACTION.needs)) & ((push == 0) | fits)
        pushes = takes & (push != 0)
        if COMMITS:
            tl.debug_barrier()
            tl.store(stack + depth, push, pushes)
            tl.debug_barrier()
            intact += pushes.to(tl.int32)
        else:
            pushed = tl.where(pushes, (pushed & 0x7FFFFFFFFFFF) << 16 | push.to(tl.int64), pushed)
        depth += pushes.to(tl.int32)
        total += tl.load(returns + push * at.RETURN_WIDTH + at.RETURN.cost, pushes, 0)
        state = tl.where(takes, tl.load(edge + at.EDGE.target, takes, 0), state)
        cost = tl.where(takes, tl.load(edge + at.EDGE.cost, takes, 0), cost)

        place += takes.to(tl.int32)
        alive = tl.where(busy, takes | pops, alive)
        busy = alive & (place < end)
    alive &= depth + tl.load(states + state * at.STATE_WIDTH + at.STATE.height) <= most_depth
    return alive, cost + total, state, units_left, depth, total
