"""The kernels that plan the rows whose states are on the host: from a streamed message, or from bitmasks."""

import triton
import triton.language as tl

from guiderail.runtime.backends.triton import layout as at
from guiderail.runtime.backends.triton.bitmasks import (
    close_plan,
    links_of,
    merge_rows,
    scratch_of,
    write_list,
)
from guiderail.runtime.backends.triton.launching import launched
from guiderail.runtime.backends.triton.logits import boost, load_float64, pointer, row_at


@triton.jit
def _write_mask(bits, padded, size, pile, mask):
    allowed, forbidden = tl.load(pile + mask + at.MASK.allowed), tl.load(pile + mask + at.MASK.forbidden)
    rows = mask + at.MASK_WIDTH
    merge_rows(bits, padded, size, pile, 1, pile + rows, allowed - rows, mask >= 0)
    write_list(bits, pile + allowed, forbidden - allowed, True)
    write_list(bits, pile + forbidden, tl.load(pile + mask + at.MASK.end) - forbidden, False)


@launched
def plan_streamed(
    cells: tl.int64,
    headers: tl.int64,
    outcomes: tl.int64,
    logits: tl.int64,
    stride: tl.int64,
    step: tl.int64,
    form: tl.int64,
    size: tl.int64,
    scratch: tl.int64,
    LAYOUT: tl.constexpr,
):
    """A program per job. `cells` is the pile, and `headers` a place in it."""
    index, pile = tl.program_id(0), pointer(cells, tl.int32)
    bits, padded, note = scratch_of(scratch, index, size)
    header = pile + headers + index * at.HEADER_WIDTH
    number = tl.load(header + at.HEADER.row)
    row, boosts = row_at(logits, stride, step, form, number), tl.load(header + at.HEADER.boosts)
    for place in range(boosts, tl.load(header + at.HEADER.boosts_end), at.BOOST_WIDTH):
        boost(row, pile, pile + place, load_float64(pile + place + at.BOOST.weight), 0)

    ends = tl.load(header + at.HEADER.ends)
    whole, tight = tl.load(header + at.HEADER.whole), tl.load(header + at.HEADER.tight)
    _write_mask(bits, padded, size, pile, tight)
    if tight != whole:  # what the budget bans is all that matters of the second bitmask, so the whole will do
        _write_mask(bits + padded, padded, size, pile, whole)
        write_list(bits + padded, pile + ends, boosts - ends, False)

    tl.store(note + at.NOTE.row, number)
    tl.store(note + at.NOTE.is_tight, (tight != whole).to(tl.int32))
    tl.store(links_of(note) + at.LINK.entry, 0)
    tl.store(links_of(note) + at.LINK.outcome, outcomes.to(tl.int64) + index * (4 * at.OUTCOME_WIDTH))
    may_end, holds_end = tl.load(header + at.HEADER.may_end) != 0, tl.load(header + at.HEADER.holds_end) != 0
    needs_survey = (tight != whole) | (tl.load(header + at.HEADER.has_guard) != 0)
    close_plan(bits, padded, note, row, pile + ends, boosts - ends, may_end, holds_end, needs_survey)


@launched
def plan_bitmasks(
    bitmasks: tl.int64,
    first: tl.int64,
    logits: tl.int64,
    stride: tl.int64,
    step: tl.int64,
    form: tl.int64,
    size: tl.int64,
    scratch: tl.int64,
    LAYOUT: tl.constexpr,
):
    """A program per row, from row `first` on. The end tokens are in the bitmask, so the plan lists none."""
    index = tl.program_id(0)
    number = index + first.to(tl.int32)
    bits, padded, note = scratch_of(scratch, index, size)
    given = pointer(bitmasks, tl.int32) + number.to(tl.int64) * tl.cdiv(size, 32)
    for start in range(0, padded, at.WORDS):
        words = start + tl.arange(0, at.WORDS)
        tokens_left = size.to(tl.int32) - 32 * words
        surplus = tl.where(tokens_left < 32, tl.full(words.shape, -1, tl.int32) << (tokens_left & 31), 0)
        tl.store(bits + words, tl.load(given + words, tokens_left > 0, 0) & (surplus ^ -1), words < padded)
    tl.debug_barrier()

    tl.store(note + at.NOTE.row, number)
    tl.store(note + at.NOTE.is_tight, 0)
    tl.store(links_of(note) + at.LINK.entry, 0)
    tl.store(links_of(note) + at.LINK.outcome, 0)
    never = index < 0
    close_plan(bits, padded, note, row_at(logits, stride, step, form, number), note, 0, never, never, never)
