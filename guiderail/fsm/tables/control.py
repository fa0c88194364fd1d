"""Finding every state and edge, by stepping the lazy automaton itself.

Its states are infinitely many only through their stacks and counts (see counting.py). So when all the
threads that take a byte have the same stack, that stack becomes a push and the threads go on from BOTTOM:
"accepting" then means "may return". What is left stays in the state, so ambiguity that ends soon costs a
few states, and ambiguity that never ends runs into the limit on size.
"""

from __future__ import annotations

from guiderail.fsm.automaton import arena as lazy
from guiderail.fsm.automaton.arena import BOTTOM, Arena, Item, Thread
from guiderail.fsm.automaton.closure import enter
from guiderail.fsm.automaton.finishing import stack_cost, state_cost, thread_cost
from guiderail.fsm.automaton.program import NO_WORDS, OP_TEXT, RETURN
from guiderail.fsm.automaton.stepping import ACCEPTING, feed_byte, step_lexeme, take_current
from guiderail.fsm.automaton.words import NEVER, step_words
from guiderail.fsm.lexicon.derivatives import need_row, range_end, step
from guiderail.fsm.lexicon.terms import NOTHING, UNBOUNDED, set_bit
from guiderail.fsm.native import inline, kernel, without_gil
from guiderail.fsm.native.tables import MISSING, intern, put
from guiderail.fsm.tables.counting import take_count
from guiderail.fsm.tables.draft import BYTE_SET, NO_FAULT, TOO_LARGE, UNCLEAR_RETURN, Draft, work_done
from guiderail.fsm.tables.tables import Action, Return, Transition
from guiderail.limits import MOST_TABLE_STATES


@inline
def _number(draft: Draft, origin: int) -> int:
    number = put(draft.numbers, origin, 0, 0, 0, len(draft.origins))
    if number == len(draft.origins):
        draft.origins.append(origin)
    return number


@kernel
def _action(draft: Draft, action: Action) -> int:
    number = put(draft.action_ids, action.push, action.room, action.spends, action.needs, len(draft.actions))
    if number == len(draft.actions):
        draft.actions.append(action)
    return number


@kernel
def begin(draft: Draft, start: int, counts_runs: int) -> None:
    draft.counts_runs = counts_runs
    _number(draft, lazy.FINISHED)
    put(draft.numbers, start, 0, 0, 0, len(draft.origins))
    draft.origins.append(start)  # even if it is FINISHED again
    draft.returns.append(Return(0, 0))
    _action(draft, Action(0, UNBOUNDED, 0, 0))


@inline
def _after(arena: Arena, thread: Thread, byte: int) -> Thread:
    """A thread after a byte, not yet moved past its end. Its head is MISSING if it cannot take the byte."""
    node, head, room, barred, register, stack = thread
    if arena.code[node].operation == OP_TEXT:
        return Thread(node, head + 1 if arena.words.texts[head] == byte else MISSING, room, barred, 0, stack)
    if step(arena.shared.terms, head, byte) != NOTHING:
        after = step_lexeme(arena, thread, byte)
        if after.head != NOTHING:
            return after
    return Thread(node, MISSING, room, barred, register, stack)


@kernel
def _last_alike(arena: Arena, origin: int, byte: int) -> int:
    """All bytes from this one to the one returned do the same to a state."""
    terms, last = arena.shared.terms, 255
    for i in range(arena.states[origin].first_thread, arena.states[origin].threads_end):
        node, head, _, barred, _, _ = arena.threads[i]
        if arena.code[node].operation == OP_TEXT:
            wanted = arena.words.texts[head]
            if wanted >= byte:
                last = min(last, max(byte, wanted - 1))
            continue
        need_row(terms, head)
        last = min(last, range_end(terms, head, byte))
        if barred != NO_WORDS and step(terms, head, byte) != NOTHING:
            rest = step_words(arena.words, barred, byte)
            for other in range(byte + 1, last + 1):
                if step_words(arena.words, barred, other) != rest:
                    last = other - 1
                    break
    return last


@kernel
def _take_stack(draft: Draft, arena: Arena) -> int:
    """If the current threads have one stack, take it from them and return what to push."""
    current = arena.current
    stack = current[0].stack
    for i in range(len(current)):
        if stack == BOTTOM or current[i].stack != stack:
            return 0
    for i in range(len(current)):
        node, head, room, barred, register, _ = current[i]
        current[i] = Thread(node, head, room, barred, register, BOTTOM)
    state, cost = _number(draft, enter(arena, Item(RETURN, 0, stack))), stack_cost(arena, stack)
    push = put(draft.return_ids, state, cost, 0, 0, len(draft.returns))
    if push == len(draft.returns):
        draft.returns.append(Return(state, cost))
    return push


