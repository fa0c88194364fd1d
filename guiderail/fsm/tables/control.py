"""Finding every state and edge, by stepping the lazy automaton itself.

The lazy automaton has infinitely many states, but only because of its stacks and its counts. counting.py
moves the counts out of the threads, and this module the stacks. When all the threads that take a byte have
the same stack, the edge pushes that stack as a *return*, and the threads go on with the stack BOTTOM. For
the lazy automaton the called rule is now the outermost one, so "accepting" has come to mean "may return".

Take `item = "x" | "(" item ")"`. After "(", both threads are in the inner `item`, and have the stack "then
match `)`". The edge for the next byte pushes that return and leaves threads on BOTTOM. So "((" comes to the
same state as "(", and any depth of nesting needs the same few states.

Threads with different stacks keep them in the state. Ambiguity that ends soon thus costs a few more states,
and ambiguity that never ends runs into the limit on their number.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import BOTTOM, FINISHED, Arena, Item, Thread, threads_of
from guiderail.fsm.automaton.captures import NO_CAPTURE
from guiderail.fsm.automaton.closure import enter
from guiderail.fsm.automaton.costs import INFINITE_COST
from guiderail.fsm.automaton.excluded import step_words
from guiderail.fsm.automaton.finishing import stack_cost, state_cost, thread_cost
from guiderail.fsm.automaton.padding import charged_cost, is_padded
from guiderail.fsm.automaton.program import NO_WORDS, OP_TEXT, RETURN
from guiderail.fsm.automaton.stepping import ACCEPTING, feed_byte, step_thread, take_current
from guiderail.fsm.lexicon.derivatives import need_derivatives, range_end, shortest_byte, step
from guiderail.fsm.lexicon.terms import BYTE_SET_CELLS, NOTHING, UNBOUNDED, is_nullable, set_bit
from guiderail.fsm.native import inline, kernel, without_gil
from guiderail.fsm.native.tables import MISSING, Pair, intern_pair, intern_value, put
from guiderail.fsm.tables.counting import take_count
from guiderail.fsm.tables.tables import Action, Transition
from guiderail.fsm.tables.workspace import NO_FAULT, TOO_LARGE, UNCLEAR_RETURN, Workspace, work_done
from guiderail.limits import MOST_TABLE_EDGES, MOST_TABLE_STATES


@kernel
def unsupported_features(arena: Arena) -> tuple[int, int, int, int]:
    """Flags for what tables cannot express. Without these, every thread is at a text or a plain lexeme."""
    return (
        arena.has_lazy_nodes | arena.has_sets,
        arena.has_token_limits,
        arena.has_token_nodes,
        arena.checks_spelling,
    )


@inline
def _number(space: Workspace, origin: int) -> int:
    """The number in the tables of an *origin*, a state of the lazy automaton. A new one is explored later."""
    return intern_value(space.numbers, space.origins, origin)


@kernel
def _action(space: Workspace, action: Action) -> int:
    number = put(
        space.action_ids, action.push, action.units_left, action.spends, action.needs, len(space.actions)
    )
    if number == len(space.actions):
        space.actions.append(action)
    return number


@kernel
def begin(space: Workspace, start: int, counts_runs: int) -> None:
    space.counts_runs = counts_runs
    _number(space, FINISHED)
    put(space.numbers, start, 0, 0, 0, len(space.origins))
    space.origins.append(start)  # START is always state 1, even if only the empty text is allowed
    space.returns.append(Pair(0, 0))  # so that a push of 0 means none
    _action(space, Action(0, UNBOUNDED, 0, 0))


@kernel
def _last_alike(arena: Arena, origin: int, byte: int) -> int:
    """The end of a range of bytes, starting with this one, that all have the same edge from a state."""
    terms, last = arena.shared.terms, 255
    for i in threads_of(arena, origin):
        node, head, _, excluded, _, _ = arena.threads[i]
        if arena.code[node].operation == OP_TEXT:
            wanted = arena.words.texts[head]
            if wanted >= byte:
                last = min(last, max(byte, wanted - 1))
            continue
        need_derivatives(terms, head)
        last = min(last, range_end(terms, head, byte))
        if excluded != NO_WORDS and step(terms, head, byte) != NOTHING:
            rest = step_words(arena.words, excluded, byte)
            for other in range(byte + 1, last + 1):
                if step_words(arena.words, excluded, other) != rest:
                    last = other - 1
                    break
    return last


@kernel
def _take_stack(space: Workspace, arena: Arena) -> int:
    """If the current threads have one stack, replace it with BOTTOM and return what to push; else 0."""
    current = arena.current
    stack = current[0].stack
    for i in range(len(current)):
        if stack == BOTTOM or current[i].stack != stack:
            return 0
    for i in range(len(current)):
        node, head, units_left, excluded, register, _ = current[i]
        current[i] = Thread(node, head, units_left, excluded, register, BOTTOM)
    resumed = _number(space, enter(arena, Item(RETURN, NO_CAPTURE, 0, stack)))
    return intern_pair(space.return_ids, space.returns, resumed, stack_cost(arena, stack))


@kernel
def _cost_after(arena: Arena, thread: Thread, byte: int) -> int:
    """The plan's own whitespace, such as the line feed after a carriage return, is not charged as padding."""
    after, terms = step_thread(arena, thread, byte), arena.shared.terms
    if is_padded(arena, after) and (
        is_nullable(terms, thread.head) or byte != shortest_byte(terms, thread.head)
    ):
        return charged_cost(arena, after)
    return thread_cost(arena, after)


