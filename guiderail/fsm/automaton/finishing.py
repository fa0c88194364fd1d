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

No planned token spans a *boundary*: a call, a return, a token node, a lazy node, the end of an item's
signature or a reserve (see compile/care.py). That may waste a token at each, but costs then add up over a
stack. Each position is planned once whatever the stack, and a frame with more callers can only cost less.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import (
    BOTTOM,
    Arena,
    Thread,
    can_finish,
    choices_of,
    reserve_of,
    threads_of,
)
from guiderail.fsm.automaton.captures import NO_CAPTURE
from guiderail.fsm.automaton.closure import edges_of, is_lexeme, may_end, shunning_cost, thread_at
from guiderail.fsm.automaton.costs import INFINITE_COST, SHUNNED_COST, plus, times
from guiderail.fsm.automaton.endings import shortest_ending
from guiderail.fsm.automaton.loading import is_end_token
from guiderail.fsm.automaton.members import is_member, may_come
from guiderail.fsm.automaton.program import (
    NO_WORDS,
    OP_AGAIN,
    OP_CALL,
    OP_FORK,
    OP_ITEM,
    OP_ITEMS,
    OP_LAZY,
    OP_MEMBERS,
    OP_REPEAT,
    OP_TEXT,
    OP_TOKEN,
)
from guiderail.fsm.automaton.stepping import step_thread
from guiderail.fsm.automaton.unique import known_owed_bytes, next_item_bytes
from guiderail.fsm.lexicon.derivatives import shortest_byte
from guiderail.fsm.lexicon.terms import SATURATED, least_bytes
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, Pair, put
from guiderail.fsm.vocabulary.trie import NO_NODE, ROOT, child
from guiderail.limits import MOST_PLANNED_BYTES


@kernel
def _skip_empty(arena: Arena, thread: Thread) -> Thread:
    """Follow the path past forks, and past texts and lexemes that may end, to its next byte or boundary."""
    while True:
        code = arena.code[thread.node]
        if code.operation != OP_FORK and (reserve_of(arena, thread.node) > 0 or not may_end(arena, thread)):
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
        return shortest_ending(arena, thread.head, thread.units_left, thread.excluded)[1]
    is_planned = 0 < least_bytes(terms, thread.head) <= MOST_PLANNED_BYTES
    return shortest_byte(terms, thread.head) if is_planned else MISSING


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
        arena.shared.work.steps += 4
        made = positions.add()
        made.node, made.byte, made.cost, made.token = node, _planned_byte(arena, thread), MISSING, MISSING
        made.is_shunned = shunning_cost(arena, node) > 0 and head == arena.code[node].head
        if made.byte == MISSING:
            if is_lexeme(arena.code[node].operation):
                made.unplanned_bytes = plus(least_bytes(arena.shared.terms, head), reserve_of(arena, node))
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
    positions[position].cost = plus(best, SHUNNED_COST if positions[position].is_shunned else 0)
    positions[position].token = best_token


@kernel
def _known_cost(arena: Arena, position: int) -> int:
    """A position's cost. If it has none yet, push it on `arena.unplanned` and return MISSING."""
    if arena.positions[position].cost == MISSING:
        arena.unplanned.append(position)
    return arena.positions[position].cost


@kernel
def _plus_known(arena: Arena, cost: int, count: int, rule: int) -> int:
    """`cost` and that of `count` texts of a rule; MISSING if either is not known yet."""
    each = _known_cost(arena, _node_position(arena, rule)) if count > 0 else 0
    return MISSING if MISSING in (cost, each) else plus(cost, times(count, each))


@kernel
def _plan_group(arena: Arena, group: int) -> int:
    """The cost of members or unique items from their start, or MISSING."""
    code, nearest = arena.code[group], arena.info[group].best
    if code.operation == OP_ITEMS:
        cost, count = _plus_known(arena, known_owed_bytes(arena, group, 1), 1, nearest), code.least
    else:
        cost = count = 0
        for i in choices_of(arena, group):
            member = arena.code[arena.lists[i]]
            cost, count = (
                _plus_known(arena, cost, member.is_required, member.then),
                count + member.is_required,
            )
        cost = _plus_known(arena, cost, int(count == 0), arena.code[nearest].then)
    return _plus_known(arena, cost, count - 1, arena.code[code.then].then)


