"""One request in the engine core: its bitmasks if it takes that route, and its finish reason."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from vllm.v1.engine import FinishReason
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from guiderail.integrations.vllm.host import Ticket, log
from guiderail.integrations.vllm.reports import (
    Event,
    Steering,
)
from guiderail.runtime.slots import LIMIT_WARNING, Slot


class Unlimited:
    """The masks without their budgets, for the rows of one step's bitmask that a budget narrows."""

    def __init__(self, vocabulary_size: int) -> None:
        self.scratch = np.empty((vocabulary_size + 31) // 32, np.int32)
        self.by_row: dict[int, NDArray[np.int32]] = {}

    def keep(self, row: int) -> None:
        self.by_row[row], self.scratch = self.scratch, np.empty_like(self.scratch)


class Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    """One request's state. After an error it rejects every token, which fails the request and no other.

    vLLM shows it no reasoning tokens, yet they count against `max_tokens`; it finds their number by
    comparing its own length with the request's.
    """

    def __init__(
        self, slot: Slot, ticket: Ticket, request: Any, rows_per_request: int, unlimited: Unlimited
    ) -> None:
        self._slot = slot
        self._ticket = ticket
        self._request_id = request.request_id
        self._output = request.output_token_ids  # a live view; holding the request would make a cycle
        self._rows_per_request = rows_per_request
        self._unlimited = unlimited
        self._has_failed = self._hit_limit = False
        self._answer_start = 0  # on the logits route, where the worker says that the reasoning ended
        self.steering = Steering()

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        if (count := self._accept(tokens)) == len(tokens):
            return True
        self._slot.rollback(count)
        return False

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        count = self._accept(tokens)
        self._slot.rollback(count)
        return tokens[:count]

    def rollback(self, num_tokens: int) -> None:
        self._slot.rollback(num_tokens)

    def reset(self) -> None:
        self._slot.rollback(self._slot.progress().length)

    def is_terminated(self) -> bool:
        return self._slot.has_ended()

    def fill_bitmask(self, bitmask: Tensor, batch_index: int) -> None:
        try:
            self._place(len(self._output) + batch_index % self._rows_per_request)
            scratch = None if self.steering.by_budget else self._unlimited.scratch  # only the first counts
            if self._slot.fill_bitmask(_rows_of(bitmask)[batch_index], scratch):
                self._unlimited.keep(batch_index)
        except Exception:
            self._fail()
            bitmask[batch_index] = -1

    def hear(self, depth: int, event: Event) -> None:
        """Take a worker's report on a token that is about to join the output."""
        position, (at, by_budget, _) = len(self._output) + depth, self.steering
        match event:
            case "budget" | "clock":
                self.steering = Steering(
                    position if at is None else min(at, position), by_budget or event == "budget"
                )
            case "limit":
                self._hit_limit = True
            case "failure":
                self._has_failed = True
            case "reasoning":
                self._answer_start = position + 1
            case "implied":
                self._answer_start = position - 1

    def finish_reason(self, reason: FinishReason) -> FinishReason:
        """The true reason, where vLLM saw an end token or ran out of tokens."""
        try:
            if self._ticket.takes_logits:  # a worker without the plugin would have written free text
                self.reset()
                answer = list(self._output)[self._answer_start :]
                if self._accept(answer) < len(answer) or self._has_failed:
                    return FinishReason.ERROR
            if self._hit_limit or self._slot.hit_limit():
                log.warning("guiderail: request %r: %s", self._request_id, LIMIT_WARNING)
                return FinishReason.LENGTH
            return FinishReason.LENGTH if self.steering.by_budget else reason
        except Exception:
            self._fail()
            return FinishReason.ERROR

    def _accept(self, tokens: list[int]) -> int:
        try:
            return 0 if self._has_failed else self._slot.accept(tokens)
        except Exception:
            self._fail()
            return 0

    def _place(self, num_output_tokens: int) -> None:
        if self._ticket.max_tokens is not None:
            unseen = num_output_tokens - self._slot.progress().length
            self._slot.set_max_tokens(self._ticket.max_tokens - unseen)

    def _fail(self) -> None:
        log.exception("guiderail is failing request %r", self._request_id)
        self._has_failed = True


_latest: tuple[Any, Any] = (None, None)


def _rows_of(bitmask: Tensor) -> Any:
    """vLLM fills one tensor for ever, and `numpy()` costs as much as a mask."""
    global _latest
    tensor, rows = _latest
    if tensor is not bitmask:
        _latest = _, rows = bitmask, bitmask.numpy()
    return rows
