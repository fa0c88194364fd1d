"""Taking a snapshot's terms into a lexicon, with their roles and the keys of their reaches.

Nothing that is read is trusted. Beside the range of each index, two things are checked without which a
kernel could run for ever. A private term's weight must be that of its best successor plus a byte, so that
following the shortest text always ends. And a NAMED term must take a byte before it leads back to itself.

A snapshot that is refused halfway leaves terms behind. Any that are not whole are private, and never met.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena
from guiderail.fsm.automaton.roles import AFTER_KEY, set_scoped_role, set_scoped_unpadded
from guiderail.fsm.lexicon.derivatives import begin_partition, character, end_partition, step
from guiderail.fsm.lexicon.recall import in_scope
from guiderail.fsm.lexicon.shared import Shared
from guiderail.fsm.lexicon.slices import OTHER_BYTE
from guiderail.fsm.lexicon.terms import (
    BYTE_SET_CELLS,
    BYTES,
    CHARACTER,
    CONCAT,
    EMPTY,
    INFINITE_WEIGHT,
    INTERSECTION,
    NAMED,
    NOTHING,
    REPEAT,
    SATURATED,
    UNION,
    UNIT,
    Terms,
    add_member,
    concat,
    is_nullable,
    repeat,
    take_byte_set,
    take_union,
)
from guiderail.fsm.native import Int32, Ints, Struct, UInt8, Vec, inline, kernel
from guiderail.fsm.native.tables import MISSING, put
from guiderail.fsm.snapshots.snapshot import AT_START, HAS_ROLE, KEY_WIDTH, MARK_WIDTH

_STATE_HEADER = 5 + BYTE_SET_CELLS  # the cells of an INTERSECTION before its derivatives


class Taken(Struct):
    """One of the snapshot's terms."""

    term: Int32  # in the lexicon
    record: Int32  # its place among the snapshot's cells
    front: Int32  # the highest number of a NAMED term that it may enter without taking a byte, or 0
    holds_private: UInt8


class Intake(Struct):
    """What is known while one snapshot is restored."""

    taken: Vec[Taken]  # by number
    heads: Vec[Int32]  # beside the marks


@kernel
def _record_length(cells: Ints, place: int) -> int:
    """MISSING if there is no whole record at this place."""
    kind, left = cells[place], len(cells) - place
    if kind == UNION and left > 1 and cells[place + 1] > 0:
        length = 2 + cells[place + 1]
    elif kind == INTERSECTION and left >= _STATE_HEADER and cells[place + _STATE_HEADER - 1] > 0:
        length = _STATE_HEADER + cells[place + _STATE_HEADER - 1]
    elif kind in (REPEAT, NAMED):
        length = 4
    elif kind in (BYTES, CONCAT, CHARACTER):
        length = 2 + BYTE_SET_CELLS if kind == BYTES else 3 if kind == CONCAT else 2
    else:
        return MISSING
    return length if length <= left else MISSING


@kernel
def _byte_set(terms: Terms, record: Ints) -> int:
    is_unit, any_bits = record[1], 0
    for cell in record[2:]:
        any_bits |= cell
    if any_bits == 0 or not 0 <= is_unit <= 1:
        return MISSING
    for cell in record[2:]:
        terms.byte_sets.append(cell)
    return take_byte_set(terms, is_unit)


@kernel
def _private_term(terms: Terms, record: Ints) -> int:
    """It has only its weight until `_complete` is called."""
    kind, units, length = record[0], record[1], record[2]
    if not (0 <= units <= length < SATURATED):
        return MISSING
    made = terms.all.add()
    made.kind, made.weight = kind, units * UNIT + length
    return len(terms.all) - 1


@kernel
def _compound(terms: Terms, taken: Vec[Taken], record: Ints) -> int:
    """A term made of earlier ones. Their traits are passed on to the last entry of `taken`."""
    kind, number = record[0], len(taken) - 1
    operands = record[2:] if kind == UNION else record[1:] if kind == CONCAT else record[1:2]
    made, is_at_front = taken[number], True
    for operand in operands:
        if not 0 <= operand < number:
            return MISSING
        made.holds_private |= taken[operand].holds_private
        if is_at_front:
            made.front = max(made.front, taken[operand].front)
        is_at_front = kind != CONCAT or is_nullable(terms, taken[operand].term)
    first = taken[operands[0]].term
    if kind == CONCAT:
        return concat(terms, first, taken[operands[1]].term)
    if kind == REPEAT:
        return repeat(terms, first, record[2], record[3]) if record[2] >= 0 else MISSING
    if kind == CHARACTER:  # which finds derivatives at once, and private terms have none yet
        return MISSING if made.holds_private else character(terms, first)
    for operand in operands:
        add_member(terms, taken[operand].term)
    return take_union(terms, 0)


