"""Triton code that reads and writes one row of logits, of any form and stride.

A *row* is the tuple (address, bytes from one logit to the next, form). A function that writes ends with a
barrier where another thread of its program may be the next to read.
"""

import triton
import triton.language as tl

from guiderail.runtime.backends.triton import layout as at


@triton.jit
def pointer(address, TYPE: tl.constexpr):
    return address.to(tl.int64).to(tl.pointer_type(TYPE))


@triton.jit
def load_float64(cells):
    """From two cells, which need not be aligned."""
    low, high = tl.load(cells).to(tl.uint32, bitcast=True).to(tl.int64), tl.load(cells + 1).to(tl.int64)
    return (high << 32 | low).to(tl.float64, bitcast=True)


@triton.jit
def row_at(logits, stride, step, form, number):
    return logits.to(tl.int64) + number.to(tl.int64) * stride, step.to(tl.int64), form.to(tl.int32)


@triton.jit
def load_logits(row, tokens, chosen, TYPE: tl.constexpr):
    """A token that is not chosen, or whose logit is NaN, reads as banned."""
    address, step, form = row
    places = address + tokens.to(tl.int64) * step
    if form == at.BFLOAT16:  # the upper half of a float32
        halves = tl.load(pointer(places, tl.int16), chosen, 0)
        values = (halves.to(tl.int32) << 16).to(tl.float32, bitcast=True).to(TYPE)
    elif form == at.FLOAT32:
        values = tl.load(pointer(places, tl.float32), chosen, 0).to(TYPE)
    elif form == at.FLOAT16:
        values = tl.load(pointer(places, tl.float16), chosen, 0).to(tl.float32).to(TYPE)
    else:
        values = tl.load(pointer(places, tl.float64), chosen, 0).to(TYPE)
    return tl.where(chosen & (values > at.BANNED), values, at.BANNED)


@triton.jit
def store_logits(row, tokens, values, chosen):
    """Rounds to the nearest, ties to even."""
    address, step, form = row
    places = address + tokens.to(tl.int64) * step
    if form == at.BFLOAT16:
        bits = values.to(tl.float32).to(tl.int32, bitcast=True)
        tl.store(pointer(places, tl.int16), (bits + 0x7FFF + (bits >> 16 & 1) >> 16).to(tl.int16), chosen)
    elif form == at.FLOAT32:
        tl.store(pointer(places, tl.float32), values.to(tl.float32), chosen)
    elif form == at.FLOAT16:
        tl.store(pointer(places, tl.float16), values.to(tl.float32).to(tl.float16), chosen)
    else:
        tl.store(pointer(places, tl.float64), values.to(tl.float64), chosen)


@triton.jit
def set_logits(row, tokens, VALUE: tl.constexpr, chosen):
    store_logits(row, tokens, tl.full(tokens.shape, VALUE, tl.float32), chosen)


@triton.jit
def add_to_logits(row, tokens, chosen, weight):
    """Add a float64, or one per token. That neither lifts a ban nor overflows. No token may come twice."""
    _, _, form = row
    most = tl.where(form == at.BFLOAT16, 3.3895313892515355e38, 3.4028234663852886e38)
    most = tl.where(form == at.FLOAT16, 65504.0, most).to(tl.float64)
    most = tl.where(form == at.FLOAT64, tl.full((), 1.7976931348623157e308, tl.float64), most)
    if form == at.FLOAT32:  # the sum then rounds exactly as a sum of two float32 does
        weight = tl.minimum(tl.maximum(weight, -most), most).to(tl.float32).to(tl.float64)
    before = load_logits(row, tokens, chosen, tl.float64)
    is_live = before > at.BANNED
    after = tl.minimum(tl.maximum(tl.where(is_live, before, 0.0) + weight, -most), most)
    store_logits(row, tokens, after, is_live)


@triton.jit
def boost(row, array, record, weight, key):
    """Add a weight to the tokens of a `Boost`; if it has keys, to those with this one."""
    listed, count = array + tl.load(record + at.BOOST.tokens), tl.load(record + at.BOOST.size)
    keys = tl.load(record + at.BOOST.keys)
    for start in range(0, count, at.LANES):
        lanes = start + tl.arange(0, at.LANES)
        chosen = lanes < count
        if keys != 0:
            chosen &= tl.load(array + keys + lanes, chosen, 0) == key
        add_to_logits(row, tl.load(listed + lanes, chosen, 0), chosen, weight)
    tl.debug_barrier()
