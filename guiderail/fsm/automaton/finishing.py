"""The planned ending: how many tokens a state needs to finish.

From any thread one path is fixed: the best branch of each fork and the cheapest text of each lexeme. Its
cost is the fewest tokens that spell it, so tokens such as `"}` count once. A path's rest is the path of
the thread that is left, so the plan's first token always lowers the cost by one.

No planned token spans a call or a return. Costs then add up over a stack, each position of the program
is planned once whatever the stack, and more callers in a frame can only lower a cost.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import BOTTOM, Arena, Thread
from guiderail.fsm.automaton.closure import frame_edges
from guiderail.fsm.automaton.loading import is_end_token, plus, times
from guiderail.fsm.automaton.program import (
    END_OF_TEXT,
    NO_WORDS,
    OP_CALL,
    OP_CAPTURE,
    OP_FORK,
    OP_LAZY,
    OP_LEXEME,
    OP_REPEAT,
    OP_TEXT,
    OP_TOKEN,
    OP_TOKEN_LIMITED,
)
from guiderail.fsm.automaton.stepping import may_end, step_lexeme
from guiderail.fsm.automaton.words import NEVER, way_past
from guiderail.fsm.lexicon.derivatives import way_out
from guiderail.fsm.lexicon.terms import UNBOUNDED, least_bytes
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, put
from guiderail.fsm.vocabulary.trie import NO_NODE, ROOT, child

_HORIZON = 1 << 16  # a lexeme that needs more bytes than this is costed at a token a byte, unwalked


@inline
def _is_lexeme(operation: int) -> bool:
    return operation in (OP_LEXEME, OP_CAPTURE, OP_TOKEN_LIMITED)


@inline
def _at_start(arena: Arena, node: int) -> Thread:
    operation, _, first, second, third = arena.code[node]
    if operation in (OP_LEXEME, OP_CAPTURE):
        return Thread(node, first, second, third, 0, BOTTOM)
    return Thread(node, first, UNBOUNDED, NO_WORDS, 0, BOTTOM)


@kernel
def _settle(arena: Arena, thread: Thread) -> Thread:
    """Move past forks, and past texts and lexemes that may end, to where the plan takes a step."""
    while True:
        operation, then, _, _, _ = arena.code[thread.node]
        if operation == OP_FORK:
            thread = _at_start(arena, arena.notes[thread.node].best)
        elif (operation == OP_TEXT and arena.words.texts[thread.head] == END_OF_TEXT) or (
            _is_lexeme(operation) and may_end(arena, thread)
        ):
            thread = _at_start(arena, then)
        else:
            return thread


@kernel
def _position(arena: Arena, thread: Thread) -> int:
    """A thread's position, linked to all the later ones up to the next call or return."""
    terms, positions, first, previous = arena.shared.terms, arena.positions, MISSING, MISSING
    while True:
        thread = _settle(arena, thread)
        node, head, room, barred, _, _ = thread
        fresh = len(positions)
        position = put(arena.position_ids, node, head, room if barred != NO_WORDS else 0, barred, fresh)
        if previous == MISSING:
            first = position
        else:
            positions[previous].next = position
        if position != fresh:
            return first
        operation, byte, skipped = arena.code[node].operation, MISSING, 0
        if operation == OP_TEXT:
            byte, thread = arena.words.texts[head], Thread(node, head + 1, room, barred, 0, BOTTOM)
        elif _is_lexeme(operation) and barred == NO_WORDS and least_bytes(terms, head) > _HORIZON:
            skipped = least_bytes(terms, head)
        elif _is_lexeme(operation):
            byte = (
                way_out(terms, head)
                if barred == NO_WORDS
                else way_past(arena.words, terms, head, room, barred)[1]
            )
            thread = step_lexeme(arena, thread, byte)
        made = positions.add()
        made.node, made.byte, made.next, made.cost, made.token = node, byte, skipped, MISSING, MISSING
        if byte == MISSING:
            return first
        previous = position


@inline
def _node_position(arena: Arena, node: int) -> int:
    return _position(arena, _at_start(arena, node))


@kernel
def _plan_bytes(arena: Arena, position: int) -> None:
    """Choose the best first token, all later positions being planned; of equals, the longest."""
    forest, positions = arena.shared.forest, arena.positions
    best, best_token, node, ahead = NEVER, MISSING, ROOT, position
    while positions[ahead].byte != MISSING:
        node = child(forest, node, positions[ahead].byte)
        if node == NO_NODE:
            break
        ahead = positions[ahead].next
        cost = plus(1, positions[ahead].cost)
        for i in range(forest.nodes[node].first_token, forest.nodes[node].own_end):
            if cost <= best and cost != NEVER and not is_end_token(arena, forest.tokens[i]):
                best, best_token = cost, forest.tokens[i]
    positions[position].cost, positions[position].token = best, best_token


