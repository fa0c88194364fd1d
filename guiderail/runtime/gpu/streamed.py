"""Streamed mode: the host keeps the states, and tells the device what to do with each row."""

from __future__ import annotations

import numpy as np
import torch

from guiderail.compile.processors.steering import Tokens
from guiderail.fsm.lexicon import Lexicon
from guiderail.fsm.native import Owner, entry
from guiderail.runtime.gpu import messages
from guiderail.runtime.gpu.queue import Queue
from guiderail.runtime.gpu.rows import launch_mask
from guiderail.runtime.gpu.streamed_kernel import prepare_rows
from guiderail.runtime.maskers import FORMATS, TorchMasker
from guiderail.runtime.passes import DeviceOutcomes, Outcomes, Pass

POOL_CELLS = 8 << 20  # 32 MB: 2,000 rows of a 128k vocabulary
_MOST_LEXICONS = 4  # the pool keeps them alive


class StreamedMasker(TorchMasker):
    """One copy and two launches per pass, and no wait.

    A full pool is emptied as a whole. That is safe at any time: no slot refers to the pool, and the copy
    that overwrites it is queued behind the kernels that read it.
    """

    def __init__(self, queue: Queue) -> None:
        super().__init__()
        with queue.turn():
            self._queue, self._pool = queue, queue.empty(POOL_CELLS)
        self._mailer = Owner(messages.Mailer)
        # The pool knows its sets by where they lie on the host, so their owners must outlive it.
        self._lexicons: dict[Lexicon, int] = {}
        self._boosted: set[Tokens] = set()
        for kernel in (messages.compose, messages.deliver, messages.forget):
            entry(kernel)

    def run(self, work: Pass, logits: torch.Tensor) -> Outcomes:
        if logits.dtype not in FORMATS:
            return super().run(work, logits)
        work.load(self._batch)
        queue, count, size = self._queue, len(work.automata), logits.shape[1]
        with queue.turn():
            try:
                pool, headers, tight = self._send(work)
            except BaseException:  # the pool may lack what has been noted as sent
                self._forget()
                raise
            scratch, rows = queue.empty(count, 2, (size + 31) // 32), queue.empty(count)
            outcomes = queue.empty(count, DeviceOutcomes.WIDTH, dtype=torch.float32)
            most = torch.finfo(logits.dtype).max
            prepare_rows[count,](logits, *logits.stride(), size, most, pool, headers, scratch, rows, outcomes)
            launch_mask(logits, scratch, rows, count)
        return DeviceOutcomes(outcomes, tight)

    def _send(self, work: Pass) -> tuple[torch.Tensor, int, list[int]]:
        """Return the pool, where the headers are in it, and the orders whose budget bans something."""
        pool = self._pool
        start, headers, end = self._compose(work)
        if start > 0 and (end > len(pool) or len(self._lexicons) > _MOST_LEXICONS):
            self._forget()
            start, headers, end = self._compose(work)
        staged = self._queue.staging(end - start)
        message = staged.numpy()
        entry(messages.deliver)(self._mailer.data, message)
        if end > len(pool):  # this one batch needs more than the whole pool
            pool = self._queue.empty(end)
            self._forget()
        pool[start:end].copy_(staged, non_blocking=True)
        fields = message[headers - start :][: messages.HEADER_WIDTH * len(work.automata)]
        columns = messages.Header(*fields.reshape(-1, messages.HEADER_WIDTH).T)
        return pool, headers, np.flatnonzero(columns.tight != columns.whole).tolist()

    def _compose(self, work: Pass) -> tuple[int, int, int]:
        known = self._lexicons
        lexicons = [known.setdefault(automaton.lexicon, len(known)) for automaton in work.automata]
        self._boosted.update([ids for ids, _, _ in work.boosts if len(ids.ids) > messages.LONGEST_UNKEPT])
        return entry(messages.compose)(self._mailer.data, self._batch.data, np.array(lexicons, np.int32))

    def _forget(self) -> None:
        entry(messages.forget)(self._mailer.data)
        self._lexicons.clear()
        self._boosted.clear()
