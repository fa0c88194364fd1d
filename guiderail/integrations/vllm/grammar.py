"""One request in the engine core: its slot, and its finish reason."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from vllm.v1.engine import FinishReason
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from guiderail.integrations.vllm.host import REASONING, Ticket, log
from guiderail.integrations.vllm.reports import Event, Steering
from guiderail.runtime.bitmasks import Bitmasks
from guiderail.runtime.slots import LIMIT_WARNING, Slot


class Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    """One request's state. After an error it rejects every token, which fails the request and no other."""

    def __init__(self, slot: Slot, ticket: Ticket, request: Any, bitmasks: Bitmasks) -> None:
        self._slot, self.index = slot, slot.index
        self._ticket = ticket
        self._request_id = request.request_id
        self._output = request.output_token_ids  # a live view; holding the request would make a cycle
        self._bitmasks = bitmasks
        self._has_failed = self._hit_limit = False
        self._answer_start = 0  # on the logits route, where the worker says that the reasoning ended
        # On the other, whether the reasoning is known to be over.
        self.is_answering = REASONING not in request.sampling_params.extra_args
        self.steering = Steering()
        self.start_after(0)

    def start_after(self, num_tokens: int) -> None:
        """The slot sees no token of the reasoning, yet those count against `max_tokens`."""
        if self._ticket.max_tokens is not None:
            self._slot.set_max_tokens(self._ticket.max_tokens - num_tokens)

    def may_have_drafts(self) -> bool:
        """False while the request reasons."""
        return self.is_answering or (self._ticket.takes_logits and self._answer_start < len(self._output))

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        try:
            if (count := self._slot.accept(tokens)) == len(tokens):
                return not self._has_failed
            self._slot.rollback(count)
        except Exception:
            self.fail()
        return False

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        try:
            return tokens[: self._bitmasks.count_allowed(self.index, tokens)]
        except Exception:
            self.fail()
            return []

    def rollback(self, num_tokens: int) -> None:
        self._slot.rollback(num_tokens)

    def reset(self) -> None:
        self._slot.rollback(self._slot.progress().length)

    def is_terminated(self) -> bool:
        return self._slot.has_ended()

    def fill_bitmask(self, bitmask: Tensor, batch_index: int) -> None:
        """vLLM's interface asks for it, but a step's masks come from `Masker.fill`."""
        self._slot.fill_bitmask(bitmask.numpy()[batch_index])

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
                if not self.accept_tokens("", self._output[self._answer_start :]):
                    return FinishReason.ERROR
            if self._hit_limit or self._slot.hit_limit():
                log.warning("guiderail: request %r: %s", self._request_id, LIMIT_WARNING)
                return FinishReason.LENGTH
            return FinishReason.LENGTH if self.steering.by_budget else reason
        except Exception:
            self.fail()
            return FinishReason.ERROR

    def fail(self) -> None:
        """Call it while handling the exception."""
        log.exception("guiderail is failing request %r", self._request_id)
        self._has_failed = True
