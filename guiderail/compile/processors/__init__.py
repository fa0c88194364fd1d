"""Logits processors: descriptions that users make, and the hooks that they compile to."""

from guiderail.compile.processors.descriptions import (
    CiteFromPromptLogitsProcessor,
    ForceLastPhraseLogitsProcessor,
    GenLengthLogitsProcessor,
    MaxTimeLogitsProcessor,
    MultipleChoiceLogitsProcessor,
    PreventHallucinationLogitsProcessor,
    Processor,
    TriggerPhraseLogitsProcessor,
)

__all__ = [
    "CiteFromPromptLogitsProcessor",
    "ForceLastPhraseLogitsProcessor",
    "GenLengthLogitsProcessor",
    "MaxTimeLogitsProcessor",
    "MultipleChoiceLogitsProcessor",
    "PreventHallucinationLogitsProcessor",
    "Processor",
    "TriggerPhraseLogitsProcessor",
]
