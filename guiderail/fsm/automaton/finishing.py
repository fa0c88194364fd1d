"""The planned ending: how many tokens a state needs to finish.

The true minimum would take a search over all endings. A token budget needs less: a count that some ending
achieves, and that some allowed token always lowers by one. So from any thread one path is fixed, which takes
the nearer branch of each fork and the shortest text of each lexeme. The thread's *cost* is the fewest tokens
that spell this path, found by dynamic programming from its end.

After `{"name": "Ad`, with an integer "age" still required, the path and its *positions* might be:

    next byte     "   ,   "   a   g   e   "   :   0   }
    first token   "," ,"  "   age ge  e   ":  :   0   }
    cost          5   5   5   4   4   4   3   3   2   1

The rest of a path is the path of the thread that is left. So the plan's first token always leads to a state
that costs at least one less, and a sequence whose cost is within its budget can always finish.

No planned token spans a *boundary*: a call, a return, a token node or a lazy node. That may waste a token at
each, but costs then add up over a stack. Each position is planned once whatever the stack, and a frame with
more callers can only cost less.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import BOTTOM, NO_CAPTURE, Arena, Thread, threads_of
from guiderail.fsm.automaton.closure import edges_of, is_lexeme, may_end, thread_at
from guiderail.fsm.automaton.costs import INFINITE_COST, plus, times
from guiderail.fsm.automaton.excluded import shortest_ending
from guiderail.fsm.automaton.loading import is_end_token
from guiderail.fsm.automaton.program import NO_WORDS, OP_CALL, OP_FORK, OP_LAZY, OP_REPEAT, OP_TEXT, OP_TOKEN
from guiderail.fsm.automaton.stepping import step_thread
from guiderail.fsm.lexicon.derivatives import shortest_byte
from guiderail.fsm.lexicon.terms import least_bytes
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, Pair, put
from guiderail.fsm.vocabulary.trie import NO_NODE, ROOT, child
from guiderail.limits import MOST_PLANNED_BYTES


@kernel
def _skip_empty(arena: Arena, thread: Thread) -> Thread:
    """Follow the path past forks, and past texts and lexemes that may end, to its next byte or boundary."""
    while True:
        code = arena.code[thread.node]
        if code.operation != OP_FORK and not may_end(arena, thread):
            return thread
        node = arena.info[thread.node].best if code.operation == OP_FORK else code.then
        thread = thread_at(arena, node, NO_CAPTURE, BOTTOM)


@inline
def _planned_byte(arena: Arena, thread: Thread) -> int:
    """The next byte of the path, or MISSING at a boundary. A lexeme too long to plan counts as one."""
    terms, operation = arena.shared.terms, arena.code[thread.node].operation
    if not is_lexeme(operation):
        return arena.words.texts[thread.head] if operation == OP_TEXT else MISSING
    if thread.excluded != NO_WORDS:
        return shortest_ending(arena.words, terms, thread.head, thread.units_left, thread.excluded)[1]
    return (
        shortest_byte(terms, thread.head)
        if least_bytes(terms, thread.head) <= MOST_PLANNED_BYTES
        else MISSING
    )


@kernel
def _position(arena: Arena, thread: Thread) -> int:
    """A thread's position, linked to all the later ones up to the next boundary."""
    positions, first, previous = arena.positions, MISSING, MISSING
    while True:
        thread = _skip_empty(arena, thread)
        node, head, units_left, excluded, _, _ = thread
        # A head's shortest text always fits its length limit, so only excluded words make it matter.
        limit = units_left if excluded != NO_WORDS else 0
        position = put(arena.position_ids, node, head, limit, excluded, len(positions))
        if previous == MISSING:
            first = position
        else:
            positions[previous].next = position
        if position != len(positions):
            return first
        made = positions.add()
        made.node, made.byte, made.cost, made.token = node, _planned_byte(arena, thread), MISSING, MISSING
        if made.byte == MISSING:
            if is_lexeme(arena.code[node].operation):
                made.unplanned_bytes = least_bytes(arena.shared.terms, head)
            return first
        thread, previous = step_thread(arena, thread, made.byte), position


@inline
def _node_position(arena: Arena, node: int) -> int:
    return _position(arena, thread_at(arena, node, NO_CAPTURE, BOTTOM))


