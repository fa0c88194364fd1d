"""The front end leaves an end token out of the text only if the reason is "stop"; ours may be "length"."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from guiderail.integrations.vllm.host import TICKET


def start(original: Callable[..., None], detokenizer: Any, request: Any) -> None:
    original(detokenizer, request)
    params = request.sampling_params
    detokenizer.guiderail_ends = params.all_stop_token_ids if TICKET in (params.extra_args or ()) else ()


def update(
    original: Callable[..., Any], detokenizer: Any, new_token_ids: list[int], stop_terminated: bool
) -> Any:
    has_ended = bool(new_token_ids) and new_token_ids[-1] in detokenizer.guiderail_ends
    return original(detokenizer, new_token_ids, stop_terminated or has_ended)
