"""Triton code that walks tokens over a machine's `Tables`, one token to a lane.

On the device, a machine is one array: a directory, then its tables one after another.
"""

import triton
import triton.language as tl

from guiderail.fsm.tables import tables as layout

# The directory: where each table starts, in the order of `Tables`, and then three numbers.
STATES, SPLITS, EDGES, ACTIONS, RETURNS, PARTS, LIST_STARTS, TOKENS, ROWS, END_TOKENS = map(
    tl.constexpr, range(10)
)
END_COUNT, MOST_NEEDS, MOST_HEIGHT, DIRECTORY_WIDTH = map(tl.constexpr, range(10, 14))


def fields_of(record):
    """The number of each field, and then their count."""
    return map(tl.constexpr, range(len(record._fields) + 1))


SPLIT, FIRST_EDGE, COST, WORST, HEIGHT, DOUBTS, FIRST_PART, PARTS_END, STATE_WIDTH = fields_of(layout.State)
TARGET, EDGE_COST, ACTION, EDGE_WIDTH = fields_of(layout.Transition)
PUSH, NEW_ROOM, SPENDS, NEEDS, ACTION_WIDTH = fields_of(layout.Action)
RESUMED, RETURN_COST, RETURN_WIDTH = fields_of(layout.Return)


@triton.jit
def table(machine, NAME: tl.constexpr):
    return machine + tl.load(machine + NAME)


@triton.jit
def _any(flags):
    return tl.max(flags.to(tl.int32), 0) != 0


@triton.jit
def walk(
    machine, spelling, stack, most_depth, tokens, chosen, state, room, depth, total, COMMITS: tl.constexpr
):
    """Feed each chosen token to one sequence, whose stack's returns cost `total`.

    Return which are allowed, what the ending then costs, and the last four arguments as they have become.
    A token is not allowed if it, or the planned ending after it, would need more than `most_depth` cells.

    With COMMITS there is one lane, which pushes onto the stack itself. Otherwise the stack is only read,
    and each lane keeps its own last four pushes in a register.
    """
    states, splits, edges = table(machine, STATES), table(machine, SPLITS), table(machine, EDGES)
    actions, returns = table(machine, ACTIONS), table(machine, RETURNS)
    place, end = tl.load(spelling + tokens, chosen, 0), tl.load(spelling + tokens + 1, chosen, 0)
    text = spelling.to(tl.pointer_type(tl.uint8))
    cost = tl.zeros_like(place)
    state, room, depth, total = cost + state, cost + room, cost + depth, cost + total
    intact, pushed = depth, cost.to(tl.int64)  # the cells that are still the sequence's own
    alive = chosen & (place < end)
    busy = alive
    while _any(busy):
        byte, record = tl.load(text + place, busy, 0).to(tl.int32), states + state * STATE_WIDTH
        index = tl.load(splits + tl.load(record + SPLIT) * 64 + (byte >> 2)) >> (byte & 3) * 8 & 255
        takes = busy & (index != 0)
        pops = busy & (index == 0) & (tl.load(record + COST) == 0) & (depth > 0)

        popped = tl.load(stack + depth - 1, pops & (depth <= intact), 0)
        popped = tl.where(pops & (depth > intact), (pushed & 0xFFFF).to(tl.int32), popped)
        pops &= popped != 0
        pushed = tl.where(pops, pushed >> 16, pushed)
        depth -= pops.to(tl.int32)
        intact = tl.minimum(intact, depth)
        total -= tl.load(returns + popped * RETURN_WIDTH + RETURN_COST, pops, 0)
        state = tl.where(pops, tl.load(returns + popped * RETURN_WIDTH + RESUMED), state)

        edge = edges + (tl.load(record + FIRST_EDGE) + index - 1) * EDGE_WIDTH
        action = actions + tl.load(edge + ACTION, takes, 0) * ACTION_WIDTH
        new_room, push = tl.load(action + NEW_ROOM), tl.load(action + PUSH)
        room = tl.where(takes, tl.where(new_room < 0, room, new_room) - tl.load(action + SPENDS), room)
        resumed = states + tl.load(returns + push * RETURN_WIDTH + RESUMED) * STATE_WIDTH
        fits = depth + tl.maximum(tl.load(resumed + HEIGHT), 1) <= most_depth
        takes &= (room >= tl.load(action + NEEDS)) & ((push == 0) | fits)
        pushes = takes & (push != 0)
        if COMMITS:
            tl.debug_barrier()
            tl.store(stack + depth, push, pushes)
            tl.debug_barrier()
            intact += pushes.to(tl.int32)
        else:
            pushed = tl.where(pushes, (pushed & 0x7FFFFFFFFFFF) << 16 | push.to(tl.int64), pushed)
        depth += pushes.to(tl.int32)
        total += tl.load(returns + push * RETURN_WIDTH + RETURN_COST, pushes, 0)
        state = tl.where(takes, tl.load(edge + TARGET, takes, 0), state)
        cost = tl.where(takes, tl.load(edge + EDGE_COST, takes, 0), cost)

        place += takes.to(tl.int32)
        alive = tl.where(busy, takes | pops, alive)
        busy = alive & (place < end)
    alive &= depth + tl.load(states + state * STATE_WIDTH + HEIGHT) <= most_depth
    return alive, cost + total, state, room, depth, total
