"""Choosing the reaches to store, and encoding them as lexicon/recall.py reads them.

Every load reads the whole snapshot, and a text uses few of its reaches. So a reach is stored only if the work
that it spares, times the chance that it is needed, is more than the work of reading it.

Rows are large and much alike: those of `[a-z]{0,20}` and `[a-z]{0,19}` differ in a few long tokens. So each
is stored as its difference from the nearest earlier one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.fsm.lexicon.lexicon import Lexicon
from guiderail.fsm.lexicon.recall import DEPTHS, EVERY_TOKEN, MOST_BASES, NO_TOKEN, WHOLE_ROW
from guiderail.fsm.lexicon.shared import Shared, Walk
from guiderail.fsm.native import Int32, Vec, entry, kernel
from guiderail.fsm.native.tables import start_of
from guiderail.fsm.vocabulary.token_sets import ROW
from guiderail.fsm.vocabulary.trie import Tail
from guiderail.limits import MOST_STORED_REACH_BYTES

Cells = NDArray[np.int32]

# In steps of work (see lexicon/work.py).
_WORK_PER_CELL = 0.2  # in reading and checking it, at every load
_WORK_PER_KEY = 40  # in taking in the key and its head, at every load
_WORK_PER_RECALL = 300  # in decoding a reach that is needed
_WORK_PER_REMAINDER = 6  # in building their trie, which decoding must do too

_MOST_FLIPS = 12_000  # in decoding one row with its bases


class Key(NamedTuple):
    head: int
    node: int
    units_left: int
    follower: int
    place: int


def stored_reaches(lexicon: Lexicon, chances: list[float]) -> tuple[list[Key], Cells]:
    """The keys and cells of the lexicon's walks that are worth storing, given the chance of needing each."""
    vectors: tuple[Any, ...] = entry(_vectors)(lexicon.data)  # each comes as bytes
    walk_cells, *tables = (np.frombuffer(vector, np.int32) for vector in vectors)
    encoder, keys = _Encoder(lexicon, *tables), []
    walks = map(Walk._make, walk_cells.reshape(-1, len(Walk._fields)).tolist())
    for walk, chance in zip(walks, chances, strict=True):
        if chance * (walk.work - _WORK_PER_RECALL) <= _WORK_PER_KEY:
            continue
        spared = walk.work - _WORK_PER_RECALL - _WORK_PER_REMAINDER * encoder.count_new_remainders(walk.reach)
        room = min(
            int((chance * spared - _WORK_PER_KEY) / _WORK_PER_CELL),
            MOST_STORED_REACH_BYTES // 4 - encoder.size,
        )
        if room > 0 and (place := encoder.add(walk.reach, room)) is not None:
            keys.append(Key(walk.head, walk.node, walk.units_left, walk.follower, place))
    return keys, np.concatenate([np.empty(0, np.int32), *encoder.records])


class _Row(NamedTuple):
    words: Cells
    place: int
    bases: int  # that lie below it
    flips: int  # its own and theirs


