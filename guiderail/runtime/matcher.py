"""One sequence under one machine, for hosts that take bitmasks and keep the logits to themselves."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guiderail.compile.machine import DEAD, Machine
from guiderail.fsm.automaton.arena import PENDING, Arena
from guiderail.fsm.automaton.finishing import state_cost
from guiderail.fsm.automaton.masks import NO_BUDGET, mask_of, mask_within, write_mask
from guiderail.fsm.native import Ints, checked_entry, kernel

_WHOLE, _TIGHT, _BAD_ROW = 0, 1, -2
_NO_ROW = np.empty(0, np.int32)


@kernel
def fill_within(arena: Arena, state: int, budget: int, out: Ints) -> int:
    """Write the mask under a budget, unless `out` is empty, and say if it may be narrower; or PENDING."""
    if len(out) != 0 and len(out) != arena.shared.sets.width:
        return _BAD_ROW
    tight = 0
    if budget != NO_BUDGET:  # a sequence that was pushed past its budget ends as soon as it can
        tight = mask_within(arena, state, max(budget, state_cost(arena, state) - 1))
        if tight == PENDING:
            return PENDING
    whole = mask_of(arena, state)
    if whole == PENDING:
        return PENDING
    if budget == NO_BUDGET:
        tight = whole
    if len(out) != 0:
        write_mask(arena, tight, arena.states[state].is_accepting != 0, out)
    return _WHOLE if tight == whole else _TIGHT


def load_kernels() -> None:
    checked_entry(fill_within)


class Matcher:
    """Keeps every state so far, so any number of tokens can be taken back. Boosts and guards do not apply.

    `max_tokens` counts EOS and may be changed at any time; None is no budget.
    """

    __slots__ = ("_ended_at", "_ends", "_fill", "_machine", "_states", "max_tokens")

    def __init__(self, machine: Machine, max_tokens: int | None = None) -> None:
        self.max_tokens = max_tokens
        self._machine = machine
        self._states: list[Any] = [machine.start]  # each an automaton and a number, never DEAD
        self._ends = frozenset(machine._locate(machine.start)[0].end_tokens)
        self._ended_at = 0  # the length with the first end token, if there is one
        self._fill = checked_entry(fill_within)

    def __len__(self) -> int:
        return len(self._states) - 1

    @property
    def has_ended(self) -> bool:
        return self._ended_at != 0

    def accept(self, tokens: Iterable[int]) -> int:
        """Take tokens up to the first that is not allowed, or is no token at all, and return how many."""
        machine, states, count = self._machine, self._states, 0
        for token in tokens:
            if (
                not 0 <= token < machine.vocabulary.size
                or (state := machine.advance(states[-1], token)) is DEAD
            ):
                break
            states.append(state)
            count += 1
            if token in self._ends and not self._ended_at:
                self._ended_at = len(self)
        return count

    def rollback(self, num_tokens: int) -> None:
        if not 0 <= num_tokens <= len(self):
            raise ValueError(f"cannot roll back {num_tokens} tokens: there are {len(self)}")
        del self._states[len(self._states) - num_tokens :]
        if self._ended_at > len(self):
            self._ended_at = 0

    def fill(self, out: NDArray[np.int32]) -> None:
        """Write the tokens that may come next into a contiguous row of ceil(size / 32) words."""
        if self._mask(len(self._states) - 1, out) == _BAD_ROW:
            raise ValueError(f"a row of {len(out)} words is not for {self._machine.vocabulary!r}")

    def was_narrowed(self) -> bool:
        """Whether the budget took any token out of the mask of a step so far."""
        tight, whole = np.empty((2, (self._machine.vocabulary.size + 31) // 32), np.int32)
        for length in reversed(range(self._ended_at or len(self)) if self.max_tokens is not None else ()):
            if self._mask(length, _NO_ROW) == _TIGHT:
                self._mask(length, tight)
                self._machine.fill_bitmask(self._states[length], whole)
                if not np.array_equal(tight, whole):
                    return True
        return False

    def _mask(self, length: int, out: NDArray[np.int32]) -> int:
        automaton, state = self._states[length]
        budget = NO_BUDGET if self.max_tokens is None else min(self.max_tokens - length - 2, NO_BUDGET)
        result = self._fill(automaton.data, state, budget, out)
        return automaton.resolve(self._fill, state, budget, out) if result == PENDING else result