@kernel
def _known_cost(arena: Arena, position: int) -> int:
    """A position's cost; if it has none yet, MISSING, and the position is put up for planning."""
    if arena.positions[position].cost == MISSING:
        arena.unplanned.append(position)
    return arena.positions[position].cost


@kernel
def _plan_boundary(arena: Arena, position: int) -> None:
    operation, then, first, _, least = arena.code[arena.positions[position].node]
    if operation in (OP_CALL, OP_REPEAT):
        count = 1 if operation == OP_CALL else least
        inner = _known_cost(arena, _node_position(arena, first)) if count > 0 else 0
        own = MISSING if inner == MISSING else times(count, inner)
    elif operation in (OP_TOKEN, OP_LAZY):
        own = 1 if operation == OP_TOKEN else first
    elif _is_lexeme(operation):
        own = arena.positions[position].next
    else:
        arena.positions[position].cost = 0
        return
    rest = _known_cost(arena, _node_position(arena, then))
    if own != MISSING and rest != MISSING:
        arena.positions[position].cost = plus(own, rest)


@kernel
def _cost_at(arena: Arena, position: int) -> int:
    unplanned = arena.unplanned
    _known_cost(arena, position)
    while len(unplanned) > 0:
        top = unplanned[len(unplanned) - 1]
        if arena.positions[top].cost != MISSING:
            unplanned.pop()
        elif arena.positions[top].byte == MISSING:
            _plan_boundary(arena, top)
        elif _known_cost(arena, arena.positions[top].next) != MISSING:
            _plan_bytes(arena, top)
    return arena.positions[position].cost


@kernel
def node_cost(arena: Arena, node: int) -> int:
    """Tokens from a node that can finish to its rule's end."""
    return _cost_at(arena, _node_position(arena, node))


@kernel
def _cheapest_edge(arena: Arena, frame: int, rule: int) -> int:
    first, end = frame_edges(arena, frame)
    cost = NEVER
    for i in range(first, end):
        if arena.edges[i].rule == rule:
            cost = min(cost, arena.edge_costs[i])
    return cost


@kernel
def _resume_cost(arena: Arena, node: int, count: int) -> int:
    operation, then, rule, _, least = arena.code[node]
    if operation != OP_REPEAT:
        return node_cost(arena, node)
    return plus(times(least - count, node_cost(arena, rule)) if count < least else 0, node_cost(arena, then))


@kernel
def _cost_frame(arena: Arena, frame: int) -> None:
    """Cost each edge of a frame, all older frames being done. Edges may lead into their own frame."""
    first, end = frame_edges(arena, frame)
    for _ in range(first, end):
        arena.edge_costs.append(NEVER)
    has_changed = True
    while has_changed:
        has_changed = False
        for i in range(first, end):
            _, node, count, stack = arena.edges[i]
            below = 0
            if stack < BOTTOM:
                below = _cheapest_edge(arena, frame, -stack)
            elif stack > BOTTOM:
                below = _cheapest_edge(arena, arena.stacks[stack].first, arena.stacks[stack].second)
            cost = plus(_resume_cost(arena, node, count), below)
            if cost < arena.edge_costs[i]:
                arena.edge_costs[i], has_changed = cost, True


@kernel
def stack_cost(arena: Arena, stack: int) -> int:
    """Tokens from a rule's end to the end of the text."""
    if stack == BOTTOM:
        return 0
    frame, rule = arena.stacks[stack]
    while arena.costed_frames <= frame:
        _cost_frame(arena, arena.costed_frames)
        arena.costed_frames += 1
    return _cheapest_edge(arena, frame, rule)


@kernel
def thread_cost(arena: Arena, thread: Thread) -> int:
    return plus(_cost_at(arena, _position(arena, thread)), stack_cost(arena, thread.stack))


@kernel
def planned_token(arena: Arena, thread: Thread) -> int:
    """The first token of a costed thread's plan, or MISSING if another thread of its state has it."""
    return arena.positions[_position(arena, thread)].token


@kernel
def state_cost(arena: Arena, state: int) -> int:
    """Tokens in the state's planned ending, EOS aside; NEVER if there is none."""
    if arena.states[state].cost == MISSING:
        cost = 0 if arena.states[state].is_accepting else NEVER
        for i in range(arena.states[state].first_thread, arena.states[state].threads_end):
            if cost > 0:
                cost = min(cost, thread_cost(arena, arena.threads[i]))
        arena.states[state].cost = cost
    return arena.states[state].cost
