"""Reads JSON that a user wrote or a file held: schemas, structural tags, manifests and request options.

A *reader* takes a decoded value and returns it in the form that we use, or raises ValueError. `expect` is
the one check of a value's type, and the other readers are built from it. A document of a fixed form is
described by a table of readers and read by `record`. One that is read piece by piece is walked with `Field`.
"""

from __future__ import annotations

import json
import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from guiderail.errors import ConstraintError

Reader = Callable[[Any], Any]

_decoder = partial(json.JSONDecoder, parse_float=Decimal, parse_constant=Decimal)
_DECODER = _decoder()
_KINDS = {str: "a string", int: "an integer", bool: "true or false", list: "a list", dict: "an object"}
_REQUIRED: Any = object()


def from_json(text: str, *, is_schema: bool = False, objects: list[dict[str, Any]] | None = None) -> Any:
    """Parse without rounding, since a schema's bounds are exact. `objects` gets each object as it ends."""
    decoder = _DECODER if objects is None else _decoder(object_hook=partial(_noted, objects))
    try:
        return decoder.decode(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        cause = f"{'the schema is not' if is_schema else 'not valid'} JSON: {error.msg}"
        line, column = error.lineno, error.colno
        raise ConstraintError(
            cause, where=f"line {line}, column {column}", line=line, column=column
        ) from None
    except (ValueError, ArithmeticError):
        cause = f"the {'schema' if is_schema else 'JSON'} holds a number with too many digits"
        raise ConstraintError(cause, pointer="#") from None


def _noted(objects: list[dict[str, Any]], found: dict[str, Any]) -> dict[str, Any]:
    objects.append(found)
    return found


def to_json(data: Any) -> str:
    """The inverse of `from_json`."""
    try:
        return json.dumps(data)
    except TypeError:  # it holds a Decimal
        if isinstance(data, dict):
            return "{" + ", ".join(f"{json.dumps(key)}: {to_json(item)}" for key, item in data.items()) + "}"
        return f"[{', '.join(map(to_json, data))}]" if isinstance(data, list) else str(data)


class Mismatch(ValueError):
    """A value of the wrong kind. `wanted` lets a caller that knows the value's place word its own error."""

    def __init__(self, wanted: str, value: Any) -> None:
        super().__init__(f"expected {wanted}, not {reprlib.repr(value)}")
        self.wanted = wanted


def expect(value: Any, *kinds: type) -> Any:
    """The value, if it has one of these types. As in JSON, true and false are not integers."""
    if not (bool in kinds if type(value) is bool else isinstance(value, kinds)):
        raise Mismatch(" or ".join(_KINDS[kind] for kind in kinds), value)
    return value


def text(value: Any) -> Any:
    return expect(value, str)


def flag(value: Any) -> Any:
    return expect(value, bool)


def count(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise Mismatch("a whole number of at least 0", value)
    return value


def number(value: Any) -> float:
    """JSON has no infinity, so it is written "inf"."""
    if value == "inf" or type(value) is float or (type(value) is int and abs(value) <= 2**53):
        return float(value)
    raise Mismatch("a number", value)


def optional(read: Reader) -> Reader:
    return lambda value: None if value is None else read(value)


def list_of(read: Reader) -> Reader:
    return lambda value: tuple(map(read, expect(value, list)))


def pair(first: Reader, second: Reader) -> Reader:
    def read_pair(value: Any) -> tuple[Any, Any]:
        if not isinstance(value, list) or len(value) != 2:
            raise Mismatch("a list of two", value)
        return first(value[0]), second(value[1])

    return read_pair


def record(value: Any, readers: Mapping[str, Reader], *, partial: bool = False) -> dict[str, Any]:
    """An object with exactly these keys, or with some of them if `partial`.

    An unknown key is refused, since it could be a constraint that would otherwise go unenforced.
    """
    if unknown := expect(value, dict).keys() - readers.keys():
        raise ValueError(f"{reprlib.repr(min(unknown))} is no known field")
    result = {}
    for key, read in readers.items():
        if key in value:
            try:
                result[key] = read(value[key])
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        elif not partial:
            raise ValueError(f"{key} is missing")
    return result


def tagged(
    value: Any, variants: Mapping[str, Mapping[str, Reader]], *, partial: bool = False
) -> tuple[str, dict[str, Any]]:
    """A record whose "kind" tells which other keys it has. Returns the kind and those others."""
    kind = value.get("kind") if isinstance(value, dict) else None
    if not isinstance(kind, str) or kind not in variants:
        raise Mismatch(f"{'an object with ' * partial}a kind among {', '.join(variants)}", kind or value)
    return kind, record({key: value[key] for key in value if key != "kind"}, variants[kind], partial=partial)


class Field(NamedTuple):
    """A JSON value and its pointer, which every error about it carries. A null member counts as absent."""

    data: Any
    pointer: str

    def error(self, cause: str) -> ConstraintError:
        return ConstraintError(cause, pointer=self.pointer)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this value's pointer on errors from the schema, pattern or grammar that it holds."""
        try:
            yield
        except ConstraintError as error:
            raise error.moved(pointer=self.pointer + (error.pointer or "").removeprefix("#")) from None

    def expect(self, *kinds: type) -> Any:
        try:
            return expect(self.data, *kinds)
        except Mismatch as mismatch:
            raise self.error(f"must be {mismatch.wanted}, not {to_json(self.data)[:60]}") from None

    def only(self, *names: str) -> None:
        """Refuse any other field, which would otherwise go unenforced."""
        for name, data in self.expect(dict).items():
            if name not in names and data is not None:
                raise self.error(
                    f"the field {name!r} is not supported; the fields here are {', '.join(names)}"
                )

    def field(self, name: str, default: Any = _REQUIRED) -> Field:
        data = self.expect(dict).get(name)
        if data is None and default is _REQUIRED:
            raise self.error(f"the field {name!r} is missing")
        return Field(default if data is None else data, f"{self.pointer}/{name}")

    def items(self, *, may_be_empty: bool = True) -> list[Field]:
        if not self.expect(list) and not may_be_empty:
            raise self.error("must not be empty")
        return [Field(item, f"{self.pointer}/{index}") for index, item in enumerate(self.data)]

    def text(self, *, may_be_empty: bool = True) -> str:
        text: str = self.expect(str)
        if not text and not may_be_empty:
            raise self.error("must not be empty")
        if has_surrogate(text):
            raise self.error("holds half of a surrogate pair")
        return text

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.field(name, default).expect(bool))

    def limit(self, name: str) -> int | None:
        value = self.field(name, None)
        if value.data is not None and value.expect(int) < 0:
            raise value.error("must not be negative")
        return None if value.data is None else int(value.data)


def has_surrogate(text: str) -> bool:
    """JSON can escape half of a surrogate pair, which UTF-8 cannot spell."""
    return not text.isascii() and any("\ud800" <= char <= "\udfff" for char in text)