@kernel
def _complete_state(terms: Terms, taken: Vec[Taken], term: int, record: Ints) -> bool:
    begins_unit, targets = record[3], record[_STATE_HEADER:]
    cuts, best = begin_partition(terms), INFINITE_WEIGHT
    for cell in range(BYTE_SET_CELLS):
        terms.cuts[cuts + cell] |= record[4 + cell]
    end_partition(terms, term, cuts)
    state = terms.all[term]
    if not 0 <= begins_unit <= 1 or len(targets) != terms.byte_ranges[state.ranges + 255] + 1:
        return False
    state.begins_unit = begins_unit
    for target in targets:
        if not 0 <= target < len(taken):
            return False
        terms.derivatives.append(taken[target].term)
        best = min(best, terms.all[taken[target].term].weight)
    return state.weight in (0, best + begins_unit * UNIT + 1)


@kernel
def _complete(terms: Terms, taken: Vec[Taken], number: int, record: Ints) -> bool:
    """Give a private term its body or its derivatives, now that all terms exist."""
    term = taken[number].term
    if record[0] == INTERSECTION:
        return _complete_state(terms, taken, term, record)
    if not 0 <= record[3] < len(taken) or taken[record[3]].front >= number:
        return False
    named = terms.all[term]
    named.body = taken[record[3]].term
    return named.weight in (0, terms.all[named.body].weight)


@kernel
def take_terms(terms: Terms, intake: Intake, cells: Ints) -> bool:
    """Fill `intake.taken`. False if a record is malformed."""
    taken, place = intake.taken, 0
    taken.add().term = NOTHING
    taken.add().term = EMPTY
    while place < len(cells):
        length = _record_length(cells, place)
        if length == MISSING:
            return False
        record, made = cells[place : place + length], taken.add()
        if record[0] in (NAMED, INTERSECTION):
            term, made.holds_private = _private_term(terms, record), 1
            made.front = len(taken) - 1 if record[0] == NAMED else 0
        else:
            term = _byte_set(terms, record) if record[0] == BYTES else _compound(terms, taken, record)
        if term == MISSING:
            return False
        made.term, made.record = term, place
        place += length
    for number in range(2, len(taken)):
        place = taken[number].record
        record = cells[place : place + _record_length(cells, place)]
        if record[0] in (NAMED, INTERSECTION) and not _complete(terms, taken, number, record):
            return False
    return True


@inline
def is_term(intake: Intake, number: int) -> bool:
    return 0 <= number < len(intake.taken)


@kernel
def _take_marks(shared: Shared, intake: Intake, scope: int, marks: Ints) -> bool:
    """A head is told from padding by its identity, so each is found by the lexicon's own derivatives."""
    for i in range(0, len(marks), MARK_WIDTH):
        number, origin, value = marks[i], marks[i + 1], marks[i + 2]
        is_in_range = HAS_ROLE <= origin < len(intake.heads) and 0 <= value < 256
        if not (is_term(intake, number) and is_in_range) or (origin == HAS_ROLE and value > AFTER_KEY):
            return False
        term = intake.taken[number].term
        head = term if origin <= AT_START else step(shared.terms, intake.heads[origin], value)
        intake.heads.append(head)
        if origin == HAS_ROLE:
            set_scoped_role(shared, scope, term, value)
        else:
            set_scoped_unpadded(shared, scope, term, head)
    return True


@kernel
def open_scope(arena: Arena, intake: Intake, marks: Ints, keys: Ints, cells: Ints) -> bool:
    """Give the automaton a scope with these roles and reaches. `cells` must live as long as it does."""
    shared = arena.shared
    opened = shared.scopes.add()
    opened.address, opened.length = cells.ctypes.data, len(cells)
    arena.scope = len(shared.scopes)
    for i in range(0, len(keys), KEY_WIDTH):
        head, node, units_left, follower, place = keys[i], keys[i + 1], keys[i + 2], keys[i + 3], keys[i + 4]
        if not (is_term(intake, head) and 0 <= follower <= OTHER_BYTE and 0 <= place < len(cells)):
            return False
        put(
            shared.stored_reaches,
            intake.taken[head].term,
            node,
            units_left,
            in_scope(follower, arena.scope),
            place,
        )
    return _take_marks(shared, intake, arena.scope, marks)
