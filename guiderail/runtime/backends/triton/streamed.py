"""Streamed mode: the host keeps the states, and tells the device what to do with each row."""

from __future__ import annotations

import numpy as np
import torch

from guiderail.fsm.native import Owner, entry
from guiderail.runtime.backends.outcomes import DeviceOutcomes, Outcomes, checked_bitmasks
from guiderail.runtime.backends.triton import layout as at
from guiderail.runtime.backends.triton import messages
from guiderail.runtime.backends.triton.launching import describe_logits, launch
from guiderail.runtime.backends.triton.pool import Pool
from guiderail.runtime.backends.triton.streamed_kernels import plan_bitmasks, plan_streamed
from guiderail.runtime.jobs import Jobs

PILE_CELLS = 8 << 20  # 32 MB: 2,000 rows of a 128k vocabulary


class StreamedMasker:
    """One copy and two launches per pass, and no wait.

    A full pile is emptied as a whole. That is safe at any time: no slot refers to it, and the copy that
    overwrites it is queued behind the kernels that read it.
    """

    WARPS = 8

    def __init__(self, pool: Pool) -> None:
        self._pool, self._queue, self._uploader = pool, pool.queue, Owner(messages.Uploader)
        with self._queue.turn():
            self._pile = self._queue.empty(PILE_CELLS)
        self._compose, self._deliver = entry(messages.compose), entry(messages.deliver)
        self._forget = entry(messages.forget)

    def run(self, jobs: Jobs, logits: torch.Tensor) -> Outcomes:
        described = describe_logits(logits)
        with self._queue.turn():
            try:
                pile, headers, tight = self._send(jobs)
            except BaseException:  # the pile may lack what has been noted as sent
                self._forget(self._uploader.data)
                raise
            outcomes = self._queue.empty(jobs.count, at.OUTCOME_WIDTH, dtype=torch.float32)
            for first, rows, scratch in self._pool.launches(jobs.count):
                own = headers + first * at.HEADER_WIDTH, outcomes.data_ptr() + 4 * first * at.OUTCOME_WIDTH
                launch(plan_streamed, (rows,), pile.data_ptr(), *own, *described, scratch, warps=self.WARPS)
                self._pool.mask(described, rows, scratch)
        return DeviceOutcomes(outcomes, tight)

    def apply_bitmasks(self, logits: torch.Tensor, bitmasks: torch.Tensor) -> None:
        described = describe_logits(logits)
        with self._queue.turn():
            words = checked_bitmasks(logits, bitmasks)
            for first, rows, scratch in self._pool.launches(len(logits)):
                launch(plan_bitmasks, (rows,), words.data_ptr(), first, *described, scratch, warps=self.WARPS)
                self._pool.mask(described, rows, scratch)

    def _send(self, jobs: Jobs) -> tuple[torch.Tensor, int, list[int]]:
        """Return the pile, where the headers are in it, and the jobs whose budget may ban something."""
        pile, uploader = self._pile, self._uploader.data
        start, headers, end = self._compose(uploader, jobs.data)
        if start > 0 and end > len(pile):
            self._forget(uploader)
            start, headers, end = self._compose(uploader, jobs.data)
        staged = self._queue.staging(end - start)
        message = staged.numpy()
        self._deliver(uploader, message)
        if end > len(pile):  # this one batch needs more than the whole pile
            pile = self._queue.empty(end)
            self._forget(uploader)
        pile[start:end].copy_(staged, non_blocking=True)
        fields = message[headers - start :][: at.HEADER_WIDTH * jobs.count].reshape(-1, at.HEADER_WIDTH)
        return (
            pile,
            headers,
            np.flatnonzero(fields[:, at.HEADER.tight] != fields[:, at.HEADER.whole]).tolist(),
        )
