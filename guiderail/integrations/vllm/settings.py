"""The operator's switches. They are environment variables, because every process of vLLM inherits those."""

from __future__ import annotations

import os

from guiderail.integrations.serving.defaults import one_of

SWITCH = "GUIDERAIL_VLLM"
MACHINES = "GUIDERAIL_MACHINES"
ARGUMENT = "guiderail"  # a request's key in `vllm_xargs`, and the name of the entry points and the method
DEFAULT_DRAFTS = 8  # for each request and step

_RAY_PREFIXES = "VLLM_RAY_EXTRA_ENV_VAR_PREFIXES_TO_COPY"


def is_on() -> bool:
    return one_of(SWITCH, "0", "1", "logits") != "0"


def prefers_logits() -> bool:
    """Whether requests without processors go through the logits processor too."""
    return os.environ.get(SWITCH) == "logits"


def switch_on(*, logits: bool = False) -> None:
    """For this process and those that it starts."""
    if logits or not is_on():
        os.environ[SWITCH] = "logits" if logits else "1"
    if "VLLM_PLUGINS" in os.environ:
        _add_to_list("VLLM_PLUGINS", ARGUMENT)


def speculative_config(num_drafts: int = DEFAULT_DRAFTS) -> dict[str, str | int]:
    """What has vLLM take its drafts from guiderail."""
    return {"method": ARGUMENT, "num_speculative_tokens": num_drafts}


def forward_to_ray() -> None:
    """Ray's workers inherit nothing. vLLM hands them the variables whose prefixes it has been told."""
    _add_to_list(_RAY_PREFIXES, "GUIDERAIL_")


def _add_to_list(name: str, item: str) -> None:
    if item not in (listed := os.environ.get(name, "")).split(","):
        os.environ[name] = f"{listed},{item}".lstrip(",")
