"""What the host sends for a streamed pass: a few integers per row, and any long set not yet on the device.

The device has one array of cells for this. Long sets (rows of bits, long lists to boost) pile up from
its start and are found again by their serial numbers. A message is the new long sets, a `Header` per
job and the short lists, and is copied in one piece to the top of the pile. The next message overwrites
all of it but the long sets.
"""

from __future__ import annotations

import numpy as np

from guiderail.fsm.native import Int32, Ints, Struct, Vec, kernel, view
from guiderail.fsm.native.tables import Map, clear, put
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS, ROW, TokenSets, row_of
from guiderail.runtime.backends.triton.layout import (
    BOOST,
    BOOST_WIDTH,
    HEADER_WIDTH,
    MASK,
    MASK_WIDTH,
    Header,
)
from guiderail.runtime.jobs import NOT_FORCED, Batch, RowBoost, RowJob

_LONGEST_UNKEPT = 64  # tokens in a boost that is sent every time


class Uploader(Struct):
    places: Map  # of the long sets
    top: int  # of the pile, before this message
    cells: Vec[Int32]  # the message


@kernel
def forget(uploader: Uploader) -> None:
    clear(uploader.places)
    uploader.top = 0


@kernel
def _here(uploader: Uploader) -> int:
    return uploader.top + len(uploader.cells)


@kernel
def _send(uploader: Uploader, cells: Ints) -> int:
    start = len(uploader.cells)
    uploader.cells.resize(start + len(cells))
    for i in range(len(cells)):
        uploader.cells[start + i] = cells[i]
    return uploader.top + start


@kernel
def _row_place(uploader: Uploader, sets: TokenSets, lexicon: int, row: int) -> int:
    place = put(uploader.places, lexicon, row, 0, 0, _here(uploader))
    return _send(uploader, row_of(sets, row)) if place == _here(uploader) else place


@kernel
def _boost_place(uploader: Uploader, boost: RowBoost) -> int:
    place = _here(uploader)
    if boost.count > _LONGEST_UNKEPT:
        place = put(uploader.places, boost.serial >> 31, boost.serial & 0x7FFFFFFF, 1, 0, place)
    return _send(uploader, view(boost.address, boost.count, np.int32)) if place == _here(uploader) else place


@kernel
def _visit_rows(uploader: Uploader, job: RowJob, mask: int, is_listed: bool) -> None:
    """Send the mask's new rows and, if asked, list where all of them are."""
    arena, sets = job.arena, job.arena.shared.sets
    main, start, forbidden, _, _ = arena.masks[mask]
    for i in range(start - 1, forbidden):
        tokens = main if i < start else ~arena.entries[i]
        if tokens > NO_TOKENS and sets.cells[tokens] == ROW:
            place = _row_place(uploader, sets, job.lexicon, tokens)
            if is_listed:
                uploader.cells.append(~place)


@kernel
def _send_mask(uploader: Uploader, job: RowJob, mask: int) -> int:
    arena, sets, cells = job.arena, job.arena.shared.sets, uploader.cells
    first = len(cells)
    cells.resize(first + MASK_WIDTH)
    if job.forced != NOT_FORCED:
        cells[first + MASK.allowed] = _here(uploader)
        cells.append(job.forced)
        cells[first + MASK.forbidden] = _here(uploader)
    else:
        _, start, forbidden, end, _ = arena.masks[mask]
        _visit_rows(uploader, job, mask, True)
        cells[first + MASK.allowed] = _here(uploader)
        for item in arena.entries.cells(start, forbidden):
            if item >= 0:
                cells.append(item)
            elif sets.cells[~item] != ROW:
                _send(uploader, sets.cells.cells(~item + 1, ~item + 1 + sets.cells[~item]))
        cells[first + MASK.forbidden] = _send(uploader, arena.entries.cells(forbidden, end))
    cells[first + MASK.end] = _here(uploader)
    return uploader.top + first


@kernel
def _send_job(uploader: Uploader, batch: Batch, index: int) -> Header:
    job, cells = batch.jobs[index], uploader.cells
    whole = tight = _send_mask(uploader, job, job.whole_mask)
    if job.tight_mask != job.whole_mask:
        tight = _send_mask(uploader, job, job.tight_mask)
    end_tokens = job.arena.end_tokens
    ends = _send(uploader, end_tokens.cells(0, len(end_tokens) if job.forced == NOT_FORCED else 0))
    first_boost, boosts, cell = batch.jobs[index - 1].boosts_end if index else 0, _here(uploader), len(cells)
    cells.resize(cell + BOOST_WIDTH * (job.boosts_end - first_boost))
    boosts_end = _here(uploader)
    for i in range(first_boost, job.boosts_end):
        place = _boost_place(uploader, batch.boosts[i])
        cells[cell + BOOST.tokens], cells[cell + BOOST.size] = place, batch.boosts[i].count
        bits = int(np.float64(batch.boosts[i].weight).view(np.int64))
        cells[cell + BOOST.weight], cells[cell + BOOST.weight_high] = bits, bits >> 32
        cell += BOOST_WIDTH
    may_end: int = job.arena.states[job.state].is_accepting if job.forced == NOT_FORCED else 0
    holds_end = int(job.length < job.min_tokens)
    return Header(job.row, whole, tight, ends, boosts, boosts_end, may_end, holds_end, job.has_guard)


@kernel
def compose(uploader: Uploader, batch: Batch) -> tuple[int, int, int]:
    """Write the message. Return where it goes, where its headers will be, and where it ends."""
    start = uploader.top
    uploader.cells.clear()
    for index in range(len(batch.jobs)):
        job = batch.jobs[index]
        if job.forced == NOT_FORCED:
            _visit_rows(uploader, job, job.whole_mask, False)
            _visit_rows(uploader, job, job.tight_mask, False)
    for index in range(len(batch.boosts)):
        if batch.boosts[index].count > _LONGEST_UNKEPT:
            _boost_place(uploader, batch.boosts[index])
    headers = len(uploader.cells)
    uploader.cells.resize(headers + HEADER_WIDTH * len(batch.jobs))
    for index in range(len(batch.jobs)):
        header = _send_job(uploader, batch, index)
        for field in range(HEADER_WIDTH):
            uploader.cells[headers + HEADER_WIDTH * index + field] = header[field]
    uploader.top = start + headers
    return start, start + headers, start + len(uploader.cells)


@kernel
def deliver(uploader: Uploader, out: Ints) -> None:
    for i in range(min(len(out), len(uploader.cells))):
        out[i] = uploader.cells[i]
