"""The two structural tags that most programs want, without writing the format."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from guiderail.compile.fields import Field, from_json, to_json
from guiderail.compile.json_schema.algebra.explain import not_a_schema
from guiderail.compile.params import GuidedDecodingParams, source_of
from guiderail.compile.structural_tag.formats import root_format
from guiderail.errors import ConstraintError

_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


def call_tools(
    tools: Iterable[Mapping[str, Any]],
    *,
    required: bool = True,
    parallel: bool = True,
    begin: str = "<tool_call>\n",
    end: str = "\n</tool_call>",
    arguments_key: str = "arguments",
    **options: Any,
) -> GuidedDecodingParams:
    """Calls of these tools, each written as `begin`, `{"name": ..., "arguments": {...}}`, `end`.

    `tools` are OpenAI-style definitions. If a call is `required`, the output is calls alone, one to a
    line; otherwise it is free text in which the model may start one. Without `parallel`, the output
    ends after the first. `options` are the JSON options of `GuidedDecodingParams`.
    """
    tags: dict[str, Any] = {}
    definitions = Field([tools] if isinstance(tools, Mapping) else list(tools), "tools")
    for tool in definitions.items(may_be_empty=False):
        name, parameters = _read_tool(tool)
        if name in tags:
            raise tool.error(f"another tool is already named {name!r}")
        spelled = json.dumps(name, ensure_ascii=False)
        tags[name] = {
            "type": "tag",
            "begin": f'{begin}{{"name": {spelled}, {json.dumps(arguments_key)}: ',
            "content": {"type": "json_schema", "json_schema": parameters},
            "end": "}" + end,
        }
    format: dict[str, Any]
    if required:
        format = {"type": "tags_with_separator", "separator": "\n", "at_least_one": True}
    else:
        format = {"type": "triggered_tags", "triggers": [begin.rstrip() or begin + '{"name":']}
    format |= {"tags": list(tags.values()), "stop_after_first": not parallel}
    return GuidedDecodingParams(structural_tag=_as_tag(format), **options)


def think_then(
    answer: GuidedDecodingParams | None = None,
    *,
    max_tokens: int | None = None,
    begin: str = "<think>",
    end: str = "</think>",
) -> GuidedDecodingParams:
    """Free text of up to `max_tokens` tokens between `begin` and `end`, then `answer`, or any text.

    Give `begin=""` if the prompt already opens the block. Up to two spaces or newlines may follow `end`.
    """
    if not end:
        raise ConstraintError("end must not be empty: it is what tells the thought from the answer")
    limit = Field({"max_tokens": max_tokens}, "think_then").limit("max_tokens")
    thought = {"type": "any_text", "max_tokens": limit}
    elements = [{"type": "tag", "begin": begin, "content": thought, "end": end}]
    if answer is None:
        elements.append({"type": "any_text"})
        return GuidedDecodingParams(structural_tag=_as_tag({"type": "sequence", "elements": elements}))
    elements += ({"type": "regex", "pattern": "[ \\n]{0,2}"}, _as_format(answer))
    tag = _as_tag({"type": "sequence", "elements": elements})
    changes: dict[str, Any] = {source_of(answer)[0]: None, "structural_tag": tag, "backend": None}
    return replace(answer, **changes)


def _read_tool(tool: Field) -> tuple[str, Any]:
    """The name and schema of a definition for Chat Completions (nested) or Responses (flat)."""
    kind = tool.field("type", "function")
    if kind.data != "function":
        raise kind.error(f"only function tools are supported, not {kind.data!r}")
    function = tool.field("function") if "function" in tool.data else tool
    for key in ("input_schema", "inputSchema", "schema"):
        if key in function.expect(dict):
            raise function.error(f"the schema must be under 'parameters', not {key!r}")
    parameters = function.field("parameters", _NO_ARGUMENTS)
    with parameters.blamed():
        schema = from_json(source_of(GuidedDecodingParams(json=parameters.data))[1])
    name = function.field("name").text(may_be_empty=False)
    if mistake := not_a_schema(schema):
        warnings.warn(f"{parameters.pointer}: {mistake}", stacklevel=3)
    if isinstance(schema, dict) and "$ref" not in schema:
        schema.setdefault("type", "object")
    return name, schema


def _as_format(params: GuidedDecodingParams) -> dict[str, Any]:
    if not isinstance(params, GuidedDecodingParams):
        raise ConstraintError(f"answer must be a GuidedDecodingParams, not {type(params).__name__}")
    kind, source = source_of(params)
    if kind == "json":
        return {"type": "json_schema", "json_schema": from_json(source)}
    if kind == "json_object":
        return {"type": "json_schema", "json_schema": {"type": "object", "additionalProperties": True}}
    if kind == "choice":
        return {"type": "or", "elements": [{"type": "const_string", "value": text} for text in source]}
    if kind == "grammar":
        return {"type": "grammar", "grammar": source}
    if kind == "regex":
        if not isinstance(source, str):
            raise ConstraintError("an interegular.FSM cannot follow a thought; give the pattern as a string")
        return {"type": "regex", "pattern": f"(?u){source}"}
    format = root_format(source)
    if format.pointer != "#":
        return dict(format.expect(dict))
    tags = [
        {
            "begin": item.field("begin").data,
            "content": {"type": "json_schema", "json_schema": item.field("schema", True).data},
            "end": item.field("end").data,
        }
        for item in format.field("structures").items()
    ]
    return {"type": "triggered_tags", "triggers": format.field("triggers").data, "tags": tags}


def _as_tag(format: dict[str, Any]) -> str:
    return to_json({"type": "structural_tag", "format": format})
