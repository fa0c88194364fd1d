"""Derivatives of terms: the lazy DFA that every lexeme runs on.

The derivative of a term by a byte is the term for what may follow that byte. A term's derivatives by all 256
bytes are computed together, on first use, from Antimirov's *linear form*: a list of pairs, each a set of
bytes and what follows one of them. For `[a-z]*0` these are ([a-z], `[a-z]*0`) and ([0], EMPTY).

The bytes are then partitioned into ranges that no pair tells apart, five in this example, and the term keeps
one derivative per range. Partitions recur and are interned, so a state of the DFA takes some 100 bytes
instead of a table of 1 KB.

A class of characters stays whole in the linear form. That of word characters has dozens of lead bytes and
hundreds of states within a character, and all lead to the same place. So a derivative there is the rest of
the character and then one union, which is made once for all those bytes.
"""

from __future__ import annotations

from guiderail.fsm.lexicon.counts import take_pruned_union
from guiderail.fsm.lexicon.terms import (
    BYTE_SET_CELLS,
    BYTES,
    CHARACTER,
    CONCAT,
    DIFFERENCE,
    EMPTY,
    INFINITE_WEIGHT,
    INTERSECTION,
    NAMED,
    NOTHING,
    REPEAT,
    UNBOUNDED,
    UNION,
    Terms,
    add_member,
    concat,
    has_bit,
    is_nullable,
    make,
    repeat,
    set_bit,
    take_union,
)
from guiderail.fsm.native import Ints, inline, kernel
from guiderail.fsm.native.tables import Pair, clear, clear_interner, insert

# A partition is two tables of 256: the index of each byte's range, then the last byte of that range.
_PARTITION_SIZE = 512


@inline
def known_step(terms: Terms, term: int, byte: int) -> int:
    """The derivative by a byte, after `need_derivatives`."""
    found = terms.all[term]
    return terms.derivatives[found.first_derivative + terms.byte_ranges[found.ranges + byte]]


@inline
def range_end(terms: Terms, term: int, byte: int) -> int:
    """The last byte of the range that `byte` is in, after `need_derivatives`."""
    return terms.byte_ranges[terms.all[term].ranges + 256 + byte]


@kernel
def begin_partition(terms: Terms) -> int:
    """Start a partition with a single range, and return its place in `terms.cuts`."""
    start = len(terms.cuts)
    terms.cuts.resize(start + BYTE_SET_CELLS)
    set_bit(terms.cuts, start, 0)
    return start


@kernel
def cut_like(terms: Terms, cuts: int, term: int) -> None:
    """Refine the partition being made by the term's own."""
    other = terms.all[term].ranges // _PARTITION_SIZE * BYTE_SET_CELLS
    for cell in range(BYTE_SET_CELLS):
        terms.cuts[cuts + cell] |= terms.cuts[other + cell]


@kernel
def end_partition(terms: Terms, term: int, cuts: int) -> None:
    """Give the partition to a term. The caller must next append its derivatives, one per range."""
    partition, is_new = terms.cuts.intern(terms.cut_interner, 0)
    start = partition * _PARTITION_SIZE
    if is_new:
        terms.byte_ranges.resize(start + _PARTITION_SIZE)
        index, last = -1, 255
        for byte in range(256):
            index += has_bit(terms.cuts, cuts, byte)
            terms.byte_ranges[start + byte] = index
        for byte in range(255, -1, -1):
            terms.byte_ranges[start + 256 + byte] = last
            if has_bit(terms.cuts, cuts, byte):
                last = byte - 1
    terms.all[term].ranges, terms.all[term].first_derivative = start, len(terms.derivatives)


@kernel
def _find_linear_form(terms: Terms, term: int) -> None:
    """List each part of the term that can take the next byte, with what follows that part.

    Such a part is a set of bytes; or a class or a product, which already has its derivatives.
    """
    pending = terms.pending
    terms.linear_form.clear()
    clear(terms.seen)
    pending.append(Pair(term, EMPTY))
    while len(pending) > 0:
        part, rest = pending.pop()
        found = terms.all[part]
        kind, left, right = found.kind, found.left, found.right
        if kind in (BYTES, CHARACTER, INTERSECTION, DIFFERENCE):
            terms.linear_form.append(Pair(part, rest))
        elif not insert(terms.seen, part, rest, 0):
            continue
        elif kind == CONCAT:
            pending.append(Pair(left, concat(terms, right, rest)))
            if is_nullable(terms, left):
                pending.append(Pair(right, rest))
        elif kind == UNION:
            pending.append(Pair(left, rest))
            pending.append(Pair(right, rest))
        elif kind == REPEAT:
            body, least, most = found.body, found.least, found.most
            again = repeat(terms, body, max(least - 1, 0), most if most == UNBOUNDED else most - 1)
            pending.append(Pair(body, concat(terms, again, rest)))
        elif kind == NAMED:
            pending.append(Pair(found.body, rest))


