"""From a program to its snapshot."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np
from numpy.typing import NDArray

from guiderail.fsm.automaton import roles
from guiderail.fsm.automaton.automaton import Automaton
from guiderail.fsm.automaton.program import LEXEMES, NODE_WIDTH, Node, Program
from guiderail.fsm.lexicon.lexicon import Lexicon, Term
from guiderail.fsm.lexicon.substitution import read_term
from guiderail.fsm.lexicon.terms import (
    BYTES,
    CHARACTER,
    CONCAT,
    EMPTY,
    INTERSECTION,
    NAMED,
    NOTHING,
    REPEAT,
    UNION,
    Terms,
    least_bytes,
    least_units,
)
from guiderail.fsm.native import entry, kernel
from guiderail.fsm.snapshots import exploring, reaches
from guiderail.fsm.snapshots.restoring import take_in
from guiderail.fsm.snapshots.snapshot import AT_START, HAS_ROLE, TEXT_MARGIN, Snapshot


def take_snapshot(program: Program, first: Node) -> Snapshot | None:
    """None if the program has a form that restoring would refuse, so that it must be compiled each time.

    Its lexicon must have held no other program, or the result would depend on what that had seen.
    """
    snapshot = _snapshot(program, first)
    try:
        take_in(snapshot, program.lexicon)
    except ValueError:
        return None
    return snapshot


def _snapshot(program: Program, first: Node) -> Snapshot:
    lexicon = program.lexicon
    chances = exploring.explore(Automaton(program, first, lexicon.vocabulary.eos_token_ids), program, first)
    keys, cells = reaches.stored_reaches(lexicon, chances)
    code = np.array(program.code, np.int32).reshape(-1, NODE_WIDTH)
    is_lexeme = np.isin(code[:, 0], LEXEMES)
    used = code[is_lexeme, 2].tolist()
    records = _records(lexicon, [*used, *(key.head for key in keys)])
    # A term's operands were made before it, so the lexicon's own order is one in which they can be rebuilt.
    numbers = {term: number for number, term in enumerate([NOTHING, EMPTY, *sorted(records)])}
    code[is_lexeme, 2] = [numbers[term] for term in used]
    terms: list[int] = []
    for _, (before, operands, after) in sorted(records.items()):
        terms += *before, *map(numbers.__getitem__, operands), *after
    return Snapshot(
        first=np.array([first], np.int32),
        code=code.ravel(),
        texts=np.frombuffer(bytes(program.texts) + TEXT_MARGIN, np.uint8),
        lists=np.array(program.lists, np.int32),
        terms=np.array(terms, np.int32),
        marks=_flat(_marks(lexicon, {term: numbers[term] for term in sorted(set(used))})),
        keys=_flat((numbers[key.head], *key[1:]) for key in keys),
        cells=cells,
    )


def _flat(rows: Iterable[tuple[int, ...]]) -> NDArray[np.int32]:
    return np.array(list(rows), np.int32).ravel()


_Record = tuple[list[int], list[Term], list[int]]  # the cells before the terms that it names, those, the rest


def _records(lexicon: Lexicon, wanted: list[Term]) -> dict[Term, _Record]:
    """Of these terms, and of all that they name."""
    records: dict[Term, _Record] = {}
    while wanted:
        if (term := wanted.pop()) > EMPTY and term not in records:
            records[term] = _record(lexicon, term)
            wanted += records[term][1]
    return records


def _record(lexicon: Lexicon, term: Term) -> _Record:
    terms = cast(Terms, lexicon.data)
    kind, left, right, most = entry(read_term)(terms, term)
    if kind == BYTES:
        return [kind, right, *_bits(np.array(lexicon.derivatives(term)) != NOTHING)], [], []
    if kind in (CONCAT, CHARACTER):
        return [kind], [left, right] if kind == CONCAT else [left], []
    if kind == REPEAT:
        return [kind], [left], [right, most]
    if kind == UNION:
        members = [left]
        while (rest := entry(read_term)(terms, right))[0] == UNION:
            members.append(rest[1])
            right = rest[2]
        return [kind, len(members) + 1], [*members, right], []
    units, length, begins_unit = entry(_read_state)(terms, term)
    if kind == NAMED:
        return [kind, units, length], [left], []
    after = np.array(lexicon.derivatives(term))
    begins_range = np.concatenate([[True], after[1:] != after[:-1]])
    targets = after[begins_range].tolist()
    return [INTERSECTION, units, length, begins_unit, *_bits(begins_range), len(targets)], targets, []


def _bits(members: NDArray[np.bool_]) -> list[int]:
    """A set of bytes as cells."""
    return cast(list[int], np.packbits(members, bitorder="little").view("<i4").tolist())


def _marks(lexicon: Lexicon, numbers: dict[Term, int]) -> list[tuple[int, int, int]]:
    marks: list[tuple[int, int, int]] = []
    for term, number in numbers.items():
        if (role := entry(roles.role_of)(lexicon.data, term)) != roles.PROTECTED:
            marks.append((number, HAS_ROLE, role))
        marks += ((number, *way) for way in list(_ways_to_unpadded(lexicon, term, len(marks))))
    return marks


def _ways_to_unpadded(lexicon: Lexicon, term: Term, first_mark: int) -> Iterator[tuple[int, int]]:
    """The origin and the byte of each mark. All the heads on the way to an unpadded one are unpadded too."""
    is_unpadded = entry(roles.is_unpadded)
    if not is_unpadded(lexicon.data, term, NOTHING):
        return
    yield AT_START, 0
    heads = [term]
    for origin, head in enumerate(heads, first_mark):
        for byte, after in enumerate(lexicon.derivatives(head)):
            if after != NOTHING and after not in heads and is_unpadded(lexicon.data, term, after):
                heads.append(after)
                yield origin, byte


@kernel
def _read_state(terms: Terms, term: int) -> tuple[int, int, int]:
    return least_units(terms, term), least_bytes(terms, term), terms.all[term].begins_unit
