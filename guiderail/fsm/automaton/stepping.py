"""Moving a state over the bytes of a token.

In the middle of a token the threads live in `arena.current`; only the state at the token's end is interned.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import (
    DEAD,
    PENDING,
    Arena,
    Item,
    Thread,
    capture_of,
    token_count_of,
)
from guiderail.fsm.automaton.captures import NO_CAPTURE, UNKNOWN_CAPTURE, extended
from guiderail.fsm.automaton.closure import (
    close,
    enter,
    is_lexeme,
    item_at,
    latest_seen,
    may_end,
    note_seen,
    take_state,
    unfold,
)
from guiderail.fsm.automaton.costs import INFINITE_COST
from guiderail.fsm.automaton.endings import shortest_ending, units_after
from guiderail.fsm.automaton.excluded import step_words
from guiderail.fsm.automaton.program import (
    NO_WORDS,
    OP_CAPTURE,
    OP_LAZY,
    OP_LEXEME,
    OP_TEXT,
    OP_TOKEN,
    OP_TOKEN_LIMITED,
)
from guiderail.fsm.lexicon.counts import has_large_count, includes, is_crowded
from guiderail.fsm.lexicon.derivatives import step
from guiderail.fsm.lexicon.terms import EMPTY, NOTHING, UNION, least_units, operands
from guiderail.fsm.lexicon.work import spend
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING

# What feeding can return, beside PENDING and DEAD.
ALIVE = 1
ACCEPTING = 2


@inline
def add_threads(arena: Arena, state: int) -> None:
    arena.current.extend(arena.threads, arena.states[state].first_thread, arena.states[state].threads_end)


@kernel
def unfold_current(arena: Arena) -> bool:
    """Add the threads that those at lazy nodes stand for. False if an expansion is pending."""
    done = 0
    while arena.has_lazy_nodes and done < len(arena.current):
        thread = arena.current[done]
        done += 1
        if arena.code[thread.node].operation == OP_LAZY:
            state = unfold(arena, thread)
            if state == PENDING:
                return False
            add_threads(arena, state)
    return True


@inline
def item_after(arena: Arena, thread: Thread, is_capture_known: bool) -> Item:
    """Where a thread goes on when its node has been matched."""
    code = arena.code[thread.node]
    capture = NO_CAPTURE if code.operation == OP_TOKEN_LIMITED else capture_of(thread)
    if code.operation == OP_CAPTURE and not is_capture_known:
        capture = UNKNOWN_CAPTURE
    return item_at(arena, code.then, capture, thread.stack)


@inline
def state_after(arena: Arena, thread: Thread) -> int:
    """The state that follows a thread's node, whichever text the rest of that node matches."""
    return enter(arena, item_after(arena, thread, False))


@inline
def step_thread(arena: Arena, thread: Thread, byte: int) -> Thread:
    """A thread after a byte, still in its node and with its register unchanged.

    Its head is NOTHING if it cannot take the byte and then finish. (A text that has taken a byte is past
    place 0, so the two cannot be confused.)
    """
    node, head, units_left, excluded, register, stack = thread
    terms, operation, after = arena.shared.terms, arena.code[node].operation, NOTHING
    if operation == OP_TEXT and arena.words.texts[head] == byte:
        after = head + 1
    elif is_lexeme(operation):
        after, units_left = step(terms, head, byte), units_after(terms, head, units_left)
        if least_units(terms, after) > units_left:
            after = NOTHING
        if after != NOTHING and excluded != NO_WORDS:
            excluded = step_words(arena.words, excluded, byte)
            if shortest_ending(arena, after, units_left, excluded)[0] == INFINITE_COST:
                after = NOTHING
    return Thread(node, after, units_left, excluded, register, stack)


@kernel
def _follow_items(arena: Arena) -> int:
    """Add the threads of `arena.items` to the current ones. Captures seldom recur, so are not cached."""
    if len(arena.items) == 1 and arena.items[0].capture == NO_CAPTURE:
        state = enter(arena, arena.items.pop())
        add_threads(arena, state)
        is_accepting = arena.states[state].is_accepting != 0
    else:  # several go together, so that their calls share a frame
        is_accepting = close(arena, arena.current)
    return ACCEPTING if is_accepting else ALIVE


@kernel
def feed_byte(arena: Arena, byte: int) -> int:
    """Move the current threads over a byte. Return ACCEPTING, ALIVE, DEAD or PENDING."""
    if arena.has_lazy_nodes and not unfold_current(arena):
        return PENDING
    current, kept = arena.current, 0
    spend(arena.shared.work, arena.shared.terms, len(current))
    for i in range(len(current)):
        node, head, units_left, excluded, register, stack = step_thread(arena, current[i], byte)
        if head == NOTHING:
            continue
        operation = arena.code[node].operation
        if operation == OP_CAPTURE:
            register = extended(arena.words.captures, capture_of(current[i]), byte)
        elif operation == OP_TOKEN_LIMITED:
            register |= 1  # see `token_count_of`
        thread = Thread(node, head, units_left, excluded, register, stack)
        ends = may_end(arena, thread)
        if ends:
            arena.items.append(item_after(arena, thread, True))
        is_used_up = ends if operation == OP_TEXT else head == EMPTY
        if not is_used_up:
            current[kept] = thread
            kept += 1
    current.resize(kept)
    if len(arena.items) > 0:
        return _follow_items(arena)
    return ALIVE if kept > 0 else DEAD


