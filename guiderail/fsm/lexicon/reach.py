"""Finding a head's reach (see walking.py), which is that of another head wherever it can be.

A count makes a new head at every step: `.{0,79}`, `.{0,75}`, and so on. Three things keep each from costing a
walk of the vocabulary.

- No token can use up a count that is larger than the longest token, so `.{500}` and `.{499}` share a reach.
- Only long tokens can tell those two heads apart. So the reach has two parts. The few long tokens have a trie
  of their own, which is walked. For all others the counts are lowered, and that part is shared.
- A token rarely holds many turns of a group, such as the words of `(\\w+ ?){0,17}`. If the head reaches as
  far with a few turns as with any number, it reaches that far with every number in between.
"""

from __future__ import annotations

from guiderail.fsm.lexicon.counts import clamp, with_group_bound
from guiderail.fsm.lexicon.recall import NO_SCOPE, SCOPE_STRIDE, in_scope, recall
from guiderail.fsm.lexicon.shared import SHORT_BYTES, SHORT_TOKENS, Shared, Walk
from guiderail.fsm.lexicon.terms import (
    UNBOUNDED,
    UNION,
    concat,
    is_nullable,
    least_bytes,
    least_units,
)
from guiderail.fsm.lexicon.walking import compute_reach
from guiderail.fsm.lexicon.work import work_done
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, find, insert, put
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS
from guiderail.fsm.vocabulary.trie import (
    ROOT,
    child,
)

_FEW_TURNS = 8
_SPACE = ord(" ")
_UNCLAMPED = -1  # `reach_ids` also has (a head, a part of its reach, _UNCLAMPED)


@kernel
def _copy(shared: Shared, index: int, head: int) -> int:
    """One part of a reach, for another head that takes the same tokens. Its groups will be its own."""
    made, known = shared.reaches.add(), shared.reaches[index]
    made.head, made.node, made.other_part, made.first_group = head, known.node, MISSING, MISSING
    made.tokens, made.first_exit, made.exits_end = known.tokens, known.first_exit, known.exits_end
    made.units, made.length, made.lacks_exits = known.units, known.length, known.lacks_exits
    return len(shared.reaches) - 1


@kernel
def _obtain(shared: Shared, head: int, node: int, units_left: int, follower: int) -> int:
    """Walk for a reach. A scope (see recall.py) first tries the lexicon's reaches, and then its own cells.

    What a scope has had to walk for owes nothing to its file, so all automata get it.
    """
    if follower < SCOPE_STRIDE:
        return compute_reach(shared, head, node, units_left, follower)
    plain = follower % SCOPE_STRIDE
    index = find(shared.reach_ids, head, node, units_left, plain)
    if index == MISSING:
        index = recall(shared, head, node, units_left, follower)
        if index != MISSING:
            return index
        begun = work_done(shared.work, shared.terms)
        index = compute_reach(shared, head, node, units_left, plain)
        put(shared.reach_ids, head, node, units_left, plain, index)
        work = work_done(shared.work, shared.terms) - begun
        shared.walks.append(Walk(head, node, units_left, plain, index, work))
    # The long part of a reach is about to be linked to a short part, which may have come from the file.
    return _copy(shared, index, head) if node == shared.long_tokens else index


@kernel
def _part(shared: Shared, head: int, node: int, horizon: int, units_left: int, follower: int) -> int:
    """The reach of a head among tokens of at most `horizon` bytes.

    That is the reach of a head with lower counts, but for what is left to write.
    """
    terms = shared.terms
    head = nearer = clamp(terms, head, horizon, False)
    if units_left == UNBOUNDED and terms.all[head].kind != UNION:
        nearer = clamp(terms, head, horizon, True)
    index = find(shared.reach_ids, nearer, node, units_left, follower)
    if index == MISSING:
        index = _obtain(shared, nearer, node, units_left, follower)
        put(shared.reach_ids, nearer, node, units_left, follower, index)
    if nearer != head:
        index = _copy(shared, index, head)
        shared.reaches[index].units += least_units(terms, head) - least_units(terms, nearer)
        shared.reaches[index].length += least_bytes(terms, head) - least_bytes(terms, nearer)
    return index


