"""A state's mask, put together from its threads.

Each thread is matched against the vocabulary's trie: a text by following it down, a lexeme by its shared
reach. Where tokens run past the thread's end, the state that follows is matched against their remainders,
and so on. So the search visits pairs of a state and a *subtrie*, which is a trie node with all below it.

A few tokens cannot be decided in bulk: those near an excluded word (see rechecks.py), those that a node
names by id, and those that carry a capture into a lazy node. They are rechecked one by one at the end.

The same search serves a token budget, by leaving out the tokens whose successor would cost too much.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import (
    DEAD,
    NO_CAPTURE,
    PENDING,
    UNKNOWN_CAPTURE,
    Arena,
    Mask,
    Thread,
    capture_of,
    threads_of,
)
from guiderail.fsm.automaton.closure import unfold
from guiderail.fsm.automaton.costs import plus
from guiderail.fsm.automaton.finishing import node_cost, planned_token, stack_cost, state_cost, thread_cost
from guiderail.fsm.automaton.program import END_OF_TEXT, NO_WORDS, OP_LAZY, OP_TEXT, OP_TOKEN
from guiderail.fsm.automaton.rechecks import COSTLIER, WRONG, WRONG_AND_LENGTH, rechecks_of
from guiderail.fsm.automaton.stepping import feed_token, first_byte, state_after, successor
from guiderail.fsm.lexicon.reach import need_groups, reach
from guiderail.fsm.lexicon.terms import SATURATED, UNBOUNDED
from guiderail.fsm.native import Ints, copy_bytes, inline, kernel, zero_bytes
from guiderail.fsm.native.tables import MISSING, Pair, clear, find, insert, put, visit
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS, ROW, allow, forbid, merge_into, row_of
from guiderail.fsm.vocabulary.trie import NO_NODE, ROOT, add_own_tokens, child

# A budget is the most tokens that the planned ending may take after the next one.
NO_BUDGET = UNBOUNDED


@inline
def _fits(arena: Arena, cost: int, budget: int) -> bool:
    """Compare a successor's cost, or a bound on it, with the budget. `arena.worst` keeps the highest."""
    arena.worst = max(arena.worst, cost)
    return cost <= budget


@inline
def _head_fits(arena: Arena, thread: Thread, head: int, budget: int) -> bool:
    """Whether a thread can finish within the budget once it has come to this head."""
    rest = Thread(thread.node, head, UNBOUNDED, NO_WORDS, NO_CAPTURE, thread.stack)
    return _fits(arena, thread_cost(arena, rest), budget)


@inline
def _cost_beyond(arena: Arena, thread: Thread) -> int:
    """Tokens from the end of a thread's node to the end of the text."""
    return plus(node_cost(arena, arena.code[thread.node].then), stack_cost(arena, thread.stack))


@kernel
def _add_set(arena: Arena, tokens: int) -> None:
    if tokens == NO_TOKENS or tokens == arena.row:
        return
    if arena.shared.sets.cells[tokens] == ROW and arena.row == NO_TOKENS:
        arena.row = tokens
    elif insert(arena.added_sets, tokens, 0, 0):
        arena.entries.append(~tokens)


@kernel
def _match_text(arena: Arena, thread: Thread, subtrie: int, budget: int) -> None:
    forest, texts, place = arena.shared.forest, arena.words.texts, thread.head
    while texts[place] != END_OF_TEXT:
        subtrie = child(forest, subtrie, texts[place])
        if subtrie == NO_NODE:
            return
        place += 1
        has_tokens = forest.nodes[subtrie].first_token < forest.nodes[subtrie].own_end
        if has_tokens and (budget == NO_BUDGET or _head_fits(arena, thread, place, budget)):
            add_own_tokens(forest, subtrie, arena.entries)
    if forest.nodes[subtrie].children > 0:
        visit(arena.visits, state_after(arena, thread), subtrie)


@kernel
def _add_what_fits(arena: Arena, thread: Thread, subtrie: int, index: int, budget: int) -> None:
    """Add the tokens of a reach that can finish within the budget.

    Usually they all can, even if the rest of the lexeme takes a token for each byte. Otherwise they are
    grouped by the head that they leave, and each group is costed.
    """
    shared, beyond = arena.shared, _cost_beyond(arena, thread)
    if not arena.checks_spelling and _fits(arena, plus(shared.reaches[index].length, beyond), budget):
        _add_set(arena, shared.reaches[index].tokens)
    elif beyond <= budget or arena.checks_spelling:
        need_groups(shared, index, thread.head, subtrie, thread.units_left)
        for group in range(shared.reaches[index].first_group, shared.reaches[index].groups_end):
            head, tokens = shared.groups[group]
            if _head_fits(arena, thread, head, budget):
                _add_set(arena, tokens)


@kernel
def _recheck_excluded(arena: Arena, thread: Thread, subtrie: int, budget: int) -> None:
    """List the tokens that the thread's excluded words may rule out, or may push past the budget."""
    found = rechecks_of(arena, thread, subtrie, WRONG if budget == NO_BUDGET else WRONG_AND_LENGTH)
    if budget != NO_BUDGET:
        bound = plus(found.length, _cost_beyond(arena, thread))
        if arena.checks_spelling or not _fits(arena, bound, budget):
            found = rechecks_of(arena, thread, subtrie, COSTLIER)
    arena.to_recheck.extend(arena.recheck_tokens, found.start, found.end)


