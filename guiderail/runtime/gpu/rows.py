"""Triton code for one row of logits and its bitmask, which both modes share.

A step first builds each row's bitmask in scratch memory, with one program per row, and then `mask_rows`
spreads over the whole chip to write the logits. A function that writes ends with a barrier, since another
thread of its program may be the one to read.
"""

import torch
import triton
import triton.language as tl

TILE_WORDS = tl.constexpr(128)  # 4,096 tokens
TILE = tl.constexpr(4096)
WORDS = tl.constexpr(1024)  # of a bitmask, at a time
LANES = tl.constexpr(256)  # tokens of a list, at a time
BANNED = tl.constexpr(float("-inf"))


@triton.jit
def clear(bits, width):
    for start in range(0, width, WORDS):
        words = start + tl.arange(0, WORDS)
        tl.store(bits + words, 0, words < width)
    tl.debug_barrier()


@triton.jit
def merge_row(bits, row, width):
    for start in range(0, width, WORDS):
        words = start + tl.arange(0, WORDS)
        inside = words < width
        tl.store(bits + words, tl.load(bits + words, inside) | tl.load(row + words, inside), inside)
    tl.debug_barrier()


@triton.jit
def allow(bits, tokens, chosen):
    tl.atomic_or(bits + (tokens >> 5), 1 << (tokens & 31), chosen, sem="relaxed")


@triton.jit
def forbid(bits, tokens, chosen):
    tl.atomic_and(bits + (tokens >> 5), (1 << (tokens & 31)) ^ -1, chosen, sem="relaxed")


@triton.jit
def write_list(bits, listed, count, IS_ALLOWED: tl.constexpr):
    for start in range(0, count, LANES):
        lanes = start + tl.arange(0, LANES)
        tokens = tl.load(listed + lanes, lanes < count, 0)
        if IS_ALLOWED:
            allow(bits, tokens, lanes < count)
        else:
            forbid(bits, tokens, lanes < count)
    tl.debug_barrier()


@triton.jit
def write_ends(bits, ends, count, may_end, holds_end, width):
    """With `holds_end`, the end tokens are allowed only if nothing else is."""
    write_list(bits, ends, count, False)
    if may_end:
        others = 0
        if holds_end:
            for start in range(0, width, WORDS):
                words = start + tl.arange(0, WORDS)
                others |= tl.max((tl.load(bits + words, words < width, 0) != 0).to(tl.int32), 0)
        if others == 0:
            write_list(bits, ends, count, True)


@triton.jit
def _tile(row, step, bits, start, size):
    """Where a tile's logits lie, which of them are allowed, and their values after the mask."""
    tokens = start + tl.arange(0, TILE)
    allowed = (tl.load(bits + (tokens >> 5), tokens < size, 0) >> (tokens & 31) & 1) != 0
    places = row + tokens.to(tl.int64) * step
    return places, allowed, tl.where(allowed, tl.load(places, allowed).to(tl.float32), BANNED)


@triton.jit
def top(row, step, bits, size):
    """The greatest allowed logit."""
    best = tl.full([TILE], BANNED, tl.float32)
    for start in range(0, size, TILE):
        _, _, values = _tile(row, step, bits, start, size)
        best = tl.where(values > best, values, best)
    return tl.max(best, 0)


@triton.jit
def top_probability(row, step, bits, size, best):
    total = tl.zeros([TILE], tl.float32)
    for start in range(0, size, TILE):
        _, _, values = _tile(row, step, bits, start, size)
        total += tl.exp(values - best)
    return 1 / tl.sum(total, 0)


@triton.jit
def revive(row, step, bits, size):
    """If the incoming logits banned all that is allowed, make all of that equally likely.

    The first tile nearly always settles it, since vocabularies list single bytes early.
    """
    searched = 0
    is_alive = 0
    while (is_alive == 0) & (searched < size):
        _, _, values = _tile(row, step, bits, searched, size)
        is_alive = tl.max((values > BANNED).to(tl.int32), 0)
        searched += TILE
    if is_alive == 0:
        tl.debug_barrier()
        for start in range(0, size, TILE):
            places, allowed, _ = _tile(row, step, bits, start, size)
            tl.store(places, tl.zeros([TILE], tl.float32).to(row.dtype.element_ty), allowed)
    tl.debug_barrier()


@triton.jit
def mask_rows(logits, stride, step, size, bitmasks, bitmask_stride, rows):
    """Ban what bitmask i leaves out in row `rows[i]`, unless that is negative.

    Runs of 32 logits that are all allowed are not touched, and ones that are all banned are not read.
    Deciding by whole runs also keeps the loads and stores vectorised.
    """
    index = tl.program_id(1)
    row = tl.load(rows + index).to(tl.int64)
    if row >= 0:
        width = tl.cdiv(size, 32)
        words = tl.program_id(0) * TILE_WORDS + tl.arange(0, TILE_WORDS)[:, None]
        bits = tl.load(bitmasks + index.to(tl.int64) * bitmask_stride + words, words < width, -1)
        columns = tl.arange(0, 32)[None, :]
        tokens = words * 32 + columns
        places = logits + row * stride + tokens.to(tl.int64) * step
        touched = (bits != -1) & (tokens < size)
        values = tl.load(places, touched & (bits != 0))
        banned = tl.full([TILE_WORDS, 32], BANNED, tl.float32).to(logits.dtype.element_ty)
        tl.store(places, tl.where((bits >> columns & 1) != 0, values, banned), touched)


def launch_mask(logits: torch.Tensor, bitmasks: torch.Tensor, rows: torch.Tensor, count: int) -> None:
    size = logits.shape[1]
    grid = triton.cdiv(size, TILE.value), count
    mask_rows[grid](logits, *logits.stride(), size, bitmasks, bitmasks.stride(0), rows)