@kernel
def _plan_bytes(arena: Arena, position: int) -> None:
    """Choose a position's first token, once all later ones have a cost. Of equals, take the longest."""
    forest, positions = arena.shared.forest, arena.positions
    best, best_token, subtrie, ahead = INFINITE_COST, MISSING, ROOT, position
    while positions[ahead].byte != MISSING:
        subtrie = child(forest, subtrie, positions[ahead].byte)
        if subtrie == NO_NODE:
            break
        ahead = positions[ahead].next
        cost = plus(1, positions[ahead].cost)
        for i in range(forest.nodes[subtrie].first_token, forest.nodes[subtrie].own_end):
            if cost <= best and cost != INFINITE_COST and not is_end_token(arena, forest.tokens[i]):
                best, best_token = cost, forest.tokens[i]
    positions[position].cost, positions[position].token = best, best_token


@kernel
def _known_cost(arena: Arena, position: int) -> int:
    """A position's cost. If it has none yet, push it on `arena.unplanned` and return MISSING."""
    if arena.positions[position].cost == MISSING:
        arena.unplanned.append(position)
    return arena.positions[position].cost


@kernel
def _plan_boundary(arena: Arena, position: int) -> None:
    """Cost a boundary, unless it must wait for positions that have no cost yet."""
    code = arena.code[arena.positions[position].node]
    if code.operation in (OP_CALL, OP_REPEAT):
        count = 1 if code.operation == OP_CALL else code.least
        inner = _known_cost(arena, _node_position(arena, code.rule)) if count > 0 else 0
        own = MISSING if inner == MISSING else times(count, inner)
    elif code.operation in (OP_TOKEN, OP_LAZY):
        own = 1 if code.operation == OP_TOKEN else code.extra_cost
    elif is_lexeme(code.operation):
        own = arena.positions[position].unplanned_bytes
    else:  # the rule's end
        arena.positions[position].cost = 0
        return
    rest = _known_cost(arena, _node_position(arena, code.then))
    if own != MISSING and rest != MISSING:
        arena.positions[position].cost = plus(own, rest)


@kernel
def _cost_at(arena: Arena, position: int) -> int:
    """A position's cost. Those that it depends on are planned first, on a stack in place of recursion."""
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
    """Tokens from the start of a node to its rule's end. The node must be able to finish."""
    return _cost_at(arena, _node_position(arena, node))


@kernel
def _cheapest_edge(arena: Arena, frame: int, rule: int) -> int:
    cost = INFINITE_COST
    for i in edges_of(arena, frame):
        if arena.edges[i].rule == rule:
            cost = min(cost, arena.edge_costs[i])
    return cost


@kernel
def _resume_cost(arena: Arena, node: int, repeats: int) -> int:
    """Tokens from a node that is returned to, to its rule's end. A repeat may still owe some texts."""
    code = arena.code[node]
    if code.operation != OP_REPEAT:
        return node_cost(arena, node)
    owed = times(code.least - repeats, node_cost(arena, code.rule)) if repeats < code.least else 0
    return plus(owed, node_cost(arena, code.then))


@kernel
def _cost_frame(arena: Arena, frame: int) -> None:
    """Cost the edges of a frame, once all older frames are done.

    An edge may lead into its own frame, so they are all relaxed until no cost falls.
    """
    for _ in edges_of(arena, frame):
        arena.edge_costs.append(INFINITE_COST)
    has_changed = True
    while has_changed:
        has_changed = False
        for i in edges_of(arena, frame):
            _, node, repeats, stack = arena.edges[i]
            lower_frame, rule = Pair(frame, -stack) if stack < BOTTOM else arena.stacks[stack]
            below = 0 if stack == BOTTOM else _cheapest_edge(arena, lower_frame, rule)
            cost = plus(_resume_cost(arena, node, repeats), below)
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
    """The first token of a thread's plan, after `thread_cost`.

    It is MISSING if the plan starts at a boundary. Past a call or a return, the state has another thread
    whose plan starts with that token.
    """
    return arena.positions[_position(arena, thread)].token


@kernel
def state_cost(arena: Arena, state: int) -> int:
    """Tokens in the state's planned ending, EOS aside; INFINITE_COST if there is none."""
    if arena.states[state].cost == MISSING:
        cost = 0 if arena.states[state].is_accepting else INFINITE_COST
        for i in threads_of(arena, state):
            if cost > 0:
                cost = min(cost, thread_cost(arena, arena.threads[i]))
        arena.states[state].cost = cost
    return arena.states[state].cost
