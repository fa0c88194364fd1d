"""From a Python type to a JSON Schema of texts that pydantic accepts for it, and to its validator.

Importing this imports pydantic, which is optional and slow to import, so other modules do it late.
"""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic_core import SchemaError, SchemaValidator

from guiderail.compile.pydantic_schema.generator import ClosingGenerator, Generator
from guiderail.compile.pydantic_schema.signatures import as_arguments
from guiderail.errors import ConstraintError

Schema = dict[str, Any]


def schema_of_class(model: Any) -> Schema:
    """For `json=Model`, which leaves objects as open as pydantic does."""
    schema: Schema = model.model_json_schema(schema_generator=Generator)
    return schema


def schema_of_type(given: Any) -> Schema:
    """For `from_type`: objects take no undeclared keys unless the type keeps them."""
    if isinstance(given, dict):  # which pydantic would take for a schema of its own kind
        raise ConstraintError("from_type takes a type; give a JSON Schema as GuidedDecodingParams(json=...)")
    if isinstance(given, list | tuple | set | BaseModel):
        raise ConstraintError(
            f"{reprlib.repr(given)} is a value; give a type, such as list[Person] or Literal['a', 'b']"
        )
    try:
        adapter = _adapter(given)
        if arguments := as_arguments(adapter.core_schema):
            return ClosingGenerator().generate(arguments)
        return adapter.json_schema(schema_generator=ClosingGenerator)
    except (PydanticUserError, SchemaError, NameError, SyntaxError) as error:  # the last two in an annotation
        # Its advice to allow arbitrary types would give a type that no JSON can have.
        cause = str(getattr(error, "message", error)).partition(". Set `arbitrary_types_allowed")[0]
        raise ConstraintError(f"pydantic has no JSON Schema for {given!r}: {cause}") from error


def validator_of(given: Any) -> Callable[[str], Any]:
    """From JSON text to the validated value. A function is not called: its value is its arguments."""
    adapter = _adapter(given)
    arguments = as_arguments(adapter.core_schema)
    return SchemaValidator(arguments).validate_json if arguments else adapter.validate_json


def _adapter(given: Any) -> TypeAdapter[Any]:
    adapter = given if isinstance(given, TypeAdapter) else TypeAdapter(given)
    if not adapter.pydantic_complete:
        adapter.rebuild()
    return adapter
