"""From a Python type to a JSON Schema of texts that pydantic accepts for it, and to its validator.

Importing this imports pydantic, which is optional and slow to import, so other modules do it late.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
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
    try:
        adapter = _adapter(given)
        if arguments := as_arguments(adapter.core_schema):
            return ClosingGenerator().generate(arguments)
        return adapter.json_schema(schema_generator=ClosingGenerator)
    except (PydanticUserError, PydanticUndefinedAnnotation, SchemaError) as error:
        cause = getattr(error, "message", error)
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
