"""The Triton kernel that carries out a message's orders, all but the mask itself."""

import triton
import triton.language as tl

from guiderail.runtime.gpu import messages
from guiderail.runtime.gpu.rows import (
    BANNED,
    LANES,
    clear,
    merge_row,
    revive,
    top,
    top_probability,
    write_ends,
    write_list,
)
from guiderail.runtime.passes import DeviceOutcomes

ROW, WHOLE, TIGHT, ENDS, BOOSTS, BOOSTS_END, MAY_END, HOLDS_END, IS_JUDGED, HEADER_WIDTH = map(
    tl.constexpr, range(messages.HEADER_WIDTH + 1)
)
MASK_WIDTH, BOOST_WIDTH = tl.constexpr(messages.MASK_WIDTH), tl.constexpr(messages.BOOST_WIDTH)
OUTCOME_WIDTH = tl.constexpr(DeviceOutcomes.WIDTH)


@triton.jit
def _boost(row, step, pool, boost, most):
    """A boost neither lifts a ban nor overflows."""
    listed, count = pool + tl.load(boost), tl.load(boost + 1)
    weight = tl.load(boost + 2).to(tl.float32, bitcast=True)
    for start in range(0, count, LANES):
        lanes = start + tl.arange(0, LANES)
        places = row + tl.load(listed + lanes, lanes < count, 0).to(tl.int64) * step
        before = tl.load(places, lanes < count).to(tl.float32)
        after = tl.minimum(tl.maximum(before + weight, -most), most)
        tl.store(places, after.to(row.dtype.element_ty), (lanes < count) & (before > BANNED))
    tl.debug_barrier()


@triton.jit
def _best_of(row, step, listed, count):
    best = tl.full([LANES], BANNED, tl.float32)
    for start in range(0, count, LANES):
        lanes = start + tl.arange(0, LANES)
        places = row + tl.load(listed + lanes, lanes < count, 0).to(tl.int64) * step
        values = tl.load(places, lanes < count).to(tl.float32)
        best = tl.where((lanes < count) & (values > best), values, best)
    return tl.max(best, 0)


@triton.jit
def _write_mask(bits, pool, header, mask, width):
    allowed, forbidden, end = tl.load(pool + mask), tl.load(pool + mask + 1), tl.load(pool + mask + 2)
    clear(bits, width)
    for place in range(mask + MASK_WIDTH, allowed):
        merge_row(bits, pool + tl.load(pool + place), width)
    write_list(bits, pool + allowed, forbidden - allowed, True)
    write_list(bits, pool + forbidden, end - forbidden, False)
    ends = tl.load(header + ENDS)
    may_end, holds_end = tl.load(header + MAY_END) != 0, tl.load(header + HOLDS_END) != 0
    write_ends(bits, pool + ends, tl.load(header + BOOSTS) - ends, may_end, holds_end, width)


@triton.jit(do_not_specialize=["headers"])
def prepare_rows(logits, stride, step, size, most, pool, headers, scratch, rows, outcomes):
    """For each order: boost, build the bitmask, revive the row, and evaluate the guards."""
    index, width = tl.program_id(0), tl.cdiv(size, 32)
    header, found = pool + headers + index * HEADER_WIDTH, outcomes + index * OUTCOME_WIDTH
    row = logits + tl.load(header + ROW).to(tl.int64) * stride
    bits = scratch + index.to(tl.int64) * 2 * width
    tl.store(rows + index, tl.load(header + ROW))

    ends, boosts = tl.load(header + ENDS), tl.load(header + BOOSTS)
    for boost in range(boosts, tl.load(header + BOOSTS_END), BOOST_WIDTH):
        _boost(row, step, pool, pool + boost, most)
    is_judged = tl.load(header + IS_JUDGED) != 0
    if is_judged:
        tl.store(found + 1, _best_of(row, step, pool + ends, boosts - ends))

    whole, tight = tl.load(header + WHOLE), tl.load(header + TIGHT)
    _write_mask(bits, pool, header, tight, width)
    if tight != whole:
        _write_mask(bits + width, pool, header, whole, width)
        tl.store(found, (top(row, step, bits, size) < top(row, step, bits + width, size)).to(tl.float32))
    revive(row, step, bits, size)
    if is_judged:
        best = top(row, step, bits, size)
        tl.store(found + 2, best)
        tl.store(found + 3, top_probability(row, step, bits, size, best))
