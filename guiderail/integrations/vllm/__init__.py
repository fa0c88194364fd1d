"""The vLLM plugin. vLLM loads both names from entry points; they do nothing until it is switched on.

A request is compiled and checked in the front end (`admission`), which sends a `Ticket` along with it.
It takes one of two routes: bitmasks from the engine core (`backend`), or the workers' logits (`processor`).
On either, `speculator` can draft its next tokens.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from guiderail.integrations.vllm.settings import ARGUMENT, is_on

__all__ = ["LogitsProcessor", "register"]


def register() -> None:
    """Put guiderail behind this process's vLLM, if GUIDERAIL_VLLM says so. May be called again.

    Its speculative method is offered in any case, and choosing that switches the plugin on.
    """
    with suppress(ImportError):  # while the plugin is off, any release of vLLM must start
        from vllm.v1.worker.gpu.spec_decode.speculator_config import register_speculative_method

        register_speculative_method(ARGUMENT, f"{__name__}.speculation.Config")
    if is_on():
        from guiderail.integrations.vllm.plugin import install

        install()


def __getattr__(name: str) -> Any:
    if name != "LogitsProcessor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not is_on():
        from guiderail.integrations.vllm.idle import IdleLogitsProcessor

        return IdleLogitsProcessor
    from guiderail.integrations.vllm.plugin import check_allowed

    check_allowed()  # vLLM's allowlist does not cover this entry point, so it can speak for the other
    from guiderail.integrations.vllm.processor import LogitsProcessor

    return LogitsProcessor
