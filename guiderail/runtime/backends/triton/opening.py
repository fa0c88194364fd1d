"""Starting the Triton backend: the memory that runtimes share, and the kernels."""

from __future__ import annotations

import threading
from functools import lru_cache

import torch

from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime.backends.triton.directory import Directory
from guiderail.runtime.backends.triton.launching import announcing, describe_logits, launch
from guiderail.runtime.backends.triton.pool import Pool
from guiderail.runtime.backends.triton.streamed import StreamedMasker
from guiderail.runtime.backends.triton.streamed_kernels import plan_bitmasks, plan_streamed

_opening = threading.Lock()


def shared_by_runtimes(vocabulary: Vocabulary, device: torch.device) -> tuple[Pool, StreamedMasker]:
    """One of each for a vocabulary and a device, however many runtimes come and go."""
    with _opening:
        return _open(vocabulary, device)


@lru_cache(maxsize=4)
def _open(vocabulary: Vocabulary, device: torch.device) -> tuple[Pool, StreamedMasker]:
    pool = Pool(vocabulary, device)
    return pool, StreamedMasker(pool)


def compile_kernels(device: torch.device) -> None:
    """Launch each kernel once, with nothing to do. No later launch compiles anything (see `launching`)."""
    pool = Pool(Vocabulary([None], [0]), device)
    directory, queue = Directory(pool), pool.queue
    with announcing(), queue.turn():
        logits, nobody = queue.empty(1, 1, dtype=torch.float32), queue.send([-1])
        directory.apply(logits, nobody)
        directory.cuts(nobody)
        directory.advance(nobody, nobody, 1)
        launch(plan_streamed, (0,), 0, 0, 0, *describe_logits(logits), 0, warps=StreamedMasker.WARPS)
        launch(plan_bitmasks, (0,), 0, 0, *describe_logits(logits), 0, warps=StreamedMasker.WARPS)
