"""The Python functions in a core schema. Some only apply a limit or build a value; others may reject any."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic import Base64Encoder, ByteSize, EncodedBytes, EncodedStr
from pydantic.types import Base64UrlEncoder

from guiderail.compile.pydantic_schema import strings

CoreSchema = Mapping[str, Any]

# Those of pydantic's own that take every value which we allow for their type.
_HARMLESS = re.compile(
    r"\b(path_validator|wrap_val|Secret\w*|_Secret\w+|EmailStr|NameEmail|IPvAny(Address|Interface|Network)"
    r"|ip_v[46]_(address|interface|network)_validator|pattern_\w+_validator|validate_str_is_valid_iana_tz"
    r"|(defaultdict|deque|sequence|fraction)_validator|_apply_constraint_with_incompatibility_info)\b"
)
_NUMBERS = frozenset(("int", "float", "decimal", "fraction"))
_ORDERED = _NUMBERS | {"date", "time", "datetime", "timedelta"}
_SIZED = frozenset(("str", "bytes", "list", "tuple", "set", "frozenset", "deque", "dict", "generator"))
# The types that take each limit, and which of two values is the tighter.
_LIMITS: dict[str, tuple[frozenset[str], Any]] = {
    "ge": (_ORDERED, max),
    "gt": (_ORDERED, max),
    "le": (_ORDERED, min),
    "lt": (_ORDERED, min),
    "min_length": (_SIZED, max),
    "max_length": (_SIZED | {"url", "multi-host-url"}, min),
    "max_digits": (frozenset({"decimal"}), min),
    "decimal_places": (frozenset({"decimal"}), min),
    "allow_inf_nan": (_NUMBERS, min),
    "multiple_of": (_NUMBERS, None),
}
_ALPHABETS = {Base64Encoder: "+/", Base64UrlEncoder: "-_"}
_INNER = ("schema", "json_schema", "lax_schema", "strict_schema")


def _function_of(schema: CoreSchema) -> Any:
    function = schema["function"]["function"]
    return function.func if isinstance(function, partial) else function


def _is_pydantics(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] == "pydantic"


def unknown_validator(schema: CoreSchema) -> str | None:
    """The name of the function that this schema runs, unless that is known to reject nothing of ours."""
    if not schema["type"].startswith("function-") or limits_of(schema) or rules_of(schema):
        return None
    function = _function_of(schema)
    name: str = getattr(function, "__qualname__", None) or repr(function)
    if _is_pydantics(function):
        return None if _HARMLESS.search(name) else name
    return None if getattr(function, "__module__", None) == "collections" else name


def rules_of(schema: CoreSchema) -> dict[str, Any] | None:
    """A JSON Schema of values that the function takes, if it is one of pydantic's that parses a string."""
    owner = getattr(_function_of(schema), "__self__", None)
    if owner is ByteSize:
        return {"pattern": strings.byte_size(ByteSize.byte_sizes)}
    if isinstance(owner, EncodedBytes | EncodedStr) and owner.encoder in _ALPHABETS:
        return {"pattern": strings.base64(_ALPHABETS[owner.encoder], is_text=isinstance(owner, EncodedStr))}
    return None


def limits_of(schema: CoreSchema) -> dict[str, Any]:
    """A limit on a union, or after a validator, is applied by a function, and JSON Schema is not told."""
    if schema["type"] != "function-after" or not _is_pydantics(_function_of(schema)):
        return {}
    if getattr(_function_of(schema), "__name__", "") == "forbid_inf_nan_check":
        return {"allow_inf_nan": False}
    keywords = getattr(schema["function"]["function"], "keywords", {})
    return {name: value for name, value in keywords.items() if name in _LIMITS}


def with_limit(schema: CoreSchema, name: str, value: Any) -> CoreSchema | None:
    """A copy with the limit on each type that the schema may give, or None if one does not take it."""
    kind, (kinds, tighter) = schema["type"], _LIMITS[name]
    copy = {key: item for key, item in schema.items() if key != "ref"}
    if kind in kinds:
        if schema.get(name) in (None, value):
            return copy | {name: value}
        return copy | {name: tighter(value, schema[name])} if tighter else None
    if kind in ("union", "chain"):
        key = "choices" if kind == "union" else "steps"
        parts = [part[0] if isinstance(part, tuple) else part for part in schema[key]]
        count = len(parts) if kind == "union" else 1
        limited = [with_limit(part, name, value) for part in parts[:count]]
        return None if None in limited else copy | {key: limited + parts[count:]}
    if kind.startswith("function-") and rules_of(schema):  # the limit is on what the text stands for
        return None
    if kind == "lax-or-strict":  # a secret's hook would describe its inner type without the limit
        copy.pop("metadata", None)
    if kind.startswith("function-") or kind in ("nullable", "default", "json-or-python", "lax-or-strict"):
        inner = {key: with_limit(schema[key], name, value) for key in _INNER if key in schema}
        return copy | inner if inner and None not in inner.values() else None
    return None
