"""Derivatives of terms: the lazy DFA that every lexeme runs on.

A term's derivatives by all 256 bytes are computed together, on first use, as Antimirov's linear form:
a list of fronts, each a set of bytes and what follows them. The bytes split into ranges that no front
tells apart, and the term's row holds one derivative per range. Splits recur and are shared, so a state
costs some 100 bytes instead of a table of 1 KB.
"""

from __future__ import annotations

from guiderail.fsm.lexicon.terms import (
    BOTH,
    BYTES,
    CONCAT,
    EMPTY,
    NAMED,
    NO_TEXT,
    NOTHING,
    REPEAT,
    UNBOUNDED,
    UNION,
    Pair,
    Terms,
    add_member,
    concat,
    has_bit,
    is_nullable,
    repeat,
    set_bit,
    take_union,
)
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import clear, intern, put

# A split of the bytes is two tables: the index of each byte's range, then the last byte of that range.
_SPLIT_SIZE = 512
_WORDS = 8  # of 32 bits, in a set of bytes


@inline
def known_step(terms: Terms, term: int, byte: int) -> int:
    """The derivative of a term whose row exists."""
    found = terms.all[term]
    return terms.targets[found.row + terms.byte_ranges[found.ranges + byte]]


@inline
def range_end(terms: Terms, term: int, byte: int) -> int:
    """The last byte that has the same derivative as `byte`, of a term whose row exists."""
    return terms.byte_ranges[terms.all[term].ranges + 256 + byte]


@kernel
def begin_split(terms: Terms) -> int:
    """Start a set of the bytes at which a range begins, in `cuts`, and return its place."""
    start = len(terms.cuts)
    terms.cuts.resize(start + _WORDS)
    set_bit(terms.cuts, start, 0)
    return start


@kernel
def cut_like(terms: Terms, cuts: int, term: int) -> None:
    """Also cut wherever the term's row does."""
    other = terms.all[term].ranges // _SPLIT_SIZE * _WORDS
    for word in range(_WORDS):
        terms.cuts[cuts + word] |= terms.cuts[other + word]


@kernel
def begin_row(terms: Terms, term: int, cuts: int) -> None:
    """End the split and give it to the term, whose derivatives must be appended to `targets` next."""
    split, is_new = intern(terms.cut_runs, terms.cuts.cells(0, len(terms.cuts)), 0)
    start = split * _SPLIT_SIZE
    if is_new:
        terms.byte_ranges.resize(start + _SPLIT_SIZE)
        index, last = -1, 255
        for byte in range(256):
            index += has_bit(terms.cuts, cuts, byte)
            terms.byte_ranges[start + byte] = index
        for byte in range(255, -1, -1):
            terms.byte_ranges[start + 256 + byte] = last
            if has_bit(terms.cuts, cuts, byte):
                last = byte - 1
    else:
        terms.cuts.resize(cuts)
    terms.all[term].ranges, terms.all[term].row = start, len(terms.targets)


@kernel
def _find_fronts(terms: Terms, term: int) -> None:
    """List (byte set, intersection or difference; what follows it) for all that can take the next byte."""
    pending = terms.pending
    terms.fronts.clear()
    clear(terms.seen)
    pending.append(Pair(term, EMPTY))
    while len(pending) > 0:
        part, rest = pending.pop()
        found = terms.all[part]
        kind, left, right, most = found.kind, found.left, found.right, found.most
        if kind == BYTES or kind >= BOTH:
            terms.fronts.append(Pair(part, rest))
            continue
        count = terms.seen.count
        if put(terms.seen, part, rest, 0, 0, count) != count:
            continue
        if kind == CONCAT:
            pending.append(Pair(left, concat(terms, right, rest)))
            if is_nullable(terms, left):
                pending.append(Pair(right, rest))
        elif kind == UNION:
            pending.append(Pair(left, rest))
            pending.append(Pair(right, rest))
        elif kind == REPEAT:
            again = repeat(terms, left, max(right - 1, 0), most if most == UNBOUNDED else most - 1)
            pending.append(Pair(left, concat(terms, again, rest)))
        elif kind == NAMED:
            pending.append(Pair(left, rest))


@kernel
def _build_row(terms: Terms, term: int) -> None:
    _find_fronts(terms, term)
    fronts, cuts, begins_unit = terms.fronts, begin_split(terms), 0
    for i in range(len(fronts)):
        front = terms.all[fronts[i].first]
        if front.kind != BYTES:  # settled, so it has a row
            begins_unit |= front.begins_unit
            cut_like(terms, cuts, fronts[i].first)
            continue
        begins_unit |= front.right
        carry = 0
        for word in range(_WORDS):  # cut wherever a bit differs from the one below
            bits = terms.byte_sets[front.left + word]
            terms.cuts[cuts + word] |= bits ^ (bits << 1 | carry)
            carry = bits >> 31 & 1
    terms.all[term].begins_unit = begins_unit
    begin_row(terms, term, cuts)
    byte = 0
    while byte < 256:
        for i in range(len(fronts)):
            part, rest = fronts[i]
            if terms.all[part].kind != BYTES:
                add_member(terms, concat(terms, known_step(terms, part, byte), rest))
            elif has_bit(terms.byte_sets, terms.all[part].left, byte):
                add_member(terms, rest)
        terms.targets.append(take_union(terms))
        byte = range_end(terms, term, byte) + 1


@inline
def need_row(terms: Terms, term: int) -> None:
    if terms.all[term].row == 0:
        _build_row(terms, term)


@inline
def step(terms: Terms, term: int, byte: int) -> int:
    """What is left of the term after this byte."""
    need_row(terms, term)
    return known_step(terms, term, byte)


@kernel
def step_text(terms: Terms, term: int, text: bytes) -> int:
    for i in range(len(text)):
        if term == NOTHING:
            break
        term = step(terms, term, text[i])
    return term


@kernel
def way_out(terms: Terms, term: int) -> int:
    """The first byte of the cheapest text of a term that is neither NOTHING nor nullable."""
    if terms.all[term].way_out == 0:
        need_row(terms, term)
        best = NO_TEXT
        for i in range(256):
            byte = terms.preference[i]
            cost = terms.all[known_step(terms, term, byte)].cost
            if cost < best:
                best, terms.all[term].way_out = cost, byte + 1
    return terms.all[term].way_out - 1
