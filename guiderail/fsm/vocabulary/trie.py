"""Tries of token bytes.

One forest holds three kinds of trie: the whole vocabulary's, one for each slice of it (lexicon/slices.py),
and small ones of *remainders*, the parts of tokens that lie past a lexeme's end (lexicon/walking.py). So one
walker serves them all, and a single node number stands for a set of tokens and what is left of each.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.native import Int16, Int32, Struct, UInt8, Vec, inline, kernel
from guiderail.limits import MOST_TOKEN_BYTES

ROOT = 0  # of the whole vocabulary
NO_NODE = -1


class TrieNode(Struct):
    """A node's children are consecutive, in the order of their bytes, and so are a subtree's tokens."""

    first_child: Int32
    first_token: Int32  # in `Forest.tokens`
    own_end: Int32  # the tokens that end at this node come first, up to here
    end: Int32  # of the whole subtree's tokens
    children: Int16
    depth: Int16
    longest: Int16  # the most characters in any token of the subtree


class Tail(NamedTuple):
    """A token's bytes from some point on."""

    token: int
    start: int  # in `Forest.text`


class Forest(Struct):
    text: Vec[UInt8]  # every token's bytes, joined
    offsets: Vec[Int32]  # where each token starts in `text`, and then where the last one ends
    characters: Vec[Int16]  # per token
    nodes: Vec[TrieNode]
    labels: Vec[UInt8]  # per node: the byte that leads to it; kept apart so that siblings share a cache line
    bytes_below: Vec[int]  # per node: the `byte_bit` of every label under it
    tokens: Vec[Int32]
    lengths: Vec[Int16]  # beside `tokens`: how many of the token's bytes, from its end, its trie holds
    # Scratch.
    tails: Vec[Tail]
    sorted: Vec[Tail]
    counts: Vec[Int32]


@inline
def byte_bit(byte: int) -> int:
    """A byte's bit in a 64-bit summary. Controls, digits and most punctuation have one each."""
    return 1 << min(byte, 62)


@inline
def children(forest: Forest, node: int) -> range:
    first = forest.nodes[node].first_child
    return range(first, first + forest.nodes[node].children)


@inline
def add_own_tokens(forest: Forest, node: int, out: Vec[Int32]) -> None:
    """Append the tokens that end at a node."""
    out.extend(forest.tokens, forest.nodes[node].first_token, forest.nodes[node].own_end)


@inline
def add_all_tokens(forest: Forest, node: int, out: Vec[Int32]) -> None:
    """Append the tokens that end at a node or below it."""
    out.extend(forest.tokens, forest.nodes[node].first_token, forest.nodes[node].end)


@inline
def is_special(forest: Forest, token: int) -> bool:
    return forest.offsets[token] == forest.offsets[token + 1]


@inline
def child(forest: Forest, node: int, byte: int) -> int:
    """The node's child by this byte, or NO_NODE."""
    low = forest.nodes[node].first_child
    count = forest.nodes[node].children
    if count == 0:
        return NO_NODE
    while count > 1:
        half = count >> 1
        low += half if forest.labels[low + half] <= byte else 0
        count -= half
    return low if forest.labels[low] == byte else NO_NODE


@inline
def _bucket(forest: Forest, tail: Tail) -> int:
    """0 if the tail has ended, else its next byte plus one."""
    return 0 if tail.start == forest.offsets[tail.token + 1] else forest.text[tail.start] + 1


@kernel
def _sort_by_next_byte(forest: Forest, low: int, high: int) -> None:
    """Stably sort `tails[low:high]`: a few by insertion, and many by counting."""
    tails, counts = forest.tails, forest.counts
    if high - low < 24:
        for i in range(low + 1, high):
            tail, j = tails[i], i
            while j > low and _bucket(forest, tails[j - 1]) > _bucket(forest, tail):
                tails[j] = tails[j - 1]
                j -= 1
            tails[j] = tail
        return
    counts.clear()
    counts.resize(258)
    for i in range(low, high):
        counts[_bucket(forest, tails[i]) + 1] += 1
    for bucket in range(257):
        counts[bucket + 1] += counts[bucket]
    for i in range(low, high):
        bucket = _bucket(forest, tails[i])
        forest.sorted[low + counts[bucket]] = tails[i]
        counts[bucket] += 1
    for i in range(low, high):
        tails[i] = forest.sorted[i]


@inline
def _add_node(forest: Forest, label: int, depth: int, first_token: int, end: int, longest: int) -> None:
    node = forest.nodes.add()
    node.depth, node.first_token, node.end, node.longest = depth, first_token, end, longest
    forest.labels.append(label)


@kernel
def build_trie(forest: Forest) -> int:
    """Build the trie of `forest.tails`, using them up, and return its root."""
    tails, root, base = forest.tails, len(forest.nodes), len(forest.tokens)
    forest.sorted.resize(len(tails))
    forest.lengths.resize(base + len(tails))
    _add_node(forest, 0, 0, base, base + len(tails), MOST_TOKEN_BYTES)
    node = root
    while node < len(forest.nodes):  # breadth first, so that the busy upper levels lie together
        low, high = forest.nodes[node].first_token - base, forest.nodes[node].end - base
        depth = forest.nodes[node].depth
        _sort_by_next_byte(forest, low, high)
        while low < high and _bucket(forest, tails[low]) == 0:
            forest.lengths[base + low] = depth
            low += 1
        first_child = len(forest.nodes)
        forest.nodes[node].own_end, forest.nodes[node].first_child = base + low, first_child
        while low < high:
            start, byte, longest = low, forest.text[tails[low].start], 0
            while low < high and forest.text[tails[low].start] == byte:
                token, position = tails[low]
                tails[low] = Tail(token, position + 1)
                longest = max(longest, forest.characters[token])
                low += 1
            _add_node(forest, byte, depth + 1, base + start, base + low, longest)
        forest.nodes[node].children = len(forest.nodes) - first_child
        node += 1
    forest.bytes_below.resize(len(forest.nodes))
    for node in range(len(forest.nodes) - 1, root - 1, -1):
        for below in children(forest, node):
            forest.bytes_below[node] |= forest.bytes_below[below] | byte_bit(forest.labels[below])
    for i in range(len(tails)):
        forest.tokens.append(tails[i].token)
    tails.clear()
    return root


@kernel
def copy_tries(forest: Forest, other: Forest, nodes: int) -> None:
    """Fill an empty forest with the other's first tries, which have so many nodes."""
    tokens = other.nodes[nodes].first_token if nodes < len(other.nodes) else len(other.tokens)
    forest.text.copy(other.text, len(other.text))
    forest.offsets.copy(other.offsets, len(other.offsets))
    forest.characters.copy(other.characters, len(other.characters))
    forest.nodes.copy(other.nodes, nodes)
    forest.labels.copy(other.labels, nodes)
    forest.bytes_below.copy(other.bytes_below, nodes)
    forest.tokens.copy(other.tokens, tokens)
    forest.lengths.copy(other.lengths, tokens)
