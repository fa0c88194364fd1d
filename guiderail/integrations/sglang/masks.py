"""One step's bitmasks. SGLang allocates them, has their rows filled, moves them and has them applied."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sglang.srt.utils.device import is_pin_memory_available

from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime.backends import open_backend
from guiderail.runtime.backends.torch import overruled
from guiderail.runtime.bitmasks import Bitmasks
from guiderail.runtime.slots import Slot, SlotTable
from guiderail.runtime.verdicts import Verdicts

log = logging.getLogger("sglang.guiderail")


class Cut(NamedTuple):
    """What a budget took out of a row of the step's mask."""

    row: int
    tokens: NDArray[np.int32]  # as a bitmask


class Masks:
    """Used by the scheduler's thread alone."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.table = SlotTable()
        self.table.logs_limits = False
        self.step = 0
        self._tight_rows: list[tuple[Cut, dict[int, float], Verdicts]] = []
        self._size, self._width = vocabulary.size, (vocabulary.size + 31) // 32
        self._is_pinned = is_pin_memory_available()
        self._masker_for = cache(lambda device: open_backend("auto", vocabulary, device, False).masker)
        logits = torch.zeros(1, self._size, device="cuda" if torch.cuda.is_initialized() else "cpu")
        self.apply(logits, self.move(self.allocate(self._size, 1, "cpu"), logits.device))  # to load kernels

    def allocate(self, vocab_size: int, batch_size: int, device: object) -> torch.Tensor:
        """On the host, and new for each step, since the last may still be on its way to the device."""
        mask = torch.full((batch_size, self._width), -1, dtype=torch.int32, pin_memory=self._is_pinned)
        self.step, self._bitmasks, self._tight_rows = self.step + 1, Bitmasks(self.table, mask.numpy()), []
        return mask

    def fill(self, mask: torch.Tensor, slots: Sequence[Slot], rows: Sequence[int]) -> dict[int, Cut]:
        """Write each slot's row of this step's mask, or of a slice of it. Return the cuts, by those rows."""
        first, bitmasks = int(mask.storage_offset()) // self._width, self._bitmasks
        runs = [0] * (4 * len(slots))
        runs[0::4], runs[1::4] = [slot.index for slot in slots], [first + row for row in rows]
        return {
            row - first: Cut(row, bitmasks.unlimited[row] & ~bitmasks.limited[row])
            for row in bitmasks.fill(runs)
        }

    def judge(self, cut: Cut, bias: dict[int, float]) -> Verdicts:
        """Once the mask is applied, the result holds a verdict if this cut took the best token.

        SGLang adds the `bias` after the mask, but it is part of what the model wants.
        """
        self._tight_rows.append((cut, bias, verdicts := Verdicts()))
        return verdicts

    @staticmethod
    def move(vocab_mask: torch.Tensor, device: str | torch.device) -> torch.Tensor:
        return vocab_mask.to(device, non_blocking=True)

    def apply(self, logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
        if logits.shape[1] > self._size:
            logits[:, self._size :] = -torch.inf
            logits = logits[:, : self._size]
        if self._tight_rows:
            self._give_verdicts(logits)
        self._masker_for(logits.device).apply_bitmasks(logits, vocab_mask)

    def _give_verdicts(self, logits: torch.Tensor) -> None:
        """SGLang may have edited the rows since they were filled, and that is not the budget's doing."""
        (cuts, biases, verdicts), self._tight_rows = zip(*self._tight_rows, strict=True), []
        rows = [cut.row for cut in cuts]
        wanted, limited = logits[rows].float(), self._bitmasks.limited[rows]
        for scores, bias in zip(wanted, biases, strict=True):
            if bias:
                scores[list(bias)] += torch.tensor(list(bias.values()), device=logits.device)
        flags = overruled(wanted, limited, limited | np.stack([cut.tokens for cut in cuts]))
        flags = flags.to("cpu", non_blocking=flags.is_cuda)  # one copy for all
        for index, own in enumerate(verdicts):
            own.add_if(flags, [(index, (0, 0, "budget"))])
