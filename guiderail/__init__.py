"""Constrained decoding for language models. Importing this loads neither torch nor transformers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from guiderail.compile.compiler import Compiler
from guiderail.compile.machine import DEAD, Machine
from guiderail.compile.params import GuidedDecodingParams
from guiderail.compile.processors import (
    CiteFromPromptLogitsProcessor,
    ForceLastPhraseLogitsProcessor,
    GenLengthLogitsProcessor,
    MaxTimeLogitsProcessor,
    MultipleChoiceLogitsProcessor,
    PreventHallucinationLogitsProcessor,
    TriggerPhraseLogitsProcessor,
)
from guiderail.compile.structural_tag.builders import call_tools, think_then
from guiderail.errors import ArtifactError, ConstraintError, GuiderailError, VocabularyError
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.limits import Limits

if TYPE_CHECKING:
    from guiderail.engine import (
        LLM,
        BeamSearchOutput,
        BeamSearchParams,
        BeamSearchSequence,
        Choice,
        CompletionOutput,
        LogitsProcessor,
        Logprob,
        LoRARequest,
        RequestMetrics,
        RequestOutput,
        SamplingParams,
    )
    from guiderail.runtime import Runtime

__version__ = "0.1.0"  # pyproject.toml reads it here, without importing this, so it must be a literal

StructuredOutputsParams = GuidedDecodingParams  # vLLM's newer name

__all__ = [
    "DEAD",
    "LLM",
    "ArtifactError",
    "BeamSearchOutput",
    "BeamSearchParams",
    "BeamSearchSequence",
    "Choice",
    "CiteFromPromptLogitsProcessor",
    "Compiler",
    "CompletionOutput",
    "ConstraintError",
    "ForceLastPhraseLogitsProcessor",
    "GenLengthLogitsProcessor",
    "GuidedDecodingParams",
    "GuiderailError",
    "Limits",
    "LoRARequest",
    "LogitsProcessor",
    "Logprob",
    "Machine",
    "MaxTimeLogitsProcessor",
    "MultipleChoiceLogitsProcessor",
    "PreventHallucinationLogitsProcessor",
    "RequestMetrics",
    "RequestOutput",
    "Runtime",
    "SamplingParams",
    "StructuredOutputsParams",
    "TriggerPhraseLogitsProcessor",
    "Vocabulary",
    "VocabularyError",
    "call_tools",
    "think_then",
]


def __getattr__(name: str) -> Any:
    """The runtime and the engine are imported on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("guiderail.runtime" if name == "Runtime" else "guiderail.engine"), name)


def __dir__() -> list[str]:
    return __all__
