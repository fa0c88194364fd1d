"""Slices of the vocabulary, which let a wide lexeme take thousands of tokens without walking them.

A slice holds the tokens of one shape (a space and then letters, say) that no earlier slice holds. If a
term survives every text of that shape up to k characters, it takes all the slice's tokens up to that
length, and their row is ready-made. llguidance does this for JSON strings; here it is tried for any term.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.lexicon.derivatives import known_step, need_row, range_end, step
from guiderail.fsm.lexicon.terms import (
    EMPTY,
    NOTHING,
    UNBOUNDED,
    Pair,
    Terms,
    is_nullable,
    least_bytes,
    least_units,
)
from guiderail.fsm.native import Int32, Struct, UInt8, Vec, kernel
from guiderail.fsm.native.tables import MISSING, Map, clear, find, put
from guiderail.fsm.vocabulary.token_sets import TokenSets, take_set
from guiderail.fsm.vocabulary.trie import Forest, Tail, plant

_MOST_HEADS = 400  # past this, the proof costs more than the walk it would save


class Slice(Struct):
    lead: Int32  # the term for the first character of its tokens
    character: Int32  # and for each of the others
    wider: Int32  # bit i is set if slice i, a later one, has a shape that includes this one's
    root: Int32  # of its trie
    longest: Int32  # characters in its longest token


class Cover(NamedTuple):
    """What a term makes of a slice."""

    safe: int  # it takes every token of up to this many characters
    is_whole: int  # whether it takes no other, and no other leaves it
    units: int  # the most room that those need
    length: int  # the most bytes that it still needs after one of them


class Slices(Struct):
    all: Vec[Slice]
    rest: int  # the root of the trie of the tokens in no slice
    rows: Map  # (slice, most characters) -> token set
    # Lists of: whether some character kills the head, a count, and the heads after the other characters.
    successors: Vec[Int32]
    successor_lists: Map  # (head, character)
    covers: Vec[Cover]  # of the last head, per slice
    # Scratch.
    owners: Vec[UInt8]
    heads: Vec[Int32]
    levels: Map
    needs: Vec[Pair]  # per level: the fewest and the most units that its heads need
    pending: Vec[Pair]
    seen: Map


@kernel
def _has_shape(terms: Terms, forest: Forest, token: int, lead: int, character: int) -> bool:
    part = lead
    for position in range(forest.offsets[token], forest.offsets[token + 1]):
        part = step(terms, character if part == EMPTY else part, forest.text[position])
        if part == NOTHING:
            return False
    return part == EMPTY


@kernel
def cut_slices(slices: Slices, terms: Terms, forest: Forest) -> None:
    """Plant a trie for each slice, whose shapes are given, and one for the tokens that are left."""
    slices.owners.resize(len(forest.characters))
    slices.covers.resize(len(slices.all))
    for index in range(len(slices.all) + 1):
        is_rest, longest = index == len(slices.all), 0
        for token in range(len(forest.characters)):
            if slices.owners[token] or forest.offsets[token] == forest.offsets[token + 1]:
                continue
            if is_rest or _has_shape(
                terms, forest, token, slices.all[index].lead, slices.all[index].character
            ):
                slices.owners[token] = 1
                forest.tails.append(Tail(token, forest.offsets[token]))
                longest = max(longest, forest.characters[token])
        if is_rest:
            slices.rest = plant(forest)
        else:
            slices.all[index].root, slices.all[index].longest = plant(forest), longest


@kernel
def slice_tokens(slices: Slices, forest: Forest, sets: TokenSets, index: int, most: int) -> int:
    """The set of a slice's tokens of at most this many characters."""
    tokens = find(slices.rows, index, most, 0, 0)
    if tokens == MISSING:
        root = forest.nodes[slices.all[index].root]
        for i in range(root.first_token, root.end):
            if forest.characters[forest.tokens[i]] <= most:
                sets.tokens.append(forest.tokens[i])
        tokens = put(slices.rows, index, most, 0, 0, take_set(sets))
    return tokens


