"""The schema of a pydantic model, tightened where pydantic's own is looser than its validation."""

from __future__ import annotations

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

Schema = dict[str, Any]
_DECIMAL_LIMITS = frozenset(("ge", "gt", "le", "lt", "multiple_of", "max_digits", "decimal_places"))


class _Tightened(GenerateJsonSchema):
    def tagged_union_schema(self, schema: Any) -> Schema:
        """The tag is needed to pick a branch, even where the branch has a default for it."""
        result = super().tagged_union_schema(schema)
        if "discriminator" in result:
            result["required"] = [result["discriminator"]["propertyName"]]
        return result

    def decimal_schema(self, schema: Any) -> Schema:
        """A string must be a numeral. Limits can be enforced only on a number, so it must then be one."""
        result = super().decimal_schema(schema)
        if "anyOf" not in result:
            return result
        number = result["anyOf"][0]
        if _DECIMAL_LIMITS.isdisjoint(schema):
            return {"anyOf": [number, {"type": "string", "pattern": r"^-?\d+(\.\d+)?$"}]}
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        limits: list[Schema] = []
        if places is not None or digits is not None:
            places = digits // 2 if places is None else places
            limits.append({"multipleOf": float(f"1e-{places}")})
        if digits is not None:
            bound = 10 ** (digits - places)
            limits.append({"exclusiveMinimum": -bound, "exclusiveMaximum": bound})
        return {"allOf": [number, *limits]}

    def uuid_schema(self, schema: Any) -> Schema:
        result = super().uuid_schema(schema)
        if version := schema.get("version"):
            result["pattern"] = f"^x{{8}}-x{{4}}-{version}x{{3}}-[89abAB]x{{3}}-x{{12}}$".replace(
                "x", "[0-9a-fA-F]"
            )
        return result

    def dict_schema(self, schema: Any) -> Schema:
        result = super().dict_schema(schema)
        if schema.get("keys_schema", {}).get("type") == "int":
            result["propertyNames"] = {"pattern": r"^(0|-?[1-9]\d{0,17})$"}
        elif "patternProperties" in result:
            result.setdefault("additionalProperties", False)
        return result


def schema_of(model: Any) -> Schema:
    return model.model_json_schema(schema_generator=_Tightened)  # type: ignore[no-any-return]
