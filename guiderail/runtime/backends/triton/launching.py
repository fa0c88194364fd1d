"""How kernels are declared and launched, so that each is compiled exactly once.

Triton would compile a kernel anew for each type of tensor, each alignment and each argument that is 1, at
first sight and so in the middle of a step. Here every argument is a 64-bit integer on which it does not
specialise: a tensor is an address, and the form of the logits is a number on which a kernel branches.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import triton

from guiderail.fsm.native.notice import announce
from guiderail.runtime.backends.triton import layout as at

_FORMS = {
    torch.float32: at.FLOAT32,
    torch.float16: at.FLOAT16,
    torch.bfloat16: at.BFLOAT16,
    torch.float64: at.FLOAT64,
}


def launched(function: Any) -> Any:
    """A kernel whose parameters are all `tl.int64`, but for a last one, `LAYOUT: tl.constexpr`."""
    return triton.jit(function, do_not_specialize=list(inspect.signature(function).parameters)[:-1])


def launch(kernel: Any, grid: tuple[int, ...], *arguments: int, warps: int) -> None:
    kernel[grid](*arguments, at.DIGEST, num_warps=warps)


@contextmanager
def announcing() -> Iterator[None]:
    """Give the notice if a launch within compiles. Triton tells of each kernel when it has finished."""
    settings = triton.knobs.compilation
    other = settings.listener

    def listen(**report: Any) -> None:
        if not report["cache_hit"]:
            announce(Path(triton.knobs.cache.dir))
        if other is not None:
            other(**report)

    settings.listener = listen
    try:
        yield
    finally:
        settings.listener = other


def describe_logits(logits: torch.Tensor) -> tuple[int, int, int, int, int]:
    """Their address, the bytes from one row and from one column to the next, their form and their width."""
    if logits.dtype not in _FORMS:
        raise TypeError(f"logits must be float32, float16, bfloat16 or float64, not {logits.dtype}")
    (stride, step), size = logits.stride(), logits.element_size()
    return logits.data_ptr(), stride * size, step * size, _FORMS[logits.dtype], logits.shape[1]


def describe_integers(values: torch.Tensor) -> tuple[int, int, int]:
    """Of a flat int32 or int64 tensor: its address, the bytes from one value to the next, and their size."""
    size = values.element_size()
    return values.data_ptr(), values.stride(0) * size, size
