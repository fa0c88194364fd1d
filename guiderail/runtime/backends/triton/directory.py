"""One runtime's resident slots as the kernels see them, and the launches of those kernels."""

from __future__ import annotations

import torch

from guiderail.runtime.backends.triton import layout as at
from guiderail.runtime.backends.triton import resident_kernels
from guiderail.runtime.backends.triton.launching import describe_integers, describe_logits, launch
from guiderail.runtime.backends.triton.packing import PackedSteering, ended_tables, pack_tables
from guiderail.runtime.backends.triton.pool import Pool

CAPACITY = 4096  # entries. It is fixed, since nothing that a captured graph points to may move.
_VACANT = at.Entry(-1, 0, 0, 0)


class Directory:
    """An `Entry` for each resident slot, and an extra one for any other number. Use it during a turn."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self.capacity, queue = pool, CAPACITY, pool.queue
        with queue.turn():
            self.no_steering = queue.send(PackedSteering((), (), [], pool.vocabulary).cells)
            memory = queue.send([*at.Slot(at.NEVER, 0, at.NEVER, 1, state=at.FINISHED), *[0] * at.WATCHERS])
            self._ended = memory, queue.send(pack_tables(ended_tables(pool.vocabulary))), self.no_steering
            self._entries = queue.empty(CAPACITY + 1, at.ENTRY_WIDTH, dtype=torch.int64).fill_(_VACANT.slot)
            queue.write(self._entries[CAPACITY], [_VACANT.slot, *(array.data_ptr() for array in self._ended)])
        self._where = self._entries.data_ptr(), CAPACITY

    def enter(self, slot: int, memory: torch.Tensor, machine: torch.Tensor, steering: torch.Tensor) -> None:
        entry = at.Entry(slot, memory.data_ptr(), machine.data_ptr(), steering.data_ptr())
        self._pool.queue.write(self._entries[slot % self.capacity], entry)

    def vacate(self, slot: int) -> None:
        """This copies from the host, so it raises while a graph is being captured."""
        self._pool.queue.write(self._entries[slot % self.capacity], _VACANT)

    def apply(self, logits: torch.Tensor, slots: torch.Tensor) -> None:
        """A negative slot leaves its row alone, and one that is not resident allows only EOS."""
        pool, spelling = self._pool, self._pool.spelling.data_ptr()
        (address, stride, *form), (numbers, step, size) = describe_logits(logits), describe_integers(slots)
        for first, rows, scratch in pool.launches(len(slots)):
            some, given = (address + first * stride, stride, *form), (numbers + first * step, step, size)
            arguments = *given, *self._where, pool.longest, *some, scratch, spelling
            launch(resident_kernels.plan_resident, (rows,), *arguments, warps=8)
            pool.mask(some, rows, scratch)

    def cuts(self, slots: torch.Tensor) -> torch.Tensor:
        """1 for each resident slot whose last decision was a cut, and 0 for any other number."""
        found = self._pool.queue.empty(len(slots))
        given = *describe_integers(slots), *self._where, found.data_ptr()
        launch(resident_kernels.read_cuts, (len(slots),), *given, warps=1)
        return found

    def advance(self, slots: torch.Tensor, tokens: torch.Tensor, count: int, is_replay: bool = False) -> None:
        """Each slot takes `count` tokens. Slots that are not resident are passed over."""
        if len(slots):
            given = *describe_integers(slots), *self._where, *describe_integers(tokens), count, int(is_replay)
            words = self._pool.vocabulary.size, self._pool.spelling.data_ptr()
            launch(resident_kernels.advance, (len(slots),), *given, *words, warps=1)
