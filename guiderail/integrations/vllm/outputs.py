"""The front end: what an output says of the budget, and the end token that stays out of its text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from vllm.v1.engine import FinishReason

from guiderail.integrations.vllm import metrics
from guiderail.integrations.vllm.host import TICKET
from guiderail.integrations.vllm.reports import Steering


def start_text(original: Callable[..., None], detokenizer: Any, request: Any) -> None:
    original(detokenizer, request)
    params = request.sampling_params
    detokenizer.guiderail_ends = params.all_stop_token_ids if TICKET in (params.extra_args or ()) else ()


def add_text(
    original: Callable[..., Any], detokenizer: Any, new_token_ids: list[int], stop_terminated: bool
) -> Any:
    """vLLM leaves an end token out of the text only if the reason is "stop"; ours may be "length"."""
    has_ended = bool(new_token_ids) and new_token_ids[-1] in detokenizer.guiderail_ends
    return original(detokenizer, new_token_ids, stop_terminated or has_ended)


def keep_headers(
    original: Callable[..., Any], processor: Any, outputs: Any, *rest: Any, **options: Any
) -> Any:
    for output in outputs:
        if output.trace_headers and (state := processor.request_states.get(output.request_id)):
            state.guiderail_headers = output.trace_headers
    return original(processor, outputs, *rest, **options)


def complete(
    original: Callable[..., Any], state: Any, token_ids: list[int], finish_reason: Any, stop_reason: Any
) -> Any:
    """Give a finished output its `guiderail_steered_at`, the index of a token."""
    if finish_reason is None or not hasattr(state, "guiderail_headers"):
        return original(state, token_ids, finish_reason, stop_reason)
    steering = Steering.of(state.guiderail_headers)
    if steering.at is not None and steering.at >= state.detokenizer.num_output_tokens():
        steering = Steering()  # a stop string came first
    if steering.by_budget and finish_reason == FinishReason.STOP:  # a stop string came afterwards
        finish_reason, stop_reason = FinishReason.LENGTH, None
    if finish_reason == FinishReason.LENGTH and (steering.by_budget or steering.is_cut_off):
        metrics.CHANGED_BY_BUDGET.labels("cut_off" if steering.is_cut_off else "steered").inc()
    output = original(state, token_ids, finish_reason, stop_reason)
    output.guiderail_steered_at = steering.at
    return output
