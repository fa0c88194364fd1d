"""Offline generation. Only `LLM` needs torch and transformers, so it is imported on first use."""

from typing import TYPE_CHECKING, Any

from guiderail.engine.callables import LogitsProcessor
from guiderail.engine.choosing import Choice
from guiderail.engine.outputs import (
    BeamSearchOutput,
    BeamSearchSequence,
    CompletionOutput,
    Logprob,
    RequestMetrics,
    RequestOutput,
)
from guiderail.engine.params import BeamSearchParams, LoRARequest, SamplingParams

if TYPE_CHECKING:
    from guiderail.engine.llm import LLM

__all__ = [
    "LLM",
    "BeamSearchOutput",
    "BeamSearchParams",
    "BeamSearchSequence",
    "Choice",
    "CompletionOutput",
    "LoRARequest",
    "LogitsProcessor",
    "Logprob",
    "RequestMetrics",
    "RequestOutput",
    "SamplingParams",
]


def __getattr__(name: str) -> Any:
    if name == "LLM":
        from guiderail.engine.llm import LLM

        return LLM
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
