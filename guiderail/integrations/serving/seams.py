"""Wrapping a host's functions, which it does not promise to keep. One that has moved stops start-up."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import reduce, wraps
from importlib import import_module, metadata
from typing import Any

from guiderail.errors import GuiderailError

_HOSTS = {  # by package
    "sglang": ("SGLang", "tested with SGLang 1.0.1"),
    "tensorrt_llm": ("TensorRT-LLM", "written for TensorRT-LLM 1.2.1 and 1.4.0rc1"),
    "vllm": ("vLLM", "tested with vLLM 0.35.0"),
}


def find(path: str) -> Any:
    """The object at `module:name.name`."""
    module, _, name = path.partition(":")
    try:
        return reduce(getattr, name.split(".") if name else (), import_module(module))
    except (ImportError, AttributeError) as error:
        raise _moved(path, f"is not there ({error})") from error


def expect(path: str, parameters: str) -> None:
    """Check that a function's parameters start with these."""
    found, expected = list(inspect.signature(find(path)).parameters), parameters.split()
    if found[: len(expected)] != expected:
        raise _moved(path, f"takes ({', '.join(found)}), not ({', '.join(expected)})")


def wrap(path: str, parameters: str, wrapper: Callable[..., Any]) -> None:
    """Have `wrapper(original, ...)` called instead of a function whose parameters start with these."""
    original = find(path)
    if getattr(original, "guiderail_wrapper", None) is wrapper:
        return
    expect(path, parameters)

    @wraps(original)
    def replacement(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    replacement.guiderail_wrapper = wrapper  # type: ignore[attr-defined]
    module, _, name = path.partition(":")
    owner, _, attribute = name.rpartition(".")
    setattr(find(f"{module}:{owner}"), attribute, replacement)


def skip(original: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    """The wrapper for work that guiderail does elsewhere."""


def _moved(path: str, detail: str) -> GuiderailError:
    package = path.partition(":")[0].partition(".")[0]
    host, known = _HOSTS[package]
    return GuiderailError(
        f"guiderail {version('guiderail')} cannot plug into {host} {version(package)}: {path} {detail}. "
        f"It was {known}"
    )


def version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"
