"""Readers of JSON values. Each returns the value in the form that we use, or raises ValueError."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

Reader = Callable[[Any], Any]


def expected(wanted: str, value: Any) -> ValueError:
    return ValueError(f"expected {wanted}, not {reprlib.repr(value)}")


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise expected("a string", value)
    return value


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise expected("true or false", value)
    return value


def count(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise expected("a whole number of at least 0", value)
    return value


def number(value: Any) -> float:
    """JSON has no infinity, so it is written "inf"."""
    if value == "inf":
        return math.inf
    if type(value) is float or (type(value) is int and abs(value) <= 2**53):
        return float(value)
    raise expected("a number", value)


def optional(read: Reader) -> Reader:
    return lambda value: None if value is None else read(value)


def list_of(read: Reader) -> Reader:
    def read_list(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list):
            raise expected("a list", value)
        return tuple(map(read, value))

    return read_list


def pair(first: Reader, second: Reader) -> Reader:
    def read_pair(value: Any) -> tuple[Any, Any]:
        if not isinstance(value, list) or len(value) != 2:
            raise expected("a list of two", value)
        return first(value[0]), second(value[1])

    return read_pair


def record(value: Any, readers: Mapping[str, Reader]) -> dict[str, Any]:
    """An object with exactly these keys. One that we do not know could be a constraint, and is refused."""
    if not isinstance(value, dict):
        raise expected("an object", value)
    if unknown := value.keys() - readers.keys():
        raise ValueError(f"{reprlib.repr(min(unknown))} is no known field")
    result = {}
    for key, read in readers.items():
        if key not in value:
            raise ValueError(f"{key} is missing")
        try:
            result[key] = read(value[key])
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
    return result


def tagged(value: Any, tag: str, variants: Mapping[str, Mapping[str, Reader]]) -> tuple[str, dict[str, Any]]:
    """An object whose other keys depend on the value of one."""
    name = value.get(tag) if isinstance(value, dict) else None
    if not isinstance(name, str) or name not in variants:
        raise expected(f"a {tag} among {', '.join(variants)}", name or value)
    return name, record({key: item for key, item in value.items() if key != tag}, variants[name])
