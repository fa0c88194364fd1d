"""Shows vLLM's tool parsers the types that a schema gives only through `$ref` or `const`.

They convert each argument by its `type`, `enum` and `anyOf`, and make a string of any that has none. A nested
pydantic model is a bare `$ref`, so a valid call would come back with `"{\\"x\\": 1}"` for `{"x": 1}`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012
from vllm.tool_parsers.utils import extract_types_from_schema

from guiderail.integrations.serving.seams import wrap

_CHOICES = ("anyOf", "oneOf", "allOf")
_MOST_DEPTH, _MOST_SUBSCHEMAS = 8, 2000  # of references within references, and in all: they may be recursive


def install() -> None:
    for module in "engine.parser_engine", "deepseek_v4", "minimax_m3":
        wrap(f"vllm.parser.{module}:find_tool_properties", "tools tool_name", _typed_properties)


def _typed_properties(original: Callable[..., Any], tools: Any, tool_name: str) -> Any:
    properties = original(tools, tool_name)
    for tool in tools or ():
        root = getattr(getattr(tool, "function", tool), "parameters", None)
        if isinstance(root, dict) and properties and root.get("properties") is properties:
            return _Inliner(root).inlined({"properties": properties}, 0)["properties"]
    return properties


class _Inliner:
    def __init__(self, root: dict[str, Any]) -> None:
        self._resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
        self._subschemas = 0

    def inlined(self, schema: Any, depth: int) -> Any:
        """A copy with no references. Past the bounds, one is replaced but nothing within it is."""
        if not isinstance(schema, dict):
            return schema
        self._subschemas += depth > 0
        if isinstance(reference := schema.get("$ref"), str):
            schema = self._target(reference) | {key: it for key, it in schema.items() if key != "$ref"}
            is_spent = depth >= _MOST_DEPTH or self._subschemas >= _MOST_SUBSCHEMAS
            return schema if is_spent else self.inlined(schema, depth + 1)
        copy = schema | ({"enum": [schema["const"]]} if "const" in schema else {})
        if isinstance(properties := schema.get("properties"), dict):
            copy["properties"] = {key: self.inlined(it, depth) for key, it in properties.items()}
        if "items" in schema:
            copy["items"] = self.inlined(schema["items"], depth)
        for keyword in _CHOICES:
            if isinstance(schema.get(keyword), list):
                copy[keyword] = [self.inlined(branch, depth) for branch in schema[keyword]]
                copy = _members_of(copy[keyword]) | copy
        return copy

    def _target(self, reference: str) -> dict[str, Any]:
        """A broken reference is left for the compiler to refuse, if the tool is strict."""
        try:
            target = self._resolver.lookup(reference).contents
        except (Unresolvable, ValueError, TypeError, AttributeError):
            return {}
        return target if isinstance(target, dict) else {}


def _members_of(branches: list[Any]) -> dict[str, Any]:
    """The parsers do not look for members within a choice, as in "this object, that one, or null".

    A member is shown if all the branches that have it agree on its types.
    """
    schemas = [branch for branch in branches if isinstance(branch, dict)]
    by_key: dict[str, list[Any]] = {}
    for properties in (it["properties"] for it in schemas if isinstance(it.get("properties"), dict)):
        for key, member in properties.items():
            by_key.setdefault(key, []).append(member)
    shown = {"properties": {key: it for key, members in by_key.items() if (it := _agreed(members))}}
    shown["items"] = _agreed([it["items"] for it in schemas if "items" in it])
    return {keyword: it for keyword, it in shown.items() if it}


def _agreed(members: list[Any]) -> Any:
    if len(members) == 1:
        return members[0]
    types = {frozenset(extract_types_from_schema(member)) for member in members}
    return {"type": sorted(*types)} | _members_of(members) if len(types) == 1 else {}
