"""The few tokens whose verdict a lexeme's barred words can change.

A thread with barred words is masked as if it had none, from the shared reach. Here the trie is walked
along the words alone, for the tokens that this may have got wrong. They are then tried one by one.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena, Thread
from guiderail.fsm.automaton.closure import enter, take_state
from guiderail.fsm.automaton.program import NO_WORDS, OP_LAZY, OP_TEXT, OP_TOKEN
from guiderail.fsm.automaton.stepping import first_byte, item_after, step_lexeme
from guiderail.fsm.automaton.words import has_ended, step_words, way_past
from guiderail.fsm.lexicon.derivatives import step
from guiderail.fsm.lexicon.reach import ANY_BYTE
from guiderail.fsm.lexicon.terms import NOTHING, REPEAT, UNBOUNDED, is_nullable
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, find, put
from guiderail.fsm.vocabulary.trie import byte_bit

# A list in `Arena.doubts`: these two cells, then the tokens.
DOUBT_COUNT = 0
DOUBT_LENGTH = 1  # no token along the words leaves more bytes than this to the lexeme's end
DOUBT_HEADER = 2

# What is asked for.
WRONG = 0  # the tokens that may be wrongly allowed
WRONG_AND_LENGTH = 1  # and DOUBT_LENGTH
COSTLIER = 2  # also the tokens that only make the lexeme's end costlier


@kernel
def may_take(arena: Arena, state: int, byte: int) -> bool:
    """False only if the state surely cannot go on with this byte."""
    for i in range(arena.states[state].first_thread, arena.states[state].threads_end):
        node, head, _, _, _, _ = arena.threads[i]
        operation = arena.code[node].operation
        if operation == OP_TEXT:
            if arena.words.texts[head] == byte:
                return True
        elif operation == OP_LAZY or (
            operation != OP_TOKEN and step(arena.shared.terms, head, byte) != NOTHING
        ):
            return True
    return False


@inline
def _doubt(arena: Arena, first: int, end: int) -> None:
    for i in range(first, end):
        arena.doubts.append(arena.shared.forest.tokens[i])


@kernel
def _telling_bytes(arena: Arena, thread: Thread, following: int) -> int:
    """As `byte_bit`s, bytes of which a token must have one to be wrongly allowed.

    An endless loop can always get past the words, so it errs only by leaving with what follows.
    """
    byte, head = first_byte(arena, following), arena.shared.terms.all[thread.head]
    is_endless = head.kind == REPEAT and head.most == UNBOUNDED and thread.room == UNBOUNDED
    return byte_bit(byte) if is_endless and byte < ANY_BYTE else -1


@kernel
def _walk_words(arena: Arena, start: Thread, root: int, asked: int) -> int:
    terms, nodes, labels = arena.shared.terms, arena.shared.forest.nodes, arena.shared.forest.labels
    following = enter(arena, item_after(arena, start, False))
    trail, length = arena.trail, 0
    telling = _telling_bytes(arena, start, following) if asked == WRONG else -1
    # On the trail, a thread's register holds its trie node.
    trail.append(Thread(start.node, start.head, start.room, start.barred, root, start.stack))
    while len(trail) > 0:
        thread = trail.pop()
        node = thread.register
        is_false_exit = (
            node != root and has_ended(arena.words, thread.barred) and is_nullable(terms, thread.head)
        )
        for below in range(nodes[node].first_child, nodes[node].first_child + nodes[node].children):
            byte = labels[below]
            if is_false_exit and may_take(arena, following, byte):
                _doubt(arena, nodes[below].first_token, nodes[below].end)
            if telling != -1 and arena.shared.forest.below[below] & telling == 0:
                continue
            if (
                step_words(arena.words, thread.barred, byte) == NO_WORDS
                or step(terms, thread.head, byte) == NOTHING
            ):
                continue
            _, head, room, barred, _, stack = step_lexeme(arena, thread, byte)
            if head == NOTHING:
                _doubt(arena, nodes[below].first_token, nodes[below].end)
                continue
            if asked == COSTLIER:
                _doubt(arena, nodes[below].first_token, nodes[below].own_end)
            length = max(length, way_past(arena.words, terms, head, room, barred)[0])
            trail.append(Thread(start.node, head, room, barred, below, stack))
    return length


@kernel
def doubts_of(arena: Arena, thread: Thread, node: int, asked: int) -> int:
    """The list of doubtful tokens below a node."""
    first = len(arena.threads)
    arena.threads.append(thread)
    alone = take_state(arena, first, False)
    place = find(arena.doubt_lists, alone, node, asked, 0)
    if place == MISSING:
        place = len(arena.doubts)
        arena.doubts.resize(place + DOUBT_HEADER)
        length = _walk_words(arena, thread, node, asked)
        arena.doubts[place + DOUBT_COUNT] = len(arena.doubts) - place - DOUBT_HEADER
        arena.doubts[place + DOUBT_LENGTH] = length
        put(arena.doubt_lists, alone, node, asked, 0, place)
    return place
