"""Triton code for the rows whose mask depends on a limit or on the logits themselves.

Such a row is near its budget, its length limit or the bottom of its stack; or it has a guard; or its witness
was banned. Each program of `mask_rows` first *refines* and surveys its own tile. The last of them to finish
then *concludes* for the whole row. Until it does, the logits of the end tokens are left as they came.
"""

import triton
import triton.language as tl

from guiderail.runtime.backends.triton import layout as at
from guiderail.runtime.backends.triton.bitmasks import allow, are_allowed, forbid, links_of, write_list
from guiderail.runtime.backends.triton.logits import load_logits, pointer, set_logits, store_logits
from guiderail.runtime.backends.triton.steering import armed_guards, choose_guard, guard_at
from guiderail.runtime.backends.triton.walk import follow, position_of, spell, walk


@triton.jit
def refine(bits, padded, note, entry, spelling, first, size):
    """Walk the tile's allowed tokens that are long enough to pass a limit, and ban those that do.

    A walk takes as many rounds as its longest token has bytes. So the tile's tokens come longest first,
    which puts the few long ones into one walk, and ends the loop at the first that is short enough.
    """
    position, by_length = position_of(entry), spelling + size + 1
    budget, free_length = tl.load(note + at.NOTE.budget), tl.load(note + at.NOTE.free_length)
    start, end = first, tl.minimum(first + at.TILE, size).to(tl.int32)
    while start < end:
        lanes = start + tl.arange(0, at.LANES)
        tokens = tl.load(by_length + lanes, lanes < end, 0)
        texts = spell(spelling, tokens, lanes < end)
        is_long = (lanes < end) & (texts[2] - texts[1] > free_length)
        chosen = are_allowed(bits, tokens, is_long)
        alive, cost, _, _, _, _ = walk(position, texts, chosen, False)
        is_over = alive & (cost > budget)
        forbid(bits, tokens, chosen & ((alive == 0) | is_over))
        allow(bits + padded, tokens, is_over)
        start = tl.where(tl.min(is_long.to(tl.int32), 0) != 0, start + at.LANES, end)
    tl.debug_barrier()


@triton.jit
def _accumulate(best, mass, values, masses):
    """Add logits, each standing for some mass, to a running maximum and a sum of exp(logit - maximum)."""
    greatest = tl.maximum(best, tl.max(values, 0))
    base = tl.where(greatest > at.BANNED, greatest, 0.0)
    return greatest, mass * tl.exp(best - base) + tl.sum(masses * tl.exp(values - base), 0)


@triton.jit
def survey_tile(bits, padded, note, row, first):
    """Write the tile's `Findings`, and allow its end tokens so that their logits survive the mask."""
    best, mass, count, best_cut = at.BANNED, 0.0, 0, at.BANNED
    cut_end = tl.load(note + at.NOTE.is_tight) * at.NEVER
    for start in range(first, first + at.TILE, at.CHUNK):
        tokens = start + tl.arange(0, at.CHUNK)
        allowed = are_allowed(bits, tokens, tokens >= 0)
        is_cut = are_allowed(bits + padded, tokens, tokens < cut_end)
        values = load_logits(row, tokens, allowed | is_cut, tl.float32)
        best, mass = _accumulate(best, mass, tl.where(allowed, values, at.BANNED), 1.0)
        best_cut = tl.maximum(best_cut, tl.max(tl.where(is_cut, values, at.BANNED), 0))
        count += tl.sum(allowed.to(tl.int32), 0)
    findings = (note + at.NOTE_CELLS).to(tl.pointer_type(tl.float32)) + first // at.TILE * at.FINDINGS_WIDTH
    tl.store(findings + at.FINDINGS.best, best)
    tl.store(findings + at.FINDINGS.mass, mass)
    tl.store(findings + at.FINDINGS.allowed, count.to(tl.float32))
    tl.store(findings + at.FINDINGS.best_cut, best_cut)
    tl.debug_barrier()
    ends, end_count = (
        pointer(tl.load(links_of(note) + at.LINK.ends), tl.int32),
        tl.load(note + at.NOTE.end_count),
    )
    for start in range(0, end_count, at.LANES):
        lanes = start + tl.arange(0, at.LANES)
        end_tokens = tl.load(ends + lanes, lanes < end_count, -1)
        allow(bits, end_tokens, (end_tokens >= first) & (end_tokens < first + at.TILE))
    tl.debug_barrier()


