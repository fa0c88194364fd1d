"""Masks that share their work between stacks, for grammars in which one token can hold much syntax.

In a programming language, `));` and `(-!(` are tokens. Following each such token from the real stack makes
thousands of states, and the next statement has another stack. But what a node does with a subtrie does not
depend on the stack until its rule returns. So that is worked out once, as a *summary*: the tokens that end
before the return, and the subtries at which the rule may return. For the node after a call's `)`:

    tokens     `).y`, `)+`, ...     allowed on any stack
    returns    the subtrie `)`      so `))` and `),` are matched against the callers, by their own summaries

A summary is made in the same way as a mask, from the node's state on the stack BOTTOM. It needs only
summaries of deeper subtries, so none waits for itself. Costs add up over a stack, so under a budget a summary
is made for what the stack leaves of that budget.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import BOTTOM, Arena, Item, Search, Summary, Task, threads_of
from guiderail.fsm.automaton.captures import NO_CAPTURE
from guiderail.fsm.automaton.closure import edges_of, enter, resolve_stack
from guiderail.fsm.automaton.costs import plus
from guiderail.fsm.automaton.finishing import stack_cost
from guiderail.fsm.automaton.first_bytes import may_enter
from guiderail.fsm.automaton.matching import NO_BUDGET, fits, match_thread
from guiderail.fsm.automaton.program import RETURN
from guiderail.fsm.lexicon.terms import SATURATED
from guiderail.fsm.lexicon.work import spend
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, find, insert, put
from guiderail.fsm.vocabulary.token_sets import LONGEST_LIST, NO_TOKENS, ROW, take_set
from guiderail.fsm.vocabulary.trie import ROOT


@inline
def may_summarise(arena: Arena) -> bool:
    """Sets, lazy nodes and excluded words all look at the stack or at the text so far."""
    return not (arena.has_sets or arena.has_lazy_nodes or arena.word_sets.count)


@kernel
def _begin(arena: Arena, state: int, subtrie: int, budget: int) -> None:
    arena.search_count += 1
    tasks, entries, returns = len(arena.tasks), len(arena.entries), len(arena.returns)
    arena.searches.append(
        Search(arena.search_count, budget, tasks, entries, returns, arena.worst, arena.lacks_exits)
    )
    arena.worst = arena.lacks_exits = 0
    if arena.states[state].is_accepting:
        arena.returns.append(subtrie)
    for i in threads_of(arena, state):
        match_thread(arena, arena.threads[i], subtrie, budget)


@kernel
def _condense(arena: Arena, first: int) -> int:
    """Turn `arena.entries[first:]` into a row, which is returned, and a short list of tokens."""
    entries, sets = arena.entries, arena.shared.sets
    for i in range(first, len(entries)):
        if entries[i] >= 0:
            sets.tokens.append(entries[i])
        elif sets.cells[~entries[i]] != ROW:
            sets.tokens.extend(sets.cells, ~entries[i] + 1, ~entries[i] + 1 + sets.cells[~entries[i]])
        elif insert(arena.added_sets, ~entries[i], arena.searches[len(arena.searches) - 1].number, 0):
            sets.sets.append(~entries[i])
    entries.resize(first)
    arena.shared.work.nodes += len(sets.tokens)
    if len(sets.sets) > 1 or len(sets.tokens) > LONGEST_LIST:
        arena.shared.work.steps += sets.width // 16
        return take_set(sets)
    entries.extend(sets.tokens, 0, len(sets.tokens))
    sets.tokens.clear()
    return sets.sets.pop() if len(sets.sets) > 0 else NO_TOKENS


@kernel
def _finish(arena: Arena, search: Search) -> None:
    cells, row = arena.summary_cells, _condense(arena, search.first_entry)
    start = len(cells)
    cells.extend(arena.entries, search.first_entry, len(arena.entries))
    first_return = len(cells)
    cells.extend(arena.returns, search.first_return, len(arena.returns))
    node, history, subtrie, _ = arena.tasks[search.first_task - 1]
    arena.summaries.append(Summary(row, start, first_return, len(cells), arena.worst, arena.lacks_exits))
    put(arena.summary_ids, node, history, subtrie, search.budget, len(arena.summaries) - 1)
    arena.entries.resize(search.first_entry)
    arena.returns.resize(search.first_return)
    arena.worst, arena.lacks_exits = search.outer_worst, search.outer_lacks_exits
    arena.searches.pop()


@kernel
def _return(arena: Arena, search: Search, subtrie: int, stack: int) -> None:
    if not insert(arena.visits.seen, search.number, stack, ~subtrie):
        return
    if stack == BOTTOM:
        arena.returns.append(subtrie)
        return
    frame, rule = arena.stacks[stack]
    for i in edges_of(arena, frame):
        called, node, history, below = arena.edges[i]
        arena.shared.work.nodes += 1
        if called == rule:
            arena.tasks.append(Task(node, history, subtrie, resolve_stack(arena, frame, below)))


@kernel
def _do_task(arena: Arena, search: Search) -> None:
    """Take the last task off and apply its summary; or leave it, and begin the search for that summary."""
    node, history, subtrie, stack = arena.tasks[len(arena.tasks) - 1]
    spend(arena.shared.work, arena.shared.terms, 1)
    if node == RETURN:
        arena.tasks.pop()
        _return(arena, search, subtrie, stack)
        return
    budget = NO_BUDGET if search.budget == NO_BUDGET else SATURATED
    index = find(arena.summary_ids, node, history, subtrie, budget)
    if index != MISSING and search.budget != NO_BUDGET:
        beyond = stack_cost(arena, stack)
        if not fits(arena, plus(arena.summaries[index].worst, beyond), search.budget):
            if beyond > search.budget:
                arena.tasks.pop()
                return
            budget = SATURATED if search.budget == SATURATED else search.budget - beyond
            index = find(arena.summary_ids, node, history, subtrie, budget)
    if index == MISSING:
        state = enter(arena, Item(node, NO_CAPTURE, history, BOTTOM))
        if may_enter(arena, state, subtrie):
            _begin(arena, state, subtrie, budget)
        else:  # as for most, and not worth keeping
            arena.tasks.pop()
            if arena.states[state].is_accepting:
                _return(arena, search, subtrie, stack)
        return
    arena.tasks.pop()
    row, start, first_return, end, _, lacks_exits = arena.summaries[index]
    arena.lacks_exits |= lacks_exits
    if (row != NO_TOKENS or start < first_return) and insert(
        arena.visits.seen, search.number, MISSING, index
    ):
        arena.entries.extend(arena.summary_cells, start, first_return)
        arena.entries.append(~row)
    for i in range(first_return, end):
        _return(arena, search, arena.summary_cells[i], stack)


@kernel
def search_by_summaries(arena: Arena, state: int, budget: int) -> None:
    """Leave the state's tokens in `arena.row` and `arena.entries`."""
    searches, start = arena.searches, len(arena.entries)
    searches.clear()
    arena.tasks.clear()
    arena.returns.clear()
    arena.search_count = 0
    _begin(arena, state, ROOT, budget)
    while len(arena.tasks) > 0:
        search = searches[len(searches) - 1]
        if len(arena.tasks) > search.first_task:
            _do_task(arena, search)
        else:
            _finish(arena, search)
    arena.row = _condense(arena, start)