@kernel
def _plan_boundary(arena: Arena, position: int) -> None:
    """Cost a boundary, unless it must wait for positions that have no cost yet."""
    node = arena.positions[position].node
    code = arena.code[node]
    if code.operation in (OP_MEMBERS, OP_ITEMS):
        cost = _plan_group(arena, node)
        arena.positions[position].cost = cost
        return
    if code.operation in (OP_CALL, OP_REPEAT):
        own = _plus_known(arena, 0, 1 if code.operation == OP_CALL else code.least, code.rule)
    elif code.operation == OP_ITEM:
        own = 0
    elif code.operation in (OP_TOKEN, OP_LAZY):
        own = 1 if code.operation == OP_TOKEN else code.extra_cost
    elif is_lexeme(code.operation):
        own = arena.positions[position].unplanned_bytes
    else:  # the rule's end
        arena.positions[position].cost = 0
        return
    cost = _plus_known(arena, own, 1, code.then)
    arena.positions[position].cost = cost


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
def _member_cost(arena: Arena, member: int) -> int:
    """What a required member adds to the cost of its group, with a separator; 0 for any other."""
    code = arena.code[member]
    if not code.is_required:
        return 0
    again = arena.code[code.group].then
    separator = node_cost(arena, arena.code[again].then) if can_finish(arena, again) else 0
    return plus(node_cost(arena, code.then), separator)


@kernel
def _cheapest_edge(arena: Arena, frame: int, rule: int) -> int:
    """The edge that members share is costed as if none were under way, so each takes its own share off."""
    cost = INFINITE_COST
    again = arena.code[arena.code[rule].group].then if is_member(arena, rule) else MISSING
    for i in edges_of(arena, frame):
        called, _, history, _ = arena.edges[i]
        arena.shared.work.nodes += 1
        if called == rule:
            cost = min(cost, arena.edge_costs[i])
        elif called == again and may_come(arena, rule, history):
            share = _member_cost(arena, rule) if arena.edge_costs[i] < SATURATED else 0
            cost = min(cost, arena.edge_costs[i] - share)
    return cost


@kernel
def _members_cost(arena: Arena, group: int, seen: int, is_after_separator: bool) -> int:
    owed, cheapest = 0, INFINITE_COST
    for i in choices_of(arena, group):
        member = arena.lists[i]
        if not may_come(arena, member, seen):
            continue
        if arena.code[member].is_required:
            owed = plus(owed, _member_cost(arena, member))
        elif owed == 0 and is_after_separator:
            cheapest = min(cheapest, node_cost(arena, arena.code[member].then))
    if not is_after_separator or owed >= SATURATED:
        return owed
    return owed - node_cost(arena, arena.code[arena.code[group].then].then) if owed > 0 else cheapest


@kernel
def _items_cost(arena: Arena, group: int, count: int, is_after_separator: bool) -> int:
    cost, code = 0, arena.code[group]
    if is_after_separator:
        cost, count = next_item_bytes(arena, group, count), count + 1
    if count < code.least:
        separators = times(code.least - count, node_cost(arena, arena.code[code.then].then))
        cost = plus(cost, plus(separators, known_owed_bytes(arena, group, count)))
    return cost


@kernel
def _resume_cost(arena: Arena, node: int, history: int) -> int:
    """Tokens from a node that is returned to, to its rule's end. A loop may still owe some texts."""
    code = arena.code[node]
    if code.operation == OP_REPEAT:
        owed = times(code.least - history, node_cost(arena, code.rule)) if history < code.least else 0
        return plus(owed, node_cost(arena, code.then))
    group = code.group if code.operation == OP_AGAIN else node
    if arena.code[group].operation == OP_MEMBERS:
        return _members_cost(arena, group, history, group == node)
    if arena.code[group].operation == OP_ITEMS:
        return _items_cost(arena, group, arena.memories[history].count, group == node)
    return node_cost(arena, node)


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
            _, node, history, stack = arena.edges[i]
            lower_frame, rule = Pair(frame, -stack) if stack < BOTTOM else arena.stacks[stack]
            below = 0 if stack == BOTTOM else _cheapest_edge(arena, lower_frame, rule)
            cost = plus(_resume_cost(arena, node, history), below)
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


@inline
def cost_beyond(arena: Arena, thread: Thread) -> int:
    """Tokens from the end of a thread's node to the end of the text."""
    rest = plus(node_cost(arena, arena.code[thread.node].then), stack_cost(arena, thread.stack))
    return plus(reserve_of(arena, thread.node), rest)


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
