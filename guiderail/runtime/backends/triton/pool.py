"""What all the runtimes for one vocabulary share on one device."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator

import torch

from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime.backends.triton import layout as at
from guiderail.runtime.backends.triton.launching import launch
from guiderail.runtime.backends.triton.masking import mask_rows
from guiderail.runtime.backends.triton.packing import Cells, pack_spelling
from guiderail.runtime.backends.triton.queue import Queue

ROWS_PER_LAUNCH = 1024  # which bounds the scratch memory: two bitmasks a row, 33 MB for 128k tokens
MOST_IDLE_BYTES = 256 << 20  # of machines and watchers kept on the device in case they are used again


class Pool:
    """Use it only during a turn of its queue."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        self.vocabulary, self.queue = vocabulary, Queue(device)
        self.longest = max(map(len, filter(None, vocabulary.tokens)), default=0)
        self._tiles = -(-vocabulary.size // at.TILE)
        self._uploads: OrderedDict[object, torch.Tensor] = OrderedDict()
        self._uploaded_bytes = 0
        with self.queue.turn():
            self.spelling = self.queue.send(pack_spelling(vocabulary))
            self._scratch = self.queue.empty(0)

    def upload(self, owner: object, pack: Callable[[], Cells]) -> torch.Tensor:
        """The device's copy of an immutable object. Whoever needs it to stay keeps the tensor."""
        uploads = self._uploads
        if owner not in uploads:
            sent = self.queue.send(pack())
            while uploads and self._uploaded_bytes + sent.nbytes > MOST_IDLE_BYTES:
                self._uploaded_bytes -= uploads.popitem(last=False)[1].nbytes
            uploads[owner] = sent
            self._uploaded_bytes += sent.nbytes
        uploads.move_to_end(owner)
        return uploads[owner]

    def launches(self, rows: int) -> Iterator[tuple[int, int, int]]:
        """For each launch that so many rows take: its first row, its number of rows, and its scratch."""
        cells = min(rows, ROWS_PER_LAUNCH) * (self._tiles * at.TILE_CELLS + at.NOTE_CELLS)
        if self.queue.is_capturing:
            # A graph gets memory of its own, which torch keeps for as long as the graph lives.
            scratch = self.queue.empty(cells)
        else:
            if len(self._scratch) < cells:
                self.queue.release(self._scratch)
                self._scratch = self.queue.empty(cells)
            scratch = self._scratch
        for first in range(0, rows, ROWS_PER_LAUNCH):
            yield first, min(rows - first, ROWS_PER_LAUNCH), scratch.data_ptr()

    def mask(self, logits: tuple[int, ...], rows: int, scratch: int) -> None:
        """Carry out the plans that lie in the scratch."""
        launch(
            mask_rows, (self._tiles, rows), self.longest, *logits, scratch, self.spelling.data_ptr(), warps=4
        )
