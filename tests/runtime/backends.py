"""Runtimes of every kind. The Triton ones use a GPU if there is one, and else Triton's interpreter."""

import math
import os

import pytest
import torch

from guiderail import Runtime

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
HAS_GPU = torch.cuda.is_available() and not IS_INTERPRETED
ACCELERATOR = "cuda" if HAS_GPU else "mps" if torch.backends.mps.is_available() else "cpu"
STREAMED, RESIDENT = (pytest.param(name, marks=pytest.mark.triton) for name in ("streamed", "resident"))
BACKENDS = ["numba", "torch", STREAMED, RESIDENT]

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a CUDA GPU")


def make_runtime(backend, vocabulary):
    """`backend` is one of BACKENDS, or "background"."""
    if backend in ("numba", "torch"):
        return Runtime(vocabulary, "cpu" if backend == "numba" else ACCELERATOR, backend=backend)
    pytest.importorskip("triton")
    if not (HAS_GPU or IS_INTERPRETED):
        pytest.skip("needs a CUDA GPU, or TRITON_INTERPRET=1")
    resident = {"streamed": False, "resident": True, "background": "background"}[backend]
    runtime = Runtime(vocabulary, "cuda" if HAS_GPU else "cpu", resident=resident, backend="triton")
    assert runtime.backend == "triton"
    return runtime


def shaped(runtime, logits, slots, **options):
    """A copy of the logits after `apply`, on the CPU."""
    logits = logits.to(runtime.device, copy=True)
    runtime.apply(logits, slots, **options)
    return logits.cpu()


def finite(row):
    return set((row > -math.inf).nonzero()[:, 0].tolist())


def allowed(runtime, slot):
    return finite(shaped(runtime, torch.zeros(1, runtime.vocabulary.size), [slot])[0])
