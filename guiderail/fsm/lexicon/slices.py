"""Slices of the vocabulary, which let a permissive lexeme take thousands of tokens without walking them.

A slice has a *pattern*: one `lead` character and then any number of another kind, such as a space and then
lower-case letters. It holds the tokens that match this pattern and no earlier slice's.

If a head survives every text of the pattern of up to k characters, it takes every token of the slice of up
to k characters, and the set of those is made once for all heads. Proving that takes a search over a few
heads, where a walk would visit each of the slice's trie nodes. What is proved is the slice's *cover*.

Take the head `[a-z]{0,5}"`, and the slice of lower-case words:

    characters   1            2            ...  5    6
    heads        [a-z]{0,4}"  [a-z]{0,3}"  ...  "    none: every letter kills the head

So it takes the words of up to 5 letters. Every longer word dies, and none runs past the head's end, so this
cover is *exact* and the slice needs no walk. For `[a-z]{0,5}x*"` some sixth letters survive. The cover is
again 5 but not exact, and only the subtries that hold longer words are walked.

The heads of `.{0,20}\\. .{10,200}` are too many to search, since each full stop adds a member to their union.
But a token survives a union if it survives one member. So a second, *thin* search keeps one member of each.

llguidance slices the vocabulary like this for JSON strings; here it is tried for any term.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.lexicon.counts import longest_rest, roomiest_member
from guiderail.fsm.lexicon.derivatives import known_step, need_derivatives, range_end, step
from guiderail.fsm.lexicon.terms import (
    EMPTY,
    NOTHING,
    UNBOUNDED,
    Terms,
    is_nullable,
    least_bytes,
    least_units,
)
from guiderail.fsm.native import Int32, Struct, UInt8, Vec, kernel
from guiderail.fsm.native.tables import MISSING, Map, Pair, clear, find, insert, put
from guiderail.fsm.vocabulary.token_sets import TokenSets, take_set
from guiderail.fsm.vocabulary.trie import Forest, Tail, build_trie, is_special

# A *follower* is the only byte that can come after a lexeme, or one of these. A token that runs past the
# lexeme's end with another byte could never match.
ANY_BYTE = 256
NO_BYTE = 257
OTHER_BYTE = 258  # any but those after which the lexeme could end again

# Past these, a proof costs more than the walk it would save.
_MOST_HEADS = 400
_MOST_LOOKUPS = 1500  # once a level has more than _FEW_HEADS; a walk would make a narrow level's terms too
_FEW_HEADS = 3


class Slice(Struct):
    lead: Int32  # the term for the first character of its tokens
    character: Int32  # and for each of the others
    wider: Int32  # bit i is set if slice i comes later and its pattern includes this one's
    root: Int32  # of its trie
    longest: Int32  # characters in its longest token


class Cover(NamedTuple):
    """What is proved about one head and one slice."""

    safe: int  # the head takes every token of up to this many characters
    is_exact: int  # whether every longer token dies in the head, with no part of it running past the end
    units: int  # with this many units left, a length limit rules out none of the safe tokens
    length: int  # no safe token leaves a head whose shortest text has more bytes


class Slices(Struct):
    all: Vec[Slice]
    rest: int  # the root of the trie of the tokens in no slice
    token_sets: Map  # (slice, most characters) -> token set
    # Each list has: whether some character kills the head, a count, and the heads after the others.
    successors: Vec[Int32]
    successor_lists: Map  # (head, character) -> a place in `successors`
    covers: Vec[Cover]  # the result of `cover_slices`, per slice
    # Scratch.
    is_sliced: Vec[UInt8]  # per token
    heads: Vec[Int32]  # level by level: level n has those first reached after n + 1 characters
    levels: Map  # head -> level
    needs: Vec[Pair]  # per level: the fewest and the most units that one of its heads needs to end
    pending: Vec[Pair]  # (a head, the rest of a character)
    seen: Map
    is_thin: int  # whether the search keeps one member of each head
    gave_up: int  # whether it stopped because the heads were too many


@kernel
def _matches(terms: Terms, forest: Forest, token: int, pattern: Slice) -> bool:
    part = pattern.lead
    for position in range(forest.offsets[token], forest.offsets[token + 1]):
        part = step(terms, pattern.character if part == EMPTY else part, forest.text[position])
        if part == NOTHING:
            return False
    return part == EMPTY


@kernel
def cut_slices(slices: Slices, terms: Terms, forest: Forest) -> None:
    """Build a trie for each slice, whose pattern is already set, and one for the tokens that are left."""
    slices.is_sliced.resize(len(forest.characters))
    slices.covers.resize(len(slices.all))
    for index in range(len(slices.all) + 1):
        is_rest, longest = index == len(slices.all), 0
        for token in range(len(forest.characters)):
            if slices.is_sliced[token] or is_special(forest, token):
                continue
            if is_rest or _matches(terms, forest, token, slices.all[index]):
                slices.is_sliced[token] = 1
                forest.tails.append(Tail(token, forest.offsets[token]))
                longest = max(longest, forest.characters[token])
        if is_rest:
            slices.rest = build_trie(forest)
        else:
            slices.all[index].root, slices.all[index].longest = build_trie(forest), longest


@kernel
def slice_tokens(slices: Slices, forest: Forest, sets: TokenSets, index: int, most: int) -> int:
    """The set of a slice's tokens of at most this many characters."""
    tokens = find(slices.token_sets, index, most, 0, 0)
    if tokens == MISSING:
        root = forest.nodes[slices.all[index].root]
        for i in range(root.first_token, root.end):
            if forest.characters[forest.tokens[i]] <= most:
                sets.tokens.append(forest.tokens[i])
        tokens = put(slices.token_sets, index, most, 0, 0, take_set(sets))
    return tokens


