"""The JSON of a structural tag, read field by field so that every fault has its pointer."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, NamedTuple

from guiderail.errors import ConstraintError

_REQUIRED: Any = object()
_KINDS = {str: "a string", int: "an integer", bool: "true or false", list: "a list", dict: "an object"}


class Value(NamedTuple):
    """A JSON value and where it lies."""

    data: Any
    pointer: str

    def error(self, cause: str) -> ConstraintError:
        return ConstraintError(f"{self.pointer}: {cause}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this value's pointer on errors from the schema, pattern or grammar that it holds."""
        try:
            yield
        except ConstraintError as error:
            message = str(error)
            raise ConstraintError(
                self.pointer + (message[1:] if message[0] == "#" else f": {message}")
            ) from None

    def expect(self, *kinds: type) -> Any:
        if type(self.data) not in kinds:
            raise self.error(
                f"must be {' or '.join(_KINDS[kind] for kind in kinds)}, not {to_json(self.data)[:60]}"
            )
        return self.data

    def only(self, *names: str) -> None:
        """Refuse any other field, which would otherwise go unenforced."""
        for name, data in self.expect(dict).items():
            if name not in names and data is not None:
                raise self.error(
                    f"the field {name!r} is not supported; the fields here are {', '.join(names)}"
                )

    def field(self, name: str, default: Any = _REQUIRED) -> Value:
        data = self.expect(dict).get(name)
        if data is None and default is _REQUIRED:
            raise self.error(f"the field {name!r} is missing")
        return Value(default if data is None else data, f"{self.pointer}/{name}")

    def items(self, *, may_be_empty: bool = True) -> list[Value]:
        if not self.expect(list) and not may_be_empty:
            raise self.error("must not be empty")
        return [Value(item, f"{self.pointer}/{index}") for index, item in enumerate(self.data)]

    def text(self, *, may_be_empty: bool = True) -> str:
        text: str = self.expect(str)
        if not text and not may_be_empty:
            raise self.error("must not be empty")
        if not text.isascii() and any("\ud800" <= char <= "\udfff" for char in text):
            raise self.error("holds half of a surrogate pair")
        return text

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.field(name, default).expect(bool))

    def limit(self, name: str) -> int | None:
        value = self.field(name, None)
        if value.data is not None and value.expect(int) < 0:
            raise value.error("must not be negative")
        return None if value.data is None else int(value.data)


def root_format(text: str) -> Value:
    """The outermost format. The older form, with `structures`, is a format of its own type."""
    root = Value(from_json(text), "#")
    kind = root.field("type", "structural_tag").data
    if kind != "structural_tag":
        raise root.field("type").error(
            f'must be "structural_tag"; put a {to_json(kind)} format under "format"'
        )
    if root.field("structures", None).data is not None:
        return Value(root.data | {"type": "structural_tag"}, "#")
    root.only("type", "format")
    return root.field("format")


def from_json(text: str) -> Any:
    """Parse without rounding, since the bounds of a schema are exact."""
    try:
        return json.loads(text.removeprefix("\ufeff"), parse_float=Decimal)
    except json.JSONDecodeError as error:
        raise ConstraintError(
            f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}"
        ) from None
    except (ValueError, ArithmeticError):
        raise ConstraintError("#: the JSON holds a number with too many digits") from None


def to_json(data: Any) -> str:
    """The inverse of `from_json`."""
    try:
        return json.dumps(data)
    except TypeError:  # it holds a Decimal
        if isinstance(data, dict):
            return "{" + ", ".join(f"{json.dumps(key)}: {to_json(item)}" for key, item in data.items()) + "}"
        return f"[{', '.join(map(to_json, data))}]" if isinstance(data, list) else str(data)
