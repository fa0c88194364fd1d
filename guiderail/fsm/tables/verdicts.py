"""What each state allows, and what its planned ending needs of the stack."""

from __future__ import annotations

from numba.cpython.unsafe.numbers import trailing_zeros

from guiderail.fsm.automaton.arena import Arena, Thread
from guiderail.fsm.automaton.closure import enter
from guiderail.fsm.automaton.finishing import planned_token, thread_cost
from guiderail.fsm.automaton.masks import mask_within
from guiderail.fsm.automaton.program import END_OF_TEXT, OP_TEXT
from guiderail.fsm.automaton.stepping import item_after
from guiderail.fsm.lexicon.reach import ANY_BYTE, reach
from guiderail.fsm.lexicon.terms import Pair, has_bit
from guiderail.fsm.native import Ints, copy_bytes, inline, kernel, without_gil
from guiderail.fsm.native.tables import MISSING, clear, find, intern, intern_cells, put, run_start
from guiderail.fsm.tables.draft import BYTE_SET, NO_FAULT, TOO_LARGE, Draft, work_done
from guiderail.fsm.tables.tables import MOST_COST
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS, ROW, TokenSets, row_of
from guiderail.fsm.vocabulary.trie import NO_NODE, ROOT, child
from guiderail.limits import MOST_TABLE_SET_BYTES


@kernel
def _take_list(draft: Draft) -> int:
    """The list of the tokens that have been appended since the last."""
    start = run_start(draft.list_runs, len(draft.list_runs.ends))
    number, is_new = intern(draft.list_runs, draft.tokens.cells(0, len(draft.tokens)), 0)
    if not is_new:
        draft.tokens.resize(start)
    return number


@kernel
def _list_row(draft: Draft, row: Ints) -> bool:
    """Append a row's tokens, unless they are too many to be worth listing."""
    start = len(draft.tokens)
    for word in range(len(row)):
        bits = row[word] & 0xFFFFFFFF
        while bits != 0:
            draft.tokens.append(32 * word + trailing_zeros(bits))
            bits &= bits - 1
            if 2 * (len(draft.tokens) - start) > len(row):
                draft.tokens.resize(start)
                return False
    return True


