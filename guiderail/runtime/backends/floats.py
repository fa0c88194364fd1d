"""Logits as bit patterns, since numba has no 16-bit floats on a CPU."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from guiderail.fsm.native import inline, kernel, view


class Format(NamedTuple):
    """An IEEE 754 binary format."""

    size: int  # bytes
    fraction_bits: int


FLOAT32, FLOAT16, BFLOAT16 = Format(4, 23), Format(2, 10), Format(2, 7)

_CACHE_LINE = 64
_LOOKAHEAD = 4096  # bytes; a processor's own prefetching stops at the end of each page


@inline
def infinity(form: Format) -> int:
    return (1 << 8 * form.size - 1) - (1 << form.fraction_bits)


@inline
def minus_infinity(form: Format) -> int:
    """As `load` reads it: signed."""
    return -(1 << form.fraction_bits)


@inline
def load(form: Format, row: int, token: int) -> int:
    return view(row, token + 1, np.int32)[token] if form.size == 4 else view(row, token + 1, np.int16)[token]  # type: ignore[no-any-return]


@inline
def store(form: Format, row: int, token: int, bits: int) -> None:
    if form.size == 4:
        view(row, token + 1, np.int32)[token] = bits
    else:
        view(row, token + 1, np.int16)[token] = bits


@kernel
def decode(form: Format, bits: int) -> float:
    magnitude, unit = bits & (1 << 8 * form.size - 1) - 1, 1 << form.fraction_bits
    if magnitude >= infinity(form):
        value = math.inf if magnitude == infinity(form) else math.nan
    else:
        exponent, bias = max(magnitude >> form.fraction_bits, 1), infinity(form) >> form.fraction_bits + 1
        value = math.ldexp(float(magnitude - (exponent - 1) * unit), exponent - bias - form.fraction_bits)
    return -value if bits < 0 else value


@kernel
def encode(form: Format, value: float) -> int:
    """The nearest finite number, ties to even."""
    bias = infinity(form) >> form.fraction_bits + 1
    size = min(abs(value), 1e39)
    exponent = max(math.frexp(size)[1] - 1 + bias, 1) if size > 0 else 1
    steps = int(np.rint(math.ldexp(size, form.fraction_bits + bias - exponent)))
    magnitude = min((exponent - 1 << form.fraction_bits) + steps, infinity(form) - 1)
    return magnitude - (1 << 8 * form.size - 1) if value < 0 else magnitude


@kernel
def top(form: Format, row: int, size: int) -> int:
    """An integer that rises with the row's greatest logit. These loops vectorise; ones over floats do not."""
    if form.size == 4:
        wide, best = view(row, size, np.int32), np.int32(-(2**31))
        for i in range(size):
            best = max(best, np.int32(wide[i] ^ (wide[i] >> 31 & 0x7FFFFFFF)))
        return int(best)
    narrow, most = view(row, size, np.int16), np.int16(-(2**15))
    for i in range(size):
        most = max(most, np.int16(narrow[i] ^ (narrow[i] >> 15 & 0x7FFF)))
    return int(most)


def _prefetch(builder: Any, address: Any) -> None:
    """Ask for a cache line that is about to be written. It is a hint, so any address will do."""
    pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
    for_writing, keep_close, is_data = word(1), word(3), word(1)
    builder.call(
        builder.module.declare_intrinsic("llvm.prefetch", [pointer], signature),
        [builder.inttoptr(address, pointer), for_writing, keep_close, is_data],
    )


@intrinsic
def blend(context: Any, address: Any, keep: Any, filler: Any) -> Any:
    """Of 32 integers of the filler's type, replace those whose bit in `keep` is clear."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = ir.VectorType(args[2].type, 32)
        for offset in range(0, 32 * filler.bitwidth // 8, _CACHE_LINE):
            _prefetch(builder, builder.add(args[0], args[0].type(_LOOKAHEAD + offset)))
        place = builder.inttoptr(args[0], lanes.as_pointer())
        first = builder.insert_element(lanes(None), args[2], ir.IntType(32)(0))
        fillers = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 32)(None))
        kept = builder.bitcast(args[1], ir.VectorType(ir.IntType(1), 32))
        keeps_none = builder.icmp_unsigned("==", args[1], args[1].type(0))
        with builder.if_else(keeps_none) as (all_banned, some_kept):
            with all_banned:  # no need to read them
                builder.store(fillers, place, align=1)
            with some_kept:
                builder.store(builder.select(kept, builder.load(place, align=1), fillers), place, align=1)

    return types.void(types.int64, types.int32, filler), generate
