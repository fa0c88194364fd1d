"""From a lazy automaton to its tables, or to the reason why it has none."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from guiderail.fsm.automaton.arena import Arena
from guiderail.fsm.automaton.automaton import Automaton
from guiderail.fsm.native import Ints, Owner, copy_bytes, entry, kernel
from guiderail.fsm.tables import control, verdicts
from guiderail.fsm.tables.draft import NO_FAULT, SHARED_COUNTER, TOO_LARGE, UNCLEAR_RETURN, Draft, work_done
from guiderail.fsm.tables.tables import Action, Return, State, Tables, Transition, columns

_WORK_PER_CALL = 1 << 19  # about 50 ms, after which a build can be interrupted
_TOO_SLOW = -1
_FAULTS = {
    TOO_LARGE: "its tables would be too large",
    _TOO_SLOW: "its tables would be too large to build within Limits.table_work",
    SHARED_COUNTER: "a length limit runs beside another reading of the same text",
    UNCLEAR_RETURN: "it is ambiguous where a rule ends",
}
_UNSUPPORTED = (
    "it remembers what was written, as uniqueItems and key_order='any' do",
    "it counts tokens",
    "it names tokens by their ids",
    "some byte has no token of its own",
)


def load_kernels() -> None:
    """Load or compile the builder's kernels now. Compiling them holds the GIL for many seconds."""
    stages = control.begin, control.explore, control.find_follows, verdicts.add_masks, verdicts.find_heights
    for needed in (*stages, work_done, _export, _fault, _unsupported):
        entry(needed)


def why_unsupported(automaton: Automaton) -> str | None:
    """A reason to have no tables that can be told without building them."""
    index = entry(_unsupported)(automaton.data)
    return _UNSUPPORTED[index] if index >= 0 else None


def build_tables(automaton: Automaton, checkpoint: Callable[[], None] = lambda: None) -> Tables | str:
    """No other thread may use the automaton or its lexicon meanwhile, since the kernels release the GIL.

    `checkpoint` is called between the kernels, and may raise to abandon the build.
    """
    if reason := why_unsupported(automaton):
        return reason
    work_left = automaton.lexicon.limits.table_work
    for counts_runs in (True, False):  # if runs cannot share the counter, they are written out as states
        draft = Owner(Draft)
        entry(control.begin)(draft.data, automaton.start, int(counts_runs))
        deadline = entry(work_done)(draft.data, automaton.data) + work_left
        fault = _fill(draft.data, automaton.data, deadline, checkpoint)
        if fault != SHARED_COUNTER:
            break
        work_left = deadline - entry(work_done)(draft.data, automaton.data)
    if fault != NO_FAULT:
        return _FAULTS[fault]
    size = automaton.lexicon.vocabulary.size
    tables = _tables_from(draft.data, (size + 31) // 32, np.array(automaton.end_tokens, np.int32))
    try:
        tables.check(size)
    except ValueError as error:
        return f"{_FAULTS[TOO_LARGE]} ({error})"
    return tables


def _fill(draft: Draft, arena: Arena, deadline: int, checkpoint: Callable[[], None]) -> int:
    """Run the stages of a build in order, and return the fault that stopped it, or NO_FAULT."""
    for stage in (control.explore, control.find_follows, verdicts.add_masks):
        is_done = False
        while not is_done:
            checkpoint()
            if (work := entry(work_done)(draft, arena)) >= deadline:
                return _TOO_SLOW
            is_done = entry(stage)(draft, arena, min(work + _WORK_PER_CALL, deadline))
            if (fault := entry(_fault)(draft)) != NO_FAULT:
                return fault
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
    )
    for index in range(len(features)):
        if features[index] != 0:
            return index
    return -1
