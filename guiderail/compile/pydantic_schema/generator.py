"""pydantic's generator of JSON Schemas, tightened wherever its schema is looser than its validation.

The result is plain JSON Schema, so it means the same on a server, in a tool call and in a saved machine.
A rule that no schema can state is listed in one warning, under the name of its field.
"""

from __future__ import annotations

import json
import math
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticOmit, SchemaValidator, ValidationError, core_schema

from guiderail.compile.pydantic_schema import numbers, patterns, strings, times, validators
from guiderail.compile.pydantic_schema.ranges import integers

Schema = dict[str, Any]

_SCALARS = ["string", "number", "boolean", "null"]
_UNHASHABLE = ("list", "dict", "set", "deque", "typed-dict")
_ONE_SPELLING = ("str", "int", "bool", "none", "date", "literal", "enum")  # two texts are two values
_STRING_CHANGES = ("strip_whitespace", "to_lower", "to_upper")
_MOST_KEY = 10**19


class Generator(GenerateJsonSchema):
    """Leaves objects as open as pydantic does."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._names: dict[int, str] = {}  # of the fields, by their ids
        self._place = "the value"
        self._unenforced: dict[str, None] = {}
        self._by_ref: dict[str, Any] = {}

    def generate(self, schema: Any, mode: Any = "validation") -> Schema:
        result = super().generate(schema, mode)
        if self._unenforced:
            heading = "pydantic may reject an output, since these rules are not enforced:"
            warnings.warn("\n  ".join([heading, *self._unenforced]), stacklevel=_level_of_user())
        return result

    def generate_inner(self, schema: Any) -> Schema:
        outer, self._place = self._place, self._names.get(id(schema), self._place)
        try:
            if name := validators.unknown_validator(schema):
                self._note(f"the validator {name}")
            result = super().generate_inner(schema)
            if schema["type"] == "lax-or-strict" or schema["type"].startswith("function-"):
                self._add_format(self.resolve_ref_schema(result) if "ref" in schema else result)
            return result
        except PydanticOmit:
            if id(schema) in self._names and self.field_is_required(schema, total=True):
                self._note("that it is present, since its schema leaves it out")
            raise
        finally:
            self._place = outer

    def _note(self, rule: str) -> None:
        self._unenforced[f"{self._place}: {rule}"] = None

    def _setting(self, schema: Any, name: str, in_config: str | None = None) -> Any:
        """A setting of a field, or else of the class that holds it."""
        return schema[name] if schema.get(name) is not None else getattr(self._config, in_config or name)

    # Numbers

    def float_schema(self, schema: Any) -> Schema:
        return numbers.float_schema(_given(schema), finite=not self._setting(schema, "allow_inf_nan"))

    def decimal_schema(self, schema: Any) -> Schema:
        return numbers.exact_schema(_given(schema), numbers.NUMERAL)

    def fraction_schema(self, schema: Any) -> Schema:
        return numbers.exact_schema(_given(schema), r"-?\d+(\.\d+|/[1-9]\d*)?")

    def complex_schema(self, schema: Any) -> Schema:
        return {"type": "string", "pattern": strings.COMPLEX}

    # Strings

    def str_schema(self, schema: Any) -> Schema:
        result: Schema = {"type": "string"}
        for name, keyword in (("min_length", "minLength"), ("max_length", "maxLength")):
            count = self._setting(schema, name, f"str_{name}")
            if count is not None and (count or name == "max_length"):
                result[keyword] = count
        wanted = [strings.ASCII] if schema.get("ascii_only") else []
        if (pattern := schema.get("pattern")) is not None:
            in_rust = self._setting(schema, "regex_engine") == "rust-regex" and isinstance(pattern, str)
            if in_rust and patterns.has_rust_anchor(pattern):
                self._note(f"the word anchors of the pattern {pattern}")
            wanted.insert(0, patterns.portable(pattern, in_rust=in_rust))
        is_checked = pattern is not None or "minLength" in result  # which happens after stripping
        if is_checked and self._setting(schema, "strip_whitespace", "str_strip_whitespace"):
            wanted.append(strings.TRIMMED)
        return _all_of(result, *({"pattern": pattern} for pattern in wanted))

    def bytes_schema(self, schema: Any) -> Schema:
        return strings.bytes_schema(_given(schema), self._config.val_json_bytes)

    def url_schema(self, schema: Any) -> Schema:
        return strings.url_schema(_given(schema))

    multi_host_url_schema = url_schema

    def uuid_schema(self, schema: Any) -> Schema:
        result = super().uuid_schema(schema)
        if version := schema.get("version"):
            digits = f"^x{{8}}-x{{4}}-{version}x{{3}}-[89abAB]x{{3}}-x{{12}}$"
            result["pattern"] = digits.replace("x", "[0-9a-fA-F]")
        return result

    def json_schema(self, schema: Any) -> Schema:
        self._note("that the string holds JSON")
        return super().json_schema(schema)

    def _add_format(self, result: Schema) -> None:
        """pydantic gives some types only a format's name, from a hook that passes the methods here by."""
        name = result.get("format")
        if isinstance(name, str) and "allOf" not in result and (rules := strings.format_schema(name)):
            result["allOf"] = [rules]

    # Dates and times

    def datetime_schema(self, schema: Any) -> Schema:
        if schema.get("now_op") == "future":
            self._note("that the value is still in the future when it is validated")
        return times.moment_schema(schema)

    date_schema = time_schema = datetime_schema

    def timedelta_schema(self, schema: Any) -> Schema:
        if schema.get("multiple_of") is not None:
            self._note(f"multiple_of={schema['multiple_of']}")
        return times.duration_schema(schema)

    # Listed values

    def literal_schema(self, schema: Any) -> Schema:
        return self._readable(super().literal_schema(schema), schema, schema["expected"])

    def enum_schema(self, schema: Any) -> Schema:
        return self._readable(super().enum_schema(schema), schema, [each.value for each in schema["members"]])

    def _readable(self, result: Schema, schema: Any, values: list[Any]) -> Schema:
        """pydantic lists a tuple or a date by its JSON form, but does not take that for it."""
        if all(isinstance(value, str | int | None) for value in values):
            return result
        listed = result.pop("enum") if "enum" in result else [result.pop("const")]
        readable = [value for value in listed if _accepts(schema, value)]
        if not readable:
            self._note(f"that the value is one of {values}, for which pydantic takes no JSON")
        return result | {"enum": readable or listed}

    # Wrappers

    def function_after_schema(self, schema: Any) -> Schema:
        inner = schema["schema"]
        for name, value in validators.limits_of(schema).items():
            if (limited := validators.with_limit(self._resolved(inner), name, value)) is None:
                self._note(f"{name}={value}")
            inner = limited or inner
        result = self.generate_inner(inner)
        if rules := validators.rules_of(schema):
            return _all_of(result, rules)
        if "maxLength" in result and inner is not schema["schema"]:  # pydantic will overwrite it with its own
            return result | {"allOf": [*result.get("allOf", ()), {"maxLength": result["maxLength"]}]}
        return result

    def chain_schema(self, schema: Any) -> Schema:
        """Later steps are how a pattern is put on a union, or after a validator."""
        first, *later = schema["steps"]
        parts = [self.generate_inner(first)]
        for step in later:
            if all(leaf["type"] == "str" for leaf in self._leaves(step)):
                parts.append(self.generate_inner(step))
            elif step["type"] == "is-instance" and step["cls"].__name__ == "Hashable":
                parts.append({"type": _SCALARS})
            elif name := validators.unknown_validator(step):
                self._note(f"the validator {name}")
            elif not step["type"].startswith("function-"):
                self._note(f"a later step of validation, of the type {step['type']}")
        return _all_of(*parts)

    def is_subclass_schema(self, schema: Any) -> Schema:
        self._note("that the value is a class, which JSON cannot hold")
        return super().is_subclass_schema(schema)

    def tagged_union_schema(self, schema: Any) -> Schema:
        """The tag is needed to pick a branch, even where the branch has a default for it."""
        result = super().tagged_union_schema(schema)
        if "discriminator" in result:
            result["required"] = [result["discriminator"]["propertyName"]]
        elif callable(function := schema["discriminator"]):
            self._note(f"the discriminator {getattr(function, '__qualname__', function)}")
        return result

    def definitions_schema(self, schema: Any) -> Schema:
        self._by_ref |= {definition["ref"]: definition for definition in schema["definitions"]}
        return super().definitions_schema(schema)

    def _resolved(self, schema: Any) -> Any:
        return self._by_ref.get(schema["schema_ref"], schema) if "schema_ref" in schema else schema

    def _leaves(self, schema: Any) -> Iterator[Any]:
        """The types that a value may have, without the unions, references and validators around them."""
        schema = self._resolved(schema)
        if schema["type"] == "union":
            for choice in schema["choices"]:
                yield from self._leaves(choice[0] if isinstance(choice, tuple) else choice)
        elif schema["type"] in ("nullable", "default", "function-before", "function-after", "function-wrap"):
            yield from self._leaves(schema["schema"])
        else:
            yield schema

    # Collections

    def set_schema(self, schema: Any) -> Schema:
        result = super().set_schema(schema)
        items = schema.get("items_schema", core_schema.any_schema())
        for leaf in self._leaves(items):
            if leaf["type"] == "any":
                result["items"] = _all_of(result["items"], {"type": _SCALARS})
            elif leaf["type"] in _UNHASHABLE or getattr(leaf.get("cls"), "__hash__", True) is None:
                self._note("that the items of a set are hashable")
        self._check_distinct(schema, items)
        return result

    frozenset_schema = set_schema

    def dict_schema(self, schema: Any) -> Schema:
        keys = schema.get("keys_schema", core_schema.any_schema())
        result = super().dict_schema(schema | {"keys_schema": core_schema.any_schema()})
        if (names := self._key_schema(keys)) not in ({}, {"type": "string"}):
            result["propertyNames"] = names
        self._check_distinct(schema, keys)
        return result

    frozendict_schema = ordered_dict_schema = counter_schema = dict_schema

    def _key_schema(self, keys: Any) -> Schema:
        """A key is a string, from which pydantic also reads numbers and booleans."""
        whole = self.generate_inner(keys)
        forms: list[Schema] = []
        for leaf in self._leaves(keys):
            limits = numbers.LIMITS.intersection(_given(leaf))
            if leaf["type"] == "int":
                forms.append({"pattern": f"^{integers(*_whole_range(leaf))}$"})
                limits &= {"multiple_of"}
            elif leaf["type"] in ("float", "decimal", "fraction"):
                forms.append({"pattern": r"^-?(0|[1-9]\d{0,17})(\.\d{1,17})?$"})
            elif leaf["type"] in ("bool", "enum", "literal"):
                listed = leaf.get("members") or leaf.get("expected") or [True, False]
                values = [each.value if isinstance(each, Enum) else each for each in listed]
                texts = [v if isinstance(v, str) else json.dumps(v, default=str) for v in values]
                holder = core_schema.dict_schema(leaf)
                if readable := [text for text in texts if _accepts(holder, {text: None})]:
                    forms.append({"enum": readable})
                continue
            else:
                forms += [] if whole in forms else [whole]
                continue
            for name in sorted(limits):
                self._note(f"{name}={leaf[name]} on the keys")
        return forms[0] if len(forms) == 1 else {"anyOf": forms} if forms else {"not": {}}

    def _check_distinct(self, schema: Any, items: Any) -> None:
        """pydantic counts values and we count texts. `1` and `1.0`, or `"A"` and `"a"`, may be one value."""
        if (least := schema.get("min_length") or 0) < 2:
            return
        leaves = list(self._leaves(items))
        changes = any(self._setting(leaves[0], name, f"str_{name}") for name in _STRING_CHANGES)
        if len(leaves) > 1 or leaves[0]["type"] not in _ONE_SPELLING or changes:
            self._note(f"that {least} items still differ once they are read")

    # Objects

    def model_fields_schema(self, schema: Any) -> Schema:
        self._name_fields(schema.get("model_name"), schema["fields"].items())
        result = super().model_fields_schema(schema)
        if "extras_keys_schema" in schema:
            declared = {"enum": list(result["properties"])}
            result["propertyNames"] = {"anyOf": [declared, self._key_schema(schema["extras_keys_schema"])]}
        return result

    def dataclass_args_schema(self, schema: Any) -> Schema:
        fields = [field for field in schema["fields"] if field.get("init") is not False]
        self._name_fields(schema["dataclass_name"], [(field["name"], field) for field in fields])
        return super().dataclass_args_schema(schema | {"fields": fields})

    def typed_dict_schema(self, schema: Any) -> Schema:
        self._name_fields(getattr(schema.get("cls"), "__name__", None), schema["fields"].items())
        return super().typed_dict_schema(schema)

    def _name_fields(self, owner: str | None, fields: Iterable[tuple[str, Any]]) -> None:
        for name, field in fields:
            self._names[id(field)] = f"{owner}.{name}" if owner else name

    def model_field_schema(self, schema: Any) -> Schema:
        """The schema names a field by its first alias of one step, and by its own name if it has none."""
        alias = schema.get("validation_alias")
        is_nested = isinstance(alias, list) and not any(isinstance(p, list) and len(p) == 1 for p in alias)
        if is_nested and not self._config.validate_by_name:
            self._note(f"the alias path {alias}")
        return self.generate_inner(schema["schema"])

    dataclass_field_schema = typed_dict_field_schema = model_field_schema


