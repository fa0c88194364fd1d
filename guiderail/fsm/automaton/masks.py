"""The masks of a state, whole and under a token budget. Each is computed once."""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena
from guiderail.fsm.automaton.bounds import bounded_mask
from guiderail.fsm.automaton.matching import NO_BUDGET
from guiderail.fsm.lexicon.terms import SATURATED
from guiderail.fsm.native import Ints, copy_bytes, inline, kernel, zero_bytes
from guiderail.fsm.native.tables import MISSING, find, put
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS, allow, forbid, merge_into, row_of

__all__ = ["NO_BUDGET", "mask_of", "mask_within", "write_mask"]


@inline
def mask_of(arena: Arena, state: int) -> int:
    """The state's mask, or PENDING or FAILED."""
    mask = arena.states[state].mask
    if mask == MISSING:
        # The largest budget rules out just the tokens whose plan cannot be spelled.
        mask = bounded_mask(arena, state, SATURATED if arena.checks_spelling else NO_BUDGET)
        arena.states[state].mask = max(mask, MISSING)
    return mask


@kernel
def mask_within(arena: Arena, state: int, budget: int) -> int:
    """The mask of the tokens after which the plan takes at most `budget` more; or PENDING or FAILED."""
    if budget >= SATURATED or 0 <= arena.states[state].worst <= budget:
        return mask_of(arena, state)
    mask = find(arena.tight_masks, state, budget, 0, 0)
    if mask == MISSING:
        mask = bounded_mask(arena, state, budget)
        if mask < 0:
            return mask
        if arena.worst > budget or arena.masks[mask].is_narrowed:
            return put(arena.tight_masks, state, budget, 0, 0, mask)
        found = arena.states[state]
        found.worst = arena.worst  # nothing was left out, so this is the whole mask
        if found.mask == MISSING or arena.masks[found.mask].is_narrowed:
            found.mask = mask
    return mask


@kernel
def write_mask(arena: Arena, mask: int, may_end: bool, out: Ints) -> None:
    """Write a mask as bits into a row of exactly the vocabulary's width."""
    sets = arena.shared.sets
    row, start, forbidden, end, _ = arena.masks[mask]
    if row == NO_TOKENS:
        zero_bytes(out.ctypes.data, 4 * len(out))
    else:
        copy_bytes(out.ctypes.data, row_of(sets, row).ctypes.data, 4 * len(out))
    for entry in arena.entries.cells(start, forbidden):
        if entry >= 0:
            allow(out, entry)
        else:
            merge_into(sets, ~entry, out)
    for token in arena.entries.cells(forbidden, end):
        forbid(out, token)
    for token in arena.end_tokens.cells(0, len(arena.end_tokens)):
        if may_end:
            allow(out, token)
        else:
            forbid(out, token)
