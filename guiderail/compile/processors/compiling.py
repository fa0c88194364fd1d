"""From the descriptions of processors to their hooks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from guiderail.compile.processors import descriptions, healing, resident, streamed
from guiderail.compile.processors.hooks import Hooks, Tokens
from guiderail.fsm.lexicon import Lexicon

_HOOKS: dict[type[descriptions.Processor], Callable[[Any, Lexicon, Tokens], Hooks]] = {
    descriptions.GenLengthLogitsProcessor: resident.GenLength,
    descriptions.CiteFromPromptLogitsProcessor: resident.CiteFromPrompt,
    descriptions.ForceLastPhraseLogitsProcessor: resident.ForceLastPhrase,
    descriptions.MultipleChoiceLogitsProcessor: resident.MultipleChoice,
    descriptions.MaxTimeLogitsProcessor: streamed.MaxTime,
    descriptions.TriggerPhraseLogitsProcessor: streamed.TriggerPhrase,
    descriptions.PreventHallucinationLogitsProcessor: streamed.PreventHallucination,
    descriptions.HealedToken: healing.Healing,
}


def compile_hooks(
    processors: Sequence[descriptions.Processor], lexicon: Lexicon, end_tokens: Sequence[int]
) -> tuple[Hooks, ...]:
    all_hooks = []
    for processor in processors:
        kind = next(kind for kind in _HOOKS if isinstance(processor, kind))
        hooks = _HOOKS[kind](processor, lexicon, Tokens(end_tokens))
        hooks.name = kind.__name__
        all_hooks.append(hooks)
    # A device reads the logits of first words before it adds any other boost. The host adds in that order
    # too, so that both round alike.
    return tuple(sorted(all_hooks, key=lambda hooks: not isinstance(hooks, resident.MultipleChoice)))
