"""What a user asks for: one constraint and its options, checked for their types but not yet compiled."""

from __future__ import annotations

import json
import reprlib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from guiderail.compile.char_automaton import CharAutomaton, from_interegular
from guiderail.compile.parsing import Parser, TypeParser, TypeSchema, parse_json
from guiderail.errors import ConstraintError

KINDS = ("json", "regex", "choice", "grammar", "json_object", "structural_tag")
_OWN_BACKENDS = (None, "auto", "guiderail")
_VLLM_BACKENDS = ("xgrammar", "guidance", "outlines", "lm-format-enforcer")


@dataclass(frozen=True, init=False)
class GuidedDecodingParams:
    """A constraint on the whole output. Give exactly one of the first six fields.

    A schema or tag is copied as JSON text when the object is made, so changing the caller's dict
    afterwards changes nothing, and equal constraints compare and hash alike.
    """

    json: Any = field(default=None, compare=False)
    regex: Any = field(default=None, compare=False)
    choice: Sequence[str] | None = field(default=None, compare=False)
    grammar: str | None = field(default=None, compare=False)
    json_object: bool | None = field(default=None, compare=False)
    structural_tag: Any = field(default=None, compare=False)
    whitespace_pattern: str | None = None
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False
    key_order: Literal["schema", "any"] = "schema"
    lenient: bool = False
    backend: str | None = field(default=None, compare=False)
    # Which of the six is given, and its value in a hashable form.
    _source: tuple[str, Any] = field(init=False, repr=False)

    def __init__(
        self,
        json: Any = None,
        regex: Any = None,
        choice: Sequence[str] | None = None,
        grammar: str | None = None,
        json_object: bool | None = None,
        structural_tag: Any = None,
        whitespace_pattern: str | None = None,
        disable_any_whitespace: bool = False,
        disable_additional_properties: bool = False,
        key_order: Literal["schema", "any"] = "schema",
        lenient: bool = False,
        backend: str | None = None,
    ) -> None:
        # A frozen dataclass would set the fields one by one, in a tenth of the time of a whole compilation.
        self.__dict__.update(locals())
        del self.__dict__["self"]
        self.__post_init__()

    def __post_init__(self) -> None:
        fields = self.__dict__
        given = [kind for kind in KINDS if fields[kind] is not None]
        if self.json_object is False:
            given.remove("json_object")
        if len(given) != 1:
            raise ConstraintError(f"give exactly one of {', '.join(KINDS)}; got {', '.join(given) or 'none'}")
        kind = given[0]
        source = _FREEZERS[kind](kind, fields[kind])
        fields["_source"] = (kind, source)
        if kind in ("choice", "regex"):
            fields[kind] = source
        self._check_options()

    @classmethod
    def from_type(cls, type: Any, **options: Any) -> GuidedDecodingParams:
        """JSON that pydantic accepts for a type, which `CompletionOutput.parsed` then gives as a value.

        `type` is whatever `pydantic.TypeAdapter` takes, or an adapter. A function stands for an object of
        its arguments. Objects take no undeclared keys unless the type keeps them.
        """
        from guiderail.compile.pydantic_schema import schema_of_type

        schema = TypeSchema(schema_of_type(type))
        schema.parser = TypeParser(type)
        return cls(json=schema, **options)

    def _check_options(self) -> None:
        if self.key_order not in ("schema", "any"):
            raise ConstraintError(f"key_order must be 'schema' or 'any', not {self.key_order!r}")
        if self.whitespace_pattern is not None:
            _text("whitespace_pattern", self.whitespace_pattern)
            if self.disable_any_whitespace:
                raise ConstraintError("give whitespace_pattern or disable_any_whitespace, not both")
        if self.backend not in _OWN_BACKENDS:
            if str(self.backend).partition(":")[0] not in _VLLM_BACKENDS:
                raise ConstraintError(f"unknown backend {self.backend!r}; leave it out or give 'guiderail'")
            warnings.warn(f"backend={self.backend!r} has no effect: guiderail does the work", stacklevel=4)


def source_of(params: GuidedDecodingParams) -> tuple[str, Any]:
    """Which of `KINDS` was given, and its hashable value: JSON text for a schema or a tag."""
    return params._source


def parser_of(params: GuidedDecodingParams | None) -> Parser | None:
    """What turns an output into a value, or None if the constraint is not a JSON one."""
    if params is None or params._source[0] not in ("json", "json_object"):
        return None
    if type(params.json) is dict:
        return parse_json
    if isinstance(params.json, TypeSchema):
        return params.json.parser
    return TypeParser(params.json) if _is_model_class(params.json) else parse_json


def _is_model_class(value: Any) -> bool:
    return isinstance(value, type) and hasattr(value, "model_json_schema")


def _text(kind: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ConstraintError(f"{kind} must be a string, not {type(value).__name__}")
    return value


def _json_text(kind: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if type(value) is not dict:
        value = _as_document(kind, value)
    try:
        return "".join(_encode(value, 0))
    except RecursionError:
        raise ConstraintError(f"{kind} is nested too deeply, or contains itself") from None
    except (TypeError, ValueError) as error:
        raise ConstraintError(f"{kind} is not JSON: {error}") from None


def _as_document(kind: str, value: Any) -> Any:
    if _is_model_class(value):
        from guiderail.compile.pydantic_schema import schema_of_class

        value = schema_of_class(value)
    elif kind == "structural_tag" and hasattr(value, "model_dump"):
        value = value.model_dump(by_alias=True)
    if not isinstance(value, dict | bool | Mapping):
        raise ConstraintError(
            f"{kind} must be a dict, JSON text or a pydantic model class, not {reprlib.repr(value)}; "
            "for other types, use GuidedDecodingParams.from_type"
        )
    return value


def _plain_dict(value: Any) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds {value!r}, a {type(value).__name__}")


def _pattern(kind: str, value: Any) -> str | CharAutomaton:
    if isinstance(value, str | CharAutomaton):
        return value
    if type(value).__module__.startswith("interegular") and hasattr(value, "finals"):
        return from_interegular(value)
    raise ConstraintError(f"{kind} must be a string or an interegular.FSM, not {type(value).__name__}")


def _choices(kind: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise ConstraintError(f"{kind} must be a list of strings, not {type(value).__name__}")
    choices = tuple(_text(f"{kind}[{index}]", item) for index, item in enumerate(value))
    if not choices:
        raise ConstraintError(f"{kind} is empty, so no output is allowed")
    return choices


def _flag(kind: str, value: Any) -> bool:
    if value is not True:
        raise ConstraintError(f"{kind} must be True, not {value!r}")
    return True


# The encoder that `json.dumps` would make anew at each call, for compact text and with no check for cycles.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, _plain_dict, json.encoder.encode_basestring_ascii, None, ":", ",", False, False, True
)
_FREEZERS = {
    "json": _json_text,
    "regex": _pattern,
    "choice": _choices,
    "grammar": _text,
    "json_object": _flag,
    "structural_tag": _json_text,
}