@kernel
def _in_parts(shared: Shared, head: int, node: int, units_left: int, follower: int) -> int:
    """A reach, in two parts if the head has counts that only long tokens can use up."""
    terms, index = shared.terms, find(shared.reach_ids, head, node, units_left, follower)
    if index != MISSING:
        return index
    lowers_least = units_left == UNBOUNDED and terms.all[head].kind != UNION
    if node != ROOT or clamp(terms, head, SHORT_BYTES, lowers_least) == head:
        index = _obtain(shared, head, node, units_left, follower)
    else:
        short = _part(shared, head, SHORT_TOKENS, SHORT_BYTES, units_left, follower)
        index = _part(shared, head, shared.long_tokens, shared.longest_token, units_left, follower)
        long = shared.reaches[index]
        long.other_part, long.units = short, max(long.units, shared.reaches[short].units)
        if long.tokens == NO_TOKENS and long.first_exit == long.exits_end and not long.lacks_exits:
            index = short
    return put(shared.reach_ids, head, node, units_left, follower, index)


@kernel
def _are_alike(shared: Shared, first: int, second: int) -> bool:
    """Whether two reaches have the same tokens and exits, and bounds that hold for both."""
    while first != MISSING and second != MISSING:
        one, other = shared.reaches[first], shared.reaches[second]
        count = one.exits_end - one.first_exit
        if one.node != other.node or one.tokens != other.tokens or one.lacks_exits != other.lacks_exits:
            return False
        if count != other.exits_end - other.first_exit or one.length < other.length:
            return False
        for i in range(count):
            if shared.exits[one.first_exit + i] != shared.exits[other.first_exit + i]:
                return False
        first, second = one.other_part, other.other_part
    return first == second


@kernel
def _new_reach(shared: Shared, head: int, node: int, units_left: int, follower: int) -> int:
    terms = shared.terms
    if (
        units_left == UNBOUNDED
        and not is_nullable(terms, head)
        and node == child(shared.forest, ROOT, _SPACE)
    ):
        head, node = concat(terms, shared.space, head), ROOT  # nearly half of all tokens, which slices cover
    head = clamp(terms, head, shared.longest_token, False)
    if node == ROOT and units_left == UNBOUNDED:
        fewest, most = (
            with_group_bound(terms, head, _FEW_TURNS, _FEW_TURNS),
            with_group_bound(terms, head, _FEW_TURNS, UNBOUNDED),
        )
        if fewest != head and fewest != most and find(shared.unshared, most, 0, 0, 0) == MISSING:
            narrow = _in_parts(shared, fewest, node, units_left, follower)
            if _are_alike(shared, narrow, _in_parts(shared, most, node, units_left, follower)):
                other = shared.reaches[narrow].other_part
                other = other if other == MISSING else _copy(shared, other, head)
                index = _copy(shared, narrow, head)
                shared.reaches[index].other_part = other
                return index
            insert(shared.unshared, most, 0, 0)
    return _in_parts(shared, head, node, units_left, follower)


@kernel
def reach(shared: Shared, head: int, node: int, units_left: int, follower: int) -> int:
    """The index of a head's reach from a trie node. It may have an `other_part`.

    The reach without a length limit is tried first, since it serves whenever the limit is far enough away.
    """
    limit = UNBOUNDED
    while True:
        index = find(shared.reach_ids, head, node, limit, follower)
        if index == MISSING:
            index = put(
                shared.reach_ids, head, node, limit, follower, _new_reach(shared, head, node, limit, follower)
            )
        if limit == units_left or shared.reaches[index].units <= units_left:
            return index
        limit = units_left


@inline
def scoped_reach(shared: Shared, scope: int, head: int, node: int, units_left: int, follower: int) -> int:
    """`reach`, for an automaton that may be a saved one. Only the top two levels of the trie are stored."""
    if scope != NO_SCOPE and node <= shared.forest.nodes[ROOT].children:
        follower = in_scope(follower, scope)
    return reach(shared, head, node, units_left, follower)


@kernel
def unclamped(shared: Shared, index: int, head: int, node: int) -> int:
    """This part of a head's reach from a node, but with groups that leave the head's own derivatives.

    Otherwise they may leave terms with lower counts, which cost the same but are other terms.
    """
    if node != ROOT and shared.reaches[index].node != node:  # `_new_reach` has put a space in front
        head = concat(shared.terms, shared.space, head)
    if shared.reaches[index].head == head:
        return index
    own = find(shared.reach_ids, head, index, _UNCLAMPED, 0)
    if own == MISSING:
        own = put(shared.reach_ids, head, index, _UNCLAMPED, 0, _copy(shared, index, head))
    return own
