"""How far the tokens below a trie node get in a lexeme: the work that all machines share.

A *head* is what is left of a lexeme. Its *reach* from a trie node is the set of tokens that stay inside it,
and its *exits*: trie nodes for the *remainders* of the tokens that run past its end. For the head `[a-z]*"`:

    `ab`, `ab"`    stay inside, and are in the set
    `ab",`, `"}`   run past the end, and leave the remainders `,` and `}`, which a small new trie holds
    `a1`           dies

A mask matches the exits against whatever follows the lexeme in its own program. So a new constraint walks
no vocabulary if its lexemes have been seen before.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.lexicon.derivatives import known_step, need_derivatives
from guiderail.fsm.lexicon.slices import Slices, cover_slices, cut_slices, slice_tokens
from guiderail.fsm.lexicon.terms import (
    NOTHING,
    UNBOUNDED,
    Terms,
    drop_far_bounds,
    is_nullable,
    least_bytes,
    least_units,
)
from guiderail.fsm.native import Int32, Struct, UInt8, Vec, inline, kernel, without_gil
from guiderail.fsm.native.tables import MISSING, Interner, Map, Pair, clear, find, put
from guiderail.fsm.vocabulary.token_sets import TokenSets, take_set
from guiderail.fsm.vocabulary.trie import (
    NO_NODE,
    ROOT,
    Forest,
    Tail,
    add_own_tokens,
    build_trie,
    child,
    children,
    is_special,
)

# If more tokens than this leave a head at one trie node, their remainders are not copied into a new trie:
# that node itself becomes an exit.
_MOST_COPIED = 1024

# A *follower* is the only byte that can come after a lexeme, or one of these. A remainder that starts with
# another byte could never match, and is not kept.
ANY_BYTE = 256
NO_BYTE = 257


class Reach(Struct):
    tokens: Int32  # a token set
    first_exit: Int32  # in `Shared.exits`
    exits_end: Int32
    units: Int32  # with this many units left, a length limit changes nothing
    length: Int32  # no token leaves a head whose shortest text has more bytes
    first_group: Int32  # in `Shared.groups`, or MISSING until they are needed
    groups_end: Int32


class _Visit(NamedTuple):
    node: int
    head: int
    units_left: int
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
    reach_ids: Map  # (head, node, units left, follower) -> an index into `reaches`
    exits: Vec[Int32]
    groups: Vec[Pair]  # (a head, the set of tokens that lead to it)
    remainders: Vec[Tail]  # the content of each trie of remainders, so that equal ones are one trie
    remainder_interner: Interner
    remainder_roots: Vec[Int32]
    nodes_walked: int  # trie nodes tried so far, as a measure of work
    # Scratch.
    visits: Vec[_Visit]
    ends: Vec[Pair]  # (a depth at which the head could end, the previous such entry)
    alive: Vec[Pair]  # (a node with tokens of its own, the head there)
    covered_sets: Vec[Int32]  # the token sets of the slices' safe tokens
    group_links: Vec[Int32]  # beside `alive`: the previous entry with the same head, or MISSING
    group_ids: Map  # head -> an index into `groups`


@without_gil
def start_shared(shared: Shared, text: bytes, offsets: bytes, slices: bytes) -> None:
    """Build the tries of the vocabulary and of its slices."""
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
        if not is_special(forest, token):
            forest.tails.append(Tail(token, forest.offsets[token]))
    build_trie(forest)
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
    """Whether too many tokens leave the head at this node for their remainders to be copied."""
    nodes, leaving = shared.forest.nodes, 0
    if nodes[node].end - nodes[node].first_token <= _MOST_COPIED:
        return False
    for below in children(shared.forest, node):
        if known_step(shared.terms, head, shared.forest.labels[below]) == NOTHING:
            leaving += nodes[below].end - nodes[below].first_token
    return leaving > _MOST_COPIED


@kernel
def _note_remainders(shared: Shared, node: int, ends: int, follower: int) -> None:
    """The head cannot take this node's tokens. Keep their remainders from each point where it could end."""
    forest = shared.forest
    while ends != MISSING:
        depth, ends = shared.ends[ends]
        for i in range(forest.nodes[node].first_token, forest.nodes[node].end):
            token = forest.tokens[i]
            start = forest.offsets[token + 1] - forest.lengths[i] + depth
            if follower in (ANY_BYTE, forest.text[start]):
                shared.remainders.append(Tail(token, start))


@kernel
def _walk(shared: Shared, start: int, head: int, units_left: int, skipped: int, follower: int) -> int:
    """Run a head over the trie below `start`, adding to `alive`, `exits` and `remainders`.

    Return the most units that any token needed. Subtries whose tokens all have at most `skipped` characters
    are left out, since a slice's cover has accounted for them.
    """
    terms, nodes, labels, visits = shared.terms, shared.forest.nodes, shared.forest.labels, shared.visits
    tightest = units_left
    visits.append(_Visit(start, head, units_left, MISSING))
    while len(visits) > 0:
        node, head, left, ends = visits.pop()
        need_derivatives(terms, head)
        if node != start and is_nullable(terms, head) and _may_follow(shared, node, follower):
            if _is_crowded_exit(shared, node, head):
                shared.exits.append(node)
            else:
                shared.ends.append(Pair(nodes[node].depth, ends))
                ends = len(shared.ends) - 1
        left -= terms.all[head].begins_unit
        shared.nodes_walked += nodes[node].children
        for below in children(shared.forest, node):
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
    return units_left - tightest


