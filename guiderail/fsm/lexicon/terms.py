"""Regular terms over bytes, and their constructors.

Terms are interned, so equal ones are one integer and share all that is cached about them. Every term knows
the exact length of its shortest text, and so whether it has a text at all. Every empty language is therefore
the one term NOTHING, and a sequence that holds any other term can still finish.

A *unit* is what a length limit counts, usually a character. The front end marks the bytes that start one.
"""

from __future__ import annotations

from guiderail.fsm.native import Alias, Int16, Int32, Struct, UInt8, Vec, inline, kernel
from guiderail.fsm.native.tables import Interner, Map, Pair, intern_cells, put, sort_unique

NOTHING = 0  # the empty language
EMPTY = 1  # the empty text
UNBOUNDED = 2**31 - 1  # a count that no sequence can reach
SATURATED = 2**30  # sums of lengths stop here, so that they stay within 32 bits

# Kinds of term, with the fields of `TermRecord` that each uses.
CONSTANT = 0  # NOTHING or EMPTY
BYTES = 1  # one byte of `byte_set`, which begins a unit if `is_unit`
CONCAT = 2  # `left` and then `right`
UNION = 3  # `left` is the lowest-numbered member, never itself a union; `right` is the union of the others
REPEAT = 4  # `body`, from `least` to `most` times
NAMED = 5  # `body`, which may lead back here after a byte: a state of an explicit automaton
INTERSECTION = 6  # of `left` and `right`
DIFFERENCE = 7  # `left` without `right`
CHARACTER = 8  # `body`, which is the spellings of a class of characters, and has its derivatives

# A text's *weight* is units * UNIT + bytes. The shortest text is the one of least weight: it has the fewest
# units, since those are what a limit counts, and then the fewest bytes.
UNIT = 1 << 32
INFINITE_WEIGHT = 2**62  # of an empty language
UNEXPLORED = INFINITE_WEIGHT + 1  # in place of the weight of a product, until products.py has found it

BYTE_SET_CELLS = 8  # a set of bytes is 256 bits


class TermRecord(Struct):
    weight: int  # of the shortest text
    left: Int32
    body: Alias
    byte_set: Alias  # a place in `Terms.byte_sets`
    right: Int32
    least: Alias
    is_unit: Alias
    most: Int32
    largest_count: Alias  # of a CONCAT (see `largest_count`)
    is_crowded: Alias  # of a UNION (see counts.py)
    # Filled in on first use (see derivatives.py).
    first_derivative: Int32  # in `Terms.derivatives`; 0 until then
    ranges: Int32  # where its partition of the bytes starts in `Terms.byte_ranges`
    shortest_byte: Int16  # the first byte of the shortest text, plus one; 0 until then
    begins_unit: UInt8  # whether the next byte does

    kind: UInt8  # set by `make`; it comes last so that a record takes 32 bytes


class Terms(Struct):
    is_lost: int  # the loss flag of the lexicon and of all its automata (see `native.Owner`)
    all: Vec[TermRecord]
    ids: Map
    byte_sets: Vec[Int32]
    byte_set_interner: Interner
    derivatives: Vec[Int32]  # for each term that has them, one per range of bytes
    byte_ranges: Vec[UInt8]  # each partition as lookup tables
    cuts: Vec[Int32]  # each partition as the set of the bytes at which a range begins
    cut_interner: Interner
    preference: Vec[UInt8]  # the 256 bytes, in the order in which a planned ending tries them
    lookups: int  # calls of `make` so far, and steps that take as long: a measure of work
    # Scratch.
    given: Vec[Int32]  # the argument of `union`
    members: Vec[int]  # of the union being made
    keyed: Vec[int]  # members, each under a key to sort by: key * 2**32 + member
    takers: Vec[Pair]  # of one byte: (the rest of its character, what follows that)
    parts: Vec[Int32]  # of its derivative: one for each such rest of a character
    rests: Vec[Int32]  # lists of what follows, each with its union in `rest_unions`
    rest_interner: Interner
    rest_unions: Vec[Int32]
    factors: Vec[Int32]
    linear_form: Vec[Pair]
    pending: Vec[Pair]  # (a part of a term, what follows it), on the way to the linear form
    seen: Map


@inline
def is_nullable(terms: Terms, term: int) -> bool:
    return terms.all[term].weight == 0


