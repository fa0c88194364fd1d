"""How far the tokens below a trie node get in a lexeme: the work that all machines share.

A *head* is what is left of a lexeme. Its *reach* from a node is the set of tokens that stay inside it,
and its *exits*: trie nodes for what remains of the tokens that run past its end. A mask is made of
reaches alone, so a new constraint walks no vocabulary if its lexemes have been seen before.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.lexicon.derivatives import known_step, need_row
from guiderail.fsm.lexicon.slices import Slices, cover_slices, cut_slices, slice_tokens
from guiderail.fsm.lexicon.terms import (
    NOTHING,
    UNBOUNDED,
    Pair,
    Terms,
    blur,
    is_nullable,
    least_bytes,
    least_units,
)
from guiderail.fsm.native import Int32, Struct, UInt8, Vec, inline, kernel, without_gil
from guiderail.fsm.native.tables import MISSING, Map, Runs, clear, find, intern, put
from guiderail.fsm.vocabulary.token_sets import TokenSets, take_set
from guiderail.fsm.vocabulary.trie import NO_NODE, ROOT, Forest, Tail, child, plant

_MOST_COPIED = 1024  # where more tokens than this leave a head at one node, that node itself is an exit

# What can follow a lexeme: one byte, or one of these. Remainders that start otherwise are not kept.
ANY_BYTE = 256
NO_BYTE = 257


class Reach(Struct):
    tokens: Int32  # a token set
    first_exit: Int32  # in `Shared.exits`
    exits_end: Int32
    units: Int32  # with room for this many, the limit on units changes nothing
    length: Int32  # no token leaves a head whose cheapest text has more bytes
    first_group: Int32  # in `Shared.groups`, or MISSING until they are needed
    groups_end: Int32


class _Visit(NamedTuple):
    node: int
    head: int
    room: int
    ends: int  # the last of `Shared.ends` that lies on the way here, or MISSING


class Shared(Struct):
    """All that a lexicon holds."""

    terms: Terms
    forest: Forest
    alphabet: Vec[UInt8]  # per byte: whether any token has it
    longest_token: int  # in bytes
    sets: TokenSets
    slices: Slices
    reaches: Vec[Reach]
    reach_ids: Map  # (head, node, room, what follows)
    exits: Vec[Int32]
    groups: Vec[Pair]  # (a head, the set of tokens that lead to it)
    remainders: Vec[Tail]  # the content of each trie of remainders, so that equal ones are one trie
    remainder_runs: Runs
    remainder_roots: Vec[Int32]
    nodes_walked: int  # trie nodes tried so far, as a measure of work
    # Scratch.
    visits: Vec[_Visit]
    ends: Vec[Pair]  # (a depth at which the head could end, the previous such entry)
    alive: Vec[Pair]  # (a node with tokens of its own, the head there)
    links: Vec[Int32]
    group_ids: Map


@without_gil
def start_shared(shared: Shared, text: bytes, offsets: bytes, slices: bytes) -> None:
    """Plant the vocabulary and its slices."""
    forest = shared.forest
    forest.text.load(text)
    forest.offsets.load(offsets)
    shared.alphabet.resize(256)
    for token in range(len(forest.offsets) - 1):
        count = 0
        for position in range(forest.offsets[token], forest.offsets[token + 1]):
            shared.alphabet[forest.text[position]] = 1
            count += forest.text[position] & 0xC0 != 0x80
        forest.characters.append(max(count, 1))
        if forest.offsets[token] < forest.offsets[token + 1]:
            forest.tails.append(Tail(token, forest.offsets[token]))
    plant(forest)
    shared.longest_token = forest.nodes[len(forest.nodes) - 1].depth
    shared.sets.width = (len(forest.characters) + 31) // 32
    take_set(shared.sets)  # NO_TOKENS
    shared.slices.all.load(slices)
    cut_slices(shared.slices, shared.terms, forest)


@inline
def _may_follow(shared: Shared, node: int, follower: int) -> bool:
    return follower == ANY_BYTE or (follower != NO_BYTE and child(shared.forest, node, follower) != NO_NODE)


@kernel
def _is_crowded_exit(shared: Shared, node: int, head: int) -> bool:
    nodes, leaving = shared.forest.nodes, 0
    if nodes[node].end - nodes[node].first_token <= _MOST_COPIED:
        return False
    for below in range(nodes[node].first_child, nodes[node].first_child + nodes[node].children):
        if known_step(shared.terms, head, shared.forest.labels[below]) == NOTHING:
            leaving += nodes[below].end - nodes[below].first_token
    return leaving > _MOST_COPIED


@kernel
def _note_remainders(shared: Shared, node: int, ends: int, follower: int) -> None:
    """The tokens below this node have died: keep what is left of each from every end on the way."""
    forest = shared.forest
    while ends != MISSING:
        depth, ends = shared.ends[ends]
        for i in range(forest.nodes[node].first_token, forest.nodes[node].end):
            token = forest.tokens[i]
            start = forest.offsets[token + 1] - forest.lengths[i] + depth
            if follower in (ANY_BYTE, forest.text[start]):
                shared.remainders.append(Tail(token, start))


@kernel
def _walk(shared: Shared, start: int, head: int, room: int, skipped: int, follower: int) -> int:
    """Add to `alive`, `exits` and `remainders`, and return the most room that any token needed.

    Subtrees in which no token has more than `skipped` characters are left out.
    """
    terms, nodes, labels, visits = shared.terms, shared.forest.nodes, shared.forest.labels, shared.visits
    tightest = room
    visits.append(_Visit(start, head, room, MISSING))
    while len(visits) > 0:
        node, head, left, ends = visits.pop()
        need_row(terms, head)
        if node != start and is_nullable(terms, head) and _may_follow(shared, node, follower):
            if _is_crowded_exit(shared, node, head):
                shared.exits.append(node)
            else:
                shared.ends.append(Pair(nodes[node].depth, ends))
                ends = len(shared.ends) - 1
        left -= terms.all[head].begins_unit
        shared.nodes_walked += nodes[node].children
        for below in range(nodes[node].first_child, nodes[node].first_child + nodes[node].children):
            after = known_step(terms, head, labels[below])
            if after == NOTHING or least_units(terms, after) > left:
                if ends != MISSING:
                    _note_remainders(shared, below, ends, follower)
            elif nodes[below].longest > skipped:
                tightest = min(tightest, left - least_units(terms, after))
                if nodes[below].own_end > nodes[below].first_token:
                    shared.alive.append(Pair(below, after))
                if nodes[below].children > 0:
                    visits.append(_Visit(below, after, left, ends))
    shared.ends.clear()
    return room - tightest


@kernel
def _walk_slices(shared: Shared, head: int, room: int, follower: int) -> tuple[int, int]:
    """Like a walk from the root. Return the most room needed, and the longest way out of a whole slice."""
    slices, units, length = shared.slices, 0, 0
    shared.links.clear()
    for index in range(len(slices.all)):
        covered = slices.covers[index]
        if covered.safe > 0:
            shared.links.append(slice_tokens(slices, shared.forest, shared.sets, index, covered.safe))
            units, length = max(units, covered.units), max(length, covered.length)
        if not covered.is_whole:
            units = max(units, _walk(shared, slices.all[index].root, head, room, covered.safe, follower))
    for i in range(len(shared.links)):
        shared.sets.sets.append(shared.links[i])
    return max(units, _walk(shared, slices.rest, head, room, 0, follower)), length


@inline
def _gather(shared: Shared, node: int) -> None:
    for i in range(shared.forest.nodes[node].first_token, shared.forest.nodes[node].own_end):
        shared.sets.tokens.append(shared.forest.tokens[i])


@kernel
def _plant_remainders(shared: Shared, start: int) -> int:
    remainders = shared.remainders
    run, is_new = intern(shared.remainder_runs, remainders.cells(0, len(remainders)), 0)
    if is_new:
        for i in range(start, len(remainders)):
            shared.forest.tails.append(remainders[i])
        shared.remainder_roots.append(plant(shared.forest))
    else:
        remainders.resize(start)
    return shared.remainder_roots[run]


@kernel
def _compute_reach(shared: Shared, head: int, node: int, room: int, follower: int) -> int:
    first_exit, first_remainder = len(shared.exits), len(shared.remainders)
    shared.alive.clear()
    if node == ROOT and cover_slices(shared.slices, shared.terms, head, room):
        units, length = _walk_slices(shared, head, room, follower)
    else:
        units, length = _walk(shared, node, head, room, 0, follower), 0
    for i in range(len(shared.alive)):
        _gather(shared, shared.alive[i].first)
        length = max(length, least_bytes(shared.terms, shared.alive[i].second))
    if len(shared.remainders) > first_remainder:
        shared.exits.append(_plant_remainders(shared, first_remainder))
    tokens = take_set(shared.sets)
    made = shared.reaches.add()
    made.tokens, made.first_exit, made.exits_end = tokens, first_exit, len(shared.exits)
    made.units, made.length, made.first_group = units, length, MISSING
    return put(shared.reach_ids, head, node, room, follower, len(shared.reaches) - 1)


@kernel
def reach(shared: Shared, head: int, node: int, room: int, follower: int) -> int:
    """The index of a head's reach from a node, with room for this many units."""
    limit = UNBOUNDED
    while True:
        index = find(shared.reach_ids, head, node, limit, follower)
        if index == MISSING:
            blurred = blur(shared.terms, head, shared.longest_token)
            index = find(shared.reach_ids, blurred, node, limit, follower)
            if index == MISSING:
                index = _compute_reach(shared, blurred, node, limit, follower)
            put(shared.reach_ids, head, node, limit, follower, index)
        if limit == room or shared.reaches[index].units <= room:
            return index
        limit = room


@kernel
def need_groups(shared: Shared, index: int, head: int, node: int, room: int) -> None:
    """Split a reach's tokens by the head that each leaves, which a tight budget must know."""
    if shared.reaches[index].first_group != MISSING:
        return
    alive, groups, links, first = shared.alive, shared.groups, shared.links, len(shared.groups)
    alive.clear()
    links.clear()
    clear(shared.group_ids)
    _walk(shared, node, head, room, 0, NO_BYTE)
    for i in range(len(alive)):  # chain the nodes of each group
        group = put(shared.group_ids, alive[i].second, 0, 0, 0, len(groups))
        if group == len(groups):
            groups.append(Pair(alive[i].second, MISSING))
        links.append(groups[group].second)
        groups[group] = Pair(alive[i].second, i)
    for group in range(first, len(groups)):
        after, link = groups[group]
        while link != MISSING:
            _gather(shared, alive[link].first)
            link = links[link]
        groups[group] = Pair(after, take_set(shared.sets))
    shared.reaches[index].first_group, shared.reaches[index].groups_end = first, len(groups)
