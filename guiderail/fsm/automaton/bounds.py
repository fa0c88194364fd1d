"""The bound on one step's work: a backstop for the constraints that nothing else keeps cheap.

A mask that passes `Limits.step_work` is *narrowed*: tokens are tried one by one, the most needed first, and
those that are not reached stay banned. It never allows a wrong token, and the text can still be finished.
While masks go on being narrowed, each gets half the work of the last, down to a quarter. A token that passes
the limit by itself makes the step FAILED.

A long mask also *pauses* whenever it has cached a few milliseconds of work. It returns PENDING and is started
again, and in between other threads get the GIL.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import DEAD, FAILED, PENDING, Arena, Mask, threads_of
from guiderail.fsm.automaton.closure import edges_of
from guiderail.fsm.automaton.finishing import planned_token, state_cost, thread_cost
from guiderail.fsm.automaton.loading import first_usable_token
from guiderail.fsm.automaton.program import FAIL, OP_TOKEN
from guiderail.fsm.automaton.searching import compute_mask, try_token
from guiderail.fsm.automaton.stepping import successor
from guiderail.fsm.lexicon.work import NO_DEADLINE, work_done, work_kept
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS
from guiderail.fsm.vocabulary.trie import ROOT, add_own_tokens, children
from guiderail.limits import STEP_WORK_PER_NODE

_WORK_PER_PAUSE = 200_000  # about 5 ms, which is Python's own interval between threads
_WORK_PER_EXPANSION = 10_000  # of a lazy node, in Python
_NEVER = 2**62
_MOST_SPENT = 2**31 - 1
_OVERRUN = -5
_MOST_HALVINGS = 2


@inline
def is_spoilt(arena: Arena) -> bool:
    """Whether memory ran out, or an expansion was interrupted, so that the tables cannot be trusted."""
    return arena.is_abandoned != 0 or arena.shared.terms.is_lost != 0


@inline
def allowance(arena: Arena) -> int:
    return min(arena.step_work + STEP_WORK_PER_NODE * len(arena.code), _MOST_SPENT)


@inline
def begin_work(arena: Arena, steps: int) -> int:
    """Make `spend` raise after so many steps, and return the work done so far."""
    work = arena.shared.work
    begun = work_done(work, arena.shared.terms)
    work.deadline, work.pause, work.has_overrun = begun + max(steps, 1), _NEVER, 0
    return begun


@inline
def end_work(arena: Arena, has_raised: bool) -> None:
    """numba cannot tell what it has caught. If that was neither `spend` nor memory, it was a bounds check."""
    arena.shared.work.deadline = NO_DEADLINE
    if has_raised and not is_spoilt(arena):
        if not arena.shared.work.has_overrun:
            raise IndexError("an index was out of bounds within a step")
        _clean_up(arena)


@kernel
def _clean_up(arena: Arena) -> None:
    """After `spend` has raised: drop the state and the frame that were being made."""
    frames = len(arena.frame_interner.ends)
    arena.items.clear()
    arena.edges.resize(edges_of(arena, frames - 1).stop if frames > 0 else 0)
    arena.threads.resize(arena.states[len(arena.states) - 1].threads_end)


@kernel
def bounded_successor(arena: Arena, state: int, token: int) -> int:
    """`successor`, or FAILED."""
    begin_work(arena, allowance(arena))
    try:
        after = successor(arena, state, token)
    except Exception:
        after = FAILED
    end_work(arena, after == FAILED)
    return after


@kernel
def _list_needed_tokens(arena: Arena, state: int) -> None:
    """Those that end the text soonest, those that are named by id, and those of one byte."""
    tokens, forest = arena.to_recheck, arena.shared.forest
    tokens.clear()
    for i in threads_of(arena, state):
        thread = arena.threads[i]
        if arena.code[thread.node].operation == OP_TOKEN:
            tokens.append(first_usable_token(arena, thread.node))
        elif (
            thread_cost(arena, thread) == state_cost(arena, state) and planned_token(arena, thread) != MISSING
        ):
            tokens.append(planned_token(arena, thread))
    for below in children(forest, ROOT):
        add_own_tokens(forest, below, tokens)


@kernel
def _try_tokens(arena: Arena, state: int, budget: int, until: int) -> int:
    """Append allowed tokens to `arena.entries`, and return PENDING if the first needs an expansion.

    After the needed tokens come the rest by id, since most tokenizers number the common ones first.
    """
    _list_needed_tokens(arena, state)
    start, needed = len(arena.entries), len(arena.to_recheck)
    for i in range(needed + len(arena.shared.forest.characters)):
        has_found = len(arena.entries) > start
        if has_found and work_done(arena.shared.work, arena.shared.terms) > until:
            break
        token = arena.to_recheck[i] if i < needed else i - needed
        after = try_token(arena, state, token, budget)
        if after > DEAD:
            arena.entries.append(token)
        elif after == PENDING and not has_found:
            return PENDING
    return 0


@kernel
def _narrowed_mask(arena: Arena, state: int, budget: int, steps: int) -> int:
    """The first allowed token may take a whole step's work, and the others together `steps`."""
    start, begun = len(arena.entries), begin_work(arena, allowance(arena))
    arena.worst = 0
    try:
        result = _try_tokens(arena, state, budget, begun + steps)
    except Exception:
        result = _OVERRUN
    end_work(arena, result == _OVERRUN)
    if is_spoilt(arena):
        return FAILED
    end = len(arena.entries)
    if result == PENDING or (end == start and not arena.states[state].is_accepting):
        return PENDING if result == PENDING else FAILED
    arena.masks.append(Mask(NO_TOKENS, start, end, end, 1))
    return len(arena.masks) - 1


@kernel
def bounded_mask(arena: Arena, state: int, budget: int) -> int:
    """A new mask, which may be narrowed; or PENDING, or FAILED."""
    if is_spoilt(arena):
        return FAILED
    work, terms, start = arena.shared.work, arena.shared.terms, len(arena.entries)
    mask, spent = _OVERRUN, arena.states[state].spent
    most = allowance(arena) >> min(arena.overruns, _MOST_HALVINGS)
    if spent < most:
        begun = begin_work(arena, most - spent)
        work.pause = work_kept(work, terms) + _WORK_PER_PAUSE
        try:
            mask = compute_mask(arena, state, budget)
        except Exception:
            mask = _OVERRUN
        end_work(arena, mask == _OVERRUN)
        spent += work_done(work, terms) - begun + (_WORK_PER_EXPANSION if mask == PENDING else 0)
        spent = min(spent, _MOST_SPENT)
    if is_spoilt(arena):
        return FAILED
    if mask == _OVERRUN:
        arena.entries.resize(start)
        if spent < most:
            arena.wanted_node, mask = FAIL, PENDING
        else:
            mask = _narrowed_mask(arena, state, budget, most // 4)
            arena.overruns += mask != PENDING
    elif mask != PENDING:
        arena.overruns = 0
    arena.states[state].spent = spent if mask == PENDING else 0
    return mask
