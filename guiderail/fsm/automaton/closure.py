"""From items to threads: following forks, calls and returns as far as the next byte."""

from __future__ import annotations

from guiderail.fsm.automaton.arena import (
    BOTTOM,
    PENDING,
    Arena,
    Edge,
    Item,
    Thread,
    can_finish,
    capture_of,
    choices_of,
)
from guiderail.fsm.automaton.captures import NO_CAPTURE, UNKNOWN_CAPTURE, extended
from guiderail.fsm.automaton.costs import INFINITE_COST, SHUNNED_COST
from guiderail.fsm.automaton.endings import shortest_ending
from guiderail.fsm.automaton.excluded import UNKNOWN_WORDS, has_ended, step_words, with_capture
from guiderail.fsm.automaton.members import is_member, may_come, members_left, with_member
from guiderail.fsm.automaton.program import (
    END_OF_TEXT,
    LEXEMES,
    NO_WORDS,
    OP_AGAIN,
    OP_CALL,
    OP_CAPTURE,
    OP_FORK,
    OP_ITEM,
    OP_ITEMS,
    OP_LAZY,
    OP_LEXEME,
    OP_MEMBERS,
    OP_REPEAT,
    OP_RETURN,
    OP_TERMINAL,
    OP_TEXT,
    OP_TOKEN_LIMITED,
    RETURN,
)
from guiderail.fsm.automaton.unique import FIRST_MEMORY_RULE, item_of, memory_of, next_item_bytes
from guiderail.fsm.lexicon.terms import UNBOUNDED, is_nullable
from guiderail.fsm.lexicon.work import spend
from guiderail.fsm.native import Vec, inline, kernel
from guiderail.fsm.native.tables import MISSING, Pair, find, intern_pair, put, start_of

_EDGE_CELLS = len(Edge._fields)