@kernel
def _successors(slices: Slices, terms: Terms, head: int, character: int) -> int:
    """Step a head over every spelling of `character`, and return the place of the list of results."""
    start = find(slices.successor_lists, head, character, 0, 0)
    if start != MISSING:
        return start
    found, pending, start = slices.successors, slices.pending, len(slices.successors)
    found.resize(start + 2)
    clear(slices.seen)
    pending.append(Pair(head, character))
    while len(pending) > 0:
        term, part = pending.pop()
        need_derivatives(terms, term)
        need_derivatives(terms, part)
        end = -1
        while end < 255:
            byte = end + 1
            next_term, next_part = known_step(terms, term, byte), known_step(terms, part, byte)
            end = range_end(terms, part, byte)
            if next_part == NOTHING:
                continue
            end = min(end, range_end(terms, term, byte))
            if next_term == NOTHING:
                found[start] = 1
            elif not insert(slices.seen, next_term, next_part, 0):
                continue
            elif next_part == EMPTY:
                found.append(next_term)
            else:
                pending.append(Pair(next_term, next_part))
    found[start + 1] = len(found) - start - 2
    return put(slices.successor_lists, head, character, 0, 0, start)


@kernel
def _add_level(slices: Slices, terms: Terms, first: int, character: int) -> tuple[bool, int]:
    """Step `heads[first:]` over one character, and append the results that are new as the next level.

    Return whether some character killed a head, and the lowest level that one led back to, or UNBOUNDED.
    """
    heads, level, dies, lowest = slices.heads, len(slices.needs), False, UNBOUNDED
    for i in range(first, len(heads)):
        start = _successors(slices, terms, heads[i], character)
        dies |= slices.successors[start] != 0
        for j in range(start + 2, start + 2 + slices.successors[start + 1]):
            count, after = slices.levels.count, slices.successors[j]
            after = roomiest_member(terms, after) if slices.is_thin else after
            found = put(slices.levels, after, 0, 0, 0, level)
            if slices.levels.count > count:
                heads.append(after)
            elif found < level:
                lowest = min(lowest, found)
    return dies, lowest


