"""A function's signature as an object of its arguments.

pydantic's own schema for a function calls it, and takes an array where some parameter is positional. Tool
calls name every argument, and reading an output must run none of the user's actions.
"""

from __future__ import annotations

from typing import Any

from pydantic_core import core_schema


def as_arguments(schema: Any) -> Any:
    """The core schema of a dict of a function's arguments, or None if `schema` is not a function's.

    `*args` has no names, so it stays empty.
    """
    if schema["type"] == "definitions":
        inner = as_arguments(schema["schema"])
        return inner and {**schema, "schema": inner}
    if schema["type"] != "call" or isinstance(schema["function"], type):  # the latter is a named tuple
        return None
    arguments = schema["arguments_schema"]
    fields = {
        parameter["name"]: core_schema.typed_dict_field(
            parameter["schema"],
            required=parameter["schema"]["type"] != "default",
            validation_alias=parameter.get("alias"),
        )
        for parameter in arguments["arguments_schema"]
    }
    rest = arguments.get("var_kwargs_schema")
    if arguments.get("var_kwargs_mode") == "unpacked-typed-dict":
        fields, rest = fields | rest["fields"], rest.get("extras_schema")
    return core_schema.typed_dict_schema(
        fields, extras_schema=rest, extra_behavior="allow" if rest else "forbid"
    )
