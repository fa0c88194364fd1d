"""The memory of a lexicon: its terms, the vocabulary's tries, and the reaches found so far."""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.lexicon.slices import Slices, cut_slices
from guiderail.fsm.lexicon.terms import (
    Terms,
)
from guiderail.fsm.lexicon.work import Work
from guiderail.fsm.native import Int32, Struct, UInt8, Vec, kernel, without_gil
from guiderail.fsm.native.tables import Interner, Map, Pair
from guiderail.fsm.vocabulary.token_sets import TokenSets, take_set
from guiderail.fsm.vocabulary.trie import (
    Forest,
    Tail,
    build_trie,
    copy_tries,
    is_special,
)

SHORT_BYTES = 20  # of Llama 3's tokens, 588 are longer
SHORT_TOKENS = -2  # in place of a trie node: ROOT, less any tokens of more than SHORT_BYTES


class Reach(Struct):
    """See walking.py."""

    head: Int32  # as it was walked, with its counts lowered
    node: Int32
    other_part: Int32  # the reach that has the short tokens, if this one has only the long; or MISSING
    tokens: Int32  # a token set
    first_exit: Int32  # in `Shared.exits`
    exits_end: Int32
    lacks_exits: Int32  # whether the remainders were too many to keep, so that their tokens must be tried
    units: Int32  # with this many units left, a length limit changes nothing
    length: Int32  # no token leaves a head whose shortest text has more bytes
    first_group: Int32  # in `Shared.groups`, or MISSING until they are needed
    groups_end: Int32


class Visit(NamedTuple):
    node: int
    head: int
    units_left: int
    ends: int  # the last of `Shared.ends` that lies on the way here, or MISSING


class Scope(Struct):
    """The cells of a saved machine (see recall.py). The only automaton that reads them keeps them alive."""

    address: int
    length: int


class Walk(NamedTuple):
    """A reach that was computed for a scope, with its key."""

    head: int
    node: int
    units_left: int
    follower: int
    reach: int
    work: int


class Shared(Struct):
    """All that a lexicon holds."""

    terms: Terms
    forest: Forest
    alphabet: Vec[UInt8]  # per byte: whether any token has it
    longest_token: int  # in bytes
    long_tokens: int  # the root of their trie
    first_remainder_node: int
    space: int  # as a term
    sets: TokenSets
    slices: Slices
    reaches: Vec[Reach]
    reach_ids: Map  # (head, node, units left, follower) -> an index into `reaches`
    unshared: Map  # heads with unbounded groups that have been seen to reach further than with a few turns
    exits: Vec[Int32]
    groups: Vec[Pair]  # (a head, the set of tokens that lead to it)
    remainders: Vec[Tail]  # the content of each trie of remainders, so that equal ones are one trie
    remainder_interner: Interner
    remainder_roots: Vec[Int32]
    roles: Map  # what terms stand for in a text (see automaton/roles.py)
    work: Work
    # Saved machines.
    scopes: Vec[Scope]  # from scope 1 on
    stored_reaches: Map  # a key of `reach_ids` -> a place in its scope's cells
    recalled: Map  # (scope, place, kind of record) -> a token set or a trie node
    walks: Vec[Walk]  # from which saving picks the reaches to store
    # Scratch.
    deepest: int  # of the nodes that a walk visits, in bytes
    remainders_left: int  # that the reach may still keep beyond the first of each token
    visits: Vec[Visit]
    ends: Vec[Pair]  # (a depth at which the head could end, the previous such entry)
    alive: Vec[Pair]  # (a node with tokens of its own, the head there)
    covered_sets: Vec[Int32]  # the token sets of the slices' safe tokens
    noted: Vec[Tail]  # the remainders of the reach being computed
    group_links: Vec[Int32]  # beside `alive`: the previous entry with the same head, or MISSING
    group_ids: Map  # head -> an index into `groups`


@without_gil
def start_shared(shared: Shared, text: bytes, offsets: bytes, slices: bytes, space: int) -> None:
    """Build the tries of the vocabulary and of its slices."""
    forest, shared.space = shared.forest, space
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
    for token in range(len(forest.characters)):
        if forest.offsets[token + 1] - forest.offsets[token] > SHORT_BYTES:
            forest.tails.append(Tail(token, forest.offsets[token]))
    shared.long_tokens = build_trie(forest)
    shared.sets.width = (len(forest.characters) + 31) // 32
    take_set(shared.sets)  # NO_TOKENS
    shared.slices.all.load(slices)
    cut_slices(shared.slices, shared.terms, forest)
    shared.first_remainder_node = len(forest.nodes)


@kernel
def start_like(shared: Shared, other: Shared, slices: bytes, space: int) -> None:
    """What `start_shared` does, by copying from a lexicon of the same vocabulary."""
    copy_tries(shared.forest, other.forest, other.first_remainder_node)
    shared.alphabet.extend(other.alphabet, 0, len(other.alphabet))
    shared.longest_token, shared.long_tokens = other.longest_token, other.long_tokens
    shared.first_remainder_node, shared.space = other.first_remainder_node, space
    shared.sets.width = other.sets.width
    take_set(shared.sets)  # NO_TOKENS
    shared.slices.all.load(slices)
    shared.slices.covers.resize(len(shared.slices.all))
    shared.slices.rest = other.slices.rest
    for index in range(len(shared.slices.all)):
        ours, theirs = shared.slices.all[index], other.slices.all[index]
        ours.root, ours.longest = theirs.root, theirs.longest
