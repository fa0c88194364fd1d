"""One pass over some rows of logits: what it is to do, and what it found."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from struct import Struct
from typing import NamedTuple, Protocol

import torch

from guiderail.compile.processors.steering import Tokens
from guiderail.fsm.automaton import Automaton
from guiderail.fsm.automaton.arena import PENDING, Arena
from guiderail.fsm.native import Owner, entry
from guiderail.runtime import orders
from guiderail.runtime.sequence import Step

_ORDER = Struct("8q16x")  # an `orders.Order`, whose masks the kernel finds
_BOOST = Struct("qqd")


class Pass:
    """Collects an order for each row, with the boosts given since the last."""

    __slots__ = ("_orders", "automata", "boosts")

    def __init__(self) -> None:
        self.automata: list[Automaton] = []
        self.boosts: list[tuple[Tokens, float, int]] = []  # with the order that each belongs to
        self._orders: list[bytes] = []

    def boost(self, tokens: Tokens, weight: float) -> None:
        self.boosts.append((tokens, weight, len(self.automata)))

    def order(self, step: Step, row: int) -> None:
        (automaton, state), terms = step.position(), step.terms
        self.automata.append(automaton)
        self._orders.append(
            _ORDER.pack(
                automaton.data,
                state,
                row,
                step.budget(),
                step.phrase[0] if step.phrase else orders.NOT_FORCED,
                step.length < terms.min_tokens,
                terms.is_judged,
                len(self.boosts),
            )
        )

    def rows(self) -> list[int]:
        return [_ORDER.unpack(order)[2] for order in self._orders]

    def judged(self) -> list[int]:
        """The orders whose `Guards` will be asked for."""
        return [index for index, order in enumerate(self._orders) if _ORDER.unpack(order)[6]]

    def load(self, batch: Owner[orders.Batch]) -> None:
        """Put the orders into the batch, with their masks."""
        fields = b"".join(self._orders)
        boosts = b"".join(
            [_BOOST.pack(tokens.address, len(tokens.ids), weight) for tokens, weight, _ in self.boosts]
        )
        take = entry(orders.take_orders)
        while (waiting := take(batch.data, fields, boosts)) != orders.READY:

            def retry(arena: Arena, waiting: int = waiting) -> int:
                return PENDING if take(batch.data, fields, boosts) == waiting else 0

            self.automata[waiting].resolve(retry)


class Guards(NamedTuple):
    """What rules ask about a row. None where the pass did not work it out."""

    end_logit: float  # before the mask
    best: float | None = None
    top_probability: float | None = None


class Outcomes(Protocol):
    def guards(self, index: int) -> Guards: ...

    def cuts(self) -> Iterable[tuple[int, object]]:
        """The orders whose budget may have banned the top token, each with a value that is true if it did."""


class Masker(Protocol):
    def run(self, work: Pass, logits: torch.Tensor) -> Outcomes:
        """Carry out at least one order."""


class DeviceOutcomes:
    """Stays on the device until a value is needed, and is then read once for all rows."""

    WIDTH = 4  # whether the budget banned the top token, then the guards

    def __init__(self, table: torch.Tensor, tight: Sequence[int]) -> None:
        self._table, self._tight = table, tight

    @cached_property
    def values(self) -> list[list[float]]:
        return self._table.tolist()

    def guards(self, index: int) -> Guards:
        return Guards(*self.values[index][1:])

    def cuts(self) -> Iterable[tuple[int, object]]:
        return [(index, _Cut(self, index)) for index in self._tight]


class _Cut:
    __slots__ = ("_index", "_outcomes")

    def __init__(self, outcomes: DeviceOutcomes, index: int) -> None:
        self._outcomes, self._index = outcomes, index

    def __bool__(self) -> bool:
        return self._outcomes.values[self._index][0] != 0
