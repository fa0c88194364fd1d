"""The few tokens for which a lexeme's excluded words can change the answer.

A thread with excluded words is masked as if it had none, so that it can use the reach that all machines
share. That may allow too much, but only in tokens that start by following one of the words. So the trie is
walked along the words alone, to list the tokens that may be wrong. searching.py then *rechecks* each of them
by stepping it through the whole state, which is always right.

A token is listed for one of three reasons. Take a key `[a-z]*` that excludes "id" and is followed by `"`:

- It completes a word and then leaves the lexeme, as `id"` and `id":` do. `idle` is allowed, and not listed.
- It leaves the lexeme no way to end but as a word. With at most two letters, `id` itself does.
- Under a token budget, it makes the ending longer than the reach says. After `id` the key needs one more
  letter, where the head alone could end at once.

The list below each trie node is remembered. After a word is added, only the path of that word is walked.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.automaton.arena import BOTTOM, Arena, Rechecks, Thread, Trail
from guiderail.fsm.automaton.captures import NO_CAPTURE
from guiderail.fsm.automaton.endings import shortest_ending
from guiderail.fsm.automaton.excluded import has_ended, step_words
from guiderail.fsm.automaton.first_bytes import first_byte, first_bytes
from guiderail.fsm.automaton.program import NO_WORDS
from guiderail.fsm.automaton.stepping import state_after, step_thread
from guiderail.fsm.lexicon.derivatives import step
from guiderail.fsm.lexicon.slices import ANY_BYTE
from guiderail.fsm.lexicon.terms import (
    NOTHING,
    REPEAT,
    UNBOUNDED,
    has_bit,
    is_nullable,
)
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, find, put
from guiderail.fsm.vocabulary.trie import add_all_tokens, add_own_tokens, byte_bit, children

# What a caller can ask for, from the cheapest to the fullest.
WRONG = 0  # the tokens that may be wrongly allowed
WRONG_AND_LENGTH = 1  # those, and a true `Rechecks.length`
COSTLIER = 2  # also the tokens that only make the ending longer

_BLANKS = sum(1 << byte for byte in b" \t\r\n")  # as `byte_bit`s


class _Walk(NamedTuple):
    """What stays the same throughout one walk."""

    node: int
    root: int
    followers: int  # the bytes that may follow the lexeme: a place in `Arena.byte_sets`, or ~the only one
    asked: int
    needs_follower: int  # whether a subtrie that lacks that only byte can be skipped


@kernel
def _followers(arena: Arena, state: int) -> int:
    only = first_byte(arena, state)
    return first_bytes(arena, state) if only == ANY_BYTE else ~only


@inline
def _may_follow(arena: Arena, followers: int, byte: int) -> bool:
    return byte == ~followers if followers < 0 else has_bit(arena.byte_sets, followers, byte)


@kernel
def _context(arena: Arena, walk: _Walk, units_left: int, subtrie: int) -> int:
    """A number for all that a list depends on besides its head, its words and its trie node."""
    flags, contexts = 2 * walk.needs_follower + (subtrie == walk.root), arena.recheck_contexts
    return put(contexts, units_left, walk.followers, walk.asked, flags, contexts.count)


@kernel
def _known(arena: Arena, walk: _Walk, thread: Thread, subtrie: int) -> int:
    """An index into `arena.rechecks`; or MISSING, and the subtrie is then the next to be walked."""
    context = _context(arena, walk, thread.units_left, subtrie)
    index = find(arena.recheck_ids, thread.head, thread.excluded, subtrie, context)
    if index == MISSING:
        first = len(arena.recheck_tokens)
        arena.trail.append(Trail(thread.head, thread.units_left, thread.excluded, subtrie, 0, first, 0))
    return index


@kernel
def _add_taken_tokens(arena: Arena, walk: _Walk, thread: Thread, below: int) -> None:
    """List the tokens of a child subtrie, less those that the thread would refuse even without its words."""
    forest, found = arena.shared.forest, arena.recheck_tokens
    bare = Thread(thread.node, thread.head, thread.units_left, NO_WORDS, NO_CAPTURE, BOTTOM)
    bare = step_thread(arena, bare, forest.labels[below])
    if bare.head == NOTHING:
        return
    add_own_tokens(forest, below, found)
    for further in children(forest, below):
        byte = forest.labels[further]
        may_leave = is_nullable(arena.shared.terms, bare.head) and _may_follow(arena, walk.followers, byte)
        if may_leave or step_thread(arena, bare, byte).head != NOTHING:
            add_all_tokens(forest, further, found)


@kernel
def _walk_children(arena: Arena, walk: _Walk) -> None:
    """Go on with the subtrie at the top of the trail, until it is done or a child must be walked first."""
    terms, forest, words, found = arena.shared.terms, arena.shared.forest, arena.words, arena.recheck_tokens
    top = len(arena.trail) - 1
    head, units_left, excluded, subtrie, next_child, first, length = arena.trail[top]
    thread = Thread(walk.node, head, units_left, excluded, NO_CAPTURE, BOTTOM)
    ends_as_word = subtrie != walk.root and has_ended(words, excluded) and is_nullable(terms, head)
    for number in range(next_child, forest.nodes[subtrie].children):
        below = forest.nodes[subtrie].first_child + number
        byte = forest.labels[below]
        if ends_as_word and _may_follow(arena, walk.followers, byte):
            add_all_tokens(forest, below, found)  # the first reason
        if walk.needs_follower and forest.bytes_below[below] & byte_bit(~walk.followers) == 0:
            continue
        if step_words(words, excluded, byte) == NO_WORDS or step(terms, head, byte) == NOTHING:
            continue  # off the words, or dead in any case: the reach is right
        after = step_thread(arena, thread, byte)
        if after.head == NOTHING:
            _add_taken_tokens(arena, walk, thread, below)  # the second
            continue
        if walk.asked == COSTLIER:
            add_own_tokens(forest, below, found)  # the third
        length = max(length, shortest_ending(arena, after.head, after.units_left, after.excluded)[0])
        if (
            after.excluded == excluded
            and walk.asked != COSTLIER
            and forest.bytes_below[below] & ~_BLANKS == 0
        ):
            continue  # only more whitespace, which brings no word nearer
        index = _known(arena, walk, after, below)
        if index == MISSING:
            arena.trail[top] = Trail(head, units_left, excluded, subtrie, number + 1, first, length)
            return
        found.extend(found, arena.rechecks[index].start, arena.rechecks[index].end)
        length = max(length, arena.rechecks[index].length)
    arena.rechecks.append(Rechecks(first, len(found), length))
    context = _context(arena, walk, units_left, subtrie)
    put(arena.recheck_ids, head, excluded, subtrie, context, len(arena.rechecks) - 1)
    arena.trail.pop()
    if top > 0:  # these tokens already lie within the parent's list
        head, units_left, excluded, subtrie, next_child, first, longest = arena.trail[top - 1]
        arena.trail[top - 1] = Trail(
            head, units_left, excluded, subtrie, next_child, first, max(longest, length)
        )


@kernel
def rechecks_of(arena: Arena, thread: Thread, subtrie: int, asked: int) -> Rechecks:
    """The tokens below a trie node that must be rechecked for this thread.

    An unbounded repeat can always grow past the words. So its only wrong tokens are those that leave it, and
    they hold the first byte of what follows. For a key that is the quote, which few subtries have.
    """
    followers, head = _followers(arena, state_after(arena, thread)), arena.shared.terms.all[thread.head]
    is_unbounded = head.kind == REPEAT and head.most == UNBOUNDED and thread.units_left == UNBOUNDED
    needs_follower = asked == WRONG and is_unbounded and 0 <= ~followers < ANY_BYTE
    walk = _Walk(thread.node, subtrie, followers, asked, int(needs_follower))
    index = _known(arena, walk, thread, subtrie)
    while len(arena.trail) > 0:
        _walk_children(arena, walk)
        arena.shared.work.steps += 8
    return arena.rechecks[len(arena.rechecks) - 1 if index == MISSING else index]
