"""The tables while they are being built."""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena
from guiderail.fsm.lexicon.terms import Pair
from guiderail.fsm.native import Int32, Struct, UInt8, Vec, kernel
from guiderail.fsm.native.tables import Map, Runs
from guiderail.fsm.tables.tables import Action, Return, Transition

BYTE_SET = 8  # words

# Why a machine has no tables.
NO_FAULT = 0
TOO_LARGE = 1
SHARED_COUNTER = 2
UNCLEAR_RETURN = 3


class DraftState(Struct):
    """The fields of `tables.State`, in order."""

    split: Int32
    first_edge: Int32
    cost: Int32
    worst: Int32
    height: Int32
    doubts: Int32
    first_part: Int32
    parts_end: Int32


class Draft(Struct):
    fault: int
    counts_runs: int
    work: int  # the builder's own, apart from what it causes in the lexicon (see `work_done`)
    # As in `Tables`.
    states: Vec[DraftState]
    splits: Vec[UInt8]
    edges: Vec[Transition]
    actions: Vec[Action]
    returns: Vec[Return]
    parts: Vec[Int32]
    tokens: Vec[Int32]
    rows: Vec[Int32]
    # What makes equal things one.
    numbers: Map  # the arena's state -> ours
    split_runs: Runs
    action_ids: Map
    return_ids: Map
    part_runs: Runs
    list_runs: Runs
    set_parts: Map  # the lexicon's set -> twice its list, or twice its row plus one
    # Per state.
    origins: Vec[Int32]  # the arena's state
    plans: Vec[Int32]  # the first token of its planned way
    follows: Vec[Int32]  # the bytes that may come once it has returned
    # Per split.
    firsts: Vec[Int32]  # the bytes that have an edge
    # Scratch.
    visits: Vec[Pair]
    visited: Map


@kernel
def work_done(draft: Draft, arena: Arena) -> int:
    """A count that grows by one in about every 100 ns of building, and sooner where memory is taken fast."""
    return draft.work + 8 * arena.shared.terms.lookups + arena.shared.nodes_walked // 4
