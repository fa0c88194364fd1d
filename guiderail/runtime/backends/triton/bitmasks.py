"""Triton code that builds one row's bitmask and note in scratch memory, for both plan kernels.

Rows of bits are merged in registers and stored once. Lists are set by atomics, which commute, so there is a
barrier only between one kind of write and the next.
"""

import triton
import triton.language as tl

from guiderail.runtime.backends.triton import layout as at
from guiderail.runtime.backends.triton.logits import load_logits, pointer


@triton.jit
def scratch_of(scratch, index, size):
    """A row's bitmask, its padded number of words, and its note. The second bitmask lies between."""
    tiles = tl.cdiv(size, at.TILE).to(tl.int32)
    bits = pointer(scratch, tl.int32) + index.to(tl.int64) * (tiles * at.TILE_CELLS + at.NOTE_CELLS)
    bits = tl.multiple_of(bits, 16)
    return bits, tiles * at.TILE_WORDS, bits + 2 * tiles * at.TILE_WORDS


@triton.jit
def links_of(note):
    return (note + at.LINKS).to(tl.pointer_type(tl.int64))


@triton.jit
def are_allowed(bits, tokens, chosen):
    return (tl.load(bits + (tokens >> 5), chosen, 0) >> (tokens & 31) & 1) != 0


@triton.jit
def allow(bits, tokens, chosen):
    tl.atomic_or(bits + (tokens >> 5), 1 << (tokens & 31), chosen, sem="relaxed")


@triton.jit
def forbid(bits, tokens, chosen):
    tl.atomic_and(bits + (tokens >> 5), (1 << (tokens & 31)) ^ -1, chosen, sem="relaxed")


@triton.jit
def write_list(bits, listed, count, IS_ALLOWED: tl.constexpr):
    for start in range(0, count, at.LANES):
        lanes = start + tl.arange(0, at.LANES)
        tokens = tl.load(listed + lanes, lanes < count, 0)
        if IS_ALLOWED:
            allow(bits, tokens, lanes < count)
        else:
            forbid(bits, tokens, lanes < count)
    tl.debug_barrier()


@triton.jit
def clear(bits, padded):
    for start in range(0, padded, at.WORDS):
        words = start + tl.arange(0, at.WORDS)
        tl.store(bits + words, 0, words < padded)
    tl.debug_barrier()


@triton.jit
def merge_rows(bits, padded, size, base, scale, complements, count, is_fresh):
    """Write the union of the rows at `base + ~complements[i] * scale`, and of `bits` unless `is_fresh`."""
    width = tl.cdiv(size, 32).to(tl.int32)
    for start in range(0, padded, at.WORDS):
        words = start + tl.arange(0, at.WORDS)
        merged = tl.load(bits + words, words < tl.where(is_fresh, 0, padded), 0)
        for i in range(count):
            merged |= tl.load(base + (-1 - tl.load(complements + i)) * scale + words, words < width, 0)
        tl.store(bits + words, merged, words < padded)
    tl.debug_barrier()


@triton.jit
def _first_allowed(bits, padded):
    """The lowest allowed token, or NEVER."""
    word = at.NEVER
    for start in range(0, padded, at.WORDS):
        words = start + tl.arange(0, at.WORDS)
        is_used = tl.load(bits + words, words < padded, 0) != 0
        word = tl.minimum(word, tl.min(tl.where(is_used, words, at.NEVER), 0))
    tokens = tl.where(word == at.NEVER, 0, word) * 32 + tl.arange(0, 32)
    return tl.min(tl.where(are_allowed(bits, tokens, tokens >= 0), tokens, at.NEVER), 0)


@triton.jit
def close_plan(bits, padded, note, row, ends, end_count, may_end, holds_end, needs_survey):
    """Decide on the end tokens if that can be done now, or else have `mask_rows` survey the row.

    A row must not be left all banned. One allowed token with a finite logit proves that it will not be, so
    only that *witness* is read, wherever in the vocabulary it lies. If it is banned, the survey finds out.
    """
    write_list(bits, ends, end_count, False)
    witness = _first_allowed(bits, padded)
    allows_end = may_end & ((holds_end == 0) | (witness == at.NEVER))
    witness = tl.load(ends, allows_end & (witness == at.NEVER), witness) + tl.zeros([1], tl.int32)
    is_alive = tl.max(load_logits(row, witness, witness != at.NEVER, tl.float32), 0) > at.BANNED
    is_surveyed = needs_survey | (is_alive == 0)
    tl.store(note + at.NOTE.is_surveyed, is_surveyed.to(tl.int32))
    if is_surveyed:
        tl.store(note + at.NOTE.may_end, may_end.to(tl.int32))
        tl.store(note + at.NOTE.holds_end, holds_end.to(tl.int32))
        tl.store(note + at.NOTE.end_count, end_count)
        tl.store(note + at.NOTE.tiles_done, 0)
        tl.store(links_of(note) + at.LINK.ends, ends.to(tl.int64))
    elif allows_end:
        write_list(bits, ends, end_count, True)
