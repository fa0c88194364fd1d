"""Whatever `call_tools` takes as a tool, in the form that chat templates read, which is OpenAI's."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from transformers.utils.chat_template_utils import (
    DocstringParsingException,
    TypeHintParsingException,
    get_json_schema,
)

_OTHER_SCHEMA_KEYS = ("input_schema", "inputSchema")  # Anthropic's and MCP's


def describe_tools(tools: Iterable[Any] | None) -> list[Any] | None:
    if tools is None:
        return None
    listed = [tools] if isinstance(tools, Mapping) or callable(tools) else tools
    return [_describe_type(tool) if callable(tool) else _describe_definition(tool) for tool in listed]


def _describe_type(tool: Any) -> Any:
    """transformers reads each argument's description from a docstring, but only for simple functions.

    The rest get pydantic's own schema. The one that is enforced has patterns that would swamp a prompt.
    """
    if inspect.isroutine(tool):
        with suppress(DocstringParsingException, TypeHintParsingException):
            return get_json_schema(tool)

    from pydantic import TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema

    from guiderail.compile.pydantic_schema.signatures import as_arguments

    if not hasattr(tool, "__name__"):
        raise TypeError(f"the tool {tool!r} has no __name__ to call it by")
    core = TypeAdapter(tool).core_schema
    schema = GenerateJsonSchema().generate(as_arguments(core) or core)
    if "$ref" in schema:  # a recursive class, whose properties a template would not find
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    return _as_function(tool.__name__, inspect.cleandoc(tool.__doc__ or ""), schema)


def _describe_definition(tool: Any) -> Any:
    """A definition in any other form stays as it is, since some templates have a form of their own."""
    if hasattr(tool, "model_dump"):
        tool = tool.model_dump(exclude_none=True)
    if isinstance(tool, Mapping) and "name" in tool:
        for key in _OTHER_SCHEMA_KEYS:
            if key in tool:
                return _as_function(tool["name"], tool.get("description") or "", tool[key])
    return tool


def _as_function(name: str, description: str, parameters: Any) -> dict[str, Any]:
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}