@inline
def edges_of(arena: Arena, frame: int) -> range:
    """Indices into `arena.edges`."""
    frames = arena.frame_interner
    return range(start_of(frames, frame) // _EDGE_CELLS, frames.ends[frame] // _EDGE_CELLS)


@inline
def is_lexeme(operation: int) -> bool:
    return operation in LEXEMES


@inline
def shunning_cost(arena: Arena, node: int) -> int:
    code = arena.code[node]
    return SHUNNED_COST if code.operation == OP_TERMINAL and code.is_shunned else 0


@inline
def is_opaque(operation: int) -> bool:
    """Whether a thread at such a node stands for others that are not known yet, and so may take any byte."""
    return operation in (OP_LAZY, OP_ITEMS)


@inline
def thread_at(arena: Arena, node: int, capture: int, stack: int) -> Thread:
    """A thread at the start of a node. A capture, and a count of tokens, start afresh."""
    code = arena.code[node]
    register = 0 if code.operation in (OP_CAPTURE, OP_TOKEN_LIMITED) else capture
    if code.operation in (OP_LEXEME, OP_CAPTURE):
        return Thread(node, code.head, code.most_units, code.excluded, register, stack)
    return Thread(node, code.head, UNBOUNDED, NO_WORDS, register, stack)


@inline
def may_end(arena: Arena, thread: Thread) -> bool:
    """Whether a thread may leave its text or lexeme here."""
    operation = arena.code[thread.node].operation
    if is_lexeme(operation):
        return is_nullable(arena.shared.terms, thread.head) and not has_ended(arena.words, thread.excluded)
    return operation == OP_TEXT and arena.words.texts[thread.head] == END_OF_TEXT


@inline
def item_at(arena: Arena, node: int, capture: int, stack: int) -> Item:
    """An item, without its capture if nothing ahead needs that: it would keep equal states apart."""
    return Item(node, capture if arena.info[node].needs_capture else NO_CAPTURE, 0, stack)


@inline
def _push(arena: Arena, node: int, capture: int, stack: int) -> None:
    if can_finish(arena, node):
        arena.items.append(item_at(arena, node, capture, stack))


@inline
def latest_seen(arena: Arena, node: int) -> int:
    """The node's latest entry in `arena.seen`, or MISSING. Each entry leads to the node's previous one.

    These lists find repeats without hashing. Clearing `seen` clears every node's list at once, since an
    index that is left over from before fails the check here.
    """
    entry = arena.info[node].last_seen
    return entry if entry < len(arena.seen) and arena.seen[entry].first == node else MISSING


@inline
def note_seen(arena: Arena, node: int) -> None:
    arena.seen.append(Pair(node, latest_seen(arena, node)))
    arena.info[node].last_seen = len(arena.seen) - 1


@inline
def _is_new(arena: Arena, item: Item) -> bool:
    entry = latest_seen(arena, item.node)
    while entry != MISSING:
        if arena.followed[entry] == item:
            return False
        _, entry = arena.seen[entry]
        arena.shared.work.nodes += 1
    note_seen(arena, item.node)
    arena.followed.append(item)
    return True


@inline
def resolve_stack(arena: Arena, frame: int, stack: int) -> int:
    """A stack as written within a frame (see BOTTOM), as an index into `arena.stacks`."""
    return stack if stack >= BOTTOM else intern_pair(arena.stack_ids, arena.stacks, frame, -stack)


@kernel
def _return(arena: Arena, stack: int) -> None:
    frame, rule = arena.stacks[stack]
    again = arena.code[arena.code[rule].group].then if is_member(arena, rule) else MISSING
    for i in edges_of(arena, frame):
        called, node, history, below = arena.edges[i]
        arena.shared.work.nodes += 1
        if called == again and may_come(arena, rule, history):
            history = with_member(arena, rule, history)
        elif called != rule:
            continue
        arena.items.append(Item(node, NO_CAPTURE, history, resolve_stack(arena, frame, below)))


@kernel
def _add_repeat_edge(arena: Arena, edge: Edge, least: int, first_edge: int) -> None:
    """Add an edge that returns to a repeat, or merge it with one that differs only in its count.

    In `x{2,9}`, a reading that has matched 3 texts allows all that one with 5 does. So of two counts that
    have both reached `least`, only the lower is kept.
    """
    arena.shared.work.nodes += len(arena.edges) - first_edge
    for i in range(first_edge, len(arena.edges)):
        other = arena.edges[i]
        is_twin = other.node == edge.node and other.stack == edge.stack and other.history > 0
        if is_twin and min(other.history, edge.history) >= least:
            arena.edges[i] = other if other.history < edge.history else edge
            return
    arena.edges.append(edge)


@kernel
def _call(arena: Arena, item: Item, first_edge: int) -> None:
    """Enter a call or a repeat.

    A rule that may be empty is also skipped here, as Aycock and Horspool do. So no rule has to return to a
    frame that is still being made.
    """
    node, _, repeats, stack = item
    code = arena.code[node]
    rule, distance = code.rule, arena.info[code.rule].distance
    if code.operation == OP_CALL:
        arena.edges.append(Edge(rule, code.then, 0, stack))
        _push(arena, rule, NO_CAPTURE, -rule)
    elif repeats < code.most and distance != INFINITE_COST:
        # Without an upper bound, counting past `least` would only keep equal states apart.
        counted = repeats + 1 if code.most < UNBOUNDED else min(repeats + 1, code.least)
        _add_repeat_edge(arena, Edge(rule, node, counted, stack), code.least, first_edge)
        _push(arena, rule, NO_CAPTURE, -rule)
    if distance == 0 or (code.operation == OP_REPEAT and repeats >= code.least):
        _push(arena, code.then, NO_CAPTURE, stack)


@inline
def _call_rule(arena: Arena, rule: int, node: int, history: int, stack: int) -> None:
    """Call a rule that has no empty text, and go on at `node`."""
    arena.edges.append(Edge(rule, node, history, stack))
    _push(arena, rule, NO_CAPTURE, -rule)


@kernel
def _call_members(arena: Arena, item: Item) -> None:
    group, _, seen, stack = item
    again = arena.code[group].then
    arena.edges.append(Edge(again, again, seen, stack))
    for i in choices_of(arena, group):
        member = arena.lists[i]
        if may_come(arena, member, seen):
            _push(arena, arena.code[member].then, NO_CAPTURE, -member)


@kernel
def _end_signature(arena: Arena, node: int, capture: int, memory: int, stack: int) -> None:
    """Add a capture to a memory that already counts it, and go on with the tail of the OP_ITEM at `node`."""
    code, (again, seen, count) = arena.code[node], arena.memories[memory]
    is_known = capture != UNKNOWN_CAPTURE
    seen = with_capture(arena.words, seen, capture, code.is_string_body != 0) if is_known else UNKNOWN_WORDS
    memory = memory_of(arena, again, seen, count)
    if code.then == RETURN:
        arena.items.append(Item(again, NO_CAPTURE, memory, stack))
    else:
        _call_rule(arena, code.then, again, memory, stack)


@kernel
def _return_signature(arena: Arena, item: Item) -> None:
    frame, rule = arena.stacks[item.stack]
    for i in edges_of(arena, frame):
        called, _, memory, below = arena.edges[i]
        if called == rule:
            _end_signature(arena, item.node, item.capture, memory, resolve_stack(arena, frame, below))


@kernel
def _start_signatures(arena: Arena, item: Item, threads: Vec[Thread]) -> None:
    """A thread for each kind of item that has an unused signature.

    If the last signature is not known, one thread at the node itself stands for them all.
    """
    group, _, memory, stack = item
    again, (_, seen, count) = arena.code[group].then, arena.memories[memory]
    if seen == UNKNOWN_WORDS:
        threads.append(thread_at(arena, group, NO_CAPTURE, stack))
        return
    if count == 0:
        seen = arena.code[arena.lists[choices_of(arena, group).start]].excluded
        if arena.code[again].group != group:  # see `Program.resumed`
            count = arena.code[group].most
    memory = memory_of(arena, again, seen, count + 1)
    arena.edges.append(Edge(FIRST_MEMORY_RULE + memory, again, memory, stack))
    for i in choices_of(arena, group):
        node = arena.lists[i]
        code, tag = arena.code[node], arena.code[item_of(arena, node)].tag
        if not can_finish(arena, node):
            continue
        if tag != 0:
            if not has_ended(arena.words, step_words(arena.words, seen, tag)):
                _end_signature(
                    arena, code.then, extended(arena.words.captures, NO_CAPTURE, tag), memory, stack
                )
        elif shortest_ending(arena, code.head, code.most_units, seen)[0] != INFINITE_COST:
            thread = Thread(node, code.head, code.most_units, seen, NO_CAPTURE, -FIRST_MEMORY_RULE - memory)
            threads.append(thread)
            if may_end(arena, thread):
                _push(arena, code.then, NO_CAPTURE, thread.stack)


@kernel
def _end_or_go_on(arena: Arena, item: Item) -> None:
    """After a member or an item."""
    again, _, history, stack = item
    group, separator = arena.code[again].group, arena.code[again].then
    if arena.code[group].operation == OP_MEMBERS:
        must_go_on, may_go_on = members_left(arena, group, history)
    else:
        count = arena.memories[history].count
        must_go_on = count < arena.code[group].least
        may_go_on = count < arena.code[group].most and next_item_bytes(arena, group, count) != INFINITE_COST
    if not must_go_on:
        _push(arena, RETURN, NO_CAPTURE, stack)
    if may_go_on and can_finish(arena, separator):
        _call_rule(arena, separator, group, history, stack)


@kernel
def close(arena: Arena, threads: Vec[Thread]) -> bool:
    """Use up `arena.items`, append their threads, and say whether the text may end here.

    Only nodes that can finish are entered, so every thread can.
    """
    first_thread, first_edge, is_accepting = len(threads), len(arena.edges), False
    arena.seen.clear()
    arena.followed.clear()
    while len(arena.items) > 0:
        item = arena.items.pop()
        spend(arena.shared.work, arena.shared.terms, 2)
        if not _is_new(arena, item):
            continue
        node, capture, _, stack = item
        code = arena.code[node]
        if code.operation == OP_FORK:
            _push(arena, code.then, capture, stack)
            _push(arena, code.other, capture, stack)
        elif code.operation == OP_RETURN:
            if stack > BOTTOM:
                _return(arena, stack)
            is_accepting |= stack == BOTTOM
        elif code.operation in (OP_CALL, OP_REPEAT):
            _call(arena, item, first_edge)
        elif code.operation == OP_MEMBERS:
            _call_members(arena, item)
        elif code.operation == OP_ITEMS:
            _start_signatures(arena, item, threads)
        elif code.operation == OP_ITEM:
            _return_signature(arena, item)
        elif code.operation == OP_AGAIN:
            _end_or_go_on(arena, item)
        else:
            thread = thread_at(arena, node, capture, stack)
            threads.append(thread)
            if may_end(arena, thread):
                _push(arena, code.then, capture_of(thread), stack)
    if len(arena.edges) > first_edge:
        frame, _ = arena.edges.intern(arena.frame_interner, 0)
        for i in range(first_thread, len(threads)):
            node, head, units_left, excluded, register, stack = threads[i]
            threads[i] = Thread(
                node, head, units_left, excluded, register, resolve_stack(arena, frame, stack)
            )
    return is_accepting


@kernel
def take_state(arena: Arena, first_thread: int, is_accepting: bool) -> int:
    """The state made of the threads that have just been appended to `arena.threads`."""
    state, is_new = arena.threads.intern(arena.state_interner, is_accepting)
    if is_new:
        made = arena.states.add()
        made.first_thread, made.threads_end = first_thread, len(arena.threads)
        made.is_accepting = is_accepting
        made.mask = made.cost = made.worst = made.first_byte = made.last_token = MISSING
    return state


@kernel
def enter(arena: Arena, item: Item) -> int:
    """The state of one item alone."""
    state = find(arena.entered, item.node, item.capture, item.stack, item.history)
    if state == MISSING:
        first_thread = len(arena.threads)
        if item.history != 0:
            arena.items.append(item)
        else:
            _push(arena, item.node, item.capture, item.stack)
        state = take_state(arena, first_thread, close(arena, arena.threads))
        put(arena.entered, item.node, item.capture, item.stack, item.history, state)
    return state


@kernel
def unfold(arena: Arena, thread: Thread) -> int:
    """The state that a thread at a lazy node stands for, or PENDING."""
    node = find(arena.expansions, thread.node, capture_of(thread), 0, 0)
    if node == MISSING:
        arena.wanted_node, arena.wanted_capture = thread.node, capture_of(thread)
        return PENDING
    return enter(arena, Item(node, NO_CAPTURE, 0, thread.stack))