@kernel
def _successors(slices: Slices, terms: Terms, head: int, character: int) -> int:
    """Where the list of the heads that follow one whole character starts."""
    start = find(slices.successor_lists, head, character, 0, 0)
    if start != MISSING:
        return start
    found, pending, start = slices.successors, slices.pending, len(slices.successors)
    found.resize(start + 2)
    clear(slices.seen)
    pending.append(Pair(head, character))
    while len(pending) > 0:
        term, part = pending.pop()
        need_row(terms, term)
        need_row(terms, part)
        end = -1
        while end < 255:
            byte = end + 1
            next_term, next_part = known_step(terms, term, byte), known_step(terms, part, byte)
            end, count = range_end(terms, part, byte), slices.seen.count
            if next_part == NOTHING:
                continue
            end = min(end, range_end(terms, term, byte))
            if next_term == NOTHING:
                found[start] = 1
            elif put(slices.seen, next_term, next_part, 0, 0, count) != count:
                continue
            elif next_part == EMPTY:
                found.append(next_term)
            else:
                pending.append(Pair(next_term, next_part))
    found[start + 1] = len(found) - start - 2
    return put(slices.successor_lists, head, character, 0, 0, start)


@kernel
def _add_level(slices: Slices, terms: Terms, first: int, character: int) -> tuple[bool, int]:
    """Append the new heads that follow those from `first` on.

    Return whether some character killed one, and the lowest level that one led back to, or UNBOUNDED.
    """
    heads, level, dies, lowest = slices.heads, len(slices.needs), False, UNBOUNDED
    for i in range(first, len(heads)):
        start = _successors(slices, terms, heads[i], character)
        dies |= slices.successors[start] != 0
        for j in range(start + 2, start + 2 + slices.successors[start + 1]):
            count = slices.levels.count
            found = put(slices.levels, slices.successors[j], 0, 0, 0, level)
            if slices.levels.count > count:
                heads.append(slices.successors[j])
            elif found < level:
                lowest = min(lowest, found)
    return dies, lowest


@kernel
def _cover(slices: Slices, terms: Terms, index: int, head: int, room: int, longest: int) -> Cover:
    """Search the heads that the slice's shape leads to, a character per level, until one dies.

    Each head is expanded once. So after a loop back to some level, the heads of that level and of all
    later ones are taken to be possible at any length.
    """
    heads, needs, character = slices.heads, slices.needs, slices.all[index].lead
    heads.clear()
    heads.append(head)
    needs.clear()
    clear(slices.levels)
    done, recurring, units, length, fewest, most = 0, UNBOUNDED, 0, 0, 0, 0
    may_leave = is_uncounted = False
    for safe in range(longest):
        first_new = len(heads)
        if first_new > _MOST_HEADS:
            return Cover(safe, 0, units, length)
        if done < first_new:
            dies, lowest = _add_level(slices, terms, done, character)
            recurring = min(recurring, lowest)
            if dies:
                is_end = len(heads) == first_new and recurring == UNBOUNDED and not may_leave
                return Cover(safe, int(is_end), units, length)
            fewest, most = UNBOUNDED, 0
            for i in range(first_new, len(heads)):
                fewest, most = (
                    min(fewest, least_units(terms, heads[i])),
                    max(most, least_units(terms, heads[i])),
                )
            needs.append(Pair(fewest, most))
            for level in range(min(recurring, len(needs)), len(needs)):
                fewest, most = min(fewest, needs[level].first), max(most, needs[level].second)
            for i in range(done, first_new):
                is_uncounted |= terms.all[heads[i]].begins_unit == 0
        if safe + 1 + most > room:  # a character is at most one unit
            return Cover(
                safe, int(safe + 1 + fewest > room and not is_uncounted and not may_leave), units, length
            )
        for i in range(first_new, len(heads)):
            length = max(length, least_bytes(terms, heads[i]))
            may_leave |= is_nullable(terms, heads[i])
        units, done, character = max(units, safe + 1 + most), first_new, slices.all[index].character
    return Cover(longest, 1, units, length)


@kernel
def cover_slices(slices: Slices, terms: Terms, head: int, room: int) -> bool:
    """Fill in `slices.covers`, and say whether the head takes enough for them to be of use."""
    is_wide = False
    for index in range(len(slices.all) - 1, -1, -1):
        wider, longest = slices.all[index].wider, slices.all[index].longest
        covered = Cover(0, 0, 0, 0)
        for other in range(index + 1, len(slices.all)):
            known = slices.covers[other]
            is_followed_far_enough = known.safe >= longest or known.safe < slices.all[other].longest
            if wider >> other & 1 and known.is_whole and is_followed_far_enough:
                covered = Cover(min(known.safe, longest), 1, known.units, known.length)
        if not covered.is_whole:
            covered = _cover(slices, terms, index, head, room, longest)
        slices.covers[index] = covered
        is_wide |= covered.safe > 1
    return is_wide