@triton.jit
def _sum_findings(note, tiles):
    best, mass, count, best_cut = at.BANNED, 0.0, 0.0, at.BANNED
    for start in range(0, tiles, at.LANES):
        lanes = start + tl.arange(0, at.LANES)
        findings = (note + at.NOTE_CELLS).to(tl.pointer_type(tl.float32)) + lanes * at.FINDINGS_WIDTH
        bests = tl.load(findings + at.FINDINGS.best, lanes < tiles, at.BANNED, volatile=True)
        masses = tl.load(findings + at.FINDINGS.mass, lanes < tiles, 0, volatile=True)
        best, mass = _accumulate(best, mass, bests, masses)
        count += tl.sum(tl.load(findings + at.FINDINGS.allowed, lanes < tiles, 0, volatile=True), 0)
        bests = tl.load(findings + at.FINDINGS.best_cut, lanes < tiles, at.BANNED, volatile=True)
        best_cut = tl.maximum(best_cut, tl.max(bests, 0))
    return best, mass, count, best_cut


@triton.jit
def _force(row, token, size):
    """Ban all but one token, which gets 0 if it came banned."""
    tokens = token + tl.zeros([1], tl.int32)
    kept = load_logits(row, tokens, tokens >= 0, tl.float64)
    tl.debug_barrier()
    for start in range(0, size, at.CHUNK):
        others = start + tl.arange(0, at.CHUNK)
        set_logits(row, others, at.BANNED, (others < size) & (others != token))
    store_logits(row, tokens, tl.where(kept > at.BANNED, kept, 0.0), tokens >= 0)


@triton.jit
def conclude(bits, note, row, size):
    """Decide on the end tokens, revive the row if all of it is banned, and report the cut and the guard."""
    links = links_of(note)
    best, mass, count, best_cut = _sum_findings(note, tl.cdiv(size, at.TILE))
    may_end, holds_end = tl.load(note + at.NOTE.may_end) != 0, tl.load(note + at.NOTE.holds_end) != 0
    allows_end = may_end & ((holds_end == 0) | (count == 0))
    ends, end_count = pointer(tl.load(links + at.LINK.ends), tl.int32), tl.load(note + at.NOTE.end_count)
    end_logit, end_mass = at.BANNED, 0.0
    for start in range(0, end_count, at.LANES):
        lanes = start + tl.arange(0, at.LANES)
        tokens = tl.load(ends + lanes, lanes < end_count, 0)
        values = load_logits(row, tokens, lanes < end_count, tl.float32)
        end_logit, end_mass = _accumulate(end_logit, end_mass, values, 1.0)
        set_logits(row, tokens, at.BANNED, lanes < tl.where(allows_end, 0, end_count))
    # An EOS that `min_tokens` would hold back is the budget's doing, however much the model likes it.
    is_cut = best_cut > tl.where(may_end & (holds_end == 0), tl.maximum(best, end_logit), best)
    if allows_end:
        best, mass = _accumulate(best, mass, end_logit + tl.zeros([1], tl.float32), end_mass)
        count += end_count
    tl.debug_barrier()

    if best == at.BANNED:  # the incoming logits banned all that is allowed, so all of that is equally likely
        if allows_end == 0:
            write_list(bits, ends, end_count, False)
        for first in range(0, size, at.CHUNK):
            some = first + tl.arange(0, at.CHUNK)
            words = tl.load(bits + (some >> 5), volatile=True)
            set_logits(row, some, 0.0, (words >> (some & 31) & 1) != 0)
        best, mass = 0.0, count
        tl.debug_barrier()

    outcome, entry = tl.load(links + at.LINK.outcome), tl.load(links + at.LINK.entry)
    if outcome != 0:
        found = pointer(outcome, tl.float32)
        tl.store(found, is_cut.to(tl.float32))
        tl.store(found + 1, end_logit)
        tl.store(found + 2, best)
        tl.store(found + 3, 1 / mass)
    if entry != 0:
        position = position_of(pointer(entry, tl.int64))
        steering, decision = follow(pointer(entry, tl.int64), at.ENTRY.steering), is_cut.to(tl.int32) * at.CUT
        if (end_logit >= best) & (armed_guards(position[1], steering) != 0):
            guard = choose_guard(position, steering, tl.load(note + at.NOTE.budget))
            if guard >= 0:
                decision = (guard + 1) * at.FIRED
                _force(row, tl.load(steering + tl.load(guard_at(steering, guard) + at.GUARD.tokens)), size)
        tl.store(position[1] + at.SLOT.decision, decision)