@kernel
def _walk_slices(shared: Shared, head: int, units_left: int, follower: int) -> tuple[int, int]:
    """Walk only what `slices.covers` leaves open. Return `Reach.units`, and the covers' `Reach.length`."""
    slices, covered_sets, units, length = shared.slices, shared.covered_sets, 0, 0
    covered_sets.clear()
    for index in range(len(slices.all)):
        covered = slices.covers[index]
        if covered.safe > 0:
            covered_sets.append(slice_tokens(slices, shared.forest, shared.sets, index, covered.safe))
            units, length = max(units, covered.units), max(length, covered.length)
        if not covered.is_exact:
            units = max(
                units, _walk(shared, slices.all[index].root, head, units_left, covered.safe, follower)
            )
    shared.sets.sets.extend(covered_sets, 0, len(covered_sets))  # last, since `slice_tokens` uses `sets` up
    return max(units, _walk(shared, slices.rest, head, units_left, 0, follower)), length


@kernel
def _remainder_trie(shared: Shared, start: int) -> int:
    """The root of a trie of `remainders[start:]`."""
    number, is_new = shared.remainders.intern(shared.remainder_interner, 0)
    if is_new:
        shared.forest.tails.extend(shared.remainders, start, len(shared.remainders))
        shared.remainder_roots.append(build_trie(shared.forest))
    return shared.remainder_roots[number]


@kernel
def _compute_reach(shared: Shared, head: int, node: int, units_left: int, follower: int) -> int:
    first_exit, first_remainder = len(shared.exits), len(shared.remainders)
    shared.alive.clear()
    if node == ROOT and cover_slices(shared.slices, shared.terms, head, units_left):
        units, length = _walk_slices(shared, head, units_left, follower)
    else:
        units, length = _walk(shared, node, head, units_left, 0, follower), 0
    for i in range(len(shared.alive)):
        below, after = shared.alive[i]
        add_own_tokens(shared.forest, below, shared.sets.tokens)
        length = max(length, least_bytes(shared.terms, after))
    if len(shared.remainders) > first_remainder:
        shared.exits.append(_remainder_trie(shared, first_remainder))
    tokens = take_set(shared.sets)
    made = shared.reaches.add()
    made.tokens, made.first_exit, made.exits_end = tokens, first_exit, len(shared.exits)
    made.units, made.length, made.first_group = units, length, MISSING
    return put(shared.reach_ids, head, node, units_left, follower, len(shared.reaches) - 1)


@kernel
def reach(shared: Shared, head: int, node: int, units_left: int, follower: int) -> int:
    """The index of a head's reach from a trie node.

    The reach without a length limit is tried first, since it serves whenever the limit is far enough away.
    Heads that differ only in counts beyond the longest token share one reach.
    """
    limit = UNBOUNDED
    while True:
        index = find(shared.reach_ids, head, node, limit, follower)
        if index == MISSING:
            unbounded = drop_far_bounds(shared.terms, head, shared.longest_token)
            index = find(shared.reach_ids, unbounded, node, limit, follower)
            if index == MISSING:
                index = _compute_reach(shared, unbounded, node, limit, follower)
            put(shared.reach_ids, head, node, limit, follower, index)
        if limit == units_left or shared.reaches[index].units <= units_left:
            return index
        limit = units_left


@kernel
def need_groups(shared: Shared, index: int, head: int, node: int, units_left: int) -> None:
    """Group a reach's tokens by the head that each leaves, so that a token budget can cost each group."""
    if shared.reaches[index].first_group != MISSING:
        return
    alive, groups, links, first = shared.alive, shared.groups, shared.group_links, len(shared.groups)
    alive.clear()
    links.clear()
    clear(shared.group_ids)
    _walk(shared, node, head, units_left, 0, NO_BYTE)
    # Until its set is made, a group holds its last entry of `alive`, from which `links` leads to the others.
    for i in range(len(alive)):
        _, after = alive[i]
        group = put(shared.group_ids, after, 0, 0, 0, len(groups))
        if group == len(groups):
            groups.append(Pair(after, MISSING))
        links.append(groups[group].second)
        groups[group] = Pair(after, i)
    for group in range(first, len(groups)):
        after, link = groups[group]
        while link != MISSING:
            add_own_tokens(shared.forest, alive[link].first, shared.sets.tokens)
            link = links[link]
        groups[group] = Pair(after, take_set(shared.sets))
    shared.reaches[index].first_group, shared.reaches[index].groups_end = first, len(groups)
