"""What a request asks of guiderail beyond its server's own fields, as under `vllm_xargs["guiderail"]`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal

from guiderail.compile.fields import Mismatch, Reader, flag, list_of, record, tagged, text
from guiderail.compile.params import GuidedDecodingParams
from guiderail.compile.processors import Processor
from guiderail.compile.saving.spec_json import PROCESSOR_CLASSES, PROCESSORS
from guiderail.errors import ConstraintError
from guiderail.integrations.serving.defaults import Finish
from guiderail.limits import MOST_OPTION_CHARACTERS, MOST_REQUEST_PROCESSORS

# A client may put these beside the key "guiderail" by mistake. The other names could be another plugin's.
UNMISTAKABLE_OPTIONS = (
    "finish_within_max_tokens",
    "key_order",
    "disable_additional_properties",
    "in_reasoning",
)


@dataclass(frozen=True)
class Options:
    processors: tuple[Processor, ...] = ()
    machine: str | None = None
    key_order: Literal["schema", "any"] = "schema"
    lenient: bool = False
    in_reasoning: bool = False  # whether to start at the first token, and not wait for the reasoning to end
    # For these two, None stands for the server's default.
    finish_within_max_tokens: Finish | None = None
    disable_additional_properties: bool | None = None
    # No JSON can set these two: they are for guiderail's own LLM, which runs in vLLM's front end.
    guided_decoding: GuidedDecodingParams | None = None
    takes_logits: bool = False


def read_options(given: Any, where: str = "vllm_xargs.guiderail") -> Options:
    """From JSON text or, offline, from a dict, which may hold processor objects."""
    if isinstance(given, Options):
        return given
    try:
        if isinstance(given, str):
            if len(given) > MOST_OPTION_CHARACTERS:
                raise ValueError(f"it is longer than {MOST_OPTION_CHARACTERS} characters")
            given = json.loads(given)
        options = Options(**record(given, _READERS, partial=True))
        if len(options.processors) > MOST_REQUEST_PROCESSORS:
            raise ValueError(f"there are more than {MOST_REQUEST_PROCESSORS} processors")
    except RecursionError:
        raise ConstraintError(f"{where} is nested too deeply") from None
    except ValueError as error:
        raise ConstraintError(str(error), where=where) from None
    return options


def _processor(value: Any) -> Processor:
    if isinstance(value, Processor):
        return value
    kind, fields = tagged(value, PROCESSORS, partial=True)
    try:
        processor: Processor = PROCESSOR_CLASSES[kind](tokenizer=None, **fields)
    except TypeError as error:  # an argument without a default was left out
        raise ValueError(str(error).replace("LogitsProcessor.__init__()", " is")) from None
    return processor


def _finish(value: Any) -> Any:
    if not (isinstance(value, bool) or value == "careful"):
        raise Mismatch('true, false or "careful"', value)
    return value


_READERS: dict[str, Reader] = {
    "processors": list_of(_processor),
    "machine": text,
    "key_order": text,
    "lenient": flag,
    "in_reasoning": flag,
    "finish_within_max_tokens": _finish,
    "disable_additional_properties": flag,
}