@kernel
def _edge(draft: Draft, arena: Arena, origin: int, byte: int) -> Transition:
    """Its target is MISSING if the state cannot take the byte."""
    current = arena.current
    current.clear()
    for i in range(arena.states[origin].first_thread, arena.states[origin].threads_end):
        if _after(arena, arena.threads[i], byte).head != MISSING:
            current.append(arena.threads[i])
    if len(current) == 0:
        return Transition(MISSING, 0, 0)
    action, cost = _action(draft, take_count(draft, arena, byte, _take_stack(draft, arena))), NEVER
    for i in range(len(current)):
        cost = min(cost, thread_cost(arena, _after(arena, current[i], byte)))
    is_accepting = feed_byte(arena, byte) == ACCEPTING
    return Transition(_number(draft, take_current(arena, is_accepting)), cost, action)


@kernel
def _close_split(draft: Draft) -> int:
    splits, start = draft.splits, len(draft.splits) - 256
    split, is_new = intern(draft.split_runs, splits.cells(0, len(splits)), 0)
    if not is_new:
        splits.resize(start)
        return split
    draft.firsts.resize(len(draft.firsts) + BYTE_SET)
    for byte in range(256):
        if splits[start + byte] != 0:
            set_bit(draft.firsts, split * BYTE_SET, byte)
    return split


@kernel
def _add_state(draft: Draft, arena: Arena, origin: int) -> None:
    edges, first_edge, start, byte = draft.edges, len(draft.edges), len(draft.splits), 0
    draft.splits.resize(start + 256)
    while byte < 256:
        last, edge = _last_alike(arena, origin, byte), _edge(draft, arena, origin, byte)
        if edge.target != MISSING:
            index = first_edge
            while index < len(edges) and edges[index] != edge:
                index += 1
            if index == len(edges):
                edges.append(edge)
            for alike in range(byte, last + 1):
                draft.splits[start + alike] = index - first_edge + 1
        byte = last + 1
        draft.work += 6 + arena.states[origin].threads_end - arena.states[origin].first_thread
    if len(edges) - first_edge > 255:
        draft.fault = TOO_LARGE
    split, cost = _close_split(draft), state_cost(arena, origin)
    made = draft.states.add()
    made.split, made.first_edge, made.cost = split, first_edge, cost


@without_gil
def explore(draft: Draft, arena: Arena, until: int) -> bool:
    """Give more states their edges, until `work_done` reaches `until`. Return whether all have them."""
    while len(draft.states) < len(draft.origins):
        if work_done(draft, arena) >= until or draft.fault != NO_FAULT:
            return False
        origin, calls, plans = draft.origins[len(draft.states)], len(arena.edges), len(arena.positions)
        _add_state(draft, arena, origin)
        calls, plans = len(arena.edges) - calls, len(arena.positions) - plans
        draft.work += 4 * plans + 8 * calls * calls  # costing a frame is quadratic
        if len(draft.origins) > MOST_TABLE_STATES:
            draft.fault = TOO_LARGE
    return True


@inline
def _widen(draft: Draft, state: int, word: int, more: int) -> bool:
    before = draft.follows[state * BYTE_SET + word]
    draft.follows[state * BYTE_SET + word] = before | more
    return more & ~before != 0


@kernel
def _pass_on_follows(draft: Draft, state: int, edge: Transition) -> bool:
    push, has_changed = draft.actions[edge.action].push, False
    for word in range(BYTE_SET):
        follows = draft.follows[state * BYTE_SET + word]
        if push != 0:
            resumed = draft.returns[push].state
            has_changed |= _widen(draft, resumed, word, follows)
            follows = follows if draft.states[resumed].cost == 0 else 0
            follows |= draft.firsts[draft.states[resumed].split * BYTE_SET + word]
        has_changed |= _widen(draft, edge.target, word, follows)
    return has_changed


@without_gil
def find_follows(draft: Draft, arena: Arena, until: int) -> bool:
    """Find the bytes that may come after each state has returned. Return whether that is done.

    A state that may return must have no edge of its own for such a byte, or the byte has two readings.
    """
    states, has_changed = draft.states, len(draft.returns) > 1
    draft.follows.resize(len(states) * BYTE_SET)
    while has_changed:
        if work_done(draft, arena) >= until:
            return False
        has_changed = False
        draft.work += 1 + len(draft.edges) // 2
        for state in range(len(states)):
            end = states[state + 1].first_edge if state + 1 < len(states) else len(draft.edges)
            for edge in range(states[state].first_edge, end):
                has_changed |= _pass_on_follows(draft, state, draft.edges[edge])
    for state in range(len(states)):
        for word in range(BYTE_SET if states[state].cost == 0 else 0):
            if draft.follows[state * BYTE_SET + word] & draft.firsts[states[state].split * BYTE_SET + word]:
                draft.fault = UNCLEAR_RETURN
    return True
