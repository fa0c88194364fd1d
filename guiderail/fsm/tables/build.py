"""From a lazy automaton to its tables, or to the reason why it has none."""

from __future__ import annotations

from typing import cast

import numpy as np
from numpy.typing import NDArray

from guiderail.fsm.automaton.arena import Arena
from guiderail.fsm.automaton.automaton import Automaton
from guiderail.fsm.native import Ints, Longs, Owner, copy_bytes, entry, kernel, view
from guiderail.fsm.native.layout import size_of, vectors_of
from guiderail.fsm.native.memory import realloc
from guiderail.fsm.tables import control, verdicts
from guiderail.fsm.tables.draft import NO_FAULT, SHARED_COUNTER, TOO_LARGE, UNCLEAR_RETURN, Draft
from guiderail.fsm.tables.tables import Action, Return, State, Tables, Transition, columns

# A state takes some 100 bytes, and a build that reaches a limit takes seconds.
MOST_STATES = 250_000
MOST_WORK = 3_000_000  # as `explore` counts it
MOST_SET_CELLS = 8 << 20  # 32 MB of rows and lists

# Kernels hold the GIL, so other threads get a turn between calls.
_STATES_PER_CALL, _WORK_PER_CALL = 256, 1024
_FAULTS = {
    TOO_LARGE: "its tables would be too large",
    SHARED_COUNTER: "a length limit runs beside another reading of the same text",
    UNCLEAR_RETURN: "it is ambiguous where a rule ends",
}
_UNSUPPORTED = (
    "it remembers what was written, as uniqueItems and key_order='any' do",
    "it counts tokens",
    "it names tokens by their ids",
    "some byte has no token of its own",
    "it constrains nothing",
)
_ARENA_VECTORS = np.array([offset for offset, _ in vectors_of(Arena)], np.int64)


def build_tables(automaton: Automaton) -> Tables | str:
    """The automaton is left as it is: the work is done in a copy."""
    if (unsupported := entry(_unsupported)(automaton.data)) >= 0:
        return _UNSUPPORTED[unsupported]
    draft, fault = _draft(automaton, counts_runs=True)
    if fault == SHARED_COUNTER:
        draft, fault = _draft(automaton, counts_runs=False)
    if fault != NO_FAULT:
        return _FAULTS[fault]
    size = automaton.lexicon.vocabulary.size
    tables = _tables_from(draft.data, (size + 31) // 32, np.array(automaton.end_tokens, np.int32))
    try:
        tables.check(size)
    except ValueError as error:
        return f"{_FAULTS[TOO_LARGE]} ({error})"
    return tables


def _draft(automaton: Automaton, *, counts_runs: bool) -> tuple[Owner[Draft], int]:
    arena, draft = Owner(Arena), Owner(Draft)
    entry(_clone)(cast(int, arena.data), cast(int, automaton.data), size_of(Arena), _ARENA_VECTORS)
    entry(control.begin)(draft.data, automaton.start, int(counts_runs))
    for stage in (_find_states, _find_masks, _find_heights):
        if (fault := stage(draft.data, arena.data)) != NO_FAULT:
            break
    return draft, fault


def _find_states(draft: Draft, arena: Arena) -> int:
    done, found, work = 0, 1, 0
    while done < found:
        done, found, more = entry(control.explore)(draft, arena, _WORK_PER_CALL)
        work += more
        if found > MOST_STATES or work > MOST_WORK:
            return TOO_LARGE
        if (fault := entry(_fault)(draft)) != NO_FAULT:
            return fault
    entry(control.find_follows)(draft)
    return entry(_fault)(draft)


def _find_masks(draft: Draft, arena: Arena) -> int:
    done, before = 0, -1
    while done > before:
        before, (done, cells) = done, entry(verdicts.add_masks)(draft, arena, _STATES_PER_CALL)
        if cells > MOST_SET_CELLS:
            return TOO_LARGE
    return entry(_fault)(draft)


def _find_heights(draft: Draft, arena: Arena) -> int:
    costs = columns(State, _read(draft, 0).reshape(-1, len(State._fields))).cost
    entry(verdicts.find_heights)(draft, arena, np.argsort(costs).astype(np.int32))
    return entry(_fault)(draft)


def _tables_from(draft: Draft, width: int, end_tokens: NDArray[np.int32]) -> Tables:
    states, splits, edges, actions, returns, parts, ends, tokens, rows = (_read(draft, i) for i in range(9))
    return Tables(
        states=states.reshape(-1, len(State._fields)),
        splits=splits.view(np.uint8).reshape(-1, 256),
        edges=edges.reshape(-1, len(Transition._fields)),
        actions=actions.reshape(-1, len(Action._fields)),
        returns=returns.reshape(-1, len(Return._fields)),
        parts=parts,
        list_starts=np.insert(ends, 0, 0),
        tokens=tokens,
        rows=rows.reshape(-1, width),
        end_tokens=end_tokens,
    )


def _read(draft: Draft, table: int) -> NDArray[np.int32]:
    cells = np.empty(entry(_export)(draft, table, np.empty(0, np.int32)), np.int32)
    entry(_export)(draft, table, cells)
    return cells


@kernel
def _export(draft: Draft, table: int, out: Ints) -> int:
    """Copy a table, by its place in `Tables`, if `out` has its length. Return that length."""
    cells = (
        draft.states.cells(0, len(draft.states)),
        draft.splits.cells(0, len(draft.splits)),
        draft.edges.cells(0, len(draft.edges)),
        draft.actions.cells(0, len(draft.actions)),
        draft.returns.cells(0, len(draft.returns)),
        draft.parts.cells(0, len(draft.parts)),
        draft.list_runs.ends.cells(0, len(draft.list_runs.ends)),
        draft.tokens.cells(0, len(draft.tokens)),
        draft.rows.cells(0, len(draft.rows)),
    )[table]
    if len(out) == len(cells):
        copy_bytes(out.ctypes.data, cells.ctypes.data, 4 * len(cells))
    return len(cells)


@kernel
def _fault(draft: Draft) -> int:
    return draft.fault


@kernel
def _unsupported(arena: Arena) -> int:
    """An index into `_UNSUPPORTED`, or -1."""
    features = (
        arena.has_lazy_nodes,
        arena.has_token_limits,
        arena.has_token_nodes,
        arena.checks_spelling,
        arena.passed_tokens,
    )
    for index in range(len(features)):
        if features[index] != 0:
            return index
    return -1


@kernel
def _clone(target: int, source: int, size: int, vectors: Longs) -> None:
    """Make an empty struct a copy of another, with vectors of its own."""
    copy_bytes(target, source, size)
    for offset in vectors:  # first, so that a failure leaves nothing shared
        view(target + offset, 1, np.int64)[0] = 0
    for offset in vectors:
        data, _, capacity = view(source + offset, 3, np.int64)
        if capacity > 0:
            copy: int = realloc(0, capacity)
            if copy == 0:
                raise MemoryError
            copy_bytes(copy, data, capacity)
            view(target + offset, 1, np.int64)[0] = copy
