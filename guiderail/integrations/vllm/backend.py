"""The engine core: bitmasks for the requests that take this route, and the finish reason for both routes."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable
from typing import Any

from torch import Tensor
from vllm.exceptions import VLLMValidationError
from vllm.v1.engine import FinishReason
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from guiderail.compile.machine import compiled_of
from guiderail.integrations.vllm.host import REQUEST_ID, Ticket, host_for
from guiderail.runtime.slots import Slot, SlotTable

_log = logging.getLogger("vllm.guiderail")


class Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    """One request's state. After an error it rejects every token, which fails the request and no other.

    vLLM shows it no reasoning tokens, yet they count against `max_tokens`; it finds their number by
    comparing its own length with the request's.
    """

    def __init__(self, slot: Slot, ticket: Ticket, request: Any, rows_per_request: int) -> None:
        self._slot = slot
        self._ticket = ticket
        self._output = request.output_token_ids  # a live view; holding the request would make a cycle
        self._rows_per_request = rows_per_request
        self._has_failed = False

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
            self._slot.fill_bitmask(_rows_of(bitmask)[batch_index])
        except Exception:
            self._fail()
            bitmask[batch_index] = -1

    def finish_reason(self, reason: FinishReason) -> FinishReason:
        """The true reason, where vLLM saw an end token or ran out of tokens."""
        try:
            if self._ticket.takes_logits:  # the worker has no way to report, so check what it wrote
                self.reset()
                if self._accept(list(self._output)) < len(self._output):
                    return FinishReason.ERROR
            self._place(len(self._output))
            return FinishReason.LENGTH if self._slot.hit_limit() or self._slot.was_narrowed() else reason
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
        _log.exception("guiderail is failing a request")
        self._has_failed = True


_latest: tuple[Any, Any] = (None, None)


def _rows_of(bitmask: Tensor) -> Any:
    """vLLM fills one tensor for ever, and `numpy()` costs as much as a mask."""
    global _latest
    tensor, rows = _latest
    if tensor is not bitmask:
        _latest = _, rows = bitmask, bitmask.numpy()
    return rows


def start_engine_core(original: Callable[..., None], manager: Any, vllm_config: Any) -> None:
    original(manager, vllm_config)
    manager.guiderail_host = host_for(vllm_config)
    manager.guiderail_slots = SlotTable()


def attach_grammar(original: Callable[..., Any], core: Any, incoming: Any) -> Any:
    """Runs beside the steps, in the thread that takes requests in; an error fails that request alone."""
    ticket = Ticket.of(incoming.sampling_params)
    if ticket is None:
        if getattr(incoming.sampling_params, "structured_outputs", None) is not None:
            raise VLLMValidationError("guiderail is on in the engine core, but not in the front end")
        return original(core, incoming)
    manager = core.structured_output_manager
    compiled = compiled_of(manager.guiderail_host.compile(ticket.spec, ticket.machine_name))
    params = incoming.sampling_params = copy.copy(incoming.sampling_params)  # with n > 1 they may be shared
    params.extra_args = {**params.extra_args, REQUEST_ID: incoming.request_id}
    result = request, _ = original(core, incoming)
    slot = manager.guiderail_slots.add(compiled.automaton_to_start())
    request.guiderail_grammar = Grammar(slot, ticket, request, 1 + core.vllm_config.num_speculative_tokens)
    if not ticket.takes_logits:
        request.structured_output_request.grammar = request.guiderail_grammar
    return result


def finish_reason(original: Callable[[Any], Any], request: Any) -> Any:
    reason, grammar = original(request), getattr(request, "guiderail_grammar", None)
    if grammar is None or reason not in (FinishReason.STOP, FinishReason.LENGTH):
        return reason
    if (reason := grammar.finish_reason(reason)) != FinishReason.STOP:
        request.stop_reason = None
    return reason
