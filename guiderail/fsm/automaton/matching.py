"""Computing a state's mask from its threads.

Each thread is matched against the vocabulary's trie: a text by following it down, a lexeme by its shared
reach. Where tokens run past the thread's end, the state that follows is matched against their remainders,
and so on. So the search visits pairs of a state and a *subtrie*, which is a trie node with all below it.

A few tokens cannot be decided in bulk: those near an excluded word (see rechecks.py), those that a node
names by id, and those that carry a capture into a lazy node or the next unique item. They are rechecked one
by one at the end.

The same search serves a token budget, by leaving out the tokens whose successor would cost too much.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import (
    DEAD,
    PENDING,
    Arena,
    Mask,
    Thread,
    capture_of,
    threads_of,
)
from guiderail.fsm.automaton.captures import NO_CAPTURE, UNKNOWN_CAPTURE
from guiderail.fsm.automaton.closure import unfold
from guiderail.fsm.automaton.costs import INFINITE_COST, SHUNNED_COST, plus
from guiderail.fsm.automaton.finishing import node_cost, planned_token, stack_cost, state_cost, thread_cost
from guiderail.fsm.automaton.program import (
    END_OF_TEXT,
    NO_WORDS,
    OP_ITEMS,
    OP_LAZY,
    OP_SHUNNED,
    OP_TEXT,
    OP_TOKEN,
)
from guiderail.fsm.automaton.rechecks import COSTLIER, WRONG, WRONG_AND_LENGTH, rechecks_of
from guiderail.fsm.automaton.stepping import (
    ACCEPTING,
    add_threads,
    drop_included,
    feed_byte,
    feed_token,
    first_byte,
    state_after,
    successor,
    take_current,
)
from guiderail.fsm.lexicon.reach import reach
from guiderail.fsm.lexicon.terms import UNBOUNDED
from guiderail.fsm.lexicon.walking import need_groups
from guiderail.fsm.lexicon.work import spend
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, Pair, clear, find, insert, put, visit
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS, ROW, allow, is_allowed, merge_into, take_set
from guiderail.fsm.vocabulary.trie import NO_NODE, ROOT, add_own_tokens, child, is_special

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
def _add_what_fits(arena: Arena, thread: Thread, index: int, budget: int) -> None:
    """Add the tokens of a reach that can finish within the budget.

    Usually they all can, even if the rest of the lexeme takes a token for each byte. Otherwise they are
    grouped by the head that they leave, and each group is costed.
    """
    shared, beyond = arena.shared, _cost_beyond(arena, thread)
    extra = SHUNNED_COST if arena.code[thread.node].operation == OP_SHUNNED else 0
    if not arena.checks_spelling and _fits(arena, plus(shared.reaches[index].length, beyond + extra), budget):
        _add_set(arena, shared.reaches[index].tokens)
    elif beyond <= budget or arena.checks_spelling:
        need_groups(shared, index, thread.units_left)
        for group in range(shared.reaches[index].first_group, shared.reaches[index].groups_end):
            head, tokens = shared.groups[group]
            spend(shared.work, shared.terms, 4)
            if _head_fits(arena, thread, head, budget):
                _add_set(arena, tokens)


@kernel
def _recheck_excluded(arena: Arena, thread: Thread, subtrie: int, budget: int, length: int) -> None:
    """List the tokens that the thread's excluded words may rule out, or may push past the budget.

    `length` is the reach's, which also bounds what is left of a gap that a token of whitespace ends in.
    """
    found = rechecks_of(arena, thread, subtrie, WRONG if budget == NO_BUDGET else WRONG_AND_LENGTH)
    if budget != NO_BUDGET:
        bound = plus(found.length + length, _cost_beyond(arena, thread))
        if arena.checks_spelling or not _fits(arena, bound, budget):
            found = rechecks_of(arena, thread, subtrie, COSTLIER)
    arena.to_recheck.extend(arena.recheck_tokens, found.start, found.end)


@kernel
def _match_lexeme(arena: Arena, thread: Thread, subtrie: int, budget: int) -> None:
    shared, following = arena.shared, state_after(arena, thread)
    index = reach(shared, thread.head, subtrie, thread.units_left, first_byte(arena, following))
    length = 0
    while index != MISSING:
        arena.lacks_exits |= shared.reaches[index].lacks_exits
        length = max(length, shared.reaches[index].length)
        if budget == NO_BUDGET:
            _add_set(arena, shared.reaches[index].tokens)
        elif shared.reaches[index].tokens != NO_TOKENS:
            _add_what_fits(arena, thread, index, budget)
        for i in range(shared.reaches[index].first_exit, shared.reaches[index].exits_end):
            visit(arena.visits, following, shared.exits[i])
            shared.work.steps += 1
        index = shared.reaches[index].other_part
    if thread.excluded != NO_WORDS:
        _recheck_excluded(arena, thread, subtrie, budget, length)


@kernel
def _match_tokens(arena: Arena, thread: Thread, budget: int) -> None:
    sets, first, last = arena.shared.sets, thread.head, arena.code[thread.node].last_token
    if first == last:
        arena.to_recheck.append(first)
    elif budget == NO_BUDGET or _fits(arena, _cost_beyond(arena, thread), budget):
        tokens = find(arena.token_ranges, first, last, 0, 0)
        if tokens == MISSING:
            for token in range(first, last + 1):
                sets.tokens.append(token)
            tokens = put(arena.token_ranges, first, last, 0, 0, take_set(sets))
        _add_set(arena, tokens)


@kernel
def _match(arena: Arena, thread: Thread, subtrie: int, budget: int) -> bool:
    """Add the tokens of a subtrie that a thread takes. False if an expansion is pending."""
    operation, forest = arena.code[thread.node].operation, arena.shared.forest
    spend(arena.shared.work, arena.shared.terms, 3)
    if operation == OP_ITEMS or (operation == OP_LAZY and capture_of(thread) == UNKNOWN_CAPTURE):
        arena.to_recheck.extend(forest.tokens, forest.nodes[subtrie].own_end, forest.nodes[subtrie].end)
    elif operation == OP_LAZY:
        state = unfold(arena, thread)
        if state == PENDING:
            return False
        visit(arena.visits, state, subtrie)
    elif operation == OP_TOKEN:
        if subtrie == ROOT:
            _match_tokens(arena, thread, budget)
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
def try_token(arena: Arena, state: int, token: int, budget: int) -> int:
    """DEAD if the state or the budget rules the token out, PENDING, or else something greater."""
    if budget == NO_BUDGET:
        return feed_token(arena, state, token)
    if arena.has_token_limits:
        after = successor(arena, state, token)
        return after if after <= DEAD or _fits(arena, state_cost(arena, after), budget) else DEAD
    outcome = feed_token(arena, state, token)  # most of these successors are never reached, so none is kept
    if outcome <= DEAD:
        return outcome
    cost = 0 if outcome == ACCEPTING else INFINITE_COST
    for i in range(len(arena.current) if cost > 0 else 0):
        cost = min(cost, thread_cost(arena, arena.current[i]))
    return outcome if _fits(arena, cost, budget) else DEAD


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
        elif after != DEAD and budget != NO_BUDGET and not _fits(arena, state_cost(arena, after), budget):
            after = DEAD
        if after == PENDING:
            return False
        if after != DEAD:
            arena.entries.append(token)
    sets.tokens.extend(arena.entries, first, len(arena.entries))
    arena.entries.resize(first)
    _add_set(arena, take_set(sets))
    return True


@kernel
def compute_mask(arena: Arena, state: int, budget: int) -> int:
    """A new mask, or PENDING. Under a budget, `arena.worst` then bounds the cost of every successor."""
    start, pending = len(arena.entries), arena.visits.pending
    arena.row, arena.worst, arena.lacks_exits = NO_TOKENS, 0, 0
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
    is_ready = not arena.lacks_exits or _try_the_rest(arena, state, start, budget)
    forbidden = _recheck(arena, state, budget) if is_ready else PENDING
    if forbidden == PENDING:
        arena.entries.resize(start)
        return PENDING
    arena.masks.append(Mask(arena.row, start, forbidden, len(arena.entries), 0))
    return len(arena.masks) - 1
