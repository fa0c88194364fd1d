"""What the host sends for a streamed pass: a few integers per row, and any long set not yet on the device.

The device has one array of cells, the *pool*. Long sets (rows of bits, long lists to boost) pile up from
its start and are found again by where they lie on the host. A message is the new long sets, a `Header` per
order and the short lists, and is copied in one piece to the top of the pile. The next message overwrites
all of it but the long sets.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from guiderail.fsm.native import Int32, Ints, Struct, Vec, kernel, view
from guiderail.fsm.native.tables import Map, clear, put
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS, ROW, TokenSets, row_of
from guiderail.runtime.orders import NOT_FORCED, Batch, Boost, Order

LONGEST_UNKEPT = 64  # tokens in a boost that is sent every time


class Header(NamedTuple):
    """Fields that say where something is are places in the pool."""

    row: int
    whole: int  # a mask: where its allowed tokens start, its forbidden ones, and its end; then its rows
    tight: int
    ends: int  # the end tokens, which the boosts follow
    boosts: int  # each is where its tokens are, their number, and the weight's bits
    boosts_end: int
    may_end: int
    holds_end: int
    is_judged: int


HEADER_WIDTH = len(Header._fields)
MASK_WIDTH = BOOST_WIDTH = 3


class Mailer(Struct):
    places: Map  # of the long sets
    top: int  # of the pile, before this message
    cells: Vec[Int32]  # the message


@kernel
def forget(mailer: Mailer) -> None:
    clear(mailer.places)
    mailer.top = 0


@kernel
def _here(mailer: Mailer) -> int:
    return mailer.top + len(mailer.cells)


@kernel
def _send(mailer: Mailer, cells: Ints) -> int:
    start = len(mailer.cells)
    mailer.cells.resize(start + len(cells))
    for i in range(len(cells)):
        mailer.cells[start + i] = cells[i]
    return mailer.top + start


@kernel
def _row_place(mailer: Mailer, sets: TokenSets, lexicon: int, row: int) -> int:
    place = put(mailer.places, lexicon, row, 0, 0, _here(mailer))
    return _send(mailer, row_of(sets, row)) if place == _here(mailer) else place


@kernel
def _boost_place(mailer: Mailer, boost: Boost) -> int:
    place = _here(mailer)
    if boost.count > LONGEST_UNKEPT:
        place = put(mailer.places, boost.address >> 31, boost.address & 0x7FFFFFFF, 1, 0, place)
    return _send(mailer, view(boost.address, boost.count, np.int32)) if place == _here(mailer) else place


@kernel
def _visit_rows(mailer: Mailer, order: Order, lexicon: int, mask: int, is_listed: bool) -> None:
    """Send the mask's new rows and, if asked, list where all of them are."""
    arena, sets = order.arena, order.arena.shared.sets
    main, start, forbidden, _ = arena.masks[mask]
    for i in range(start - 1, forbidden):
        tokens = main if i < start else ~arena.entries[i]
        if tokens > NO_TOKENS and sets.cells[tokens] == ROW:
            place = _row_place(mailer, sets, lexicon, tokens)
            if is_listed:
                mailer.cells.append(place)


@kernel
def _send_mask(mailer: Mailer, order: Order, lexicon: int, mask: int) -> int:
    arena, sets, cells = order.arena, order.arena.shared.sets, mailer.cells
    first = len(cells)
    cells.resize(first + MASK_WIDTH)
    if order.forced != NOT_FORCED:
        cells[first] = _here(mailer)
        cells.append(order.forced)
        cells[first + 1] = _here(mailer)
    else:
        _, start, forbidden, end = arena.masks[mask]
        _visit_rows(mailer, order, lexicon, mask, True)
        cells[first] = _here(mailer)
        for item in arena.entries.cells(start, forbidden):
            if item >= 0:
                cells.append(item)
            elif sets.cells[~item] != ROW:
                _send(mailer, sets.cells.cells(~item + 1, ~item + 1 + sets.cells[~item]))
        cells[first + 1] = _send(mailer, arena.entries.cells(forbidden, end))
    cells[first + 2] = _here(mailer)
    return mailer.top + first


@kernel
def _send_order(mailer: Mailer, batch: Batch, index: int, lexicon: int) -> Header:
    order, cells = batch.orders[index], mailer.cells
    whole = tight = _send_mask(mailer, order, lexicon, order.whole_mask)
    if order.tight_mask != order.whole_mask:
        tight = _send_mask(mailer, order, lexicon, order.tight_mask)
    end_tokens = order.arena.end_tokens
    ends = _send(mailer, end_tokens.cells(0, len(end_tokens) if order.forced == NOT_FORCED else 0))
    first_boost, boosts, cell = batch.orders[index - 1].boosts_end if index else 0, _here(mailer), len(cells)
    cells.resize(cell + BOOST_WIDTH * (order.boosts_end - first_boost))
    boosts_end, most = _here(mailer), np.finfo(np.float32).max
    for i in range(first_boost, order.boosts_end):
        place = _boost_place(mailer, batch.boosts[i])
        cells[cell], cells[cell + 1] = place, batch.boosts[i].count
        weight = view(cells.cells(cell + 2, cell + 3).ctypes.data, 1, np.float32)
        weight[0] = max(-most, min(batch.boosts[i].weight, most))
        cell += BOOST_WIDTH
    may_end: int = order.arena.states[order.state].is_accepting
    return Header(
        order.row, whole, tight, ends, boosts, boosts_end, may_end, order.holds_end, order.is_judged
    )


@kernel
def compose(mailer: Mailer, batch: Batch, lexicons: Ints) -> tuple[int, int, int]:
    """Write the message. Return where it goes, where its headers will be, and where it ends.

    `lexicons` numbers each order's lexicon. The numbers, and the addresses of long boosts, must keep their
    meaning until `forget`.
    """
    start = mailer.top
    mailer.cells.clear()
    for index in range(len(batch.orders)):
        order = batch.orders[index]
        if order.forced == NOT_FORCED:
            _visit_rows(mailer, order, lexicons[index], order.whole_mask, False)
            _visit_rows(mailer, order, lexicons[index], order.tight_mask, False)
    for index in range(len(batch.boosts)):
        if batch.boosts[index].count > LONGEST_UNKEPT:
            _boost_place(mailer, batch.boosts[index])
    headers = len(mailer.cells)
    mailer.cells.resize(headers + HEADER_WIDTH * len(batch.orders))
    for index in range(len(batch.orders)):
        header = _send_order(mailer, batch, index, lexicons[index])
        for field in range(HEADER_WIDTH):
            mailer.cells[headers + HEADER_WIDTH * index + field] = header[field]
    mailer.top = start + headers
    return start, start + headers, start + len(mailer.cells)


@kernel
def deliver(mailer: Mailer, out: Ints) -> None:
    for i in range(min(len(out), len(mailer.cells))):
        out[i] = mailer.cells[i]
