"""The kernel that writes the logits, for resident and streamed rows alike."""

import triton
import triton.language as tl

from guiderail.runtime.backends.triton import layout as at
from guiderail.runtime.backends.triton.bitmasks import are_allowed, links_of, scratch_of
from guiderail.runtime.backends.triton.launching import launched
from guiderail.runtime.backends.triton.logits import pointer, row_at, set_logits
from guiderail.runtime.backends.triton.survey import conclude, refine, survey_tile


@triton.jit
def _ban_runs(address, words, first, TYPE: tl.constexpr, banned):
    """Runs of 32 logits that are all allowed are not touched, and ones that are all banned are not read.

    Deciding by whole runs keeps the loads and stores vectorised. The logits are moved as integers.
    """
    start, columns = tl.multiple_of(pointer(address, TYPE) + first, 16), tl.arange(0, 32)[None, :]
    places = start + tl.arange(0, at.TILE_WORDS)[:, None] * 32 + columns
    values = tl.load(places, (words != -1) & (words != 0))
    tl.store(places, tl.where((words >> columns & 1) != 0, values, banned.to(TYPE)), words != -1)


@triton.jit
def ban_tile(row, bits, first, size):
    """Ban what a bitmask leaves out among TILE tokens."""
    address, step, form = row
    is_aligned = (address % 16 == 0) & (first + at.TILE <= size)
    is_narrow = is_aligned & (step == 2) & ((form == at.BFLOAT16) | (form == at.FLOAT16))
    if is_narrow | (is_aligned & (step == 4) & (form == at.FLOAT32)):
        words = tl.load(bits + first // 32 + tl.arange(0, at.TILE_WORDS)[:, None])
        banned = tl.where(form == at.FLOAT32, -1 << 23, tl.where(form == at.FLOAT16, -1 << 10, -1 << 7))
        if is_narrow:
            _ban_runs(address, words, first, tl.int16, banned)
        else:
            _ban_runs(address, words, first, tl.int32, banned)
    else:
        for start in range(first, tl.minimum(first + at.TILE, size).to(tl.int32), at.CHUNK):
            tokens = start + tl.arange(0, at.CHUNK)
            set_logits(
                row, tokens, at.BANNED, (tokens < size) & (are_allowed(bits, tokens, tokens < size) == 0)
            )


@launched
def mask_rows(
    longest: tl.int64,
    logits: tl.int64,
    stride: tl.int64,
    step: tl.int64,
    form: tl.int64,
    size: tl.int64,
    scratch: tl.int64,
    spelling: tl.int64,
    LAYOUT: tl.constexpr,
):
    """A program per tile of each planned row. It touches only its own words of the bitmasks, and its own
    logits, until `tiles_done` tells it that it is the row's last."""
    first = tl.program_id(0) * at.TILE
    bits, padded, note = scratch_of(scratch, tl.program_id(1), size)
    number, is_surveyed = tl.load(note + at.NOTE.row), tl.load(note + at.NOTE.is_surveyed) != 0
    if number >= 0:
        row = row_at(logits, stride, step, form, number)
        if is_surveyed:
            entry = tl.load(links_of(note) + at.LINK.entry)
            if (entry != 0) & (tl.load(note + at.NOTE.free_length) < longest):
                refine(bits, padded, note, pointer(entry, tl.int64), pointer(spelling, tl.int32), first, size)
            survey_tile(bits, padded, note, row, first)
        ban_tile(row, bits, first, size)
        if is_surveyed:
            tl.debug_barrier()
            tiles_done = tl.atomic_add(note + at.NOTE.tiles_done, 1, sem="acq_rel")
            if tiles_done == tl.num_programs(0) - 1:
                conclude(bits, note, row, size.to(tl.int32))
