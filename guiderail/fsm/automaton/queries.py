"""The kernels that Python calls on a machine. Each checks what it is given before it indexes with it."""

from __future__ import annotations

from guiderail.fsm.automaton.arena import (
    BOTTOM,
    DEAD,
    FAILED,
    FINISHED,
    PENDING,
    START,
    Arena,
    Item,
    Memory,
    threads_of,
)
from guiderail.fsm.automaton.bounds import (
    allowance,
    begin_work,
    bounded_successor,
    end_work,
    is_spoilt,
)
from guiderail.fsm.automaton.captures import NO_CAPTURE, Capture
from guiderail.fsm.automaton.closure import close, is_lexeme, take_state
from guiderail.fsm.automaton.costs import INFINITE_COST
from guiderail.fsm.automaton.excluded import begin_set, end_set
from guiderail.fsm.automaton.finishing import state_cost
from guiderail.fsm.automaton.first_bytes import may_enter
from guiderail.fsm.automaton.loading import is_end_token
from guiderail.fsm.automaton.masks import mask_of, write_mask
from guiderail.fsm.automaton.program import FAIL, NO_WORDS, OP_TEXT, OP_TOKEN
from guiderail.fsm.automaton.stepping import (
    ACCEPTING,
    add_threads,
    feed_byte,
    step_thread,
    take_current,
    unfold_current,
)
from guiderail.fsm.lexicon.shared import Shared
from guiderail.fsm.lexicon.terms import NOTHING
from guiderail.fsm.native import Ints, kernel
from guiderail.fsm.native.tables import MISSING, Pair, find, intern_cells, put
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS, take_set
from guiderail.fsm.vocabulary.trie import NO_NODE, ROOT, child, is_special

# Results below PENDING.
BAD_ARGUMENT = -2
HAS_GROWN = -3  # only from START, where the caller can swap an automaton that is too large for a new one

STATES_PER_CHECK = 512
NARROWED = 1
_MANY_THREADS = 16  # from here on, looking a step up is cheaper than taking it


@kernel
def open_arena(
    arena: Arena,
    shared: Shared,
    end_tokens: bytes,
    spells_every_byte: int,
    passes_special: int,
    step_work: int,
) -> None:
    arena.step_work = step_work
    arena.shared, arena.checks_spelling, arena.next_check = shared, not spells_every_byte, STATES_PER_CHECK
    arena.end_tokens.load(end_tokens)
    for i in range(len(arena.end_tokens)):  # one that is also a byte's own token leaves that byte without one
        end = arena.end_tokens[i]
        arena.checks_spelling |= shared.forest.offsets[end + 1] - shared.forest.offsets[end] == 1
    end_set(arena.words, begin_set(arena.words, NO_WORDS))  # NO_WORDS
    arena.stacks.append(Pair(0, 0))  # BOTTOM
    arena.words.captures.all.append(Capture(NO_CAPTURE, 0, 0, NO_CAPTURE))
    arena.memories.append(Memory(0, NO_WORDS, 0))  # of no items
    arena.member_sets.append(0)  # NO_MEMBERS
    intern_cells(arena.member_set_interner, arena.member_sets)
    take_state(arena, 0, False)  # DEAD
    take_state(arena, 0, True)  # FINISHED
    if passes_special:
        for token in range(len(shared.forest.characters)):
            if is_special(shared.forest, token):
                shared.sets.tokens.append(token)
        arena.passed_tokens = take_set(shared.sets)


@kernel
def begin(arena: Arena, node: int) -> int:
    """The first state: START, or DEAD if no text is allowed, or FINISHED if only the empty one is."""
    if arena.info[node].distance == INFINITE_COST:
        return DEAD
    arena.items.append(Item(node, NO_CAPTURE, 0, BOTTOM))
    state = take_state(arena, 0, close(arena, arena.threads))
    return DEAD if arena.checks_spelling and state_cost(arena, state) == INFINITE_COST else state


@kernel
def next_state(arena: Arena, state: int, token: int) -> int:
    """The state after a token, or PENDING or FAILED."""
    if arena.states[state].last_token == token:
        return arena.states[state].last_successor
    if is_end_token(arena, token):
        return FINISHED if arena.states[state].is_accepting else DEAD
    if is_spoilt(arena):
        return FAILED
    has_many = arena.states[state].threads_end - arena.states[state].first_thread >= _MANY_THREADS
    after = find(arena.advanced, state, token, 0, 0) if has_many else MISSING
    if after != MISSING:
        return after
    after = bounded_successor(arena, state, token)
    if after == DEAD:
        if arena.passed_tokens != NO_TOKENS and state != FINISHED and is_special(arena.shared.forest, token):
            after = state
    elif after > DEAD and arena.checks_spelling and state_cost(arena, after) == INFINITE_COST:
        after = DEAD
    if after >= DEAD:
        arena.states[state].last_token, arena.states[state].last_successor = token, after
        if has_many:
            put(arena.advanced, state, token, 0, 0, after)
    return after


@kernel
def advance(arena: Arena, state: int, token: int, tells_growth: int) -> int:
    if not (0 <= state < len(arena.states) and 0 <= token < len(arena.shared.forest.characters)):
        return BAD_ARGUMENT
    if state == START and tells_growth and len(arena.states) > arena.next_check:
        return HAS_GROWN
    return next_state(arena, state, token)


