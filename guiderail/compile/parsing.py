"""From an output's text back to a value: as plain JSON, or validated by the type that constrained it."""

from __future__ import annotations

import json
import pickle
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

from guiderail.errors import GuiderailError

Parser = Callable[[str], Any]
parse_json: Parser = json.loads


class TypeParser:
    """Validates JSON text as a Python type.

    Params, machines and outputs hold one, and must pickle even where the type does not, as with a class
    defined in a function. They must also load in a process that cannot import the type. So the type is
    pickled apart, and loaded only when a text is parsed.
    """

    def __init__(self, given: Any) -> None:
        self.name: str = given.__name__ if _is_named(given) else repr(given)
        self._type = given

    def __call__(self, text: str) -> Any:
        return self._validate(text)

    @property
    def key(self) -> Hashable:
        """Equal for parsers that give the same values."""
        given = self.__dict__.get("_type", self)
        try:
            hash(given)
        except TypeError:
            return self
        return (given,)

    @cached_property
    def _type(self) -> Any:
        """Reached only in a copy that was unpickled."""
        if (pickled := self.__dict__["_pickled"]) is None:
            raise GuiderailError(
                f"{self.name} could not be pickled with this object; define it at the top of a module, "
                "or validate the text yourself"
            )
        return pickle.loads(pickled)

    @cached_property
    def _validate(self) -> Parser:
        from guiderail.compile.pydantic_schema import validator_of

        return validator_of(self._type)

    def __getstate__(self) -> dict[str, Any]:
        if "_pickled" not in self.__dict__:
            try:
                self._pickled: bytes | None = pickle.dumps(self._type)
            except (pickle.PicklingError, AttributeError, TypeError):
                self._pickled = None
        return {"name": self.name, "_pickled": self._pickled}

    def __deepcopy__(self, memo: object) -> TypeParser:
        return self


class TypeSchema(dict[str, Any]):
    """A type's JSON Schema, which remembers the type. As the `json` of params, it survives `replace`."""

    parser: TypeParser


def _is_named(given: Any) -> bool:
    """Whether `__name__` tells it apart. `list[int]` answers to "list", and has an origin."""
    return hasattr(given, "__name__") and not hasattr(given, "__origin__")
