"""Telling the constraints that must not wait for a model's reasoning to end."""

from __future__ import annotations

import json

from guiderail.compile.params import source_of
from guiderail.compile.processors import TriggerPhraseLogitsProcessor
from guiderail.compile.spec import Spec


def describes_reasoning(spec: Spec, end_marker: str | None) -> bool:
    """Whether the spec itself looks for the end of the reasoning, and so would be of no use after it.

    A tag from `think_then` does, and so does a trigger that puts "Wait," in the place of `</think>`.
    """
    marker = (end_marker or "").strip()
    if not marker:
        return False
    if spec.guided is None:
        triggers = [item for item in spec.processors if isinstance(item, TriggerPhraseLogitsProcessor)]
        return any(marker in (item.trigger_token_phrase or "") for item in triggers)
    kind, source = source_of(spec.guided)
    match json.loads(source) if kind == "structural_tag" else None:
        case {"format": {"type": "sequence", "elements": [{"type": "tag", "end": str(end)}, *_]}}:
            return marker in end
    return False
