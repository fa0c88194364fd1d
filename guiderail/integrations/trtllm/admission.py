"""Where TensorRT-LLM's PyTorch executor takes a request in.

`PyExecutor._validate_request` has the executor's settings and the request, and an error in it fails that
request alone, on every rank in the same step. No later place will do. An error in a logits processor fails
every request, and one in the guided decoder is lost under one-model speculation.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from guiderail.integrations.serving.seams import wrap

Check = Callable[[Any, Any], None]  # of an executor and a request

_checks: dict[Check, None] = {}


def check_requests(check: Check) -> None:
    """Have every executor of this process call this for each new request. May be called again."""
    wrap("tensorrt_llm._torch.pyexecutor.py_executor:PyExecutor._validate_request", "self request", _validate)
    _checks[check] = None


def _validate(original: Callable[[Any, Any], None], executor: Any, request: Any) -> None:
    original(executor, request)
    for check in list(_checks):
        check(executor, request)


def speculates(executor: Any) -> bool:
    return executor.drafter is not None or getattr(executor.model_engine, "spec_config", None) is not None


def searches_beams(request: Any) -> bool:
    return request.sampling_config is not None and request.sampling_config.beam_width > 1


def may_evict(executor: Any) -> bool:
    """An evicted request comes back with its output as part of its prompt."""
    scheduling = getattr(executor.llm_args, "scheduler_config", None)
    return scheduling is not None and scheduling.capacity_scheduler_policy.name == "MAX_UTILIZATION"
