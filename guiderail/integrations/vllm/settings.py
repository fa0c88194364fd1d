"""The operator's switches. They are environment variables, because every process of vLLM inherits those."""

from __future__ import annotations

import os

from guiderail.errors import GuiderailError

SWITCH = "GUIDERAIL_VLLM"
MACHINES = "GUIDERAIL_MACHINES"
ARGUMENT = "guiderail"  # a request's key in `vllm_xargs`, and the name of both entry points


def is_on() -> bool:
    value = os.environ.get(SWITCH, "")
    if value not in ("", "0", "1", "logits"):
        raise GuiderailError(f"{SWITCH} must be 0, 1 or logits, not {value!r}")
    return value in ("1", "logits")


def prefers_logits() -> bool:
    """Whether requests without processors go through the logits processor too."""
    return os.environ.get(SWITCH) == "logits"


def switch_on(*, logits: bool = False) -> None:
    """For this process and those that it starts."""
    if logits or not is_on():
        os.environ[SWITCH] = "logits" if logits else "1"
    allowed = os.environ.get("VLLM_PLUGINS")
    if allowed is not None and ARGUMENT not in allowed.split(","):
        os.environ["VLLM_PLUGINS"] = f"{allowed},{ARGUMENT}".lstrip(",")