@kernel
def _take_rests(terms: Terms, tail: int) -> int:
    """The union of what follows this rest of a character. Those takers are used up."""
    takers, rests, kept, start = terms.takers, terms.rests, 0, len(terms.rests)
    for i in range(len(takers)):
        if takers[i].first == tail:
            rests.append(takers[i].second)
        else:
            takers[kept] = takers[i]
            kept += 1
    takers.resize(kept)
    if len(rests) == start + 1 and terms.all[rests[start]].kind != UNION:
        return rests.pop()
    number, is_new = rests.intern(terms.rest_interner, 0)
    if is_new:
        for i in range(start, len(rests)):
            add_member(terms, rests[i])
        terms.rest_unions.append(take_pruned_union(terms))
    return terms.rest_unions[number]


@kernel
def _derivative(terms: Terms, byte: int) -> int:
    """By a byte, of the term whose linear form has just been found."""
    form, takers, parts = terms.linear_form, terms.takers, terms.parts
    terms.lookups += len(form) >> 2
    for i in range(len(form)):
        part, rest = form[i]
        kind = terms.all[part].kind
        if kind == BYTES:
            if has_bit(terms.byte_sets, terms.all[part].byte_set, byte):
                takers.append(Pair(EMPTY, rest))
            continue
        after = known_step(terms, part, byte)
        if after != NOTHING and kind == CHARACTER:
            takers.append(Pair(after, rest))
        elif after != NOTHING:
            takers.append(Pair(EMPTY, concat(terms, after, rest)))
    parts.clear()
    while len(takers) > 0:
        tail = takers[0].first
        parts.append(concat(terms, tail, _take_rests(terms, tail)))
    if len(parts) == 1:
        return parts[0]
    for i in range(len(parts)):
        add_member(terms, parts[i])
    return take_union(terms, 0)


@kernel
def _find_derivatives(terms: Terms, term: int) -> None:
    _find_linear_form(terms, term)
    form, cuts, begins_unit = terms.linear_form, begin_partition(terms), 0
    for i in range(len(form)):
        part, _ = form[i]
        found = terms.all[part]
        begins_unit |= found.is_unit if found.kind == BYTES else found.begins_unit
        if found.kind != BYTES:
            cut_like(terms, cuts, part)
            continue
        carry = 0
        for cell in range(BYTE_SET_CELLS):  # cut wherever a bit differs from the one below
            bits = terms.byte_sets[found.byte_set + cell]
            terms.cuts[cuts + cell] |= bits ^ (bits << 1 | carry)
            carry = bits >> 31 & 1
    terms.all[term].begins_unit = begins_unit
    end_partition(terms, term, cuts)
    terms.rests.clear()
    terms.rest_unions.clear()
    clear_interner(terms.rest_interner)
    byte = 0
    while byte < 256:
        terms.derivatives.append(_derivative(terms, byte))
        byte = range_end(terms, term, byte) + 1


@inline
def need_derivatives(terms: Terms, term: int) -> None:
    if terms.all[term].first_derivative == 0:
        _find_derivatives(terms, term)


@inline
def step(terms: Terms, term: int, byte: int) -> int:
    """What is left of the term after this byte."""
    need_derivatives(terms, term)
    return known_step(terms, term, byte)


@kernel
def character(terms: Terms, spellings: int) -> int:
    """A term that matches what `spellings` does, which is single characters, and is not taken apart."""
    if terms.all[spellings].kind != UNION:
        return spellings
    need_derivatives(terms, spellings)
    term = make(terms, CHARACTER, spellings, 0, 0, terms.all[spellings].weight)
    made, body = terms.all[term], terms.all[spellings]
    made.first_derivative, made.ranges, made.begins_unit = (
        body.first_derivative,
        body.ranges,
        body.begins_unit,
    )
    return term


@kernel
def step_text(terms: Terms, term: int, text: bytes) -> int:
    for i in range(len(text)):
        if term == NOTHING:
            break
        term = step(terms, term, text[i])
    return term


@kernel
def step_each_byte(terms: Terms, term: int, out: Ints) -> None:
    for byte in range(256):
        out[byte] = step(terms, term, byte)


@kernel
def shortest_byte(terms: Terms, term: int) -> int:
    """The first byte of the shortest text of a term that is neither NOTHING nor nullable."""
    if terms.all[term].shortest_byte == 0:
        need_derivatives(terms, term)
        best = INFINITE_WEIGHT
        for i in range(256):
            byte = terms.preference[i]
            weight = terms.all[known_step(terms, term, byte)].weight
            if weight < best:
                best, terms.all[term].shortest_byte = weight, byte + 1
    return terms.all[term].shortest_byte - 1
