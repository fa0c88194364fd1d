"""Computing a state's mask: the search over its threads and what follows them (see matching.py).

The search visits pairs of a state and a subtrie. Where that takes too many, summaries.py searches instead.

A few tokens cannot be decided in bulk: those near an excluded word (see rechecks.py), those that a node
names by id, and those that carry a capture into a lazy node or the next unique item. They are rechecked one
by one at the end.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import (
    DEAD,
    PENDING,
    Arena,
    Mask,
    threads_of,
)
from guiderail.fsm.automaton.costs import INFINITE_COST
from guiderail.fsm.automaton.finishing import planned_token, state_cost, thread_cost
from guiderail.fsm.automaton.matching import NO_BUDGET, add_set, fits, match_thread
from guiderail.fsm.automaton.padding import current_charged_cost
from guiderail.fsm.automaton.stepping import (
    ACCEPTING,
    add_threads,
    drop_included,
    feed_byte,
    feed_token,
    successor,
    take_current,
)
from guiderail.fsm.automaton.summaries import may_summarise, search_by_summaries
from guiderail.fsm.lexicon.work import spend
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, Pair, clear, find, put
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS, allow, is_allowed, merge_into, take_set
from guiderail.fsm.vocabulary.trie import ROOT, is_special

_MOST_VISITS = 200  # of one search, before an automaton turns to summaries; JSON takes a dozen


@kernel
def _is_planned(arena: Arena, state: int, token: int) -> bool:
    for i in threads_of(arena, state):
        thread = arena.threads[i]
        if thread_cost(arena, thread) == state_cost(arena, state) and planned_token(arena, thread) == token:
            return True
    return False


@inline
def _padding_fits(arena: Arena, state: int, token: int, budget: int) -> bool:
    """After the token was fed. The plan's own whitespace, as after a carriage return, is never charged."""
    return fits(arena, current_charged_cost(arena), budget) or _is_planned(arena, state, token)


@kernel
def try_token(arena: Arena, state: int, token: int, budget: int) -> int:
    """DEAD if the state or the budget rules the token out, PENDING, or else something greater."""
    if budget == NO_BUDGET:
        return feed_token(arena, state, token)
    # Most of these successors are never reached, so one is kept only if it must count its tokens.
    after = successor(arena, state, token) if arena.has_token_limits else feed_token(arena, state, token)
    if after <= DEAD:
        return after
    if arena.has_token_limits:
        cost = state_cost(arena, after)
    else:
        cost = 0 if after == ACCEPTING else INFINITE_COST
        for i in range(len(arena.current) if cost > 0 else 0):
            cost = min(cost, thread_cost(arena, arena.current[i]))
    return after if fits(arena, cost, budget) and _padding_fits(arena, state, token, budget) else DEAD


@kernel
def _recheck(arena: Arena, state: int, budget: int) -> int:
    """Step each token of `arena.to_recheck`, and append the allowed ones and then the others.

    Return where the others start in `arena.entries`, or PENDING.
    """
    tokens, refused = arena.to_recheck, 0
    for i in range(len(tokens)):
        token = tokens[i]
        after = try_token(arena, state, token, budget)
        if after == PENDING:
            return PENDING
        if after != DEAD:
            arena.entries.append(token)
        else:
            tokens[refused] = token
            refused += 1
    arena.entries.extend(tokens, 0, refused)
    return len(arena.entries) - refused


@kernel
def _after_byte(arena: Arena, state: int, byte: int) -> int:
    after = find(arena.byte_steps, state, byte, 0, 0)
    if after == MISSING:
        arena.current.clear()
        add_threads(arena, state)
        after = feed_byte(arena, byte)
        if after != DEAD:
            drop_included(arena)
            after = take_current(arena, after == ACCEPTING)
        put(arena.byte_steps, state, byte, 0, 0, after)
    return after


@kernel
def _try_the_rest(arena: Arena, state: int, start: int, budget: int) -> bool:
    """Try each token that the mask from `start` on does not allow yet. False if an expansion is pending.

    This is for a lexeme that can end almost anywhere in a token and be followed by another like it. Most
    tokens are then allowed already, by a reading that stays in one lexeme. Unless the machine remembers its
    text or its tokens, the others go byte by byte through states, whose steps are remembered.
    """
    forest, sets, bits = arena.shared.forest, arena.shared.sets, arena.bits
    bits.clear()
    bits.resize(sets.width)
    row, arena.tries_tokens = bits.cells(0, sets.width), 1
    merge_into(sets, arena.row, row)
    for item in arena.entries.cells(start, len(arena.entries)):
        if item >= 0:
            allow(row, item)
        else:
            merge_into(sets, ~item, row)
    by_bytes = not (arena.has_lazy_nodes or arena.has_sets or arena.has_token_limits)
    first = len(arena.entries)
    for token in range(len(forest.characters)):
        if is_allowed(row, token) or is_special(forest, token):
            continue
        after, position = state, forest.offsets[token]
        while by_bytes and after != DEAD and position < forest.offsets[token + 1]:
            after, position = _after_byte(arena, after, forest.text[position]), position + 1
        spend(arena.shared.work, arena.shared.terms, 1)
        if not by_bytes:
            after = try_token(arena, state, token, budget)
        elif after != DEAD and budget != NO_BUDGET and not fits(arena, state_cost(arena, after), budget):
            after = DEAD
        if after == PENDING:
            return False
        if after != DEAD:
            arena.entries.append(token)
    sets.tokens.extend(arena.entries, first, len(arena.entries))
    arena.entries.resize(first)
    add_set(arena, take_set(sets))
    return True


@kernel
def _search_by_visits(arena: Arena, state: int, budget: int) -> bool:
    """False if an expansion is pending, or if the automaton has turned to summaries."""
    pending = arena.visits.pending
    pending.clear()
    pending.append(Pair(state, ROOT))
    while len(pending) > 0:
        if arena.visits.seen.count > _MOST_VISITS and may_summarise(arena):
            arena.summarises = 1
            return False
        visited, subtrie = pending.pop()
        for i in threads_of(arena, visited):
            if not match_thread(arena, arena.threads[i], subtrie, budget):
                return False
    return True


@inline
def _begin_search(arena: Arena, start: int) -> None:
    arena.entries.resize(start)
    arena.row, arena.worst, arena.lacks_exits = NO_TOKENS, 0, 0
    arena.to_recheck.clear()
    clear(arena.visits.seen)
    clear(arena.added_sets)


@kernel
def compute_mask(arena: Arena, state: int, budget: int) -> int:
    """A new mask, or PENDING. Under a budget, `arena.worst` then bounds the cost of every successor."""
    start = len(arena.entries)
    _begin_search(arena, start)
    if arena.summarises or not _search_by_visits(arena, state, budget):
        _begin_search(arena, start)
        if not arena.summarises:
            return PENDING
        search_by_summaries(arena, state, budget)
    has_threads = arena.states[state].first_thread < arena.states[state].threads_end
    if has_threads and (budget == NO_BUDGET or fits(arena, state_cost(arena, state), budget)):
        add_set(arena, arena.passed_tokens)
    is_ready = not arena.lacks_exits or _try_the_rest(arena, state, start, budget)
    forbidden = _recheck(arena, state, budget) if is_ready else PENDING
    if forbidden == PENDING:
        arena.entries.resize(start)
        return PENDING
    arena.masks.append(Mask(arena.row, start, forbidden, len(arena.entries), 0))
    return len(arena.masks) - 1