class _Encoder:
    """Appends records to the cells. A set or a trie that several reaches have is written once."""

    def __init__(
        self, lexicon: Lexicon, exits: Cells, sets: Cells, offsets: Cells, remainders: Cells
    ) -> None:
        self._lexicon, self._width = lexicon, (lexicon.vocabulary.size + 31) // 32
        self._exits, self._sets, self._offsets, self._remainders = exits, sets, offsets, remainders
        self._set_places: dict[int, int] = {}
        self._trie_places: dict[int, int] = {}
        blank = np.zeros(self._width, np.int32)
        self._bases = [_Row(blank, NO_TOKEN, -1, 0), _Row(~blank, EVERY_TOKEN, -1, 0)]
        self.records: list[Cells] = []
        self.size = 0

    def count_new_remainders(self, reach: int) -> int:
        *_, first_exit, exits_end = entry(_read_reach)(self._lexicon.data, reach)
        return sum(map(len, self._new_tries(self._exits[first_exit:exits_end].tolist()).values()))

    def add(self, reach: int, room: int) -> int | None:
        """The place of the reach's record; None if its new parts need more than `room` cells."""
        *header, tokens, first_exit, exits_end = entry(_read_reach)(self._lexicon.data, reach)
        exits = self._exits[first_exit:exits_end].tolist()
        tries = self._new_tries(exits)
        room -= len(exits) + sum(map(len, tries.values()))
        if room < 0 or any(tails.min() < 0 for tails in tries.values()):
            return None
        if tokens not in self._set_places and not self._add_set(tokens, room):
            return None
        for node, tails in tries.items():
            self._trie_places[node] = self._append([len(tails)], tails)
        exits = [~self._trie_places[node] if node in self._trie_places else node for node in exits]
        return self._append([*header, self._set_places[tokens], len(exits)], exits)

    def _append(self, header: list[int], body: Cells | list[int]) -> int:
        place = self.size
        self.records += np.array(header, np.int32), np.array(body, np.int32)
        self.size += len(header) + len(body)
        return place

    def _new_tries(self, exits: list[int]) -> dict[int, Cells]:
        tries = {node: self._tails(node) for node in exits if node not in self._trie_places}
        return {node: tails for node, tails in tries.items() if len(tails)}

    def _tails(self, node: int) -> Cells:
        """The remainders in an exit's trie, each as a cell, or -1 if it fits none. Other exits have none."""
        start, end = entry(_remainder_span)(self._lexicon.data, node)
        tokens, starts = self._remainders[start:end].reshape(-1, 2).T
        depths = starts - self._offsets[tokens]
        return np.where((depths < DEPTHS) & (tokens < 2**31 // DEPTHS), tokens * DEPTHS + depths, -1)

    def _add_set(self, tokens: int, room: int) -> bool:
        if (count := int(self._sets[tokens])) != ROW:
            if count <= room:
                self._set_places[tokens] = self._append([count], self._sets[tokens + 1 : tokens + 1 + count])
            return count <= room
        row = self._sets[tokens + 1 : tokens + 1 + self._width]
        base = min(self._bases, key=lambda other: int(np.count_nonzero(other.words != row)))
        flipped = np.flatnonzero(
            np.unpackbits((base.words ^ row).astype("<i4").view(np.uint8), bitorder="little")
        )
        if (flips := base.flips + len(flipped)) > _MOST_FLIPS:
            header, body, bases, flips = [ROW, NO_TOKEN, WHOLE_ROW], row, 0, 0
        else:
            gaps = _leb128(np.diff(flipped, prepend=0))
            body = np.frombuffer(gaps + bytes(-len(gaps) % 4), np.int32)
            header, bases = [ROW, base.place, len(gaps)], base.bases + 1
        if len(body) > room:
            return False
        self._set_places[tokens] = self._append(header, body)
        if bases < MOST_BASES:
            self._bases.append(_Row(row, self._set_places[tokens], bases, flips))
        return True


def _leb128(numbers: NDArray[np.int64]) -> bytes:
    """Each number in seven bits a byte, lowest first, with the top bit set in all its bytes but the last."""
    shifted = numbers[:, None] >> np.arange(0, 28, 7)
    groups = shifted & 0x7F | (shifted > 0x7F) << 7
    is_needed = shifted > 0
    is_needed[:, 0] = True
    return groups[is_needed].astype(np.uint8).tobytes()


@kernel
def _vectors(shared: Shared) -> tuple[Vec[Walk], Vec[Int32], Vec[Int32], Vec[Int32], Vec[Tail]]:
    return shared.walks, shared.exits, shared.sets.cells, shared.forest.offsets, shared.remainders


@kernel
def _read_reach(shared: Shared, index: int) -> tuple[int, int, int, int, int, int]:
    found = shared.reaches[index]
    return found.units, found.length, found.lacks_exits, found.tokens, found.first_exit, found.exits_end


@kernel
def _remainder_span(shared: Shared, node: int) -> tuple[int, int]:
    """The cells of `shared.remainders` from which the trie with this root was built; none for other nodes."""
    for number in range(len(shared.remainder_roots)):
        if shared.remainder_roots[number] == node:
            return start_of(shared.remainder_interner, number), shared.remainder_interner.ends[number]
    return 0, 0