@kernel
def _cover(
    slices: Slices, terms: Terms, index: int, head: int, units_left: int, longest: int, follower: int
) -> Cover:
    """Search breadth first through the heads that a slice's pattern leads to, until a character kills one.

    Each head is expanded once. So once a head leads back to some level, the search no longer knows at which
    lengths the heads from that level on occur, and assumes that they occur at all of them.
    """
    heads, needs, character = slices.heads, slices.needs, slices.all[index].lead
    heads.clear()
    heads.append(head)
    needs.clear()
    clear(slices.levels)
    expanded, loop_level, units, length = 0, UNBOUNDED, 0, 0
    last_lookup = terms.lookups + _MOST_LOOKUPS
    fewest = most = 0  # units that a head may need to end, after this many characters
    is_byte = follower < 256
    may_follow = (
        step(terms, slices.all[index].character, follower) != NOTHING if is_byte else follower != NO_BYTE
    )
    may_end = False  # whether some head so far is nullable, so that a token could run past its end
    is_uncounted = False  # whether some character so far took no unit
    for safe in range(longest):
        first_new = len(heads)
        if first_new > _MOST_HEADS or (first_new - expanded > _FEW_HEADS and terms.lookups > last_lookup):
            slices.gave_up = 1
            return Cover(safe, 0, units, length)
        if expanded < first_new:
            dies, lowest = _add_level(slices, terms, expanded, character)
            loop_level = min(loop_level, lowest)
            if dies:
                all_die = len(heads) == first_new and loop_level == UNBOUNDED
                return Cover(safe, int(all_die and not may_end), units, length)
            fewest, most = UNBOUNDED, 0
            for i in range(first_new, len(heads)):
                need = least_units(terms, heads[i])
                fewest, most = min(fewest, need), max(most, need)
            needs.append(Pair(fewest, most))
            for level in range(min(loop_level, len(needs)), len(needs)):
                level_fewest, level_most = needs[level]
                fewest, most = min(fewest, level_fewest), max(most, level_most)
            for i in range(expanded, first_new):
                is_uncounted |= terms.all[heads[i]].begins_unit == 0
        if safe + 1 + most > units_left:  # one more character, at a unit each, might not fit the limit
            none_fits = safe + 1 + fewest > units_left and not is_uncounted
            return Cover(safe, int(none_fits and not may_end), units, length)
        for i in range(first_new, len(heads)):
            length = max(length, least_bytes(terms, heads[i]))
            may_end |= may_follow and is_nullable(terms, heads[i])
        units, expanded, character = max(units, safe + 1 + most), first_new, slices.all[index].character
    return Cover(longest, 1, units, length)


@kernel
def _best_cover(
    slices: Slices, terms: Terms, index: int, head: int, units_left: int, longest: int, follower: int
) -> Cover:
    """A thin search shows which tokens survive, but not which die, nor what the dropped members leave."""
    slices.is_thin = slices.gave_up = 0
    whole = _cover(slices, terms, index, head, units_left, longest, follower)
    length = longest_rest(terms, head) if slices.gave_up else UNBOUNDED
    if length == UNBOUNDED:
        return whole
    slices.is_thin = 1
    thin = _cover(slices, terms, index, head, units_left, longest, follower)
    return (
        Cover(thin.safe, int(thin.safe == longest), thin.units, length) if thin.safe > whole.safe else whole
    )


@kernel
def cover_slices(
    slices: Slices, terms: Terms, head: int, units_left: int, most_characters: int, follower: int
) -> bool:
    """Fill in `slices.covers`, and say whether the head takes enough for them to be of use.

    The widest slices go first, since an exact cover of one also holds for the narrower slices. That fails
    only if its search stopped at its own longest token, and the narrower slice has longer ones.

    Tokens of more than `most_characters` are not asked about.
    """
    is_useful = False
    for index in range(len(slices.all) - 1, -1, -1):
        wider, longest = slices.all[index].wider, min(slices.all[index].longest, most_characters)
        covered = Cover(0, 0, 0, 0)
        for other in range(index + 1, len(slices.all)):
            known = slices.covers[other]
            went_far_enough = known.safe >= longest or known.safe < slices.all[other].longest
            if wider >> other & 1 and known.is_exact and went_far_enough:
                covered = Cover(min(known.safe, longest), 1, known.units, known.length)
        if not covered.is_exact:
            covered = _best_cover(slices, terms, index, head, units_left, longest, follower)
        slices.covers[index] = covered
        is_useful |= covered.safe > 1
    return is_useful
