"""The operator's defaults. They are environment variables, because all a server's processes inherit those."""

from __future__ import annotations

import os
from typing import Literal

from guiderail.errors import GuiderailError

FINISH = "GUIDERAIL_FINISH"
CLOSED_OBJECTS = "GUIDERAIL_CLOSED_OBJECTS"

Finish = bool | Literal["careful"]  # as `finish_within_max_tokens`
FINISHES: dict[str, Finish] = {"always": True, "careful": "careful", "never": False}


def default_finish() -> str:
    """A key of FINISHES."""
    return one_of(FINISH, *FINISHES)


def closes_objects() -> bool:
    return one_of(CLOSED_OBJECTS, "0", "1") == "1"


def one_of(name: str, *values: str) -> str:
    """The value of a variable. The first is the default."""
    value = os.environ.get(name) or values[0]
    if value not in values:
        raise GuiderailError(f"{name} must be {', '.join(values[:-1])} or {values[-1]}, not {value!r}")
    return value
