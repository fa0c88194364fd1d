"""A state's mask, put together from its threads.

Each thread is matched against the vocabulary's trie: a text by following it down, a lexeme by its shared
reach. Where tokens run past the thread's end, the state that follows is matched against what is left of
them, and so on. The same search serves a token budget, leaving out what could not finish within it.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import DEAD, PENDING, UNKNOWN_CAPTURE, Arena, Mask, Thread
from guiderail.fsm.automaton.barring import (
    COSTLIER,
    DOUBT_COUNT,
    DOUBT_HEADER,
    DOUBT_LENGTH,
    WRONG,
    WRONG_AND_LENGTH,
    doubts_of,
)
from guiderail.fsm.automaton.closure import enter, unfold
from guiderail.fsm.automaton.finishing import node_cost, planned_token, stack_cost, state_cost, thread_cost
from guiderail.fsm.automaton.loading import plus
from guiderail.fsm.automaton.program import END_OF_TEXT, NO_WORDS, OP_LAZY, OP_TEXT, OP_TOKEN
from guiderail.fsm.automaton.stepping import feed_token, first_byte, item_after, successor
from guiderail.fsm.lexicon.reach import need_groups, reach
from guiderail.fsm.lexicon.terms import LONGEST, UNBOUNDED, Pair
from guiderail.fsm.native import Ints, copy_bytes, inline, kernel, zero_bytes
from guiderail.fsm.native.tables import MISSING, clear, find, put
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS, ROW, allow, forbid, merge_into, row_of
from guiderail.fsm.vocabulary.trie import NO_NODE, ROOT, child

# A budget is the most tokens that the planned ending may take after the next one.
NO_BUDGET = UNBOUNDED


@inline
def _visit(arena: Arena, state: int, node: int) -> None:
    count = arena.visited.count
    if put(arena.visited, state, node, 0, 0, count) == count:
        arena.visits.append(Pair(state, node))


@inline
def _fits(arena: Arena, cost: int, budget: int) -> bool:
    arena.worst = max(arena.worst, cost)
    return cost <= budget


@kernel
def _add_set(arena: Arena, tokens: int) -> None:
    if tokens == NO_TOKENS or tokens == arena.row:
        return
    if arena.shared.sets.cells[tokens] == ROW and arena.row == NO_TOKENS:
        arena.row = tokens
        return
    count = arena.visited.count
    if put(arena.visited, tokens, 0, 1, 0, count) == count:
        arena.entries.append(~tokens)


@kernel
def _match_text(arena: Arena, thread: Thread, node: int, budget: int) -> None:
    forest, texts, place = arena.shared.forest, arena.words.texts, thread.head
    while texts[place] != END_OF_TEXT:
        node = child(forest, node, texts[place])
        if node == NO_NODE:
            return
        place += 1
        first, end = forest.nodes[node].first_token, forest.nodes[node].own_end
        if first < end and budget != NO_BUDGET:
            rest = Thread(thread.node, place, UNBOUNDED, NO_WORDS, 0, thread.stack)
            if not _fits(arena, thread_cost(arena, rest), budget):
                continue
        for i in range(first, end):
            arena.entries.append(forest.tokens[i])
    if forest.nodes[node].children > 0:
        _visit(arena, enter(arena, item_after(arena, thread, False)), node)


@kernel
def _add_what_fits(arena: Arena, thread: Thread, node: int, index: int, budget: int) -> None:
    """Add the tokens of a reach that can finish within the budget."""
    shared = arena.shared
    beyond = plus(node_cost(arena, arena.code[thread.node].then), stack_cost(arena, thread.stack))
    if not arena.checks_spelling and _fits(arena, plus(shared.reaches[index].length, beyond), budget):
        _add_set(arena, shared.reaches[index].tokens)  # even at a token a byte
    elif beyond <= budget or arena.checks_spelling:
        need_groups(shared, index, thread.head, node, thread.room)
        for group in range(shared.reaches[index].first_group, shared.reaches[index].groups_end):
            head, tokens = shared.groups[group]
            rest = Thread(thread.node, head, UNBOUNDED, NO_WORDS, 0, thread.stack)
            if _fits(arena, thread_cost(arena, rest), budget):
                _add_set(arena, tokens)


@kernel
def _suspect_barred(arena: Arena, thread: Thread, node: int, budget: int) -> None:
    place = doubts_of(arena, thread, node, WRONG if budget == NO_BUDGET else WRONG_AND_LENGTH)
    if budget != NO_BUDGET:
        beyond = plus(node_cost(arena, arena.code[thread.node].then), stack_cost(arena, thread.stack))
        if arena.checks_spelling or not _fits(
            arena, plus(arena.doubts[place + DOUBT_LENGTH], beyond), budget
        ):
            place = doubts_of(arena, thread, node, COSTLIER)
    for i in range(place + DOUBT_HEADER, place + DOUBT_HEADER + arena.doubts[place + DOUBT_COUNT]):
        arena.suspects.append(arena.doubts[i])


@kernel
def _match_lexeme(arena: Arena, thread: Thread, node: int, budget: int) -> None:
    shared = arena.shared
    following = enter(arena, item_after(arena, thread, False))
    index = reach(shared, thread.head, node, thread.room, first_byte(arena, following))
    if budget == NO_BUDGET:
        _add_set(arena, shared.reaches[index].tokens)
    elif shared.reaches[index].tokens != NO_TOKENS:
        _add_what_fits(arena, thread, node, index, budget)
    if thread.barred != NO_WORDS:
        _suspect_barred(arena, thread, node, budget)
    for i in range(shared.reaches[index].first_exit, shared.reaches[index].exits_end):
        _visit(arena, following, shared.exits[i])


@kernel
def _match(arena: Arena, thread: Thread, node: int, budget: int) -> bool:
    """Add the tokens below a node that a thread takes. False if an expansion is pending."""
    operation, forest = arena.code[thread.node].operation, arena.shared.forest
    if operation == OP_LAZY and thread.register == UNKNOWN_CAPTURE:
        for i in range(forest.nodes[node].own_end, forest.nodes[node].end):
            arena.suspects.append(forest.tokens[i])
    elif operation == OP_LAZY:
        state = unfold(arena, thread)
        if state == PENDING:
            return False
        _visit(arena, state, node)
    elif operation == OP_TOKEN:
        if node == ROOT:
            arena.suspects.append(thread.head)
    else:
        if operation == OP_TEXT:
            _match_text(arena, thread, node, budget)
        else:
            _match_lexeme(arena, thread, node, budget)
        # A reach has no exit for a token that can also stay inside, so the plan's own is added here.
        if node == ROOT and budget != NO_BUDGET and thread_cost(arena, thread) <= budget + 1:
            token = planned_token(arena, thread)
            if token != MISSING:
                arena.entries.append(token)
    return True


@kernel
def _try_suspects(arena: Arena, state: int, budget: int) -> int:
    """Append the allowed ones, then the others, and return where those start; or PENDING."""
    suspects, refused = arena.suspects, 0
    for i in range(len(suspects)):
        token = suspects[i]
        after = feed_token(arena, state, token) if budget == NO_BUDGET else successor(arena, state, token)
        if after == PENDING:
            return PENDING
        if after != DEAD and (budget == NO_BUDGET or _fits(arena, state_cost(arena, after), budget)):
            arena.entries.append(token)
        else:
            suspects[refused] = token
            refused += 1
    start = len(arena.entries)
    for i in range(refused):
        arena.entries.append(suspects[i])
    return start


@kernel
def _compute(arena: Arena, state: int, budget: int) -> int:
    """A new mask, or PENDING. Under a budget, `arena.worst` bounds the cost of every successor."""
    start, visits = len(arena.entries), arena.visits
    arena.row, arena.worst = NO_TOKENS, 0
    arena.suspects.clear()
    visits.clear()
    clear(arena.visited)
    visits.append(Pair(state, ROOT))
    while len(visits) > 0:
        visited, node = visits.pop()
        for i in range(arena.states[visited].first_thread, arena.states[visited].threads_end):
            if not _match(arena, arena.threads[i], node, budget):
                arena.entries.resize(start)
                return PENDING
    has_threads = arena.states[state].first_thread < arena.states[state].threads_end
    if has_threads and (budget == NO_BUDGET or _fits(arena, state_cost(arena, state), budget)):
        _add_set(arena, arena.passed_tokens)
    forbidden = _try_suspects(arena, state, budget)
    if forbidden == PENDING:
        arena.entries.resize(start)
        return PENDING
    arena.masks.append(Mask(arena.row, start, forbidden, len(arena.entries)))
    return len(arena.masks) - 1


@inline
def mask_of(arena: Arena, state: int) -> int:
    """The state's mask, or PENDING."""
    if arena.states[state].mask == MISSING:
        mask = _compute(arena, state, LONGEST if arena.checks_spelling else NO_BUDGET)
        arena.states[state].mask = mask  # PENDING is MISSING
    return arena.states[state].mask


@kernel
def mask_within(arena: Arena, state: int, budget: int) -> int:
    """The mask of the tokens after which the plan takes at most `budget` more; or PENDING."""
    if budget >= LONGEST or 0 <= arena.states[state].worst <= budget:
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
