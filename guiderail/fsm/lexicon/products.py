"""Intersection and difference of terms.

Either can be empty without looking it, and so can any of its derivatives. So a new one is *settled* at
once: all its derivatives are explored, their cheapest texts are found, and the dead ones become
NOTHING. A product that is too large is thus refused when it is compiled, never in the middle of a step.
"""

from __future__ import annotations

from guiderail.fsm.lexicon.derivatives import (
    begin_row,
    begin_split,
    cut_like,
    known_step,
    need_row,
    range_end,
)
from guiderail.fsm.lexicon.terms import (
    BOTH,
    EMPTY,
    NO_TEXT,
    NOTHING,
    UNION,
    UNIT,
    UNSETTLED,
    Pair,
    Terms,
    is_nullable,
    make,
)
from guiderail.fsm.native import Int32, Struct, Vec, kernel
from guiderail.fsm.native.tables import MISSING, Map, find, put

TOO_LARGE = -1
UNFINISHED = -2
_PRODUCTS_PER_CALL = 500  # a fraction of a millisecond, for which the GIL is held


class Exploration(Struct):
    """The unsettled derivatives of one product, numbered in the order they are found. Used once."""

    found: Vec[Int32]
    numbers: Map
    last_edge: Vec[Int32]  # per number: the newest edge that leads to it, or MISSING
    edges: Vec[Pair]  # (the source's number, the previous edge with the same target)
    costs: Vec[int]
    queue: Vec[Int32]
    new_terms: int


@kernel
def _absorbed(terms: Terms, term: int, whole: int) -> int:
    """`whole` if it is a member of this union, to which the others then add nothing."""
    rest = term
    while terms.all[rest].kind == UNION and terms.all[rest].left < whole:
        rest = terms.all[rest].right
    return whole if whole == (terms.all[rest].left if terms.all[rest].kind == UNION else rest) else term


@kernel
def _product(terms: Terms, kind: int, left: int, right: int, whole: int) -> int:
    """The term for a product, settled or not."""
    if whole != NOTHING:
        left, right = _absorbed(terms, left, whole), _absorbed(terms, right, whole)
        if right == whole:
            return left if kind == BOTH else NOTHING
        if left == whole and kind == BOTH:
            return right
    if kind == BOTH:
        left, right = min(left, right), max(left, right)
        if left in (right, NOTHING):
            return left
        if left == EMPTY:
            return EMPTY if is_nullable(terms, right) else NOTHING
    elif left in (right, NOTHING):
        return NOTHING
    elif right == NOTHING:
        return left
    term = make(terms, kind, left, right, 0, UNSETTLED)
    return NOTHING if terms.all[term].cost == NO_TEXT else term


@kernel
def _number(search: Exploration, term: int) -> int:
    number = put(search.numbers, term, 0, 0, 0, len(search.found))
    if number == len(search.found):
        search.found.append(term)
        search.last_edge.append(MISSING)
    return number


@kernel
def _explore(terms: Terms, search: Exploration, number: int, whole: int) -> None:
    """Build one product's row, and note its cost by way of settled terms alone."""
    term = search.found[number]
    kind, left, right = terms.all[term].kind, terms.all[term].left, terms.all[term].right
    need_row(terms, left)
    need_row(terms, right)
    cuts = begin_split(terms)
    cut_like(terms, cuts, left)
    cut_like(terms, cuts, right)
    begin_row(terms, term, cuts)
    begins_unit = terms.all[left].begins_unit | terms.all[right].begins_unit
    terms.all[term].begins_unit = begins_unit
    is_accepting = is_nullable(terms, left) and is_nullable(terms, right) == (kind == BOTH)
    cost = 0 if is_accepting else NO_TEXT
    byte = 0
    while byte < 256:
        target = _product(terms, kind, known_step(terms, left, byte), known_step(terms, right, byte), whole)
        terms.targets.append(target)
        if terms.all[target].cost == UNSETTLED:
            other = _number(search, target)
            search.edges.append(Pair(number, search.last_edge[other]))
            search.last_edge[other] = len(search.edges) - 1
        else:
            cost = min(cost, terms.all[target].cost + begins_unit * UNIT + 1)
        byte = range_end(terms, term, byte) + 1
    search.costs.append(cost)


@kernel
def _spread_costs(terms: Terms, search: Exploration) -> None:
    """Carry costs backwards along the edges until none falls (Bellman and Ford, with a queue)."""
    costs, queue = search.costs, search.queue
    for number in range(len(costs)):
        if costs[number] < NO_TEXT:
            queue.append(number)
    done = 0
    while done < len(queue):
        target = queue[done]
        done += 1
        edge = search.last_edge[target]
        while edge != MISSING:
            source, edge = search.edges[edge]
            cost = costs[target] + terms.all[search.found[source]].begins_unit * UNIT + 1
            if cost < costs[source]:
                costs[source] = cost
                queue.append(source)


@kernel
def settle(
    terms: Terms, search: Exploration, kind: int, left: int, right: int, whole: int, most_terms: int
) -> int:
    """The intersection or difference, or TOO_LARGE if it takes more than `most_terms` new terms.

    `whole` is NOTHING, or what `Lexicon.intersect` calls `within`.

    After UNFINISHED, call again. Others may use the terms meanwhile, and even settle the same ones.
    """
    term = _product(terms, kind, left, right, whole)
    if terms.all[term].cost != UNSETTLED:
        return term
    _number(search, term)
    pause = len(search.costs) + _PRODUCTS_PER_CALL
    while len(search.costs) < len(search.found):
        if max(search.new_terms, len(search.found)) > most_terms:
            return TOO_LARGE  # what was found stays unsettled, and no settled term leads to it
        if len(search.costs) == pause:
            return UNFINISHED
        before = len(terms.all)
        _explore(terms, search, len(search.costs), whole)
        search.new_terms += len(terms.all) - before
    _spread_costs(terms, search)
    for number in range(len(search.found)):
        found = terms.all[search.found[number]]
        found.cost = search.costs[number]
        for slot in range(found.row, found.row + terms.byte_ranges[found.ranges + 255] + 1):
            other = find(search.numbers, terms.targets[slot], 0, 0, 0)
            if other != MISSING and search.costs[other] == NO_TEXT:
                terms.targets[slot] = NOTHING
    return NOTHING if terms.all[term].cost == NO_TEXT else term