@kernel
def feed_token(arena: Arena, state: int, token: int) -> int:
    """Leave in `arena.current` the threads that follow a token, whether they take its bytes or its id."""
    current, forest = arena.current, arena.shared.forest
    current.clear()
    add_threads(arena, state)
    if arena.has_token_nodes and not unfold_current(arena):
        return PENDING
    arena.by_id.clear()
    for i in range(len(current) if arena.has_token_nodes else 0):
        code = arena.code[current[i].node]
        if code.operation == OP_TOKEN and code.head <= token <= code.last_token:
            arena.by_id.append(item_after(arena, current[i], True))
    outcome = DEAD
    for position in range(forest.offsets[token], forest.offsets[token + 1]):
        outcome = feed_byte(arena, forest.text[position])
        if outcome <= DEAD:
            break
    if outcome == PENDING or len(arena.by_id) == 0:
        return outcome
    if outcome == DEAD:
        current.clear()
    arena.items.extend(arena.by_id, 0, len(arena.by_id))
    return max(outcome, _follow_items(arena))


@kernel
def _count_token(arena: Arena, thread: Thread) -> Thread:
    """Count the token that has just ended. At its limit, a lexeme keeps only the units it needs to end."""
    node, head, units_left, excluded, _, stack = thread
    code, (count, has_byte) = arena.code[node], token_count_of(thread)
    if code.operation != OP_TOKEN_LIMITED or not has_byte:
        return thread
    count = min(count + 1, code.most_tokens)
    if count == code.most_tokens:
        units_left = least_units(arena.shared.terms, head)
    return Thread(node, head, units_left, excluded, count << 1, stack)


@kernel
def take_current(arena: Arena, is_accepting: bool) -> int:
    """The state of the current threads, without repeats, at the end of a token."""
    threads, first = arena.threads, len(arena.threads)
    arena.seen.clear()  # its entries will lie beside `threads[first:]`
    for i in range(len(arena.current)):
        thread = _count_token(arena, arena.current[i]) if arena.has_token_limits else arena.current[i]
        entry = latest_seen(arena, thread.node)
        while entry != MISSING and threads[first + entry] != thread:
            _, entry = arena.seen[entry]
            arena.shared.work.nodes += 1
        if entry == MISSING:
            note_seen(arena, thread.node)
            threads.append(thread)
    return take_state(arena, first, is_accepting)


@inline
def _with_head(thread: Thread, head: int) -> Thread:
    return Thread(thread.node, head, thread.units_left, thread.excluded, thread.register, thread.stack)


@kernel
def _split_crowded(arena: Arena) -> None:
    """Give each member of a crowded head a thread of its own (see lexicon/counts.py).

    Once an automaton has had one, it splits every union with a large count, which would soon be crowded too.
    The head's shortest text is also the shortest of one member, so the state costs no more than before.
    """
    terms, current = arena.shared.terms, arena.current
    for i in range(len(current)):
        thread = current[i]
        if arena.code[thread.node].operation not in (OP_LEXEME, OP_CAPTURE):
            continue
        is_due = arena.has_split_heads != 0 and terms.all[thread.head].kind == UNION
        if not (is_crowded(terms, thread.head) or (is_due and has_large_count(terms, thread.head))):
            continue
        arena.has_split_heads, rest, is_first = 1, thread.head, True
        while rest != NOTHING:
            member, rest = operands(terms, rest, UNION)
            if shortest_ending(arena, member, thread.units_left, thread.excluded)[0] == INFINITE_COST:
                continue
            if is_first:
                current[i], is_first = _with_head(thread, member), False
            else:
                current.append(_with_head(thread, member))


@kernel
def drop_included(arena: Arena) -> None:
    """Drop each thread whose head another includes with the same plan, as their union would have."""
    terms, current, kept = arena.shared.terms, arena.current, 0
    for i in range(len(current)):
        thread, is_needed = current[i], True
        is_plain = is_lexeme(arena.code[thread.node].operation) and thread.excluded == NO_WORDS
        spend(arena.shared.work, terms, kept >> 2)
        for j in range(kept if is_plain else 0):
            if current[j] != _with_head(thread, current[j].head):
                continue
            if includes(terms, thread.head, current[j].head, True):
                current[j], is_needed = thread, False  # `take_current` drops it if it comes twice
            elif includes(terms, current[j].head, thread.head, True):
                is_needed = False
        if is_needed:
            current[kept] = thread
            kept += 1
    current.resize(kept)


@inline
def _stays_in(arena: Arena, state: int, is_accepting: bool) -> bool:
    """Whether the one current thread is the state's own, as it is for most tokens of a string."""
    found = arena.states[state]
    return (
        len(arena.current) == found.threads_end - found.first_thread == 1
        and arena.current[0] == arena.threads[found.first_thread]
        and is_accepting == (found.is_accepting != 0)
        and not arena.has_token_limits
    )


@kernel
def successor(arena: Arena, state: int, token: int) -> int:
    """The state after a token other than an end token, or DEAD or PENDING."""
    outcome = feed_token(arena, state, token)
    if outcome <= DEAD:
        return outcome
    if _stays_in(arena, state, outcome == ACCEPTING):
        return state
    _split_crowded(arena)
    if arena.has_split_heads or arena.tries_tokens:
        drop_included(arena)
    return take_current(arena, outcome == ACCEPTING)
