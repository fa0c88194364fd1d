"""The CPU pass: boost, mask and check each row of logits in place."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from guiderail.fsm.native import Ints, kernel, view
from guiderail.fsm.vocabulary.token_sets import is_allowed
from guiderail.runtime.floats import Format, blend, decode, encode, load, minus_infinity, store, top
from guiderail.runtime.orders import NOT_FORCED, Batch, Boost, Order, write_bits

Doubles = Annotated[NDArray[np.float64], types.float64[::1]]


@kernel
def _boost(form: Format, row: int, boost: Boost) -> None:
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
def _end_logit(form: Format, row: int, order: Order) -> float:
    best = -math.inf
    for i in range(len(order.arena.end_tokens)):
        best = max(best, decode(form, load(form, row, order.arena.end_tokens[i])))
    return best


@kernel
def apply_orders(
    batch: Batch,
    logits: int,
    stride: int,
    size: int,
    element_size: int,
    fraction_bits: int,
    outcomes: Doubles,
) -> None:
    """For order i, `outcomes[2 * i]` gets EOS's logit before the mask, and the next entry whether the
    budget banned the top token. `stride` is in bytes."""
    form, first_boost = Format(element_size, fraction_bits), 0
    batch.bits.resize((size + 31) // 32)
    bits = batch.bits.cells(0, len(batch.bits))
    for i in range(len(batch.orders)):
        order = batch.orders[i]
        row, is_cut = logits + order.row * stride, False
        for boost in range(first_boost, order.boosts_end):
            _boost(form, row, batch.boosts[boost])
        first_boost = order.boosts_end
        outcomes[2 * i] = _end_logit(form, row, order)
        write_bits(order, order.whole_mask, bits)
        _mask(form, row, size, bits)
        if order.forced == NOT_FORCED and order.tight_mask != order.whole_mask:
            best = top(form, row, size)
            write_bits(order, order.tight_mask, bits)
            _mask(form, row, size, bits)
            is_cut = top(form, row, size) < best
        outcomes[2 * i + 1] = is_cut
        _revive(form, row, bits)
