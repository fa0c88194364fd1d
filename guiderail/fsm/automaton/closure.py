"""From items to threads: following forks, calls and returns as far as the next byte."""

from __future__ import annotations

from guiderail.fsm.automaton.arena import BOTTOM, PENDING, Arena, Edge, Item, Thread
from guiderail.fsm.automaton.program import (
    NO_WORDS,
    OP_CALL,
    OP_CAPTURE,
    OP_FORK,
    OP_LEXEME,
    OP_REPEAT,
    OP_RETURN,
    OP_TOKEN_LIMITED,
)
from guiderail.fsm.automaton.words import NEVER, has_ended
from guiderail.fsm.lexicon.terms import UNBOUNDED, Pair, is_nullable
from guiderail.fsm.native import Vec, inline, kernel
from guiderail.fsm.native.tables import MISSING, find, intern, put, run_start

_EDGE_CELLS = len(Edge._fields)


@inline
def frame_edges(arena: Arena, frame: int) -> tuple[int, int]:
    return run_start(arena.frame_runs, frame) // _EDGE_CELLS, arena.frame_runs.ends[frame] // _EDGE_CELLS


@inline
def item_at(arena: Arena, node: int, capture: int, stack: int) -> Item:
    """A captured text is dropped as soon as nothing ahead can use it, lest it tell equal states apart."""
    return Item(node, capture if arena.notes[node].carries else 0, stack)


@inline
def _push(arena: Arena, node: int, capture: int, stack: int) -> None:
    if arena.notes[node].distance != NEVER:
        arena.items.append(item_at(arena, node, capture, stack))


@inline
def latest_seen(arena: Arena, node: int) -> int:
    """The node's latest entry in `seen`; `seen_before` leads to its earlier ones, then to MISSING.

    Emptying `seen` empties every node's list at once, since a stale index fails this check.
    """
    entry = arena.notes[node].last_seen
    return entry if entry < len(arena.seen) and arena.seen[entry].node == node else MISSING


@inline
def note_seen(arena: Arena, item: Item) -> None:
    arena.seen_before.append(latest_seen(arena, item.node))
    arena.notes[item.node].last_seen = len(arena.seen)
    arena.seen.append(item)


@inline
def forget_seen(arena: Arena) -> None:
    arena.seen.clear()
    arena.seen_before.clear()


@inline
def _is_new(arena: Arena, item: Item) -> bool:
    entry = latest_seen(arena, item.node)
    while entry != MISSING:
        if arena.seen[entry].stack == item.stack and arena.seen[entry].register == item.register:
            return False
        entry = arena.seen_before[entry]
    note_seen(arena, item)
    return True


@kernel
def _stack_of(arena: Arena, frame: int, rule: int) -> int:
    stack = put(arena.stack_ids, frame, rule, 0, 0, len(arena.stacks))
    if stack == len(arena.stacks):
        arena.stacks.append(Pair(frame, rule))
    return stack


@kernel
def _return(arena: Arena, stack: int) -> None:
    frame, rule = arena.stacks[stack]
    first, end = frame_edges(arena, frame)
    for i in range(first, end):
        edge = arena.edges[i]
        if edge.rule == rule:
            below = edge.stack if edge.stack >= BOTTOM else _stack_of(arena, frame, -edge.stack)
            arena.items.append(Item(edge.node, edge.register, below))


@kernel
def _add_repeat_edge(arena: Arena, edge: Edge, least: int, first_edge: int) -> None:
    """Of two counts that are both enough, the lower allows all that the higher does, so it alone is kept."""
    for i in range(first_edge, len(arena.edges)):
        other = arena.edges[i]
        is_twin = other.node == edge.node and other.stack == edge.stack and other.register > 0
        if is_twin and min(other.register, edge.register) >= least:
            arena.edges[i] = other if other.register < edge.register else edge
            return
    arena.edges.append(edge)


