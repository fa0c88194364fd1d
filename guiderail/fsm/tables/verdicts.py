"""Which tokens each state allows, and how much stack its planned ending needs.

A state of the tables does not know its stack (see control.py), so the lazy automaton's mask for it holds
just the tokens that stay within the current rule. Those are allowed on any stack, and become the state's
*parts*. A token that runs past the rule's end depends on the stack. It goes into the state's list of tokens
to recheck, which the device walks with the real stack.

In a rule for a JSON number, `12` stays inside and is in a part. `1]` and `1}` leave, and are listed: the
first is allowed in an array, and the second in an object. `1a` is in neither, since `a` follows a number on
no stack. That test, against the state's FOLLOW set, keeps the lists short.

Parts are only ever joined, so the tokens that a lazy mask takes out again are listed too.
"""

from __future__ import annotations

from numba.cpython.unsafe.numbers import trailing_zeros

from guiderail.fsm.automaton.arena import FAILED, PENDING, Arena, Thread, threads_of
from guiderail.fsm.automaton.finishing import planned_token, thread_cost
from guiderail.fsm.automaton.leeway import current_ceiling, current_traits
from guiderail.fsm.automaton.masks import mask_within
from guiderail.fsm.automaton.program import END_OF_TEXT, OP_TEXT
from guiderail.fsm.automaton.stepping import add_threads, state_after
from guiderail.fsm.lexicon.reach import reach
from guiderail.fsm.lexicon.slices import ANY_BYTE
from guiderail.fsm.lexicon.terms import BYTE_SET_CELLS, has_bit
from guiderail.fsm.native import Ints, inline, kernel, without_gil
from guiderail.fsm.native.tables import MISSING, Pair, clear, find, intern_cells, put, visit
from guiderail.fsm.tables.workspace import NO_FAULT, TOO_LARGE, Workspace, work_done
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS, ROW, TokenSets, row_of
from guiderail.fsm.vocabulary.trie import NO_NODE, ROOT, add_all_tokens, child, children
from guiderail.limits import MOST_TABLE_COST, MOST_TABLE_SET_BYTES


@inline
def _take_list(space: Workspace) -> int:
    """The number of the list of the tokens that have been appended since the last call."""
    return space.tokens.intern(space.list_interner, 0)[0]


@kernel
def _list_row(space: Workspace, row: Ints) -> bool:
    """Append a row's tokens, unless they are too many to be worth listing."""
    start = len(space.tokens)
    for word in range(len(row)):
        bits = row[word] & 0xFFFFFFFF
        while bits != 0:
            space.tokens.append(32 * word + trailing_zeros(bits))
            bits &= bits - 1
            if 2 * (len(space.tokens) - start) > len(row):
                space.tokens.resize(start)
                return False
    return True


