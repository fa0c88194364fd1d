"""Slices of the vocabulary, which let a wide lexeme take thousands of tokens without walking them.

A slice holds the tokens made of one alphabet's characters (lower-case letters, say) that no earlier
slice holds. If a term survives every text of up to k such characters, it takes all the slice's tokens up
to that length, and their row is ready-made. llguidance does this for JSON strings; here it is tried for
any term.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.derivatives import known_step, need_row, range_end, step
from guiderail.fsm.native import Int32, Struct, UInt8, Vec, kernel
from guiderail.fsm.native.tables import MISSING, Map, clear, find, put
from guiderail.fsm.terms import EMPTY, NOTHING, Pair, Terms, is_nullable, least_bytes, least_units
from guiderail.fsm.token_sets import TokenSets, take_set
from guiderail.fsm.trie import Forest, Tail, plant

_MOST_HEADS = 96  # past this, the proof costs more than the walk it would save


class Slice(NamedTuple):
    character: int  # the term for one character of its alphabet
    root: int  # of its trie
    longest: int  # characters in its longest token


class Cover(NamedTuple):
    """What a term makes of a slice."""

    safe: int  # it takes every token of up to this many characters
    is_whole: int  # whether it takes no other, and no other leaves it
    units: int  # the most that it still needs after a token that it takes
    length: int  # likewise, in bytes


class Slices(Struct):
    all: Vec[Slice]
    rest: int  # the root of the trie of the tokens in no slice
    rows: Map  # (slice, most characters) -> token set
    # Scratch.
    owners: Vec[UInt8]
    heads: Vec[Int32]
    depths: Map
    pending: Vec[Pair]


@kernel
def _is_made_of(terms: Terms, forest: Forest, token: int, character: int) -> bool:
    part = character
    for position in range(forest.offsets[token], forest.offsets[token + 1]):
        part = step(terms, part, forest.text[position])
        if part == NOTHING:
            return False
        if part == EMPTY:
            part = character
    return part == character


@kernel
def cut_slice(slices: Slices, terms: Terms, forest: Forest, character: int) -> None:
    """Make the next slice or, with NOTHING, plant the tokens that are left."""
    slices.owners.resize(len(forest.characters))
    longest = 0
    for token in range(len(forest.characters)):
        if slices.owners[token] or forest.offsets[token] == forest.offsets[token + 1]:
            continue
        if character == NOTHING or _is_made_of(terms, forest, token, character):
            slices.owners[token] = 1
            forest.tails.append(Tail(token, forest.offsets[token]))
            longest = max(longest, forest.characters[token])
    if character == NOTHING:
        slices.rest = plant(forest)
    elif longest > 0:
        slices.all.append(Slice(character, plant(forest), longest))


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
def _after_one_character(slices: Slices, terms: Terms, head: int, character: int, depth: int) -> tuple[bool, bool]:
    """Add a head's successors to `slices.heads`. Did some character kill it, and did one lead back?"""
    pending, dies, loops = slices.pending, False, False
    pending.append(Pair(head, character))
    while len(pending) > 0:
        term, part = pending.pop()
        need_row(terms, term)
        need_row(terms, part)
        byte = 0
        while byte < 256:
            next_term, next_part = known_step(terms, term, byte), known_step(terms, part, byte)
            byte = range_end(terms, part, byte) + 1 if next_part == NOTHING else _next_range(terms, term, part, byte)
            if next_part == NOTHING:
                continue
            if next_term == NOTHING:
                dies = True
                continue
            count = slices.depths.count
            loops |= put(slices.depths, next_term, next_part, 0, 0, depth) != depth
            if slices.depths.count == count:
                continue
            if next_part == EMPTY:
                slices.heads.append(next_term)
            else:
                pending.append(Pair(next_term, next_part))
    return dies, loops


@kernel
def _next_range(terms: Terms, first: int, second: int, byte: int) -> int:
    return min(range_end(terms, first, byte), range_end(terms, second, byte)) + 1


@kernel
def cover(slices: Slices, terms: Terms, index: int, head: int, room: int) -> Cover:
    """Search the heads that the slice's characters lead to, breadth first, until one dies."""
    character, _, longest = slices.all[index]
    heads = slices.heads
    heads.clear()
    heads.append(head)
    clear(slices.depths)
    safe, done, units, length, fewest_units = 0, 0, 0, 0, room
    may_loop = may_leave = is_uncounted = ends_at_once = False
    while safe < longest and len(heads) < _MOST_HEADS:
        level, dies = len(heads), False
        for i in range(done, level):
            some_die, some_loop = _after_one_character(slices, terms, heads[i], character, safe)
            dies, may_loop = dies | some_die, may_loop | some_loop
            is_uncounted |= terms.all[heads[i]].begins_unit == 0
        if dies:
            ends_at_once = len(heads) == level and not may_loop
            break
        for i in range(level, len(heads)):
            units = max(units, least_units(terms, heads[i]))
            fewest_units = min(fewest_units, least_units(terms, heads[i]))
            length = max(length, least_bytes(terms, heads[i]))
            may_leave |= is_nullable(terms, heads[i])
        safe, done = (longest if len(heads) == level else safe + 1), level
    if room - units < safe:  # a character is at most one unit
        safe, ends_at_once = max(room - units, 0), units == fewest_units and not is_uncounted
    return Cover(safe, 1 if safe == longest or (ends_at_once and not may_leave) else 0, units, length)
