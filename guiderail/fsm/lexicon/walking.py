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

from guiderail.fsm.lexicon.derivatives import known_step, need_derivatives
from guiderail.fsm.lexicon.shared import SHORT_BYTES, SHORT_TOKENS, Shared, Visit
from guiderail.fsm.lexicon.slices import ANY_BYTE, NO_BYTE, OTHER_BYTE, cover_slices, slice_tokens
from guiderail.fsm.lexicon.terms import (
    NOTHING,
    UNBOUNDED,
    is_nullable,
    least_bytes,
    least_units,
)
from guiderail.fsm.lexicon.work import spend
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, Pair, clear, put
from guiderail.fsm.vocabulary.token_sets import take_set
from guiderail.fsm.vocabulary.trie import (
    NO_NODE,
    ROOT,
    Tail,
    add_own_tokens,
    build_trie,
    child,
    children,
)

# If more tokens than this leave a head at one trie node, their remainders are not copied into a new trie:
# that node itself becomes an exit.
_MOST_COPIED = 1024
# A token leaves a remainder at each point where the head could have ended. Beyond the first of each token, a
# reach keeps so many from the vocabulary's tries, and so many from a trie that is of remainders itself.
_MOST_FURTHER_REMAINDERS, _MOST_NESTED_REMAINDERS = 30_000, 2000


@inline
def _may_follow(shared: Shared, node: int, follower: int) -> bool:
    return follower != NO_BYTE and (follower >= ANY_BYTE or child(shared.forest, node, follower) != NO_NODE)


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
    forest, is_further = shared.forest, 0
    while ends != MISSING and shared.remainders_left >= 0:
        depth, ends = shared.ends[ends]
        shared.work.nodes += forest.nodes[node].end - forest.nodes[node].first_token
        for i in range(forest.nodes[node].first_token, forest.nodes[node].end):
            token = forest.tokens[i]
            start = forest.offsets[token + 1] - forest.lengths[i] + depth
            if follower in (ANY_BYTE, OTHER_BYTE, forest.text[start]):
                shared.noted.append(Tail(token, start))
                shared.remainders_left -= is_further
        is_further = 1


@kernel
def _walk(shared: Shared, start: int, head: int, units_left: int, skipped: int, follower: int) -> int:
    """Run a head over the trie below `start`, down to `deepest`. Add to `alive`, `exits` and `noted`.

    Return the most units that any token needed. Subtries whose tokens all have at most `skipped` characters
    are left out, since a slice's cover has accounted for them.
    """
    terms, nodes, labels, visits = shared.terms, shared.forest.nodes, shared.forest.labels, shared.visits
    tightest = units_left
    visits.clear()
    shared.ends.clear()
    visits.append(Visit(start, head, units_left, MISSING))
    while len(visits) > 0:
        node, head, left, ends = visits.pop()
        need_derivatives(terms, head)
        earlier_ends = ends
        if node != start and is_nullable(terms, head) and _may_follow(shared, node, follower):
            if _is_crowded_exit(shared, node, head):
                shared.exits.append(node)
            else:
                shared.ends.append(Pair(nodes[node].depth, ends))
                ends = len(shared.ends) - 1
        left -= terms.all[head].begins_unit
        shared.work.nodes += 2 + nodes[node].children
        spend(shared.work, terms, 0)
        for below in children(shared.forest, node):
            after = known_step(terms, head, labels[below])
            if after == NOTHING or least_units(terms, after) > left:
                if ends != MISSING:
                    _note_remainders(shared, below, ends, follower)
            elif nodes[below].longest > skipped:
                tightest = min(tightest, left - least_units(terms, after))
                if nodes[below].own_end > nodes[below].first_token:
                    shared.alive.append(Pair(below, after))
                if nodes[below].children > 0 and nodes[below].depth < shared.deepest:
                    is_longer = follower == OTHER_BYTE and is_nullable(terms, after)
                    visits.append(Visit(below, after, left, earlier_ends if is_longer else ends))
    return units_left - tightest


