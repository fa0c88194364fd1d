"""Moving a state over the bytes of a token.

Between two tokens the threads live in `arena.current`; only the state at a token's end is interned.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import DEAD, PENDING, UNKNOWN_CAPTURE, Arena, Item, Thread
from guiderail.fsm.automaton.closure import (
    close,
    enter,
    forget_seen,
    item_at,
    latest_seen,
    note_seen,
    take_state,
    unfold,
)
from guiderail.fsm.automaton.program import (
    END_OF_TEXT,
    NO_WORDS,
    OP_CAPTURE,
    OP_LAZY,
    OP_LEXEME,
    OP_TEXT,
    OP_TOKEN,
    OP_TOKEN_LIMITED,
)
from guiderail.fsm.automaton.words import NEVER, has_ended, room_after, step_words, way_past
from guiderail.fsm.lexicon.derivatives import range_end, step
from guiderail.fsm.lexicon.reach import ANY_BYTE, NO_BYTE
from guiderail.fsm.lexicon.terms import EMPTY, NOTHING, Pair, Terms, is_nullable, least_units
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, put

# What feeding can return, beside PENDING and DEAD.
ALIVE = 1
ACCEPTING = 2


@inline
def add_threads(arena: Arena, state: int) -> None:
    for i in range(arena.states[state].first_thread, arena.states[state].threads_end):
        arena.current.append(arena.threads[i])


@kernel
def unfold_current(arena: Arena) -> bool:
    """Add what the threads at lazy nodes stand for. False if an expansion is pending."""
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


@kernel
def _capture(arena: Arena, text: int, byte: int) -> int:
    longer = put(arena.capture_ids, text, byte, 0, 0, len(arena.captures))
    if longer == len(arena.captures):
        arena.captures.append(Pair(text, byte))
    return longer


@inline
def item_after(arena: Arena, thread: Thread, is_capture_known: bool) -> Item:
    """Where a thread goes on when its text or lexeme ends."""
    operation, then, _, _, _ = arena.code[thread.node]
    if operation == OP_CAPTURE and not is_capture_known:
        return item_at(arena, then, UNKNOWN_CAPTURE, thread.stack)
    return item_at(arena, then, 0 if operation == OP_TOKEN_LIMITED else thread.register, thread.stack)


@inline
def step_lexeme(arena: Arena, thread: Thread, byte: int) -> Thread:
    """A lexeme's thread after a byte, its register aside. Its head is NOTHING if it cannot finish."""
    terms = arena.shared.terms
    node, head, room, barred, register, stack = thread
    after = step(terms, head, byte)
    room = room_after(terms, head, room)
    if least_units(terms, after) > room:
        after = NOTHING
    if barred != NO_WORDS:
        barred = step_words(arena.words, barred, byte)
        if after != NOTHING and way_past(arena.words, terms, after, room, barred)[0] == NEVER:
            after = NOTHING
    return Thread(node, after, room, barred, register, stack)


@inline
def may_end(arena: Arena, thread: Thread) -> bool:
    """Whether a lexeme's thread may leave it here."""
    return is_nullable(arena.shared.terms, thread.head) and not has_ended(arena.words, thread.barred)


@kernel
def _only_byte_of(terms: Terms, head: int) -> int:
    only, byte = NO_BYTE, 0
    while byte < 256 and only != ANY_BYTE:
        is_taken, end = step(terms, head, byte) != NOTHING, range_end(terms, head, byte)
        if is_taken:
            only = byte if only == NO_BYTE and byte == end else ANY_BYTE
        byte = end + 1
    return only


@kernel
def first_byte(arena: Arena, state: int) -> int:
    """The byte that all of a state's texts start with, NO_BYTE if it has none, or else ANY_BYTE."""
    found = arena.states[state]
    if found.first_byte == MISSING:
        only = NO_BYTE
        for i in range(found.first_thread, found.threads_end):
            operation, head = arena.code[arena.threads[i].node].operation, arena.threads[i].head
            if operation == OP_LAZY or only == ANY_BYTE:
                only = ANY_BYTE
                break
            if operation != OP_TOKEN:
                byte = (
                    arena.words.texts[head]
                    if operation == OP_TEXT
                    else _only_byte_of(arena.shared.terms, head)
                )
                only = byte if only in (NO_BYTE, byte) else only if byte == NO_BYTE else ANY_BYTE
        found.first_byte = only
    return found.first_byte


