"""The pass in plain torch, for any device and any floats."""

from __future__ import annotations

import math

import numpy as np
import torch
from numpy.typing import NDArray

from guiderail.fsm.native import Ints, entry, kernel
from guiderail.runtime.backends.outcomes import DeviceOutcomes, Outcomes, checked_bitmasks
from guiderail.runtime.jobs import Batch, Jobs, write_bits


@kernel
def _write_all_bits(batch: Batch, whole: Ints, tight: Ints) -> None:
    """Both masks of every job, in consecutive rows."""
    width = len(whole) // len(batch.jobs)
    for i in range(len(batch.jobs)):
        job = batch.jobs[i]
        write_bits(job, job.whole_mask, whole[i * width : (i + 1) * width])
        write_bits(job, job.tight_mask, tight[i * width : (i + 1) * width])


class TorchMasker:
    """Sends a bitmask per row, and reads nothing back unless asked."""

    def __init__(self) -> None:
        self._write_bits = entry(_write_all_bits)

    def run(self, jobs: Jobs, logits: torch.Tensor) -> Outcomes:
        count, size, device, rows = jobs.count, logits.shape[1], logits.device, jobs.rows().tolist()
        whole, fitting = np.empty((2, count, (size + 31) // 32), np.int32)
        self._write_bits(jobs.data, whole.reshape(-1), fitting.reshape(-1))
        tight = np.flatnonzero((whole != fitting).any(1)).tolist()
        guarded = [job for job, turn in enumerate(jobs.turns) if turn.fixed.has_guard]
        found = torch.zeros(count, DeviceOutcomes.WIDTH, dtype=torch.float32, device=device)

        is_whole_batch = rows == list(range(len(logits)))
        scores = logits if is_whole_batch else logits[rows]
        for tokens, weight, job in jobs.boosts:
            _boost(scores[job], torch.from_numpy(tokens.ids).to(device, torch.int64), weight)
        for job in guarded:
            found[job, 1] = scores[job, list(jobs.turns[job].fixed.automaton.end_tokens)].amax()
        if tight:
            found[tight, 0] = overruled(scores[tight], fitting[tight], whole[tight]).float()
        _keep_only(scores, _unpack(fitting, size, device))
        if guarded:
            found[guarded, 2] = scores[guarded].amax(1).float()
            found[guarded, 3] = scores[guarded].softmax(1, dtype=torch.float32).amax(1)
        if not is_whole_batch:
            logits[rows] = scores
        return DeviceOutcomes(found, tight)

    def apply_bitmasks(self, logits: torch.Tensor, bitmasks: torch.Tensor) -> None:
        octets = checked_bitmasks(logits, bitmasks).view(torch.uint8)
        _keep_only(logits, _unpack_octets(octets, logits.shape[1]))


def overruled(logits: torch.Tensor, limited: NDArray[np.int32], unlimited: NDArray[np.int32]) -> torch.Tensor:
    """For each row, whether the first bitmask lacks the best token of the second, and any that is as good."""
    size, device = logits.shape[1], logits.device
    wanted = logits.masked_fill(~_unpack(unlimited, size, device), -math.inf)
    return wanted.masked_fill(~_unpack(limited, size, device), -math.inf).amax(1) < wanted.amax(1)


def _keep_only(scores: torch.Tensor, allowed: torch.Tensor) -> None:
    scores.masked_fill_(~allowed, -math.inf)
    scores.masked_fill_(allowed & ~(scores > -math.inf).any(1, keepdim=True), 0)


def _boost(row: torch.Tensor, ids: torch.Tensor, weight: float) -> None:
    """A boost neither lifts a ban nor overflows."""
    before, wide = row[ids], torch.promote_types(row.dtype, torch.float32)
    most, heaviest = torch.finfo(row.dtype).max, torch.finfo(wide).max
    after = (before.to(wide) + max(-heaviest, min(weight, heaviest))).clamp(-most, most)
    row[ids] = torch.where(before > -math.inf, after.to(row.dtype), before)


def _unpack(words: NDArray[np.int32], size: int, device: torch.device) -> torch.Tensor:
    return _unpack_octets(torch.from_numpy(words.astype("<i4", copy=False).view(np.uint8)).to(device), size)


def _unpack_octets(octets: torch.Tensor, size: int) -> torch.Tensor:
    bits = torch.tensor([1 << bit for bit in range(8)], dtype=torch.uint8, device=octets.device)
    return (octets[..., None] & bits).bool().flatten(1)[:, :size]
