"""Reaches that come from a saved machine, each decoded when a mask first needs it.

Checking a stored reach would cost the walk that it saves, so it is believed, but only by the automaton that
came with it. That automaton has a *scope*, a number which it adds to the follower in its keys. No other
automaton has those keys, so a forged file cannot change the masks of another constraint. What is interned by
its content, a token set or a trie of remainders, is shared all the same.

The stored cells stay in the file's buffer. They hold records of three kinds, each named by its place:

    a reach        units, length, lacks_exits, its set, a count, and that many exits
    a set          a count and that many tokens; or ROW, a base, a count, and that many bytes of gaps
    remainders     a count, and that many cells of token * DEPTHS + the bytes before its remainder

An exit is a node of the vocabulary's tries, or ~place for a trie of remainders. A row is its base with some
tokens flipped. The base is an earlier row, NO_TOKEN or EVERY_TOKEN. Each flipped token is given by its gap
from the one before, in LEB128. With WHOLE_ROW for a count, the words of the row itself follow.

A record with an index out of range is treated as absent, and the vocabulary is walked instead.
"""

from __future__ import annotations

import numpy as np

from guiderail.fsm.lexicon.shared import Shared
from guiderail.fsm.lexicon.terms import SATURATED
from guiderail.fsm.lexicon.walking import remainder_trie
from guiderail.fsm.native import Ints, inline, kernel, view
from guiderail.fsm.native.tables import MISSING, find, intern_cells, put
from guiderail.fsm.vocabulary.token_sets import ROW, row_of, take_set
from guiderail.fsm.vocabulary.trie import Tail

NO_SCOPE = 0  # of an automaton that was compiled
SCOPE_STRIDE = 512  # above every follower
NO_TOKEN, EVERY_TOKEN = -1, -2
WHOLE_ROW = -1
DEPTHS = 256
MOST_BASES = 24  # below one row

_MOST_SCOPES = 2**31 // SCOPE_STRIDE
_REACH_HEADER, _ROW_HEADER = 5, 3
_SET, _REMAINDERS = 0, 1  # in the keys of `Shared.recalled`


@inline
def in_scope(follower: int, scope: int) -> int:
    """The follower as it stands in a scope's keys. A scope that is too high to fit recalls nothing."""
    return follower + scope * SCOPE_STRIDE if scope < _MOST_SCOPES else follower


@inline
def _holds(cells: Ints, start: int, count: int) -> bool:
    return start >= 0 and count >= 0 and start + count <= len(cells)


@kernel
def _flip_tokens(cells: Ints, start: int, count: int, row: Ints) -> bool:
    token, gap, shift = 0, 0, 0
    for byte in view(cells[start:].ctypes.data, count, np.uint8):
        gap, shift = gap | (byte & 0x7F) << shift, shift + 7
        if token + gap >= 32 * len(row) or shift > 28:
            return False
        if byte < 0x80:
            token, gap, shift = token + gap, 0, 0
            row[token >> 5] ^= 1 << (token & 31)
    return True


@kernel
def _fill_row(cells: Ints, place: int, row: Ints) -> bool:
    """Apply a row's record and those of its bases to zeros, in any order. False if one is malformed."""
    for _ in range(MOST_BASES + 1):
        if not _holds(cells, place, _ROW_HEADER):
            return False
        place, count, start = cells[place + 1], cells[place + 2], place + _ROW_HEADER
        if count < WHOLE_ROW or not _holds(
            cells, start, len(row) if count == WHOLE_ROW else (count + 3) // 4
        ):
            return False
        if count == WHOLE_ROW:
            whole = cells[start : start + len(row)]
            for word in range(len(whole)):
                row[word] ^= whole[word]
        elif not _flip_tokens(cells, start, count, row):
            return False
        if place < 0:
            for word in range(len(row) if place == EVERY_TOKEN else 0):
                row[word] = ~row[word]
            return True
    return False


@kernel
def _token_set(shared: Shared, cells: Ints, place: int) -> int:
    sets, size = shared.sets, len(shared.forest.characters)
    if not _holds(cells, place, 1):
        return MISSING
    if cells[place] != ROW:
        if not _holds(cells, place + 1, cells[place]):
            return MISSING
        for token in cells[place + 1 : place + 1 + cells[place]]:
            if not 0 <= token < size:
                sets.tokens.clear()
                return MISSING
            sets.tokens.append(token)
        return take_set(sets)
    start = len(sets.cells)
    sets.cells.resize(start + 1 + sets.width)
    sets.cells[start] = ROW
    row = row_of(sets, start)
    if not _fill_row(cells, place, row):
        sets.cells.resize(start)
        return MISSING
    row[sets.width - 1] &= (2 << ((size - 1) & 31)) - 1  # the bits past the last token
    return intern_cells(sets.interner, sets.cells)


@kernel
def _remainders(shared: Shared, cells: Ints, place: int) -> int:
    """The root of their trie. Each must be shorter than its token, or a search could go round for ever."""
    if not _holds(cells, place, 1) or cells[place] < 1 or not _holds(cells, place + 1, cells[place]):
        return MISSING
    offsets = shared.forest.offsets
    shared.noted.clear()
    for cell in cells[place + 1 : place + 1 + cells[place]]:
        token, depth = cell // DEPTHS, cell % DEPTHS
        if not (0 <= token < len(offsets) - 1 and 0 < depth < offsets[token + 1] - offsets[token]):
            return MISSING
        shared.noted.append(Tail(token, offsets[token] + depth))
    return remainder_trie(shared)


@kernel
def _decoded(shared: Shared, scope: int, cells: Ints, place: int, kind: int) -> int:
    """A set or a trie of remainders, or MISSING. Many reaches have the same, so each is decoded once."""
    found = find(shared.recalled, scope, place, kind, 0)
    if found == MISSING:
        found = _token_set(shared, cells, place) if kind == _SET else _remainders(shared, cells, place)
        if found != MISSING:
            put(shared.recalled, scope, place, kind, 0, found)
    return found


@kernel
def recall(shared: Shared, head: int, node: int, units_left: int, follower: int) -> int:
    """A new reach from the cells of the follower's scope, or MISSING if they do not have it."""
    place, scope = find(shared.stored_reaches, head, node, units_left, follower), follower // SCOPE_STRIDE
    cells = view(shared.scopes[scope - 1].address, shared.scopes[scope - 1].length, np.int32)
    if not _holds(cells, place, _REACH_HEADER) or not _holds(cells, place + _REACH_HEADER, cells[place + 4]):
        return MISSING
    units, length, lacks_exits = cells[place], cells[place + 1], cells[place + 2]
    tokens, first_exit = _decoded(shared, scope, cells, cells[place + 3], _SET), len(shared.exits)
    if tokens == MISSING or not (0 <= units < 2**31 - SATURATED and 0 <= length <= SATURATED):
        return MISSING
    for stored in cells[place + _REACH_HEADER : place + _REACH_HEADER + cells[place + 4]]:
        subtrie = stored if stored >= 0 else _decoded(shared, scope, cells, ~stored, _REMAINDERS)
        is_inner = 0 <= stored < shared.first_remainder_node and shared.forest.nodes[stored].depth > 0
        if subtrie == MISSING or not (stored < 0 or is_inner):
            return MISSING
        shared.exits.append(subtrie)
    made = shared.reaches.add()
    made.head, made.node, made.other_part, made.first_group = head, node, MISSING, MISSING
    made.tokens, made.first_exit, made.exits_end = tokens, first_exit, len(shared.exits)
    made.units, made.length, made.lacks_exits = units, length, lacks_exits != 0
    return len(shared.reaches) - 1
