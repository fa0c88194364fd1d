"""The few tokens for which a lexeme's excluded words can change the answer.

A thread with excluded words is masked as if it had none, so that it can use the reach that all machines
share. That may allow too much, but only in tokens that start by following one of the words. So the trie is
walked along the words alone, to list the tokens that may be wrong. masks.py then *rechecks* each of them by
stepping it through the whole state, which is always right.

A token is listed for one of three reasons. Take a key `[a-z]*` that excludes "id" and is followed by `"`:

- It completes a word and then leaves the lexeme, as `id"` and `id":` do. `idle` is allowed, and not listed.
- It leaves the lexeme no way to end but as a word. With at most two letters, `id` itself does.
- Under a token budget, it makes the ending longer than the reach says. After `id` the key needs one more
  letter, where the head alone could end at once.

The lists are cached for each thread and trie node.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena, Rechecks, Thread
from guiderail.fsm.automaton.closure import take_state
from guiderail.fsm.automaton.excluded import has_ended, shortest_ending, step_words
from guiderail.fsm.automaton.program import NO_WORDS
from guiderail.fsm.automaton.stepping import first_byte, may_take, state_after, step_thread
from guiderail.fsm.lexicon.derivatives import step
from guiderail.fsm.lexicon.reach import ANY_BYTE
from guiderail.fsm.lexicon.terms import NOTHING, REPEAT, UNBOUNDED, is_nullable
from guiderail.fsm.native import kernel
from guiderail.fsm.native.tables import MISSING, find, put
from guiderail.fsm.vocabulary.trie import add_all_tokens, add_own_tokens, byte_bit, children

# What a caller can ask for, from the cheapest to the fullest.
WRONG = 0  # the tokens that may be wrongly allowed
WRONG_AND_LENGTH = 1  # those, and a true `Rechecks.length`
COSTLIER = 2  # also the tokens that only make the ending longer

_ALL_BYTES = -1


@kernel
def _required_bytes(arena: Arena, thread: Thread, following: int) -> int:
    """A wrongly allowed token holds one of these bytes, given as `byte_bit`s.

    An unbounded repeat can always grow past the words. So its only wrong tokens are those that leave it, and
    they hold the first byte of what follows. For a key that is the quote, which few subtries have.
    """
    byte, head = first_byte(arena, following), arena.shared.terms.all[thread.head]
    is_unbounded = head.kind == REPEAT and head.most == UNBOUNDED and thread.units_left == UNBOUNDED
    return byte_bit(byte) if is_unbounded and byte < ANY_BYTE else _ALL_BYTES


@kernel
def _walk_words(arena: Arena, start: Thread, root: int, asked: int) -> Rechecks:
    terms, forest, words, found = arena.shared.terms, arena.shared.forest, arena.words, arena.recheck_tokens
    following, first, length = state_after(arena, start), len(found), 0
    required = _required_bytes(arena, start, following) if asked == WRONG else _ALL_BYTES
    arena.trail.append(start)
    arena.trail_subtries.append(root)
    while len(arena.trail) > 0:
        thread, subtrie = arena.trail.pop(), arena.trail_subtries.pop()
        ends_as_word = has_ended(words, thread.excluded) and is_nullable(terms, thread.head)
        for below in children(forest, subtrie):
            byte = forest.labels[below]
            if ends_as_word and subtrie != root and may_take(arena, following, byte):
                add_all_tokens(forest, below, found)  # the first reason
            if required != _ALL_BYTES and forest.bytes_below[below] & required == 0:
                continue
            if (
                step_words(words, thread.excluded, byte) == NO_WORDS
                or step(terms, thread.head, byte) == NOTHING
            ):
                continue  # off the words, or dead in any case: the reach is right
            after = step_thread(arena, thread, byte)
            if after.head == NOTHING:
                add_all_tokens(forest, below, found)  # the second
                continue
            if asked == COSTLIER:
                add_own_tokens(forest, below, found)  # the third
            length = max(
                length, shortest_ending(words, terms, after.head, after.units_left, after.excluded)[0]
            )
            arena.trail.append(after)
            arena.trail_subtries.append(below)
    return Rechecks(first, len(found), length)


@kernel
def rechecks_of(arena: Arena, thread: Thread, subtrie: int, asked: int) -> Rechecks:
    """The tokens below a trie node that must be rechecked for this thread."""
    arena.threads.append(thread)
    alone = take_state(arena, len(arena.threads) - 1, False)  # a number for the thread, to serve as a key
    index = find(arena.recheck_ids, alone, subtrie, asked, 0)
    if index == MISSING:
        arena.rechecks.append(_walk_words(arena, thread, subtrie, asked))
        index = put(arena.recheck_ids, alone, subtrie, asked, 0, len(arena.rechecks) - 1)
    return arena.rechecks[index]