@kernel
def _call(arena: Arena, item: Item, first_edge: int) -> None:
    """Enter a call or a repeat. A rule that may be empty is also skipped here, and never returns empty."""
    node, count, stack = item
    operation, then, rule, most, least = arena.code[node]
    distance = arena.notes[rule].distance
    if operation == OP_CALL:
        arena.edges.append(Edge(rule, then, 0, stack))
        _push(arena, rule, 0, -rule)
    elif count < most and distance != NEVER:
        counted = count + 1 if most < UNBOUNDED else min(count + 1, least)
        _add_repeat_edge(arena, Edge(rule, node, counted, stack), least, first_edge)
        _push(arena, rule, 0, -rule)
    if distance == 0 or (operation == OP_REPEAT and count >= least):
        _push(arena, then, 0, stack)


@kernel
def _close_frame(arena: Arena, threads: Vec[Thread], first_thread: int, first_edge: int) -> None:
    frame, is_new = intern(arena.frame_runs, arena.edges.cells(0, len(arena.edges)), 0)
    if not is_new:
        arena.edges.resize(first_edge)
    for i in range(first_thread, len(threads)):
        node, head, room, barred, register, stack = threads[i]
        if stack < BOTTOM:
            threads[i] = Thread(node, head, room, barred, register, _stack_of(arena, frame, -stack))


@kernel
def close(arena: Arena, threads: Vec[Thread]) -> bool:
    """Use up `arena.items`, append their threads, and say whether the text may end here.

    Only nodes that can finish are entered, so every thread can.
    """
    first_thread, first_edge, is_accepting = len(threads), len(arena.edges), False
    forget_seen(arena)
    while len(arena.items) > 0:
        item = arena.items.pop()
        if not _is_new(arena, item):
            continue
        node, register, stack = item
        operation, then, first, second, third = arena.code[node]
        if operation == OP_FORK:
            _push(arena, then, register, stack)
            _push(arena, first, register, stack)
        elif operation == OP_RETURN:
            if stack > BOTTOM:
                _return(arena, stack)
            is_accepting |= stack == BOTTOM
        elif operation in (OP_CALL, OP_REPEAT):
            _call(arena, item, first_edge)
        elif operation in (OP_LEXEME, OP_CAPTURE, OP_TOKEN_LIMITED):
            register = register if operation == OP_LEXEME else 0
            room = UNBOUNDED if operation == OP_TOKEN_LIMITED else second
            threads.append(Thread(node, first, room, third, register, stack))
            if is_nullable(arena.shared.terms, first) and not has_ended(arena.words, third):
                _push(arena, then, register, stack)
        else:
            threads.append(Thread(node, first, UNBOUNDED, NO_WORDS, register, stack))
    if len(arena.edges) > first_edge:
        _close_frame(arena, threads, first_thread, first_edge)
    return is_accepting


@kernel
def take_state(arena: Arena, first_thread: int, is_accepting: bool) -> int:
    """The state made of the threads that have just been appended to `arena.threads`."""
    state, is_new = intern(arena.state_runs, arena.threads.cells(0, len(arena.threads)), is_accepting)
    if is_new:
        made = arena.states.add()
        made.first_thread, made.threads_end, made.is_accepting = (
            first_thread,
            len(arena.threads),
            is_accepting,
        )
        made.mask = made.cost = made.worst = made.first_byte = MISSING
    else:
        arena.threads.resize(first_thread)
    return state


@kernel
def enter(arena: Arena, item: Item) -> int:
    """The state of one item alone."""
    state = find(arena.entered, item.node, item.register, item.stack, 0)
    if state == MISSING:
        first_thread = len(arena.threads)
        _push(arena, item.node, item.register, item.stack)
        state = take_state(arena, first_thread, close(arena, arena.threads))
        put(arena.entered, item.node, item.register, item.stack, 0, state)
    return state


@kernel
def unfold(arena: Arena, thread: Thread) -> int:
    """The state that a thread at a lazy node stands for, or PENDING."""
    node = find(arena.expansions, thread.node, thread.register, 0, 0)
    if node == MISSING:
        arena.wanted_node, arena.wanted_capture = thread.node, thread.register
        return PENDING
    return enter(arena, Item(node, 0, thread.stack))
