"""*Products*: the intersection or the difference of two terms.

A product can be empty although neither operand is, as `a+` and `b+` show, and so can any of its derivatives.
Terms must know their weight, so a new product is explored in full at once. All its derivatives are made,
their weights are found by a search backwards from those that accept, and those that can never accept become
NOTHING. A product that is too large is thus refused when it is compiled, never in the middle of a step.

Its *size* is counted over all its derivatives, whether or not another product has met them before. So what is
refused does not depend on what was compiled earlier.
"""

from __future__ import annotations

from guiderail.fsm.lexicon.derivatives import (
    begin_partition,
    cut_like,
    end_partition,
    known_step,
    need_derivatives,
    range_end,
)
from guiderail.fsm.lexicon.terms import (
    EMPTY,
    INFINITE_WEIGHT,
    INTERSECTION,
    NOTHING,
    UNEXPLORED,
    UNION,
    UNIT,
    Terms,
    is_nullable,
    make,
    operands,
)
from guiderail.fsm.native import Int32, Struct, Vec, kernel
from guiderail.fsm.native.tables import MISSING, Map, Pair, find, intern_value

TOO_LARGE = -1
UNFINISHED = -2
_PRODUCTS_PER_CALL = 500  # a fraction of a millisecond, for which the GIL is held


class Exploration(Struct):
    """The derivatives of one product, numbered in the order they are found. Used once."""

    found: Vec[Int32]
    numbers: Map
    last_edge: Vec[Int32]  # per number: the newest edge that leads to it, or MISSING
    edges: Vec[Pair]  # (the source's number, the previous edge with the same target)
    weights: Vec[int]  # per number, for those that have been expanded
    queue: Vec[Int32]
    size: int


@kernel
def _absorbed(terms: Terms, term: int, within: int) -> int:
    """`within` if it is a member of this union, since it includes all the others; else the term itself."""
    member, rest = operands(terms, term, UNION)
    while member < within and rest != NOTHING:
        member, rest = operands(terms, rest, UNION)
    return within if member == within else term


@kernel
def _product(terms: Terms, kind: int, left: int, right: int, within: int) -> tuple[int, bool]:
    """The term for a product, and True; or a simpler one that its operands allow, and False."""
    if within != NOTHING:
        left, right = _absorbed(terms, left, within), _absorbed(terms, right, within)
        if right == within:
            return left if kind == INTERSECTION else NOTHING, False
        if left == within and kind == INTERSECTION:
            return right, False
    if kind == INTERSECTION:
        left, right = min(left, right), max(left, right)
        if left in (right, NOTHING):
            return left, False
        if left == EMPTY:
            return EMPTY if is_nullable(terms, right) else NOTHING, False
    elif left in (right, NOTHING):
        return NOTHING, False
    elif right == NOTHING:
        return left, False
    return make(terms, kind, left, right, 0, UNEXPLORED), True


@kernel
def _further_members(terms: Terms, term: int) -> int:
    count = 0
    while terms.all[term].kind == UNION:
        count, term = count + 1, terms.all[term].right
    return count


@kernel
def _number(search: Exploration, term: int) -> int:
    number = intern_value(search.numbers, search.found, term)
    if number == len(search.last_edge):
        search.last_edge.append(MISSING)
    return number


@kernel
def _expand(terms: Terms, search: Exploration, number: int, within: int) -> None:
    """Make one product's derivatives, and note its least weight through those whose weight is known."""
    term = search.found[number]
    kind, left, right = terms.all[term].kind, terms.all[term].left, terms.all[term].right
    need_derivatives(terms, left)
    need_derivatives(terms, right)
    search.size += 1 + _further_members(terms, left) + _further_members(terms, right)
    is_new = terms.all[term].weight == UNEXPLORED  # or else it is in use, and must stay as it is
    begins_unit = terms.all[left].begins_unit | terms.all[right].begins_unit
    if is_new:
        cuts = begin_partition(terms)
        cut_like(terms, cuts, left)
        cut_like(terms, cuts, right)
        end_partition(terms, term, cuts)
        terms.all[term].begins_unit = begins_unit
    is_accepting = is_nullable(terms, left) and is_nullable(terms, right) == (kind == INTERSECTION)
    weight = 0 if is_accepting else INFINITE_WEIGHT
    byte = 0
    while byte < 256:
        pair = known_step(terms, left, byte), known_step(terms, right, byte)
        target, is_product = _product(terms, kind, pair[0], pair[1], within)
        if is_new:
            terms.derivatives.append(target)
        if is_product:
            other = _number(search, target)
            search.edges.append(Pair(number, search.last_edge[other]))
            search.last_edge[other] = len(search.edges) - 1
        else:
            weight = min(weight, terms.all[target].weight + begins_unit * UNIT + 1)
        byte = range_end(terms, term, byte) + 1
    search.weights.append(weight)


@kernel
def _spread_weights(terms: Terms, search: Exploration) -> None:
    """Carry weights backwards along the edges until none falls (Bellman and Ford, with a queue)."""
    weights, queue = search.weights, search.queue
    for number in range(len(weights)):
        if weights[number] < INFINITE_WEIGHT:
            queue.append(number)
    done = 0
    while done < len(queue):
        target = queue[done]
        done += 1
        edge = search.last_edge[target]
        while edge != MISSING:
            source, edge = search.edges[edge]
            weight = weights[target] + terms.all[search.found[source]].begins_unit * UNIT + 1
            if weight < weights[source]:
                weights[source] = weight
                queue.append(source)


@kernel
def explore(
    terms: Terms, search: Exploration, kind: int, left: int, right: int, within: int, most: int
) -> tuple[int, int]:
    """The intersection or difference, and its size; or TOO_LARGE if that is more than `most`.

    See `Lexicon.intersect` for `within`. After UNFINISHED, call again with the same arguments. Other threads
    may use the terms meanwhile, and may even explore the same product.
    """
    term, is_product = _product(terms, kind, left, right, within)
    if not is_product:
        return term, 0
    _number(search, term)
    pause = len(search.weights) + _PRODUCTS_PER_CALL
    while len(search.weights) < len(search.found):
        if len(search.weights) == pause:
            return UNFINISHED, 0
        _expand(terms, search, len(search.weights), within)
        if search.size > most:
            return TOO_LARGE, 0  # what was found stays UNEXPLORED, which is safe: no usable term leads to it
    _spread_weights(terms, search)
    for number in range(len(search.found)):
        found = terms.all[search.found[number]]
        found.weight = search.weights[number]
        first = found.first_derivative
        for slot in range(first, first + terms.byte_ranges[found.ranges + 255] + 1):
            other = find(search.numbers, terms.derivatives[slot], 0, 0, 0)
            if other != MISSING and search.weights[other] == INFINITE_WEIGHT:
                terms.derivatives[slot] = NOTHING
    return NOTHING if terms.all[term].weight == INFINITE_WEIGHT else term, search.size