@kernel
def postpone_check(arena: Arena) -> None:
    arena.next_check = len(arena.states) + STATES_PER_CHECK


@kernel
def fill(arena: Arena, state: int, out: Ints) -> int:
    """Write the state's mask and return 0 or NARROWED; or PENDING, FAILED or BAD_ARGUMENT."""
    if not 0 <= state < len(arena.states) or len(out) != arena.shared.sets.width:
        return BAD_ARGUMENT
    mask = mask_of(arena, state)
    if mask < 0:
        return mask
    write_mask(arena, mask, arena.states[state].is_accepting != 0, out)
    return NARROWED if arena.masks[mask].is_narrowed else 0


@kernel
def is_accepting(arena: Arena, state: int) -> bool:
    return 0 <= state < len(arena.states) and arena.states[state].is_accepting != 0


@kernel
def tokens_to_finish(arena: Arena, state: int) -> int:
    return state_cost(arena, state) if 0 <= state < len(arena.states) else INFINITE_COST


@kernel
def wanted(arena: Arena, text: Ints) -> tuple[int, int, int]:
    """The expansion that is PENDING: its lazy node, its capture, and the length of the captured text.

    As much of that text as fits is written into `text`, last byte first.
    """
    capture, length = arena.wanted_capture, 0
    while capture != NO_CAPTURE:
        capture, byte, _, _ = arena.words.captures.all[capture]
        if length < len(text):
            text[length] = byte
        length += 1
    return arena.wanted_node, arena.wanted_capture, length


@kernel
def supply(arena: Arena, node: int, capture: int, expansion: int) -> None:
    put(arena.expansions, node, capture, 0, 0, expansion)
    arena.wanted_node = FAIL


@kernel
def abandon(arena: Arena) -> None:
    arena.is_abandoned = 1


@kernel
def _only_byte(arena: Arena) -> int:
    """The one byte that the current threads take, or MISSING if they have a choice."""
    only = MISSING
    for i in range(len(arena.current)):
        thread = arena.current[i]
        operation = arena.code[thread.node].operation
        if operation == OP_TOKEN:
            return MISSING
        if operation == OP_TEXT:
            if only not in (MISSING, arena.words.texts[thread.head]):
                return MISSING
            only = arena.words.texts[thread.head]
        elif is_lexeme(operation):
            for byte in range(256):
                if byte != only and step_thread(arena, thread, byte).head != NOTHING:
                    if only != MISSING:
                        return MISSING
                    only = byte
    return only


@kernel
def _may_run_on(arena: Arena, text: Ints, state: int) -> bool:
    """Whether some token starts with all of `text` and goes on with a byte that the state may take."""
    forest, node = arena.shared.forest, ROOT
    for byte in text:
        node = child(forest, node, byte)
        if node == NO_NODE:
            return False
    return may_enter(arena, state, node)


@kernel
def _follow_forced(arena: Arena, state: int, text: Ints) -> tuple[int, int]:
    arena.current.clear()
    add_threads(arena, state)
    length, outcome = 0, DEAD
    while length < len(text) and outcome != ACCEPTING:
        if not unfold_current(arena):
            return PENDING, 0
        byte = _only_byte(arena)
        if byte == MISSING:
            break
        text[length] = byte
        length += 1
        outcome = feed_byte(arena, byte)
    if length == 0:
        return 0, 0
    end, safe = take_current(arena, outcome == ACCEPTING), 0
    while safe < length and not _may_run_on(arena, text[safe:length], end):
        safe += 1
    return length, safe


@kernel
def forced_text(arena: Arena, state: int, text: Ints) -> tuple[int, int]:
    """Write the bytes that must come next, as many as fit; none if that passes the bound on a step.

    Return their number, or PENDING; and how many are *safe*, in that no token which starts among them could
    run on past the forced text. If `"name":` is forced and `":"` is a token, only `"name` is safe.
    """
    if not START <= state < len(arena.states) or arena.states[state].is_accepting or is_spoilt(arena):
        return 0, 0
    begin_work(arena, allowance(arena))
    try:
        length, safe = _follow_forced(arena, state, text)
    except Exception:
        length, safe = FAILED, 0
    end_work(arena, length == FAILED)
    return 0 if length == FAILED else length, safe


@kernel
def forced_id(arena: Arena, state: int) -> int:
    """The token that all the state's threads ask for by its id, or MISSING."""
    if not START <= state < len(arena.states) or arena.states[state].is_accepting:
        return MISSING
    token = arena.threads[arena.states[state].first_thread].head
    for i in threads_of(arena, state):
        code = arena.code[arena.threads[i].node]
        if code.operation != OP_TOKEN or code.head != token or code.last_token != token:
            return MISSING
    return token


@kernel
def longest_token(shared: Shared, text: bytes) -> int:
    """The longest token that `text` starts with, or MISSING."""
    forest, node, token = shared.forest, ROOT, MISSING
    for i in range(len(text)):
        node = child(forest, node, text[i])
        if node == NO_NODE:
            break
        if forest.nodes[node].first_token < forest.nodes[node].own_end:
            token = forest.tokens[forest.nodes[node].first_token]
    return token


ENTRIES = (
    *(open_arena, begin, advance, postpone_check, fill, is_accepting, tokens_to_finish),
    *(wanted, supply, abandon, forced_text, forced_id, longest_token),
)
