"""From a lazy automaton to its tables, or to the reason why it has none.

A build has four stages. The first three pause after some work and are called again, so that a build can be
abandoned, and is bounded by `Limits.table_work`.

1. `control.explore` finds every state and its edges.
2. `control.find_follows` finds the bytes that may follow each state's return, and checks that none of them
   also has an edge.
3. `verdicts.add_masks` gives each state its sets of tokens, and its list of tokens to recheck.
4. `verdicts.find_heights` finds how much stack each state's planned ending needs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guiderail.fsm.automaton.arena import Arena
from guiderail.fsm.automaton.automaton import Automaton
from guiderail.fsm.native import Owner, entry
from guiderail.fsm.tables import control, verdicts
from guiderail.fsm.tables.tables import State, Tables, columns, widths_of
from guiderail.fsm.tables.workspace import (
    NO_FAULT,
    SHARED_COUNTER,
    TOO_LARGE,
    UNCLEAR_RETURN,
    Workspace,
    export,
    fault_of,
    work_done,
)

_WORK_PER_CALL = 1 << 19  # about 50 ms, after which a build can be interrupted
_TOO_SLOW = -1
_FAULTS = {
    TOO_LARGE: "its tables would be too large",
    _TOO_SLOW: "its tables would be too large to build within Limits.table_work",
    SHARED_COUNTER: "a length limit runs beside another reading of the same text",
    UNCLEAR_RETURN: "it is ambiguous where a rule ends",
}
_UNSUPPORTED = (  # in the order of `control.unsupported_features`
    "it remembers what was written, as uniqueItems and key_order='any' do",
    "it counts tokens",
    "it names tokens by their ids",
    "some byte has no token of its own",
)


def load_kernels() -> None:
    """Load or compile the builder's kernels now. Compiling them holds the GIL for many seconds."""
    stages = control.begin, control.explore, control.find_follows, verdicts.add_masks, verdicts.find_heights
    for needed in (*stages, work_done, export, fault_of, control.unsupported_features):
        entry(needed)


def why_unsupported(automaton: Automaton) -> str | None:
    """A reason to have no tables that can be told without building them."""
    return next(compress(_UNSUPPORTED, entry(control.unsupported_features)(automaton.data)), None)


def build_tables(automaton: Automaton, checkpoint: Callable[[], None] = lambda: None) -> Tables | str:
    """No other thread may use the automaton or its lexicon meanwhile, since the kernels release the GIL.

    `checkpoint` is called between the kernels, and may raise to abandon the build.
    """
    if reason := why_unsupported(automaton):
        return reason
    work_left = automaton.lexicon.limits.table_work
    for counts_runs in (True, False):  # if runs cannot share the counter, they are written out as states
        space = Owner(Workspace)
        entry(control.begin)(space.data, automaton.start, int(counts_runs))
        deadline = entry(work_done)(space.data, automaton.data) + work_left
        fault = _fill(space.data, automaton.data, deadline, checkpoint)
        if fault != SHARED_COUNTER:
            break
        work_left = deadline - entry(work_done)(space.data, automaton.data)
    if fault != NO_FAULT:
        return _FAULTS[fault]
    size = automaton.lexicon.vocabulary.size
    tables = _tables_from(space.data, size, np.array(automaton.end_tokens, np.int32))
    try:
        tables.check(size)
    except ValueError as error:
        return f"{_FAULTS[TOO_LARGE]} ({error})"
    return tables


def _fill(space: Workspace, arena: Arena, deadline: int, checkpoint: Callable[[], None]) -> int:
    """Run the stages of a build in order, and return the fault that stopped it, or NO_FAULT."""
    for stage in (control.explore, control.find_follows, verdicts.add_masks):
        is_done = False
        while not is_done:
            checkpoint()
            if (work := entry(work_done)(space, arena)) >= deadline:
                return _TOO_SLOW
            is_done = entry(stage)(space, arena, min(work + _WORK_PER_CALL, deadline))
            if (fault := entry(fault_of)(space)) != NO_FAULT:
                return fault
    costs = columns(State, _read(space, 0).reshape(-1, len(State._fields))).cost
    entry(verdicts.find_heights)(space, arena, np.argsort(costs).astype(np.int32))
    return entry(fault_of)(space)


def _tables_from(space: Workspace, vocabulary_size: int, end_tokens: NDArray[np.int32]) -> Tables:
    arrays: dict[str, Any] = {field.name: _read(space, i) for i, field in enumerate(fields(Tables)[:-1])}
    arrays["splits"] = arrays["splits"].view(np.uint8)
    arrays["list_starts"] = np.insert(arrays["list_starts"], 0, 0)
    for name, width in widths_of(vocabulary_size).items():
        arrays[name] = arrays[name].reshape(-1, width)
    return Tables(**arrays, end_tokens=end_tokens)


def _read(space: Workspace, table: int) -> NDArray[np.int32]:
    cells = np.empty(entry(export)(space, table, np.empty(0, np.int32)), np.int32)
    entry(export)(space, table, cells)
    return cells
