"""The passes that need no Triton: one fused kernel for a CPU, and plain torch for anything."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from guiderail.fsm.native import Owner, entry
from guiderail.runtime import cpu, floats, orders
from guiderail.runtime.passes import DeviceOutcomes, Guards, Outcomes, Pass

FORMATS = {torch.float32: floats.FLOAT32, torch.float16: floats.FLOAT16, torch.bfloat16: floats.BFLOAT16}


class TorchMasker:
    """Sends a bitmask per row, and reads nothing back unless asked."""

    def __init__(self) -> None:
        self._batch = Owner(orders.Batch)
        entry(orders.take_orders)

    def run(self, work: Pass, logits: torch.Tensor) -> Outcomes:
        work.load(self._batch)
        count, size, device = len(work.automata), logits.shape[1], logits.device
        words = np.empty((2, count, (size + 31) // 32), np.int32)
        entry(orders.write_all_bits)(self._batch.data, words[0].reshape(-1), words[1].reshape(-1))
        tight, judged = np.flatnonzero((words[0] != words[1]).any(1)).tolist(), work.judged()
        found = torch.zeros(count, DeviceOutcomes.WIDTH, dtype=torch.float32, device=device)

        is_whole_batch = count == len(logits)
        scores = logits if is_whole_batch else logits[work.rows()]
        for tokens, weight, index in work.boosts:
            _boost(scores[index], torch.from_numpy(tokens.ids).to(device, torch.int64), weight)
        for index in judged:
            found[index, 1] = scores[index, list(work.automata[index].end_tokens)].amax()
        allowed = _unpack(words[1], size, device)
        if tight:
            best = scores[tight].masked_fill_(~_unpack(words[0, tight], size, device), -math.inf).amax(1)
        scores.masked_fill_(~allowed, -math.inf)
        if tight:
            found[tight, 0] = (scores[tight].amax(1) < best).float()
        scores.masked_fill_(allowed & ~(scores > -math.inf).any(1, keepdim=True), 0)
        if judged:
            found[judged, 2] = scores[judged].amax(1).float()
            found[judged, 3] = scores[judged].softmax(1, dtype=torch.float32).amax(1)
        if not is_whole_batch:
            logits[work.rows()] = scores
        return DeviceOutcomes(found, tight)


class CpuMasker(TorchMasker):
    """Leaves to torch only the logits that its kernel cannot read."""

    def __init__(self) -> None:
        super().__init__()
        self._apply = entry(cpu.apply_orders)

    def run(self, work: Pass, logits: torch.Tensor) -> Outcomes:
        form, (stride, step), size = FORMATS.get(logits.dtype), logits.stride(), logits.shape[1]
        if form is None or step != 1 or (stride < size and len(logits) > 1):
            return super().run(work, logits)
        work.load(self._batch)
        found = np.empty(2 * len(work.automata))
        self._apply(self._batch.data, logits.data_ptr(), stride * form.size, size, *form, found)
        return _HostOutcomes(found.tolist())


class _HostOutcomes:
    def __init__(self, found: list[float]) -> None:
        self._found = found

    def guards(self, index: int) -> Guards:
        return Guards(self._found[2 * index])

    def cuts(self) -> Iterable[tuple[int, object]]:
        return [(index, True) for index, is_cut in enumerate(self._found[1::2]) if is_cut]


def _boost(row: torch.Tensor, ids: torch.Tensor, weight: float) -> None:
    """A boost neither lifts a ban nor overflows."""
    before, wide = row[ids], torch.promote_types(row.dtype, torch.float32)
    most, heaviest = torch.finfo(row.dtype).max, torch.finfo(wide).max
    after = (before.to(wide) + max(-heaviest, min(weight, heaviest))).clamp(-most, most)
    row[ids] = torch.where(before > -math.inf, after.to(row.dtype), before)


def _unpack(words: NDArray[np.int32], size: int, device: torch.device) -> torch.Tensor:
    octets = torch.from_numpy(words.astype("<i4", copy=False).view(np.uint8)).to(device)
    bits = torch.tensor([1 << bit for bit in range(8)], dtype=torch.uint8, device=device)
    return (octets[..., None] & bits).bool().flatten(1)[:, :size]