@inline
def least_units(terms: Terms, term: int) -> int:
    return terms.all[term].weight >> 32


@inline
def least_bytes(terms: Terms, term: int) -> int:
    """The length of the shortest text."""
    return terms.all[term].weight & (UNIT - 1)


@inline
def has_bit(cells: Vec[Int32], start: int, bit: int) -> bool:
    return cells[start + (bit >> 5)] >> (bit & 31) & 1 != 0


@inline
def set_bit(cells: Vec[Int32], start: int, bit: int) -> None:
    cells[start + (bit >> 5)] |= 1 << (bit & 31)


@inline
def _weight(units: int, length: int) -> int:
    return min(units, SATURATED) * UNIT + min(length, SATURATED)


@kernel
def make(terms: Terms, kind: int, left: int, right: int, most: int, weight: int) -> int:
    """The interned term with these fields."""
    fresh = len(terms.all)
    terms.lookups += 1
    term = put(terms.ids, kind, left, right, most, fresh)
    if term == fresh:
        made = terms.all.add()
        made.kind, made.left, made.right, made.most, made.weight = kind, left, right, most, weight
    return term


@kernel
def start_terms(terms: Terms, preference: bytes) -> None:
    make(terms, CONSTANT, NOTHING, 0, 0, INFINITE_WEIGHT)
    make(terms, CONSTANT, EMPTY, 0, 0, 0)
    terms.derivatives.append(NOTHING)  # so that no `first_derivative` is 0
    terms.preference.load(preference)


@kernel
def take_byte_set(terms: Terms, begins_unit: int) -> int:
    """One byte of the non-empty set that has just been appended to `terms.byte_sets`."""
    start = intern_cells(terms.byte_set_interner, terms.byte_sets)
    return make(terms, BYTES, start, begins_unit, 0, _weight(begins_unit, 1))


@kernel
def byte_set(terms: Terms, bits: bytes, begins_unit: int) -> int:
    terms.byte_sets.load(bits)
    return take_byte_set(terms, begins_unit)


@inline
def largest_count(terms: Terms, term: int) -> int:
    """The largest count, other than 1 and UNBOUNDED, of a repeat that is this term or one of its factors."""
    found = terms.all[term]
    if found.kind == REPEAT:
        count = found.least if found.most == UNBOUNDED else found.most
        return count if count > 1 else 0
    return found.largest_count if found.kind == CONCAT else 0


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
    term = make(terms, CONCAT, first, second, 0, _weight(units, length))
    terms.all[term].largest_count = max(largest_count(terms, first), largest_count(terms, second))
    return term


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
    weight = _weight(least * least_units(terms, body), least * least_bytes(terms, body))
    return make(terms, REPEAT, body, least, most, weight)


@inline
def operands(terms: Terms, term: int, kind: int) -> tuple[int, int]:
    """A term as a CONCAT or a UNION. One of another kind is paired with that operation's identity."""
    found = terms.all[term]
    return (found.left, found.right) if found.kind == kind else (term, EMPTY if kind == CONCAT else NOTHING)


@kernel
def add_member(terms: Terms, term: int) -> None:
    """Put a term into the union that `take_union` will return."""
    while term != NOTHING:
        member, term = operands(terms, term, UNION)
        terms.members.append(member)


@kernel
def take_union(terms: Terms, start: int) -> int:
    """The union of `terms.members[start:]`, which are used up. Sorting them makes equal unions one term."""
    members = terms.members
    if len(members) == start:
        return NOTHING
    sort_unique(members, start)
    rest = members.pop()
    while len(members) > start:
        member = members.pop()
        rest = make(terms, UNION, member, rest, 0, min(terms.all[member].weight, terms.all[rest].weight))
    return rest


@kernel
def union(terms: Terms, members: bytes) -> int:
    """The union of terms packed as 32-bit integers."""
    terms.given.clear()
    terms.given.load(members)
    for i in range(len(terms.given)):
        add_member(terms, terms.given[i])
    return take_union(terms, 0)


@kernel
def declare(terms: Terms, weight: int) -> int:
    """A term whose body `define` gives later, and whose weight the caller already knows."""
    return make(terms, NAMED, len(terms.all), 0, 0, weight)


@kernel
def define(terms: Terms, named: int, body: int) -> None:
    terms.all[named].body = body


@kernel
def weight_of(terms: Terms, term: int) -> int:
    return terms.all[term].weight
