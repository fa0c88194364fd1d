"""What is to be done to each row of a batch, and the masks that this takes, on the host."""

from __future__ import annotations

from guiderail.fsm.automaton.arena import PENDING, Arena
from guiderail.fsm.automaton.finishing import state_cost
from guiderail.fsm.automaton.masks import NO_BUDGET, mask_of, mask_within, write_mask
from guiderail.fsm.native import Int32, Ints, Ref, Struct, Vec, kernel, zero_bytes
from guiderail.fsm.native.tables import MISSING
from guiderail.fsm.vocabulary.token_sets import allow

READY = -2  # from `take_orders`; otherwise it returns the order whose mask is PENDING
NOT_FORCED = -1


class Order(Struct):
    """For one row. Python packs all but the last two fields, and zeros for those."""

    arena: Ref[Arena]
    state: int
    row: int
    budget: int  # the most tokens that the ending may take after this one, or NO_BUDGET
    forced: int  # the only token to allow, or NOT_FORCED
    holds_end: int  # allow EOS only if nothing else is
    is_judged: int  # whether rules will look at the masked row
    boosts_end: int  # its boosts start where the previous order's end
    whole_mask: int
    tight_mask: int  # the same unless the budget matters


class Boost(Struct):
    address: int  # of 32-bit token ids, all within the vocabulary
    count: int
    weight: float


class Batch(Struct):
    orders: Vec[Order]
    boosts: Vec[Boost]
    bits: Vec[Int32]  # scratch


@kernel
def take_orders(batch: Batch, orders: bytes, boosts: bytes) -> int:
    """Find every order's masks before any row is touched, so that this can be tried again."""
    batch.orders.clear()
    batch.orders.load(orders)
    batch.boosts.clear()
    batch.boosts.load(boosts)
    for i in range(len(batch.orders)):
        order = batch.orders[i]
        if order.forced != NOT_FORCED:
            continue
        arena, state, tight = order.arena, order.state, MISSING
        if order.budget != NO_BUDGET:  # a sequence that was pushed past its budget ends as soon as it can
            tight = mask_within(arena, state, max(order.budget, state_cost(arena, state) - 1))
            if tight == PENDING:
                return i
        order.whole_mask = mask_of(arena, state)
        if order.whole_mask == PENDING:
            return i
        order.tight_mask = order.whole_mask if tight == MISSING else tight
    return READY


@kernel
def write_bits(order: Order, mask: int, bits: Ints) -> None:
    """Write what an order allows under one of its masks, which is never nothing."""
    if order.forced != NOT_FORCED:
        zero_bytes(bits.ctypes.data, 4 * len(bits))
        allow(bits, order.forced)
        return
    is_accepting = order.arena.states[order.state].is_accepting != 0
    write_mask(order.arena, mask, is_accepting and not order.holds_end, bits)
    if is_accepting and order.holds_end:
        for word in bits:
            if word != 0:
                return
        write_mask(order.arena, mask, True, bits)


@kernel
def write_all_bits(batch: Batch, whole: Ints, tight: Ints) -> None:
    """Both masks of every order, in consecutive rows."""
    width = len(whole) // len(batch.orders)
    for i in range(len(batch.orders)):
        order = batch.orders[i]
        write_bits(order, order.whole_mask, whole[i * width : (i + 1) * width])
        write_bits(order, order.tight_mask, tight[i * width : (i + 1) * width])
