"""The errors that guiderail raises on purpose, and its warnings about a constraint."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_collected: ContextVar[list[str] | None] = ContextVar("guiderail's warnings", default=None)


class GuiderailError(Exception):
    """The root of every error below."""


class ConstraintError(GuiderailError, ValueError):
    """A constraint is malformed, unsupported, unsatisfiable or over a limit.

    `cause` says what is wrong. The others say where, and are None if the fault has no such place:

    - `pointer` is a JSON pointer into the schema or tag, as the message shows it: "#/items/type".
    - `line` and `column` count from 1, in the text of a regex, a grammar or JSON that does not parse. Beside
      a `pointer`, they count in the string that it points at.

    The message is `document: pointer: where: cause`, less the parts that are not given. `document` names
    what the pointer points into, if that is not the whole constraint, and `where` is any further place in
    words, such as "regex, column 3".
    """

    def __init__(
        self,
        cause: str = "",
        *,
        document: str = "",
        pointer: str | None = None,
        where: str = "",
        line: int | None = None,
        column: int | None = None,
    ) -> None:
        # Unpickling passes the whole message as `cause`, and then restores the attributes.
        super().__init__(": ".join([*filter(None, (document, pointer, where)), str(cause)]))
        self.cause, self.document, self.pointer = cause, document, pointer
        self.where, self.line, self.column = where, line, column

    def moved(self, **place: Any) -> ConstraintError:
        """The same fault with some parts of its place replaced, for a caller that knows more of it."""
        parts = {name: getattr(self, name) for name in ("document", "pointer", "where", "line", "column")}
        return ConstraintError(self.cause, **(parts | place))


class VocabularyError(GuiderailError, ValueError):
    """A tokenizer cannot be read, or a vocabulary is inconsistent."""


class ArtifactError(GuiderailError):
    """A saved machine is damaged, foreign, or made for another vocabulary."""


def warn(message: str) -> None:
    """A warning from a front end. It is one of Python's, unless this thread is collecting them."""
    if (collected := _collected.get()) is None:
        warnings.warn(message, stacklevel=3)
    else:
        collected.append(message)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """For a server, which compiles in several threads; `warnings.catch_warnings` would mix theirs up."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