@kernel
def _part_of(space: Workspace, sets: TokenSets, place: int) -> int:
    """A token set of the lexicon as an element of `Tables.parts`."""
    coded = find(space.set_parts, place, 0, 0, 0)
    if coded == MISSING:
        if sets.cells[place] != ROW:
            space.tokens.extend(sets.cells, place + 1, place + 1 + sets.cells[place])
            coded = 2 * _take_list(space)
        elif _list_row(space, row_of(sets, place)):
            coded = 2 * _take_list(space)
        else:
            coded = 2 * (len(space.rows) // sets.width) + 1
            space.rows.extend(sets.cells, place + 1, place + 1 + sets.width)
        put(space.set_parts, place, 0, 0, 0, coded)
    return ~(coded >> 1) if coded & 1 else coded >> 1


@kernel
def _visit_exits(space: Workspace, arena: Arena, thread: Thread, subtrie: int) -> None:
    """Visit the state after a thread's node, with the remainders of the tokens that get there."""
    shared, texts = arena.shared, arena.words.texts
    if arena.code[thread.node].operation == OP_TEXT:
        place = thread.head
        while subtrie != NO_NODE and texts[place] != END_OF_TEXT:
            subtrie, place = child(shared.forest, subtrie, texts[place]), place + 1
        if subtrie != NO_NODE:
            visit(space.visits, state_after(arena, thread), subtrie)
        return
    index = reach(shared, thread.head, subtrie, thread.units_left, ANY_BYTE)
    while index != MISSING:
        if shared.reaches[index].lacks_exits:
            space.fault = TOO_LARGE
        for i in range(shared.reaches[index].first_exit, shared.reaches[index].exits_end):
            visit(space.visits, state_after(arena, thread), shared.exits[i])
        index = shared.reaches[index].other_part


@kernel
def _list_leaving_tokens(space: Workspace, arena: Arena, state: int) -> None:
    """Append the tokens that reach a return and go on with a byte that may follow it."""
    forest, follows = arena.shared.forest, 0
    for word in range(BYTE_SET_CELLS):
        follows |= space.follows[state * BYTE_SET_CELLS + word]
    if follows == 0:
        return
    clear(space.visits.seen)
    space.visits.pending.append(Pair(space.origins[state], ROOT))
    while len(space.visits.pending) > 0:
        origin, subtrie = space.visits.pending.pop()
        if subtrie != ROOT and arena.states[origin].is_accepting:
            for below in children(forest, subtrie):
                if has_bit(space.follows, state * BYTE_SET_CELLS, forest.labels[below]):
                    add_all_tokens(forest, below, space.tokens)
        for i in threads_of(arena, origin):
            _visit_exits(space, arena, arena.threads[i], subtrie)


@kernel
def _plan(arena: Arena, origin: int, cost: int) -> int:
    """The first token of a state's planned path, or MISSING."""
    for i in threads_of(arena, origin):
        if thread_cost(arena, arena.threads[i]) == cost:
            token = planned_token(arena, arena.threads[i])
            if token != MISSING:
                return token
    return MISSING


@kernel
def _add_mask(space: Workspace, arena: Arena, state: int) -> None:
    origin, sets, parts = space.origins[state], arena.shared.sets, space.parts
    mask = PENDING
    while mask == PENDING:  # only a pause, since there are no lazy nodes
        mask = mask_within(arena, origin, MOST_TABLE_COST)
    if mask == FAILED:
        space.fault = TOO_LARGE
        return
    row, start, forbidden, end, _ = arena.masks[mask]
    made, first_part = space.states[state], len(parts)
    made.worst = arena.states[origin].worst
    if made.worst == MISSING:  # some successor costs more than the tables can hold, or the mask is narrowed
        space.fault = TOO_LARGE
    if row != NO_TOKENS:
        parts.append(_part_of(space, sets, row))
    for item in arena.entries.cells(start, forbidden):
        if item < 0:
            parts.append(_part_of(space, sets, ~item))
    listed = len(space.tokens)
    for item in arena.entries.cells(start, forbidden):
        if item >= 0:
            space.tokens.append(item)
    if len(space.tokens) > listed:
        parts.append(_take_list(space))
    count, rows_end = len(parts) - first_part, first_part
    for i in range(first_part, len(parts)):  # rows before lists
        if parts[i] < 0:
            parts[rows_end], parts[i] = parts[i], parts[rows_end]
            rows_end += 1
    made.first_part = intern_cells(space.part_interner, parts)
    made.parts_end = made.first_part + count
    space.tokens.extend(arena.entries, forbidden, end)
    _list_leaving_tokens(space, arena, state)
    made.rechecks = _take_list(space)
    if arena.is_careful:
        arena.current.clear()
        add_threads(arena, origin)
        made.traits, made.ceiling = current_traits(arena), current_ceiling(arena)


@without_gil
def add_masks(space: Workspace, arena: Arena, until: int) -> bool:
    """Give more states their masks, until `work_done` reaches `until`. Return whether all have them."""
    for state in range(len(space.plans), len(space.states)):
        if work_done(space, arena) >= until or space.fault != NO_FAULT:
            return False
        entries = len(arena.entries)
        _add_mask(space, arena, state)
        space.plans.append(_plan(arena, space.origins[state], space.states[state].cost))
        visits = arena.visits.seen.count + arena.added_sets.count + space.visits.seen.count
        space.work += 16 + 2 * visits + len(arena.entries) - entries
        if 4 * (len(space.tokens) + len(space.rows)) > MOST_TABLE_SET_BYTES:
            space.fault = TOO_LARGE
    return True


@without_gil
def find_heights(space: Workspace, arena: Arena, by_cost: Ints) -> None:
    """Find each state's `height` by walking the first token of its planned path.

    The state that the token leads to, and each return that it pushes, costs less than the state itself. So
    in the order of cost, their heights are already known.
    """
    forest, states = arena.shared.forest, space.states
    for first in by_cost:
        if states[first].cost == 0:
            continue
        token, state, depth, height = space.plans[first], int(first), 0, 0
        if token == MISSING:  # a lexeme too long to plan
            space.fault = TOO_LARGE
            return
        for position in range(forest.offsets[token], forest.offsets[token + 1]):
            index = space.splits[256 * states[state].split + forest.text[position]]
            state, _, action = space.edges[states[state].first_edge + index - 1]
            push = space.actions[action].push
            if push != 0:
                resumed, _ = space.returns[push]
                height = max(height, depth + states[resumed].height)
                depth += 1
        states[first].height = max(height, depth + states[state].height)
