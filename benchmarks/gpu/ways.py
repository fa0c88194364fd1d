"""The ways to take a step. Each starts a workload and returns a step, which shapes `logits` in place and
commits `tokens`."""

import math
from contextlib import contextmanager
from unittest.mock import patch

import torch
import triton
import triton.language as tl
from torch.overrides import TorchFunctionMode

from guiderail.compile.machine import compiled_of
from guiderail.runtime.backends.triton import layout as at
from guiderail.runtime.backends.triton.launching import describe_logits, launch, launched
from guiderail.runtime.backends.triton.logits import pointer, row_at
from guiderail.runtime.backends.triton.masking import ban_tile
from guiderail.runtime.backends.triton.queue import Queue
from guiderail.runtime.slots import SlotTable


def fill(work, logits, tokens):
    return lambda: logits.fill_(-math.inf)


def streamed(work, logits, tokens):
    runtime, slots = work.start(logits.device, backend="triton", resident=False)
    return lambda: (runtime.apply(logits, slots), runtime.advance(slots, tokens))


def resident(work, logits, tokens, is_captured=False):
    runtime, numbers = work.start(logits.device, backend="triton")
    if not all(map(runtime.is_resident, numbers)):
        raise SystemExit(f"some slots are not resident, on the backend {runtime.backend!r}")
    slots = torch.tensor(numbers, device=logits.device)

    def step():
        runtime.apply(logits, slots)
        runtime.advance(slots, tokens)

    if not is_captured:
        return step
    if not logits.is_cuda:  # the interpreter has no graphs, but the runtime can be told that it is in one
        return patch.object(Queue, "is_capturing", True)(step)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        step()
    return lambda keeps_alive=step: captured.replay()


def graph(work, logits, tokens):
    return resident(work, logits, tokens, is_captured=True)


@launched
def _apply_bitmasks(
    bitmasks: tl.int64,
    logits: tl.int64,
    stride: tl.int64,
    step: tl.int64,
    form: tl.int64,
    size: tl.int64,
    LAYOUT: tl.constexpr,
):
    bits = pointer(bitmasks, tl.int32) + tl.program_id(1) * tl.cdiv(size, 32)
    ban_tile(row_at(logits, stride, step, form, tl.program_id(1)), bits, tl.program_id(0) * at.TILE, size)


def usual(work, logits, tokens):
    table, (count, size) = SlotTable(), logits.shape
    records = map(compiled_of, work.machines)
    slots = [
        table.add(one.automaton, one.check_budget(most))
        for one, most in zip(records, work.budgets, strict=True)
    ]
    indices = [slot.index for slot in slots]
    if work.first_token is not None:
        table.advance(indices, [work.first_token] * count)
    staged = torch.empty(count * ((size + 31) // 32), dtype=torch.int32, pin_memory=logits.is_cuda)
    sent, grid = torch.empty_like(staged, device=logits.device), (triton.cdiv(size, at.TILE), count)

    def step(keeps_alive=slots):
        table.fill_bitmasks(indices, staged.numpy())
        sent.copy_(staged, non_blocking=True)
        launch(_apply_bitmasks, grid, sent.data_ptr(), *describe_logits(logits), warps=4)
        table.advance(indices, tokens.tolist())

    return step


class _RefusingReads(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        if getattr(function, "__name__", "") in (
            "tolist",
            "item",
            "numpy",
            "__int__",
            "__bool__",
            "__float__",
        ):
            raise RuntimeError(f"a resident step called {function.__name__}, which would wait for a GPU")
        return function(*arguments, **options or {})


@contextmanager
def without_waiting(device):
    """Any wait for the device raises an error."""
    if device.type != "cuda":
        with _RefusingReads():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