@kernel
def _walk_slices(shared: Shared, head: int, units_left: int, follower: int) -> tuple[int, int]:
    """Walk only what `slices.covers` leaves open. Return `Reach.units`, and the covers' `Reach.length`."""
    slices, covered_sets, units, length = shared.slices, shared.covered_sets, 0, 0
    for index in range(len(slices.all)):
        covered = slices.covers[index]
        if covered.safe > 0:
            covered_sets.append(slice_tokens(slices, shared.forest, shared.sets, index, covered.safe))
            units, length = max(units, covered.units), max(length, covered.length)
        if not covered.is_exact:
            units = max(
                units, _walk(shared, slices.all[index].root, head, units_left, covered.safe, follower)
            )
    return max(units, _walk(shared, slices.rest, head, units_left, 0, follower)), length


@kernel
def remainder_trie(shared: Shared) -> int:
    """The root of a trie of the remainders in `noted`."""
    noted = shared.noted
    spend(shared.work, shared.terms, 8 * len(noted))
    shared.remainders.extend(noted, 0, len(noted))
    number, is_new = shared.remainders.intern(shared.remainder_interner, 0)
    if is_new:
        shared.forest.tails.extend(noted, 0, len(noted))
        shared.remainder_roots.append(build_trie(shared.forest))
    return shared.remainder_roots[number]


@inline
def _begin_walks(shared: Shared, node: int) -> int:
    """Clear what walks add to, set how deep they go, and return the trie node to start from."""
    shared.alive.clear()
    shared.noted.clear()
    shared.covered_sets.clear()
    is_nested = node >= shared.first_remainder_node
    shared.remainders_left = _MOST_NESTED_REMAINDERS if is_nested else _MOST_FURTHER_REMAINDERS
    shared.deepest = SHORT_BYTES if node == SHORT_TOKENS else UNBOUNDED
    return ROOT if node == SHORT_TOKENS else node


@kernel
def compute_reach(shared: Shared, head: int, node: int, units_left: int, follower: int) -> int:
    first_exit, walked, start = len(shared.exits), shared.work.nodes, _begin_walks(shared, node)
    if start == ROOT and cover_slices(
        shared.slices, shared.terms, head, units_left, shared.deepest, follower
    ):
        units, length = _walk_slices(shared, head, units_left, follower)
    else:
        units, length = _walk(shared, start, head, units_left, 0, follower), 0
    if len(shared.noted) > 0 and shared.remainders_left >= 0:
        shared.exits.append(remainder_trie(shared))
    shared.sets.sets.extend(shared.covered_sets, 0, len(shared.covered_sets))
    for i in range(len(shared.alive)):
        below, after = shared.alive[i]
        add_own_tokens(shared.forest, below, shared.sets.tokens)
        length = max(length, least_bytes(shared.terms, after))
    tokens = _take_set(shared)
    made = shared.reaches.add()
    made.head, made.node, made.other_part = head, node, MISSING
    made.lacks_exits = shared.remainders_left < 0
    made.tokens, made.first_exit, made.exits_end = tokens, first_exit, len(shared.exits)
    made.units, made.length, made.first_group = units, length, MISSING
    shared.work.cached_nodes += shared.work.nodes - walked + 16 * len(shared.noted)
    return len(shared.reaches) - 1


@inline
def _take_set(shared: Shared) -> int:
    """`take_set`, with the memory that it takes counted as work."""
    before = len(shared.sets.cells)
    tokens = take_set(shared.sets)
    shared.work.steps += 4 + (len(shared.sets.cells) - before) // 4
    return tokens


@kernel
def need_groups(shared: Shared, index: int, units_left: int) -> None:
    """Group a reach's tokens by the head that each leaves, so that a token budget can cost each group."""
    if shared.reaches[index].first_group != MISSING:
        return
    alive, groups, links, first = shared.alive, shared.groups, shared.group_links, len(shared.groups)
    links.clear()
    clear(shared.group_ids)
    start = _begin_walks(shared, shared.reaches[index].node)
    _walk(shared, start, shared.reaches[index].head, units_left, 0, NO_BYTE)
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
        groups[group] = Pair(after, _take_set(shared))
    shared.reaches[index].first_group, shared.reaches[index].groups_end = first, len(groups)