@kernel
def _match_lexeme(arena: Arena, thread: Thread, subtrie: int, budget: int) -> None:
    shared, following = arena.shared, state_after(arena, thread)
    index = reach(shared, thread.head, subtrie, thread.units_left, first_byte(arena, following))
    if budget == NO_BUDGET:
        _add_set(arena, shared.reaches[index].tokens)
    elif shared.reaches[index].tokens != NO_TOKENS:
        _add_what_fits(arena, thread, subtrie, index, budget)
    if thread.excluded != NO_WORDS:
        _recheck_excluded(arena, thread, subtrie, budget)
    for i in range(shared.reaches[index].first_exit, shared.reaches[index].exits_end):
        visit(arena.visits, following, shared.exits[i])


@kernel
def _match(arena: Arena, thread: Thread, subtrie: int, budget: int) -> bool:
    """Add the tokens of a subtrie that a thread takes. False if an expansion is pending."""
    operation, forest = arena.code[thread.node].operation, arena.shared.forest
    if operation == OP_LAZY and capture_of(thread) == UNKNOWN_CAPTURE:
        arena.to_recheck.extend(forest.tokens, forest.nodes[subtrie].own_end, forest.nodes[subtrie].end)
    elif operation == OP_LAZY:
        state = unfold(arena, thread)
        if state == PENDING:
            return False
        visit(arena.visits, state, subtrie)
    elif operation == OP_TOKEN:
        if subtrie == ROOT:
            arena.to_recheck.append(thread.head)
    else:
        if operation == OP_TEXT:
            _match_text(arena, thread, subtrie, budget)
        else:
            _match_lexeme(arena, thread, subtrie, budget)
        # A token that can stay inside a lexeme is costed only so, though it may be cheaper when read as
        # running past the end. The plan's own token may be such a one, and the budget must never rule it out.
        if subtrie == ROOT and budget != NO_BUDGET and thread_cost(arena, thread) <= budget + 1:
            token = planned_token(arena, thread)
            if token != MISSING:
                arena.entries.append(token)
    return True


@kernel
def _recheck(arena: Arena, state: int, budget: int) -> int:
    """Step each token of `arena.to_recheck`, and append the allowed ones and then the others.

    Return where the others start in `arena.entries`, or PENDING.
    """
    tokens, refused = arena.to_recheck, 0
    for i in range(len(tokens)):
        token = tokens[i]
        after = feed_token(arena, state, token) if budget == NO_BUDGET else successor(arena, state, token)
        if after == PENDING:
            return PENDING
        if after != DEAD and (budget == NO_BUDGET or _fits(arena, state_cost(arena, after), budget)):
            arena.entries.append(token)
        else:
            tokens[refused] = token
            refused += 1
    arena.entries.extend(tokens, 0, refused)
    return len(arena.entries) - refused


@kernel
def _compute(arena: Arena, state: int, budget: int) -> int:
    """A new mask, or PENDING. Under a budget, `arena.worst` then bounds the cost of every successor."""
    start, pending = len(arena.entries), arena.visits.pending
    arena.row, arena.worst = NO_TOKENS, 0
    arena.to_recheck.clear()
    pending.clear()
    clear(arena.visits.seen)
    clear(arena.added_sets)
    pending.append(Pair(state, ROOT))
    while len(pending) > 0:
        visited, subtrie = pending.pop()
        for i in threads_of(arena, visited):
            if not _match(arena, arena.threads[i], subtrie, budget):
                arena.entries.resize(start)
                return PENDING
    has_threads = arena.states[state].first_thread < arena.states[state].threads_end
    if has_threads and (budget == NO_BUDGET or _fits(arena, state_cost(arena, state), budget)):
        _add_set(arena, arena.passed_tokens)
    forbidden = _recheck(arena, state, budget)
    if forbidden == PENDING:
        arena.entries.resize(start)
        return PENDING
    arena.masks.append(Mask(arena.row, start, forbidden, len(arena.entries)))
    return len(arena.masks) - 1


@inline
def mask_of(arena: Arena, state: int) -> int:
    """The state's mask, or PENDING."""
    if arena.states[state].mask == MISSING:
        # The largest budget rules out just the tokens whose plan cannot be spelled. PENDING equals MISSING,
        # so after it the mask is computed again.
        arena.states[state].mask = _compute(arena, state, SATURATED if arena.checks_spelling else NO_BUDGET)
    return arena.states[state].mask


@kernel
def mask_within(arena: Arena, state: int, budget: int) -> int:
    """The mask of the tokens after which the plan takes at most `budget` more; or PENDING."""
    if budget >= SATURATED or 0 <= arena.states[state].worst <= budget:
        return mask_of(arena, state)
    mask = find(arena.tight_masks, state, budget, 0, 0)
    if mask == MISSING:
        mask = _compute(arena, state, budget)
        if mask == PENDING:
            return PENDING
        if arena.worst > budget:
            return put(arena.tight_masks, state, budget, 0, 0, mask)
        arena.states[state].worst = arena.worst  # nothing was left out, so this is the whole mask
        if arena.states[state].mask == MISSING:
            arena.states[state].mask = mask
    return mask


@kernel
def write_mask(arena: Arena, mask: int, may_end: bool, out: Ints) -> None:
    """Write a mask as bits into a row of exactly the vocabulary's width."""
    sets = arena.shared.sets
    row, start, forbidden, end = arena.masks[mask]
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
