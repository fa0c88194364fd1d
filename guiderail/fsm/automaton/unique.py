"""Unique items: which signatures have come, whether another can, and what it may cost.

OP_ITEMS starts a capture for each kind of item, with the signatures so far as its excluded words. OP_ITEM
adds the captured one to them, and calls the item's tail. OP_AGAIN then ends the rule or calls the separator.
A `Memory` is the `history` of the edges in between, so it lives on the stack.

A mask is computed before the capture is known, so whether another item may follow, and its cost, must depend
on the count alone. That takes *samples*: the shortest signatures, in order. Whatever n items have been
written, one of the first n + 1 samples is unused. So an item can follow if there are that many, and it needs
no more bytes than the longest of them. The samples of a boolean are `true` and `false`: a second item takes
at most 5 bytes, and there is no third.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena, Memory, can_finish, choices_of
from guiderail.fsm.automaton.captures import NO_CAPTURE, extended
from guiderail.fsm.automaton.costs import INFINITE_COST, plus
from guiderail.fsm.automaton.endings import shortest_ending, units_after
from guiderail.fsm.automaton.excluded import step_words, with_capture
from guiderail.fsm.automaton.program import FAIL, OP_ITEM
from guiderail.fsm.lexicon.derivatives import shortest_byte, step
from guiderail.fsm.lexicon.terms import least_bytes
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, find, put

# A signature's stack names this plus its memory as the rule, which is more than any node. So two readings
# that reach one array with different memories never share a thread.
FIRST_MEMORY_RULE = 2**30


@inline
def item_of(arena: Arena, signature: int) -> int:
    """The OP_ITEM that follows a signature's node, past the quote that closes a string."""
    node = arena.code[signature].then
    return node if arena.code[node].operation == OP_ITEM else arena.code[node].then


@kernel
def memory_of(arena: Arena, again: int, seen: int, count: int) -> int:
    """An index into `arena.memories`. The first, 0, is that of no items."""
    memory = put(arena.memory_ids, again, seen, count, 0, len(arena.memories))
    if memory == len(arena.memories):
        arena.memories.append(Memory(again, seen, count))
    return memory


@kernel
def _next_sample(arena: Arena, node: int, seen: int) -> tuple[int, int]:
    """The set with the shortest signature that it lacks, and a bound on the plan that follows that one."""
    terms, code = arena.shared.terms, arena.code[node]
    head, units_left, excluded, capture, depth, bound = code.head, code.most_units, seen, NO_CAPTURE, 0, 0
    while True:
        length, byte = shortest_ending(arena, head, units_left, excluded)
        if length == INFINITE_COST:
            return seen, INFINITE_COST
        bound = max(bound, depth + length, depth + least_bytes(terms, head))
        if length == 0:
            return with_capture(
                arena.words, seen, capture, arena.code[item_of(arena, node)].is_string_body != 0
            ), bound
        byte = shortest_byte(terms, head) if byte == MISSING else byte
        after = step(terms, head, byte)
        head, units_left, excluded = (
            after,
            units_after(terms, head, units_left),
            step_words(arena.words, excluded, byte),
        )
        capture, depth = extended(arena.words.captures, capture, byte), depth + 1


@kernel
def _sample(arena: Arena, node: int, wanted: int) -> tuple[int, int]:
    """How many signatures a kind has, up to `wanted`, and bytes enough for any of those."""
    index = put(arena.sample_ids, node, 0, 0, 0, len(arena.samples))
    if index == len(arena.samples):
        arena.samples.add().seen = arena.code[node].excluded
    samples = arena.samples[index]
    while samples.count < wanted and not samples.is_exhausted:
        samples.seen, length = _next_sample(arena, node, samples.seen)
        if length == INFINITE_COST:
            samples.is_exhausted = 1
        else:
            length = max(length, find(arena.sample_lengths, node, samples.count - 1, 0, 0))
            put(arena.sample_lengths, node, samples.count, 0, 0, length)
            samples.count += 1
    count = min(samples.count, wanted)
    return count, find(arena.sample_lengths, node, count - 1, 0, 0)


@kernel
def next_item_bytes(arena: Arena, group: int, count: int) -> int:
    """Bytes enough for an item after any `count` others, or INFINITE_COST if none is left."""
    cheapest, costliest, total = INFINITE_COST, 0, 0
    for i in choices_of(arena, group):
        node = arena.lists[i]
        if can_finish(arena, node):
            found, length = _sample(arena, node, count + 1)
            length = plus(length, arena.info[arena.code[node].then].distance)
            cheapest = min(cheapest, length) if found > count else cheapest
            costliest, total = max(costliest, length), total + found
    return min(cheapest, costliest) if total > count else INFINITE_COST


@kernel
def owed_item_bytes(arena: Arena, group: int, count: int) -> int:
    """Bytes enough for the items that must follow `count` others, their separators aside."""
    total = 0
    for before in range(count, arena.code[group].least):
        total = plus(total, next_item_bytes(arena, group, before))
        if total == INFINITE_COST:
            break
    return total


@kernel
def known_owed_bytes(arena: Arena, group: int, count: int) -> int:
    """The same from a table, for a group that is loaded and can finish."""
    least = arena.code[group].least
    if count < least and find(arena.owed_bytes, group, count, 0, 0) == MISSING:
        total = 0
        for before in range(least - 1, -1, -1):
            total = put(
                arena.owed_bytes, group, before, 0, 0, plus(total, next_item_bytes(arena, group, before))
            )
    return find(arena.owed_bytes, group, count, 0, 0) if count < least else 0


@kernel
def nearest_kind(arena: Arena, group: int) -> int:
    """The signature's node with which the first item is planned; FAIL if no kind can finish."""
    nearest = FAIL
    for i in choices_of(arena, group):
        if arena.info[arena.lists[i]].distance < arena.info[nearest].distance:
            nearest = arena.lists[i]
    return nearest
