"""Matching one thread against a *subtrie*, which is a trie node with all below it.

A text is followed down the trie, and a lexeme has its shared reach. Where tokens run past the thread's end,
what follows it must be matched against their remainders. That is left to the search, as a visit or a task.

Under a token budget, the tokens whose successor would cost too much are left out.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import (
    BOTTOM,
    PENDING,
    Arena,
    Item,
    Task,
    Thread,
    capture_of,
)
from guiderail.fsm.automaton.captures import NO_CAPTURE, UNKNOWN_CAPTURE
from guiderail.fsm.automaton.closure import enter, shunning_cost, unfold
from guiderail.fsm.automaton.costs import plus
from guiderail.fsm.automaton.finishing import cost_beyond, planned_token, thread_cost
from guiderail.fsm.automaton.first_bytes import follower_of
from guiderail.fsm.automaton.padding import charged_cost, padding_charge
from guiderail.fsm.automaton.program import (
    END_OF_TEXT,
    NO_WORDS,
    OP_ITEMS,
    OP_LAZY,
    OP_TEXT,
    OP_TOKEN,
)
from guiderail.fsm.automaton.rechecks import COSTLIER, WRONG, WRONG_AND_LENGTH, rechecks_of
from guiderail.fsm.automaton.stepping import (
    item_after,
    state_after,
)
from guiderail.fsm.lexicon.reach import scoped_reach, unclamped
from guiderail.fsm.lexicon.terms import UNBOUNDED
from guiderail.fsm.lexicon.walking import need_groups
from guiderail.fsm.lexicon.work import spend
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, find, insert, put, visit
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS, ROW, take_set
from guiderail.fsm.vocabulary.trie import NO_NODE, ROOT, add_own_tokens, child

# A budget is the most tokens that the planned ending may take after the next one.
NO_BUDGET = UNBOUNDED


@inline
def fits(arena: Arena, cost: int, budget: int) -> bool:
    """Compare a successor's cost, or a bound on it, with the budget. `arena.worst` keeps the highest."""
    arena.worst = max(arena.worst, cost)
    return cost <= budget


@inline
def _head_fits(arena: Arena, thread: Thread, head: int, budget: int) -> bool:
    """Whether a thread can finish within the budget once it has come to this head."""
    rest = Thread(thread.node, head, UNBOUNDED, NO_WORDS, NO_CAPTURE, thread.stack)
    return fits(arena, charged_cost(arena, rest), budget)


@kernel
def add_set(arena: Arena, tokens: int) -> None:
    if tokens == NO_TOKENS or tokens == arena.row:
        return
    if arena.summarises:
        arena.entries.append(~tokens)
    elif arena.shared.sets.cells[tokens] == ROW and arena.row == NO_TOKENS:
        arena.row = tokens
    elif insert(arena.added_sets, tokens, 0, 0):
        arena.entries.append(~tokens)


@inline
def _go_on(arena: Arena, thread: Thread, following: int, subtrie: int) -> None:
    """Have the state that follows a thread matched against a subtrie."""
    if arena.summarises:
        arena.tasks.append(Task(arena.code[thread.node].then, 0, subtrie, thread.stack))
    else:
        visit(arena.visits, following, subtrie)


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
        _go_on(arena, thread, MISSING if arena.summarises else state_after(arena, thread), subtrie)


@kernel
def _add_what_fits(arena: Arena, thread: Thread, subtrie: int, index: int, budget: int) -> None:
    """Add the tokens of a reach that can finish within the budget.

    Usually they all can, even if the rest of the lexeme takes a token for each byte. Otherwise they are
    grouped by the head that they leave, and each group is costed.
    """
    shared, beyond, charge = arena.shared, cost_beyond(arena, thread), padding_charge(arena, thread)
    extra = shunning_cost(arena, thread.node) + charge
    if not arena.checks_spelling and fits(arena, plus(shared.reaches[index].length, beyond + extra), budget):
        add_set(arena, shared.reaches[index].tokens)
    elif beyond <= budget or arena.checks_spelling:
        if charge > 0:  # a head is told from padding by its identity
            index = unclamped(shared, index, thread.head, subtrie)
        need_groups(shared, index, thread.units_left)
        for group in range(shared.reaches[index].first_group, shared.reaches[index].groups_end):
            head, tokens = shared.groups[group]
            spend(shared.work, shared.terms, 4)
            if _head_fits(arena, thread, head, budget):
                add_set(arena, tokens)


@kernel
def _recheck_excluded(arena: Arena, thread: Thread, subtrie: int, budget: int, length: int) -> None:
    """List the tokens that the thread's excluded words may rule out, or may push past the budget.

    `length` is the reach's, which also bounds what is left of a gap that a token of whitespace ends in.
    """
    found = rechecks_of(arena, thread, subtrie, WRONG if budget == NO_BUDGET else WRONG_AND_LENGTH)
    if budget != NO_BUDGET:
        bound = plus(found.length + length, cost_beyond(arena, thread))
        if arena.checks_spelling or not fits(arena, bound, budget):
            found = rechecks_of(arena, thread, subtrie, COSTLIER)
    arena.to_recheck.extend(arena.recheck_tokens, found.start, found.end)


@kernel
def _match_lexeme(arena: Arena, thread: Thread, subtrie: int, budget: int) -> None:
    shared, item = arena.shared, item_after(arena, thread, False)
    following = enter(arena, Item(item.node, item.capture, 0, BOTTOM if arena.summarises else item.stack))
    may_return = arena.summarises != 0 and arena.states[following].is_accepting != 0
    follower = follower_of(arena, thread.node, following, may_return)
    index = scoped_reach(shared, arena.scope, thread.head, subtrie, thread.units_left, follower)
    length = 0
    while index != MISSING:
        arena.lacks_exits |= shared.reaches[index].lacks_exits
        length = max(length, shared.reaches[index].length)
        if budget == NO_BUDGET:
            add_set(arena, shared.reaches[index].tokens)
        elif shared.reaches[index].tokens != NO_TOKENS:
            _add_what_fits(arena, thread, subtrie, index, budget)
        for i in range(shared.reaches[index].first_exit, shared.reaches[index].exits_end):
            _go_on(arena, thread, following, shared.exits[i])
            shared.work.steps += 1
        index = shared.reaches[index].other_part
    if thread.excluded != NO_WORDS:
        _recheck_excluded(arena, thread, subtrie, budget, length)


@kernel
def _match_tokens(arena: Arena, thread: Thread, budget: int) -> None:
    sets, first, last = arena.shared.sets, thread.head, arena.code[thread.node].last_token
    if first == last:
        arena.to_recheck.append(first)
    elif budget == NO_BUDGET or fits(arena, cost_beyond(arena, thread), budget):
        tokens = find(arena.token_ranges, first, last, 0, 0)
        if tokens == MISSING:
            for token in range(first, last + 1):
                sets.tokens.append(token)
            tokens = put(arena.token_ranges, first, last, 0, 0, take_set(sets))
        add_set(arena, tokens)


@kernel
def match_thread(arena: Arena, thread: Thread, subtrie: int, budget: int) -> bool:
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