@kernel
def _edge(space: Workspace, arena: Arena, origin: int, byte: int) -> Transition:
    """A state's edge for a byte. Its target is MISSING if the state cannot take the byte."""
    current = arena.current
    current.clear()
    for i in threads_of(arena, origin):
        if step_thread(arena, arena.threads[i], byte).head != NOTHING:
            current.append(arena.threads[i])
    if len(current) == 0:
        return Transition(MISSING, 0, 0)
    action, cost = _action(space, take_count(space, arena, byte, _take_stack(space, arena))), INFINITE_COST
    for i in range(len(current)):
        cost = min(cost, _cost_after(arena, current[i], byte))
    is_accepting = feed_byte(arena, byte) == ACCEPTING
    return Transition(_number(space, take_current(arena, is_accepting)), cost, action)


@kernel
def _close_split(space: Workspace) -> int:
    """Intern the split just appended, and note the bytes that have an edge in it."""
    split, is_new = space.splits.intern(space.split_interner, 0)
    if is_new:
        space.firsts.resize(len(space.firsts) + BYTE_SET_CELLS)
        for byte in range(256):
            if space.splits[256 * split + byte] != 0:
                set_bit(space.firsts, split * BYTE_SET_CELLS, byte)
    return split


@kernel
def _add_state(space: Workspace, arena: Arena, origin: int) -> None:
    edges, first_edge, start, byte = space.edges, len(space.edges), len(space.splits), 0
    space.splits.resize(start + 256)
    while byte < 256:
        last, edge = _last_alike(arena, origin, byte), _edge(space, arena, origin, byte)
        if edge.target != MISSING:
            index = first_edge
            while index < len(edges) and edges[index] != edge:
                index += 1
            if index == len(edges):
                edges.append(edge)
            for alike in range(byte, last + 1):
                space.splits[start + alike] = index - first_edge + 1
        byte = last + 1
        space.work += 6 + arena.states[origin].threads_end - arena.states[origin].first_thread
    if len(edges) - first_edge > MOST_TABLE_EDGES:
        space.fault = TOO_LARGE
    split, cost = _close_split(space), state_cost(arena, origin)
    made = space.states.add()
    made.split, made.first_edge, made.cost = split, first_edge, cost


@without_gil
def explore(space: Workspace, arena: Arena, until: int) -> bool:
    """Give more states their edges, until `work_done` reaches `until`. Return whether all have them."""
    while len(space.states) < len(space.origins):
        if work_done(space, arena) >= until or space.fault != NO_FAULT:
            return False
        origin, calls, plans = space.origins[len(space.states)], len(arena.edges), len(arena.positions)
        _add_state(space, arena, origin)
        calls, plans = len(arena.edges) - calls, len(arena.positions) - plans
        space.work += 4 * plans + 8 * calls * calls  # costing a frame is quadratic
        if len(space.origins) > MOST_TABLE_STATES:
            space.fault = TOO_LARGE
    return True


@inline
def _widen(space: Workspace, state: int, cell: int, more: int) -> bool:
    before = space.follows[state * BYTE_SET_CELLS + cell]
    space.follows[state * BYTE_SET_CELLS + cell] = before | more
    return more & ~before != 0


@kernel
def _pass_on_follows(space: Workspace, state: int, edge: Transition) -> bool:
    """Carry the bytes that may follow a state's return along one edge, and say whether any set grew.

    Without a push, the target is in the same rule and inherits them. With a push, the resumed state inherits
    them instead. The target's return is then followed by the resumed state's own bytes, and also by the
    inherited ones if the resumed state may return at once.
    """
    push, has_changed = space.actions[edge.action].push, False
    for cell in range(BYTE_SET_CELLS):
        follows = space.follows[state * BYTE_SET_CELLS + cell]
        if push != 0:
            resumed, _ = space.returns[push]
            has_changed |= _widen(space, resumed, cell, follows)
            follows = follows if space.states[resumed].cost == 0 else 0
            follows |= space.firsts[space.states[resumed].split * BYTE_SET_CELLS + cell]
        has_changed |= _widen(space, edge.target, cell, follows)
    return has_changed


@without_gil
def find_follows(space: Workspace, arena: Arena, until: int) -> bool:
    """Find the bytes that may come after each state has returned. Return whether that is done.

    These are the FOLLOW sets of an LL(1) parser. The device returns only when a state has no edge for a byte,
    so a state that may return must have no edge for a byte that may follow: one reading would be lost.
    """
    states, has_changed = space.states, len(space.returns) > 1
    space.follows.resize(len(states) * BYTE_SET_CELLS)
    while has_changed:
        if work_done(space, arena) >= until:
            return False
        has_changed = False
        space.work += 1 + len(space.edges) // 2
        for state in range(len(states)):
            end = states[state + 1].first_edge if state + 1 < len(states) else len(space.edges)
            for edge in range(states[state].first_edge, end):
                has_changed |= _pass_on_follows(space, state, space.edges[edge])
    for state in range(len(states)):
        for cell in range(BYTE_SET_CELLS if states[state].cost == 0 else 0):
            if (
                space.follows[state * BYTE_SET_CELLS + cell]
                & space.firsts[states[state].split * BYTE_SET_CELLS + cell]
            ):
                space.fault = UNCLEAR_RETURN
    return True
