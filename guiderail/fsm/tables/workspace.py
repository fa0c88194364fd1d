"""The tables while they are being built."""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena
from guiderail.fsm.native import Int32, Ints, Struct, UInt8, Vec, copy_bytes, kernel
from guiderail.fsm.native.tables import Interner, Map, Pair, Worklist
from guiderail.fsm.tables.tables import Action, Transition

# Why a machine has no tables.
NO_FAULT = 0
TOO_LARGE = 1
SHARED_COUNTER = 2  # two readings of one text would need the counter for different things
UNCLEAR_RETURN = 3  # some byte could either go on in a rule or follow its end


class StateRecord(Struct):
    """The fields of `tables.State` in the same order, as a struct so that each stage can set its own."""

    split: Int32
    first_edge: Int32
    cost: Int32
    worst: Int32
    height: Int32
    rechecks: Int32
    first_part: Int32
    parts_end: Int32
    traits: Int32
    ceiling: Int32


class Workspace(Struct):
    fault: int
    counts_runs: int  # whether runs use the counter, as length limits do (see counting.py)
    work: int  # the builder's own, apart from what it causes in the lexicon (see `work_done`)
    # As in `Tables`.
    states: Vec[StateRecord]
    splits: Vec[UInt8]
    edges: Vec[Transition]
    actions: Vec[Action]
    returns: Vec[Pair]  # (state, cost)
    parts: Vec[Int32]
    tokens: Vec[Int32]
    rows: Vec[Int32]
    # For interning those.
    numbers: Map  # the arena's state -> ours
    split_interner: Interner
    action_ids: Map
    return_ids: Map
    part_interner: Interner
    list_interner: Interner
    set_parts: Map  # the lexicon's token set -> 2 * its list's number, or 2 * its row's number + 1
    # Per state.
    origins: Vec[Int32]  # the arena's state
    plans: Vec[Int32]  # the first token of its planned path
    follows: Vec[Int32]  # the bytes that may come once it has returned
    # Per split.
    firsts: Vec[Int32]  # the bytes that have an edge
    # Scratch.
    visits: Worklist  # (the arena's state, trie node)


@kernel
def work_done(space: Workspace, arena: Arena) -> int:
    """The work so far, in steps of about 100 ns. Steps that take much memory are counted more heavily."""
    return space.work + 8 * arena.shared.terms.lookups + arena.shared.work.nodes // 4


@kernel
def export(space: Workspace, table: int, out: Ints) -> int:
    """Copy a table, by its place in `Tables`, if `out` has its length. Return that length."""
    cells = (
        space.states.cells(0, len(space.states)),
        space.splits.cells(0, len(space.splits)),
        space.edges.cells(0, len(space.edges)),
        space.actions.cells(0, len(space.actions)),
        space.returns.cells(0, len(space.returns)),
        space.parts.cells(0, len(space.parts)),
        space.list_interner.ends.cells(0, len(space.list_interner.ends)),
        space.tokens.cells(0, len(space.tokens)),
        space.rows.cells(0, len(space.rows)),
    )[table]
    if len(out) == len(cells):
        copy_bytes(out.ctypes.data, cells.ctypes.data, 4 * len(cells))
    return len(cells)


@kernel
def fault_of(space: Workspace) -> int:
    return space.fault