class ClosingGenerator(Generator):
    """Objects take no undeclared keys, unless their type keeps them."""

    def model_schema(self, schema: Any) -> Schema:
        result = super().model_schema(schema)
        return result if schema.get("root_model") else _closed(result)

    def dataclass_schema(self, schema: Any) -> Schema:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> Schema:
        return _closed(super().typed_dict_schema(schema))


def _level_of_user() -> int:
    """The `stacklevel` of the first caller outside guiderail and pydantic."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    packages = (name.partition(".")[0] for name in modules)
    return next((level for level, name in enumerate(packages, 1) if name not in ("guiderail", "pydantic")), 1)


def _closed(result: Schema) -> Schema:
    if "properties" in result:
        result.setdefault("additionalProperties", False)
    return result


def _given(schema: Any) -> Schema:
    return {name: value for name, value in schema.items() if value is not None}


def _all_of(first: Schema, *others: Schema) -> Schema:
    """One flat schema where no keyword comes twice, which compiles faster than an `allOf`."""
    for other in others:
        clashes = any(first.get(keyword, value) != value for keyword, value in other.items())
        first = {"allOf": [first, other]} if clashes or "$ref" in first else first | other
    return first


def _accepts(schema: Any, value: Any) -> bool:
    try:
        SchemaValidator(schema).validate_json(json.dumps(value))
    except ValidationError:
        return False
    return True


def _whole_range(schema: Any) -> tuple[int, int]:
    limits = {"ge": -_MOST_KEY, "gt": -_MOST_KEY, "le": _MOST_KEY, "lt": _MOST_KEY} | _given(schema)
    low = max(math.ceil(limits["ge"]), math.floor(limits["gt"]) + 1)
    return low, min(math.floor(limits["le"]), math.ceil(limits["lt"]) - 1)