@kernel
def _follow_items(arena: Arena) -> int:
    """Add the threads of `arena.items` to the current ones."""
    if len(arena.items) == 1:
        state = enter(arena, arena.items.pop())
        add_threads(arena, state)
        is_accepting = arena.states[state].is_accepting != 0
    else:  # together, so that their calls share a frame
        is_accepting = close(arena, arena.current)
    return ACCEPTING if is_accepting else ALIVE


@kernel
def feed_byte(arena: Arena, byte: int) -> int:
    if arena.has_lazy_nodes and not unfold_current(arena):
        return PENDING
    current, texts, kept = arena.current, arena.words.texts, 0
    for i in range(len(current)):
        thread = current[i]
        operation = arena.code[thread.node].operation
        if operation == OP_TEXT:
            if texts[thread.head] != byte:
                continue
            thread = Thread(
                thread.node, thread.head + 1, thread.room, NO_WORDS, thread.register, thread.stack
            )
            goes_on = texts[thread.head] != END_OF_TEXT
            ends = not goes_on
        elif operation in (OP_TOKEN, OP_LAZY):
            continue
        else:
            thread = step_lexeme(arena, thread, byte)
            if thread.head == NOTHING:
                continue
            if operation != OP_LEXEME:
                node, head, room, barred, register, stack = thread
                register = _capture(arena, register, byte) if operation == OP_CAPTURE else register | 1
                thread = Thread(node, head, room, barred, register, stack)
            goes_on, ends = thread.head != EMPTY, may_end(arena, thread)
        if goes_on:
            current[kept] = thread
            kept += 1
        if ends:
            arena.items.append(item_after(arena, thread, True))
    current.resize(kept)
    if len(arena.items) > 0:
        return _follow_items(arena)
    return ALIVE if kept > 0 else DEAD


@kernel
def feed_token(arena: Arena, state: int, token: int) -> int:
    """Leave in `arena.current` the threads that follow a token, as bytes or by its id."""
    current, forest = arena.current, arena.shared.forest
    current.clear()
    add_threads(arena, state)
    if arena.has_token_nodes and not unfold_current(arena):
        return PENDING
    arena.by_id.clear()
    for i in range(len(current) if arena.has_token_nodes else 0):
        if arena.code[current[i].node].operation == OP_TOKEN and current[i].head == token:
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
    for i in range(len(arena.by_id)):
        arena.items.append(arena.by_id[i])
    return max(outcome, _follow_items(arena))


@kernel
def _count_token(arena: Arena, thread: Thread) -> Thread:
    """Its register is twice the tokens that it has taken, plus one once it has a byte of this one."""
    node, head, room, barred, taken, stack = thread
    operation, _, _, most_tokens, _ = arena.code[node]
    if operation != OP_TOKEN_LIMITED or taken & 1 == 0:
        return thread
    count = min((taken >> 1) + 1, most_tokens)
    if count == most_tokens:
        room = least_units(arena.shared.terms, head)
    return Thread(node, head, room, barred, count << 1, stack)


@kernel
def take_current(arena: Arena, is_accepting: bool) -> int:
    """The state of the current threads, at the end of a token."""
    threads, first = arena.threads, len(arena.threads)
    forget_seen(arena)
    for i in range(len(arena.current)):
        thread = arena.current[i]
        if arena.has_token_limits:
            thread = _count_token(arena, thread)
        entry = latest_seen(arena, thread.node)
        while entry != MISSING and threads[first + entry] != thread:
            entry = arena.seen_before[entry]
        if entry == MISSING:
            note_seen(arena, Item(thread.node, 0, 0))
            threads.append(thread)
    return take_state(arena, first, is_accepting)


@kernel
def successor(arena: Arena, state: int, token: int) -> int:
    """The state after a token of text, or DEAD or PENDING."""
    outcome = feed_token(arena, state, token)
    return outcome if outcome <= DEAD else take_current(arena, outcome == ACCEPTING)
