"""Regular terms over bytes, and their constructors.

Terms are interned, so equal ones are one integer and share all that is cached about them. Every term
knows its cheapest text exactly. So every empty language is the term NOTHING, and a sequence that holds
any other term can still finish.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.native import Int16, Int32, Struct, UInt8, Vec, inline, kernel
from guiderail.fsm.native.tables import Map, Runs, intern_cells, put, sort_unique

NOTHING = 0
EMPTY = 1
UNBOUNDED = 2**31 - 1  # more than any sequence can count to

# Kinds of term, with the meaning of `left` and `right`.
CONSTANT = 0  # NOTHING or EMPTY
BYTES = 1  # where its 256 bits start in `byte_sets`; whether the byte begins a unit
CONCAT = 2  # first, second
UNION = 3  # a member that is no union; the other members, all numbered higher
REPEAT = 4  # body, least (and `most`)
NAMED = 5  # body, which may lead back here after a byte: a state of an explicit automaton
BOTH = 6  # intersection
EXCEPT = 7  # difference

# The cost of a text is (units << 32) + bytes: fewest units first, since they are what a limit counts.
UNIT = 1 << 32
LONGEST = 2**30  # both halves stop here
NO_TEXT = 2**62
UNSETTLED = NO_TEXT + 1  # an intersection or difference that has not been explored


class Term(Struct):
    cost: int  # of the cheapest text
    left: Int32
    right: Int32
    most: Int32
    # Its derivatives, once computed (see derivatives.py).
    row: Int32  # where they start in `targets`; 0 until then
    ranges: Int32  # where the split of the bytes into ranges starts in `byte_ranges`
    kind: UInt8
    begins_unit: UInt8  # whether the next byte does
    way_out: Int16  # the first byte of the cheapest text plus one; 0 until computed


class Pair(NamedTuple):
    first: int
    second: int


class Terms(Struct):
    all: Vec[Term]
    ids: Map
    byte_sets: Vec[Int32]
    byte_set_runs: Runs
    targets: Vec[Int32]
    byte_ranges: Vec[UInt8]
    cuts: Vec[Int32]
    cut_runs: Runs
    preference: Vec[UInt8]  # the 256 bytes, in the order in which a planned ending tries them
    lookups: int  # calls of `make` so far, as a measure of work
    # Scratch.
    given: Vec[Int32]
    members: Vec[int]
    pending: Vec[Pair]
    fronts: Vec[Pair]
    seen: Map


@inline
def is_nullable(terms: Terms, term: int) -> bool:
    return terms.all[term].cost == 0


@inline
def least_units(terms: Terms, term: int) -> int:
    return terms.all[term].cost >> 32


@inline
def least_bytes(terms: Terms, term: int) -> int:
    """The length of the cheapest text."""
    return terms.all[term].cost & (UNIT - 1)


@inline
def has_bit(words: Vec[Int32], start: int, bit: int) -> bool:
    return words[start + (bit >> 5)] >> (bit & 31) & 1 != 0


@inline
def set_bit(words: Vec[Int32], start: int, bit: int) -> None:
    words[start + (bit >> 5)] |= 1 << (bit & 31)


@inline
def _cost(units: int, length: int) -> int:
    return min(units, LONGEST) * UNIT + min(length, LONGEST)


@kernel
def make(terms: Terms, kind: int, left: int, right: int, most: int, cost: int) -> int:
    fresh = len(terms.all)
    terms.lookups += 1
    term = put(terms.ids, kind, left, right, most, fresh)
    if term == fresh:
        made = terms.all.add()
        made.kind, made.left, made.right, made.most, made.cost = kind, left, right, most, cost
    return term


@kernel
def start_terms(terms: Terms, preference: bytes) -> None:
    make(terms, CONSTANT, NOTHING, 0, 0, NO_TEXT)
    make(terms, CONSTANT, EMPTY, 0, 0, 0)
    terms.targets.append(NOTHING)  # so that no row starts at 0
    terms.preference.load(preference)


@kernel
def byte_set(terms: Terms, bits: bytes, begins_unit: int) -> int:
    """One byte of a non-empty set."""
    terms.byte_sets.load(bits)
    start = intern_cells(terms.byte_set_runs, terms.byte_sets)
    return make(terms, BYTES, start, begins_unit, 0, _cost(begins_unit, 1))


@kernel
def concat(terms: Terms, first: int, second: int) -> int:
    if first == NOTHING or second == NOTHING:
        return NOTHING
    if first == EMPTY:
        return second
    if second == EMPTY:
        return first
    units = least_units(terms, first) + least_units(terms, second)
    length = least_bytes(terms, first) + least_bytes(terms, second)
    return make(terms, CONCAT, first, second, 0, _cost(units, length))


@kernel
def repeat(terms: Terms, body: int, least: int, most: int) -> int:
    if most < least or (body == NOTHING and least > 0):
        return NOTHING
    if most == 0 or body <= EMPTY:
        return EMPTY
    if least == 1 and most == 1:
        return body
    if is_nullable(terms, body):
        least = 0
    cost = _cost(least * least_units(terms, body), least * least_bytes(terms, body))
    return make(terms, REPEAT, body, least, most, cost)


@kernel
def add_member(terms: Terms, term: int) -> None:
    """Put a term into the union that `take_union` will return."""
    while terms.all[term].kind == UNION:
        terms.members.append(terms.all[term].left)
        term = terms.all[term].right
    if term != NOTHING:
        terms.members.append(term)


@kernel
def take_union(terms: Terms) -> int:
    members = terms.members
    if len(members) == 0:
        return NOTHING
    sort_unique(members, 0)
    result = members.pop()
    while len(members) > 0:
        member = members.pop()
        result = make(terms, UNION, member, result, 0, min(terms.all[member].cost, terms.all[result].cost))
    return result


@kernel
def union(terms: Terms, members: bytes) -> int:
    """The union of terms packed as 32-bit integers."""
    terms.given.clear()
    terms.given.load(members)
    for i in range(len(terms.given)):
        add_member(terms, terms.given[i])
    return take_union(terms)


@inline
def _split(terms: Terms, term: int, kind: int, neutral: int) -> tuple[int, int]:
    found = terms.all[term]
    return (found.left, found.right) if found.kind == kind else (term, neutral)


@kernel
def blur(terms: Terms, term: int, horizon: int) -> int:
    """A term that agrees with this one on all texts of up to `horizon` bytes, and in their cheapest ends.

    Leading repeats that cannot run out so soon lose their upper bound, so all such counts become one term.
    """
    while term != NOTHING:
        member, term = _split(terms, term, UNION, NOTHING)
        first, rest = _split(terms, member, CONCAT, EMPTY)
        found = terms.all[first]
        if found.kind == REPEAT and horizon < found.most:
            member = concat(terms, repeat(terms, found.left, found.right, UNBOUNDED), rest)
        add_member(terms, member)
    return take_union(terms)


@kernel
def declare(terms: Terms, cost: int) -> int:
    """A term whose body `define` gives later, and whose cheapest text the caller knows."""
    return make(terms, NAMED, len(terms.all), 0, 0, cost)


@kernel
def define(terms: Terms, named: int, body: int) -> None:
    terms.all[named].left = body


@kernel
def cost_of(terms: Terms, term: int) -> int:
    return terms.all[term].cost