@kernel
def _part_of(draft: Draft, sets: TokenSets, place: int) -> int:
    coded = find(draft.set_parts, place, 0, 0, 0)
    if coded == MISSING:
        if sets.cells[place] != ROW:
            for token in sets.cells.cells(place + 1, place + 1 + sets.cells[place]):
                draft.tokens.append(token)
            coded = 2 * _take_list(draft)
        elif _list_row(draft, row_of(sets, place)):
            coded = 2 * _take_list(draft)
        else:
            coded = 2 * (len(draft.rows) // sets.width) + 1
            draft.rows.resize(len(draft.rows) + sets.width)
            copy = draft.rows.cells(len(draft.rows) - sets.width, len(draft.rows))
            copy_bytes(copy.ctypes.data, row_of(sets, place).ctypes.data, 4 * sets.width)
        put(draft.set_parts, place, 0, 0, 0, coded)
    return ~(coded >> 1) if coded & 1 else coded >> 1


@inline
def _visit(draft: Draft, origin: int, node: int) -> None:
    count = draft.visited.count
    if put(draft.visited, origin, node, 0, 0, count) == count:
        draft.visits.append(Pair(origin, node))


@kernel
def _visit_exits(draft: Draft, arena: Arena, thread: Thread, node: int) -> None:
    shared, texts = arena.shared, arena.words.texts
    if arena.code[thread.node].operation == OP_TEXT:
        place = thread.head
        while node != NO_NODE and texts[place] != END_OF_TEXT:
            node, place = child(shared.forest, node, texts[place]), place + 1
        if node != NO_NODE:
            _visit(draft, enter(arena, item_after(arena, thread, False)), node)
        return
    index = reach(shared, thread.head, node, thread.room, ANY_BYTE)
    for i in range(shared.reaches[index].first_exit, shared.reaches[index].exits_end):
        _visit(draft, enter(arena, item_after(arena, thread, False)), shared.exits[i])


@kernel
def _find_leavers(draft: Draft, arena: Arena, state: int) -> None:
    """Append the tokens that reach a return and go on with a byte that may follow it."""
    forest, follows = arena.shared.forest, 0
    for word in range(BYTE_SET):
        follows |= draft.follows[state * BYTE_SET + word]
    if follows == 0:
        return
    clear(draft.visited)
    draft.visits.append(Pair(draft.origins[state], ROOT))
    while len(draft.visits) > 0:
        origin, node = draft.visits.pop()
        if node != ROOT and arena.states[origin].is_accepting:
            first = forest.nodes[node].first_child
            for below in range(first, first + forest.nodes[node].children):
                if has_bit(draft.follows, state * BYTE_SET, forest.labels[below]):
                    for i in range(forest.nodes[below].first_token, forest.nodes[below].end):
                        draft.tokens.append(forest.tokens[i])
        for i in range(arena.states[origin].first_thread, arena.states[origin].threads_end):
            _visit_exits(draft, arena, arena.threads[i], node)


@kernel
def _plan(arena: Arena, origin: int, cost: int) -> int:
    for i in range(arena.states[origin].first_thread, arena.states[origin].threads_end):
        if thread_cost(arena, arena.threads[i]) == cost:
            token = planned_token(arena, arena.threads[i])
            if token != MISSING:
                return token
    return MISSING


@kernel
def _add_mask(draft: Draft, arena: Arena, state: int) -> None:
    origin, sets, parts = draft.origins[state], arena.shared.sets, draft.parts
    row, start, forbidden, end = arena.masks[mask_within(arena, origin, MOST_COST)]
    made, first_part = draft.states[state], len(parts)
    made.worst = arena.states[origin].worst
    if made.worst == MISSING:
        draft.fault = TOO_LARGE
    if row != NO_TOKENS:
        parts.append(_part_of(draft, sets, row))
    for item in arena.entries.cells(start, forbidden):
        if item < 0:
            parts.append(_part_of(draft, sets, ~item))
    listed = len(draft.tokens)
    for item in arena.entries.cells(start, forbidden):
        if item >= 0:
            draft.tokens.append(item)
    if len(draft.tokens) > listed:
        parts.append(_take_list(draft))
    count, rows_end = len(parts) - first_part, first_part
    for i in range(first_part, len(parts)):  # rows before lists
        if parts[i] < 0:
            parts[rows_end], parts[i] = parts[i], parts[rows_end]
            rows_end += 1
    made.first_part = intern_cells(draft.part_runs, parts)
    made.parts_end = made.first_part + count
    for token in arena.entries.cells(forbidden, end):
        draft.tokens.append(token)
    _find_leavers(draft, arena, state)
    made.doubts = _take_list(draft)


@without_gil
def add_masks(draft: Draft, arena: Arena, until: int) -> bool:
    """Give more states their masks, until `work_done` reaches `until`. Return whether all have them."""
    for state in range(len(draft.plans), len(draft.states)):
        if work_done(draft, arena) >= until or draft.fault != NO_FAULT:
            return False
        entries = len(arena.entries)
        _add_mask(draft, arena, state)
        draft.plans.append(_plan(arena, draft.origins[state], draft.states[state].cost))
        draft.work += 16 + 2 * (arena.visited.count + draft.visited.count) + len(arena.entries) - entries
        if 4 * (len(draft.tokens) + len(draft.rows)) > MOST_TABLE_SET_BYTES:
            draft.fault = TOO_LARGE
    return True


@without_gil
def find_heights(draft: Draft, arena: Arena, by_cost: Ints) -> None:
    """Walk each state's planned token. All that it leads to or pushes costs less, and so is done."""
    forest, states = arena.shared.forest, draft.states
    for first in by_cost:
        if states[first].cost == 0:
            continue
        token, state, depth, height = draft.plans[first], int(first), 0, 0
        if token == MISSING:  # a lexeme too long to plan
            draft.fault = TOO_LARGE
            return
        for position in range(forest.offsets[token], forest.offsets[token + 1]):
            index = draft.splits[256 * states[state].split + forest.text[position]]
            state, _, action = draft.edges[states[state].first_edge + index - 1]
            push = draft.actions[action].push
            if push != 0:
                height = max(height, depth + states[draft.returns[push].state].height)
                depth += 1
        states[first].height = max(height, depth + states[state].height)
