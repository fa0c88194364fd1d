"""The operator's switches. They are environment variables, because every process of vLLM inherits those."""

from __future__ import annotations

import os
from typing import Literal

from guiderail.errors import GuiderailError

SWITCH = "GUIDERAIL_VLLM"
MACHINES = "GUIDERAIL_MACHINES"
FINISH = "GUIDERAIL_FINISH"
CLOSED_OBJECTS = "GUIDERAIL_CLOSED_OBJECTS"
ARGUMENT = "guiderail"  # a request's key in `vllm_xargs`, and the name of both entry points

Finish = bool | Literal["careful"]  # as `finish_within_max_tokens`
FINISHES: dict[str, Finish] = {"always": True, "careful": "careful", "never": False}
_RAY_PREFIXES = "VLLM_RAY_EXTRA_ENV_VAR_PREFIXES_TO_COPY"


def is_on() -> bool:
    return _one_of(SWITCH, "0", "1", "logits") != "0"


def default_finish() -> str:
    """A key of FINISHES."""
    return _one_of(FINISH, *FINISHES)


def closes_objects() -> bool:
    return _one_of(CLOSED_OBJECTS, "0", "1") == "1"


def prefers_logits() -> bool:
    """Whether requests without processors go through the logits processor too."""
    return os.environ.get(SWITCH) == "logits"


def switch_on(*, logits: bool = False) -> None:
    """For this process and those that it starts."""
    if logits or not is_on():
        os.environ[SWITCH] = "logits" if logits else "1"
    if "VLLM_PLUGINS" in os.environ:
        _add_to_list("VLLM_PLUGINS", ARGUMENT)


def forward_to_ray() -> None:
    """Ray's workers inherit nothing. vLLM hands them the variables whose prefixes it has been told."""
    _add_to_list(_RAY_PREFIXES, "GUIDERAIL_")


def _add_to_list(name: str, item: str) -> None:
    if item not in (listed := os.environ.get(name, "")).split(","):
        os.environ[name] = f"{listed},{item}".lstrip(",")


def _one_of(name: str, *values: str) -> str:
    """The first is the default."""
    value = os.environ.get(name) or values[0]
    if value not in values:
        raise GuiderailError(f"{name} must be {', '.join(values[:-1])} or {values[-1]}, not {value!r}")
    return value
