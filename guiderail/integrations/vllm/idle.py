"""What the logits-processor entry point gives while the plugin is off, since vLLM loads it regardless."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from typing import Any

from guiderail.integrations.vllm.settings import ARGUMENT, SWITCH, is_on


def _interfaces() -> list[type]:
    """vLLM 0.31 brought a second interface, and 0.34 removed the first."""
    found = []
    for module in ("vllm.v1.worker.gpu.sample.logits_processor", "vllm.v1.sample.logits_processor"):
        with suppress(ImportError, AttributeError):
            found.append(import_module(module).LogitsProcessor)
    return list(dict.fromkeys(found))


class IdleLogitsProcessor(*_interfaces()):  # type: ignore[misc]
    """Declines every request."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        if ARGUMENT in (sampling_params.extra_args or ()) and not is_on():
            raise ValueError(f"the request asks for guiderail, but vLLM was started without {SWITCH}=1")

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        return False

    def is_argmax_invariant(self) -> bool:
        return True

    def update_state(self, batch_update: Any) -> None:
        pass

    def apply(self, logits: Any, ctx: Any = None) -> Any:
        return logits
