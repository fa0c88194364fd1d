"""The schema of a pydantic model, tightened where pydantic's own is looser than its validation."""

from __future__ import annotations

import warnings
from datetime import date
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

Schema = dict[str, Any]
_DECIMAL_LIMITS = frozenset(("ge", "gt", "le", "lt", "multiple_of", "max_digits", "decimal_places"))
_TIME_LIMITS = ("ge", "gt", "le", "lt", "now_op")
_KEY_PATTERNS = {
    "int": r"^(0|-?[1-9]\d{0,17})$",
    "float": r"^-?(0|[1-9]\d{0,17})(\.\d{1,17})?$",
    "bool": "^(true|false)$",
}


class Generator(GenerateJsonSchema):
    closes_objects = False

    def model_schema(self, schema: Any) -> Schema:
        result = super().model_schema(schema)
        return result if schema.get("root_model") else self._closed(result)

    def dataclass_schema(self, schema: Any) -> Schema:
        return self._closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> Schema:
        return self._closed(super().typed_dict_schema(schema))

    def _closed(self, result: Schema) -> Schema:
        if self.closes_objects and "properties" in result:
            result.setdefault("additionalProperties", False)
        return result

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

    def date_schema(self, schema: Any) -> Schema:
        result = super().date_schema(schema)
        bounds = {limit: schema[limit] for limit in _TIME_LIMITS if type(schema.get(limit)) is date}
        if bounds:
            result["pattern"] = "^" + "".join(f"(?={_dates(limit, day)})" for limit, day in bounds.items())
        return _warn_of_limits({key: value for key, value in schema.items() if key not in bounds}, result)

    def datetime_schema(self, schema: Any) -> Schema:
        return _warn_of_limits(schema, super().datetime_schema(schema))

    def time_schema(self, schema: Any) -> Schema:
        return _warn_of_limits(schema, super().time_schema(schema))

    def timedelta_schema(self, schema: Any) -> Schema:
        return _warn_of_limits(schema, super().timedelta_schema(schema))

    def dict_schema(self, schema: Any) -> Schema:
        result = super().dict_schema(schema)
        if pattern := _KEY_PATTERNS.get(schema.get("keys_schema", {}).get("type")):
            result["propertyNames"] = {"pattern": pattern}
        elif "patternProperties" in result:
            result.setdefault("additionalProperties", False)
        return result


def _dates(limit: str, day: date) -> str:
    """A pattern for how the dates within a bound start. ISO dates sort as their texts do."""
    text = day.isoformat()
    starts = [text] if limit in ("ge", "le") else []
    for place, digit in enumerate(text):
        if digit.isdigit():
            below, _, above = "0123456789".partition(digit)
            if beyond := (above if limit in ("ge", "gt") else below):
                starts.append(f"{text[:place]}[{beyond}]")
    return "|".join(starts)


def _warn_of_limits(schema: Any, result: Schema) -> Schema:
    for limit in _TIME_LIMITS:
        if schema.get(limit) is not None:
            rule = f"in the {schema[limit]}" if limit == "now_op" else f"{limit}={schema[limit]}"
            warnings.warn(f"a {schema['type']} field's limit is not enforced: {rule}", stacklevel=2)
    return result
