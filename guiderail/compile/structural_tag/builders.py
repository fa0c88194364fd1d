"""The two structural tags that most programs want, without writing the format."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from guiderail.compile.fields import Field, from_json, to_json
from guiderail.compile.json_schema.algebra.explain import not_a_schema
from guiderail.compile.params import GuidedDecodingParams, source_of
from guiderail.compile.structural_tag.calls import BY_STYLE, MODELS, PLAIN_NAME, Calls, as_json
from guiderail.compile.structural_tag.formats import root_format
from guiderail.errors import ConstraintError

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


def call_tools(
    tools: Iterable[Any],
    *,
    required: bool = True,
    parallel: bool = True,
    begin: str = "<tool_call>\n",
    end: str = "\n</tool_call>",
    arguments_key: str = "arguments",
    style: str = "json",
    **options: Any,
) -> GuidedDecodingParams:
    """Calls of these tools, each written as `begin`, `{"name": ..., "arguments": {...}}`, `end`.

    Or else they are written in the format of the model that `style` names, such as "qwen_3_coder".

    `tools` are functions, pydantic classes, or definitions in OpenAI's, Anthropic's or MCP's form. If a call
    is `required`, the output is calls alone; otherwise it is free text in which the model may start one.
    Without `parallel`, the output ends after the first. `options` are the JSON options of
    `GuidedDecodingParams`.
    """
    calls = _calls_in(style, as_json(begin, end, arguments_key))
    schemas: dict[str, Any] = {}
    definitions = Field([tools] if isinstance(tools, Mapping) or callable(tools) else list(tools), "tools")
    for tool in definitions.items(may_be_empty=False):
        name, parameters = _read_type(tool) if callable(tool.data) else _read_definition(tool)
        if name in schemas:
            raise tool.error(f"another tool is already named {name!r}")
        if not (calls.has_quoted_name() or PLAIN_NAME.fullmatch(name)):
            raise tool.error(f"the style {style!r} cannot write the name {name!r}")
        schemas[name] = parameters
    return GuidedDecodingParams(structural_tag=_as_tag(calls.format(schemas, required, parallel)), **options)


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


def _calls_in(style: str, given: Calls) -> Calls:
    if style == "json":
        return given
    known = MODELS | BY_STYLE
    if not isinstance(style, str) or style not in known:
        raise ConstraintError(
            f"the style {style!r} is not known; those that are: json, {', '.join(sorted(known))}"
        )
    if given != MODELS["qwen_3"]:
        raise ConstraintError(f"the style {style!r} has its own begin, end and arguments_key, so give none")
    return known[style]


def _read_type(tool: Field) -> tuple[str, Any]:
    """A function or a class, which is called by its own name."""
    from guiderail.compile.pydantic_schema import schema_of_type

    if not hasattr(tool.data, "__name__"):
        raise tool.error(f"{tool.data!r} has no __name__ to call it by")
    with tool.blamed():
        schema = schema_of_type(tool.data)
    if "$ref" not in schema and schema.get("type") != "object":
        raise tool.error(f"{tool.data!r} has no named arguments; give a function, or a class with fields")
    return tool.data.__name__, schema


def _read_definition(tool: Field) -> tuple[str, Any]:
    """For Chat Completions (nested), or for Responses, Anthropic or MCP (flat), whose SDKs use pydantic."""
    if hasattr(tool.data, "model_dump"):
        tool = Field(tool.data.model_dump(), tool.pointer)
    kind = tool.field("type", "function")
    if kind.data != "function" and (kind.data != "custom" or "input_schema" not in tool.data):
        raise kind.error(f"only function tools are supported, not {kind.data!r}")
    function = tool.field("function") if "function" in tool.data else tool
    if "schema" in function.expect(dict):
        raise function.error("the schema must be under 'parameters', not 'schema'")
    keys = [key for key in _SCHEMA_KEYS if function.data.get(key) is not None] or ["parameters"]
    if len(keys) > 1:
        raise function.error(f"it has a schema under both {keys[0]!r} and {keys[1]!r}")
    parameters = function.field(keys[0], _NO_ARGUMENTS)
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
