"""A spec as JSON: the lasting part of a saved machine.

The tables below are the format, and are written out so that no change to a class can alter it unseen.
To add a field or a kind, raise the format's version and keep reading the older ones. Specs that compare
equal are encoded alike (1 and 1.0, say), since a compiler's cache may stand one in for the other.
"""

from __future__ import annotations

import math
from typing import Any

from guiderail.compile import processors
from guiderail.compile.char_automaton import CharAutomaton
from guiderail.compile.fields import (
    Reader,
    count,
    flag,
    list_of,
    number,
    optional,
    pair,
    record,
    tagged,
    text,
)
from guiderail.compile.params import GuidedDecodingParams, source_of
from guiderail.compile.processors.descriptions import HealedToken, tokenized_by
from guiderail.compile.regex.charsets import LAST_CODE_POINT, from_ranges
from guiderail.compile.spec import Spec


def _automaton(value: Any) -> CharAutomaton:
    edge = pair(list_of(pair(count, count)), count)
    fsm = CharAutomaton(**record(value, {"edges": list_of(list_of(edge)), "finals": list_of(count)}))
    edges = [edge for outgoing in fsm.edges for edge in outgoing]
    if max([0, *fsm.finals, *(target for _, target in edges)]) >= len(fsm.edges):
        raise ValueError("the automaton names a state that it does not have")
    for chars, _ in edges:
        if chars != from_ranges(chars) or not all(low <= high <= LAST_CODE_POINT for low, high in chars):
            raise ValueError("an edge's ranges are out of order, or beyond Unicode")
    return fsm


_SOURCES: dict[str, Reader] = {
    "json": text,
    "regex": text,
    "fsm": _automaton,
    "choice": list_of(text),
    "grammar": text,
    "json_object": flag,
    "structural_tag": text,
}
OPTIONS: dict[str, Reader] = {
    "whitespace_pattern": optional(text),
    "disable_any_whitespace": flag,
    "disable_additional_properties": flag,
    "key_order": text,
    "lenient": flag,
}
_TEXT, _NUMBER = optional(text), optional(number)
PROCESSORS: dict[str, dict[str, Reader]] = {
    "GenLength": {"boost_factor": number, "p": number, "complete_sentences": flag, "boost_token_str": _TEXT},
    "CiteFromPrompt": {"boost_factor": number, "boost_eos": flag, "conditional_boost_factor": number},
    "ForceLastPhrase": {"phrase": text},
    "MultipleChoice": {"choices": list_of(text), "delimiter": text, "boost_first_words": number},
    "TriggerPhrase": {
        "phrase": text,
        "trigger_token_phrase": _TEXT,
        "trigger_time": _NUMBER,
        "trigger_count": count,
        "trigger_after": flag,
    },
    "PreventHallucination": {"minp": number, "tolerate": count, "phrase": text},
    "MaxTime": {"max_time": number, "complete_sentences": flag, "boost_token_str": _TEXT},
}
PROCESSOR_CLASSES = {name: getattr(processors, f"{name}LogitsProcessor") for name in PROCESSORS}
# With the engine's own kind, which travels to vLLM's workers. No user can name it or save a machine with it.
PROCESSOR_KINDS: dict[str, dict[str, Reader]] = {**PROCESSORS, "HealedToken": {"token_id": count}}
_CLASSES = PROCESSOR_CLASSES | {"HealedToken": HealedToken}


def encode_spec(spec: Spec) -> dict[str, Any]:
    return {
        "constraint": None if spec.guided is None else _encode_constraint(spec.guided),
        "processors": [_encode_processor(processor) for processor in spec.processors],
        "stop_token_ids": list(spec.stop_token_ids),
    }


def decode_spec(value: Any) -> Spec:
    """Raises ValueError, which names the field, for anything that is not a spec."""
    readers = {
        "constraint": optional(_decode_constraint),
        "processors": list_of(_decode_processor),
        "stop_token_ids": list_of(count),
    }
    return Spec(*record(value, readers).values())


def _encode_constraint(guided: GuidedDecodingParams) -> dict[str, Any]:
    kind, source = source_of(guided)
    if isinstance(source, CharAutomaton):
        kind, source = "fsm", {"edges": _lists(source.edges), "finals": _lists(source.finals)}
    return {"kind": kind, "source": _lists(source), **_encode_fields(guided, OPTIONS)}


def _decode_constraint(value: Any) -> GuidedDecodingParams:
    kind, fields = tagged(value, {kind: {"source": read, **OPTIONS} for kind, read in _SOURCES.items()})
    fields["regex" if kind == "fsm" else kind] = fields.pop("source")
    return GuidedDecodingParams(**fields)


def _encode_processor(processor: processors.Processor) -> dict[str, Any]:
    kind = next(name for name, known in _CLASSES.items() if isinstance(processor, known))
    tokens = [[phrase, list(map(int, ids))] for phrase, ids in tokenized_by(processor)]
    return {"kind": kind, "tokens": tokens, **_encode_fields(processor, PROCESSOR_KINDS[kind])}


def _decode_processor(value: Any) -> processors.Processor:
    tokens = list_of(pair(text, list_of(count)))
    kind, fields = tagged(value, {kind: {"tokens": tokens, **own} for kind, own in PROCESSOR_KINDS.items()})
    tokenized = fields.pop("tokens")
    processor: processors.Processor = _CLASSES[kind](tokenizer=None, **fields)
    object.__setattr__(processor, "_tokenized", tokenized)
    return processor


def _encode_fields(owner: object, readers: dict[str, Reader]) -> dict[str, Any]:
    return {name: _encode_value(getattr(owner, name), read) for name, read in readers.items()}


def _encode_value(value: Any, read: Reader) -> Any:
    if read is flag:
        return bool(value)
    if read is count:
        return int(value)
    if read in (number, _NUMBER) and value is not None:
        return "inf" if value == math.inf else float(value) + 0.0  # the sum turns -0.0 into 0.0
    return _lists(value)


def _lists(value: Any) -> Any:
    return list(map(_lists, value)) if isinstance(value, tuple) else value
