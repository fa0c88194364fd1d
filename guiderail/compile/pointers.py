"""Which values of a JSON text come after a place in it."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]+|\\.?)*(?P<closed>")?)|[][{},:]|[^][{},:"\s]+', re.DOTALL)
_LITERALS = ("true", "false", "null")


@dataclass(slots=True)
class _Container:
    pointer: str
    index: int | None  # of the current item; None in an object
    key: str | None = None  # of the current member, once it has been read

    def child(self) -> str:
        step = str(self.index) if self.key is None else self.key.replace("~", "~0").replace("/", "~1")
        return f"{self.pointer}/{step}"


def values_ending_after(text: str, offset: int) -> list[str]:
    """The JSON pointers of the values that end after `offset`, in the order in which they end.

    So an array or object comes after what it holds, and the root, "", is last. `text` is JSON or the start
    of it, and a value that is cut off ends after any offset. A number is ended by what follows it: if the
    model was overruled just after `125`, it may have wanted `125000`.
    """
    found: list[str] = []
    open_: list[_Container] = []
    for match in _TOKEN.finditer(text):
        token, end = match[0], match.end()
        parent = open_[-1] if open_ else None
        if token == ":":
            continue
        if parent and token == ",":
            parent.key, parent.index = None, None if parent.index is None else parent.index + 1
        elif parent and token in "]}":
            open_.pop()
            if end > offset:
                found.append(parent.pointer)
        elif parent and parent.index is None and parent.key is None:
            if match["closed"]:
                parent.key = json.loads(token, strict=False)
        elif token in "[{":
            open_.append(_Container(parent.child() if parent else "", 0 if token == "[" else None))
        elif end > offset or (end == offset and not match["closed"] and token not in _LITERALS):
            found.append(parent.child() if parent else "")
    return list(dict.fromkeys(found + [container.pointer for container in reversed(open_)]))
