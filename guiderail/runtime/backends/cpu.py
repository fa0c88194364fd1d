"""The CPU pass: boost, mask and check each row of logits in place."""

from __future__ import annotations

import math
from typing import Annotated, NamedTuple

import numpy as np
import torch
from numba import types
from numpy.typing import NDArray

from guiderail.fsm.native import Ints, entry, kernel, view
from guiderail.fsm.vocabulary.token_sets import is_allowed
from guiderail.runtime.backends import floats
from guiderail.runtime.backends.floats import Format, blend, decode, encode, load, minus_infinity, store, top
from guiderail.runtime.backends.outcomes import Outcomes, Survey, checked_bitmasks
from guiderail.runtime.backends.torch import TorchMasker
from guiderail.runtime.jobs import Batch, Jobs, RowBoost, RowJob, write_bits

Doubles = Annotated[NDArray[np.float64], types.float64[::1]]
_FORMATS = {torch.float32: floats.FLOAT32, torch.float16: floats.FLOAT16, torch.bfloat16: floats.BFLOAT16}


@kernel
def _boost(form: Format, row: int, boost: RowBoost) -> None:
    """A boost neither lifts a ban nor overflows."""
    tokens = view(boost.address, boost.count, np.int32)
    if form.size == 4:
        logits, most = view(row, 1 << 31, np.float32), np.finfo(np.float32).max
        weight = np.float32(max(-float(most), min(boost.weight, float(most))))
        for token in tokens:
            if logits[token] > -math.inf:
                logits[token] = max(-most, min(logits[token] + weight, most))
        return
    for token in tokens:
        logit = decode(form, load(form, row, token))
        if logit > -math.inf:
            store(form, row, token, encode(form, logit + boost.weight))


@kernel
def _mask(form: Format, row: int, size: int, bits: Ints) -> None:
    banned = minus_infinity(form)
    for word in range(size // 32):
        if bits[word] == -1:
            continue
        if form.size == 4:
            blend(row + 128 * word, bits[word], np.int32(banned))
        else:
            blend(row + 64 * word, bits[word], np.int16(banned))
    for token in range(size // 32 * 32, size):
        if not is_allowed(bits, token):
            store(form, row, token, banned)


@kernel
def _revive(form: Format, row: int, bits: Ints) -> None:
    """If the incoming logits banned all that is allowed, make all of that equally likely."""
    for is_empty in (False, True):
        for word in range(len(bits)):
            for token in range(32 * word, 32 * word + (32 if bits[word] != 0 else 0)):
                if not is_allowed(bits, token):
                    continue
                if is_empty:
                    store(form, row, token, 0)
                elif decode(form, load(form, row, token)) > -math.inf:
                    return


@kernel
def _end_logit(form: Format, row: int, job: RowJob) -> float:
    best = -math.inf
    for i in range(len(job.arena.end_tokens)):
        best = max(best, decode(form, load(form, row, job.arena.end_tokens[i])))
    return best


@kernel
def _mask_within_budget(batch: Batch, form: Format, row: int, size: int, job: RowJob, bits: Ints) -> bool:
    """Mask a row whose budget may ban something, and say whether it bans the top token."""
    ends, saved = job.arena.end_tokens, batch.end_logits
    saved.clear()
    for i in range(len(ends)):
        saved.append(load(form, row, ends[i]))
    write_bits(job, job.whole_mask, bits)
    _mask(form, row, size, bits)
    best = top(form, row, size)
    write_bits(job, job.tight_mask, bits)
    _mask(form, row, size, bits)
    is_cut = top(form, row, size) < best
    # Under `min_tokens` the whole mask bans EOS. If the budget leaves nothing else, EOS gets its logit back.
    for i in range(len(ends)):
        if is_allowed(bits, ends[i]):
            store(form, row, ends[i], saved[i])
    return is_cut


@kernel
def _apply_jobs(
    batch: Batch, logits: int, stride: int, size: int, element_size: int, fraction_bits: int, found: Doubles
) -> int:
    """For job i, `found[2 * i]` gets EOS's logit before the mask, and the next entry whether the budget
    banned the top token. Return for how many jobs it did. `stride` is in bytes."""
    form, first_boost, cuts = Format(element_size, fraction_bits), 0, 0
    batch.bits.resize((size + 31) // 32)
    bits = batch.bits.cells(0, len(batch.bits))
    for i in range(len(batch.jobs)):
        job = batch.jobs[i]
        row, is_cut = logits + job.row * stride, False
        for boost in range(first_boost, job.boosts_end):
            _boost(form, row, batch.boosts[boost])
        first_boost = job.boosts_end
        found[2 * i] = _end_logit(form, row, job) if job.has_guard else 0
        if job.tight_mask == job.whole_mask:
            write_bits(job, job.whole_mask, bits)
            _mask(form, row, size, bits)
        else:
            is_cut = _mask_within_budget(batch, form, row, size, job, bits)
        found[2 * i + 1] = is_cut
        cuts += is_cut
        _revive(form, row, bits)
    return cuts


@kernel
def _apply_bitmasks(
    logits: int, stride: int, size: int, element_size: int, fraction_bits: int, bitmasks: Ints
) -> None:
    form, width = Format(element_size, fraction_bits), (size + 31) // 32
    for i in range(len(bitmasks) // width):
        bits = bitmasks[i * width : (i + 1) * width]
        if size % 32 != 0:  # `_revive` would take these bits for tokens
            bits[width - 1] &= (1 << size % 32) - 1
        _mask(form, logits + i * stride, size, bits)
        _revive(form, logits + i * stride, bits)


def _readable_form(logits: torch.Tensor) -> Format | None:
    (stride, step), size = logits.stride(), logits.shape[1]
    return None if step != 1 or (stride < size and len(logits) > 1) else _FORMATS.get(logits.dtype)


class CpuMasker(TorchMasker):
    """Leaves to torch only the logits that its kernel cannot read."""

    def __init__(self) -> None:
        super().__init__()
        self._apply = entry(_apply_jobs)

    def run(self, jobs: Jobs, logits: torch.Tensor) -> Outcomes:
        if (form := _readable_form(logits)) is None:
            return super().run(jobs, logits)
        found, stride, size = np.empty(2 * jobs.count), logits.stride(0) * form.size, logits.shape[1]
        return _Found(found, self._apply(jobs.data, logits.data_ptr(), stride, size, *form, found))

    def apply_bitmasks(self, logits: torch.Tensor, bitmasks: torch.Tensor) -> None:
        if (form := _readable_form(logits)) is None:
            return super().apply_bitmasks(logits, bitmasks)
        words, stride = checked_bitmasks(logits, bitmasks).numpy().reshape(-1), logits.stride(0) * form.size
        entry(_apply_bitmasks)(logits.data_ptr(), stride, logits.shape[1], *form, words)


class _Found(NamedTuple):
    values: Doubles
    cut_count: int

    def survey(self, job: int) -> Survey:
        return Survey(self.values.item(2 * job))

    def cuts(self) -> list[tuple[int, object]]:
        return [(job, True) for job in np.flatnonzero(self.values[1::2]).tolist()] if self.cut_count else []
