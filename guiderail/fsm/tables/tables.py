"""A whole machine as plain arrays: a deterministic pushdown automaton over bytes, with one counter.

A sequence is a state, a stack of *returns*, and the counter, which holds the units left in the current
lexeme or run (see counting.py). To take a byte, it follows its state's edge for that byte. If there is no
such edge and the state may return (its cost is 0), it pops a return, goes to that return's state and tries
again. The text is complete when the sequence can pop its whole stack in this way, and return once more.

There is no table of states by tokens. A state's mask is a union of shared sets, its *parts*, and a list of
tokens to recheck: whether those are allowed depends on the stack, so the device walks each of them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.fsm.automaton.leeway import GIVES_WAY
from guiderail.limits import MOST_TABLE_COST, MOST_TABLE_HEIGHT, MOST_TABLE_RETURNS

FINISHED, START = 0, 1  # states; the first has no edges and may return
KEEP_COUNTER = -1


class State(NamedTuple):
    split: int  # in `Tables.splits`
    first_edge: int
    cost: int  # tokens in the planned path to a return
    worst: int  # no token of its parts leaves a higher cost
    height: int  # stack cells that the planned path needs
    rechecks: int  # the list of tokens to recheck
    first_part: int
    parts_end: int
    traits: int  # with the next, what its leeway is made of (see automaton/leeway.py); 0 unless careful
    ceiling: int


class Transition(NamedTuple):
    target: int
    cost: int  # of the planned path from here, if a token ends with this byte, and its charge for padding
    action: int


class Action(NamedTuple):
    push: int  # a return; 0 for none
    units_left: int  # what to set the counter to first, or KEEP_COUNTER
    spends: int  # what to take from the counter then: 0 or 1
    needs: int  # the edge is closed unless the counter still holds this much


class Return(NamedTuple):
    state: int
    cost: int  # what it adds to the planned ending while it is on the stack


_RECORDS: dict[str, Any] = {"states": State, "edges": Transition, "actions": Action, "returns": Return}


@dataclass(frozen=True, eq=False)
class Tables:
    """All are int32 but `splits`. Where a comment names a class, the array has a column for each field."""

    states: NDArray[np.int32]  # State
    splits: NDArray[np.uint8]  # [split, byte]: which of a state's edges, from 1; 0 for none
    edges: NDArray[np.int32]  # Transition
    actions: NDArray[np.int32]  # Action
    returns: NDArray[np.int32]  # Return; the first is unused
    parts: NDArray[np.int32]  # a list's number, or ~number for a row; a state has its rows first
    list_starts: NDArray[np.int32]  # where each list starts in `tokens`, and then where the last one ends
    tokens: NDArray[np.int32]
    rows: NDArray[np.int32]  # bitmasks
    end_tokens: NDArray[np.int32]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], vocabulary_size: int) -> Tables:
        """The inverse of `arrays`, checked."""
        if odd := arrays.keys() ^ {field.name for field in fields(cls)}:
            raise ValueError(f"the tables lack, or should not have: {', '.join(sorted(odd))}")
        tables = cls(**arrays)
        tables.check(vocabulary_size)
        return tables

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays().values())

    @property
    def shortest(self) -> int:
        """Tokens in the planned text, EOS aside."""
        return int(State(*self.states[START]).cost)

    def check(self, vocabulary_size: int) -> None:
        """Raise ValueError unless every index that a kernel follows stays within its array."""
        self._check_shapes(vocabulary_size)
        states, edges, actions, returns = (
            columns(kind, getattr(self, name)) for name, kind in _RECORDS.items()
        )
        lists = len(self.list_starts) - 1
        _within("the number of states", len(self.states), START + 1, 2**31)
        _within("the number of returns", len(self.returns), 1, MOST_TABLE_RETURNS + 2)
        _within("the number of end_tokens", len(self.end_tokens), 1, vocabulary_size + 1)
        _within("the size", self.nbytes, 0, 2**31)
        _within("states.split", states.split, 0, len(self.splits))
        edges_end = states.first_edge + self.splits.max(1).astype(np.int64)[states.split]
        _within("states.first_edge", (states.first_edge, edges_end), 0, len(self.edges) + 1)
        _within("states.cost", (states.cost, states.worst, states.ceiling), 0, MOST_TABLE_COST + 1)
        _within("states.traits", states.traits, 0, 2 * GIVES_WAY)
        _within("states.height", states.height, 0, MOST_TABLE_HEIGHT + 1)
        _within("states.rechecks", states.rechecks, 0, lists)
        _within("states.first_part", (states.first_part, states.parts_end), 0, len(self.parts) + 1)
        _within("edges.target", edges.target, 0, len(self.states))
        _within("edges.cost", edges.cost, 0, MOST_TABLE_COST + 1)
        _within("edges.action", edges.action, 0, len(self.actions))
        _within("actions.push", actions.push, 0, len(self.returns))
        _within("actions.units_left", actions.units_left, KEEP_COUNTER, 2**31)
        _within("actions.spends", actions.spends, 0, 2)
        _within("actions.needs", actions.needs, 0, 2**30 + 1)
        _within("returns.state", returns.state, 0, len(self.states))
        _within("returns.cost", returns.cost, 0, MOST_TABLE_COST + 1)
        _within("parts", self.parts, -len(self.rows), lists)
        _within("list_starts", self.list_starts, 0, len(self.tokens) + 1)
        _within("tokens", self.tokens, 0, vocabulary_size)
        _within("end_tokens", self.end_tokens, 0, vocabulary_size)

    def _check_shapes(self, vocabulary_size: int) -> None:
        widths = widths_of(vocabulary_size)
        for name, array in self.arrays().items():
            dtype = np.dtype(np.uint8 if name == "splits" else np.int32)
            rest = (widths[name],) if name in widths else ()
            if array.dtype != dtype or array.ndim == 0 or array.shape[1:] != rest:
                wanted = ", ".join(map(str, ("n", *rest)))
                raise ValueError(f"{name} must be {dtype}[{wanted}], not {array.dtype}{list(array.shape)}")


def widths_of(vocabulary_size: int) -> dict[str, int]:
    """The number of columns of each array that has two dimensions."""
    widths = {name: len(record._fields) for name, record in _RECORDS.items()}
    return widths | {"splits": 256, "rows": (vocabulary_size + 31) // 32}


def columns(record: Any, table: NDArray[np.int32]) -> Any:
    """A table's columns, by the names of its record's fields."""
    return record(*table.T)


def _within(name: str, values: Any, low: int, high: int) -> None:
    values = np.asarray(values)
    if values.size and not (low <= values.min() and values.max() < high):
        raise ValueError(f"{name} must be from {low} to {high - 1}")
