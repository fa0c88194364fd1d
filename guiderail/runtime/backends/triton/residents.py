"""Resident mode: the states live on the device, and a step does not involve the host.

The device logs the tokens that it takes, with its decisions. The host's own record of a sequence may stay
behind until something asks for it, and then catches up from the log, which waits for the device. Where the
host is handed the tokens anyway it follows them at once, so that most questions need no wait.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable
from collections.abc import Sequence as Values
from contextlib import suppress

import torch

from guiderail.compile.compiled import Compiled
from guiderail.compile.tabulation import BuildRequest, known_tables, tables_of
from guiderail.errors import GuiderailError
from guiderail.fsm.automaton import arena
from guiderail.fsm.tables import build
from guiderail.fsm.tables.tables import Tables
from guiderail.limits import MOST_RESIDENT_DEPTH, MOST_TABLE_HEIGHT, SHORTEST_LOG
from guiderail.runtime.backends.triton import layout as at
from guiderail.runtime.backends.triton.device_slots import DeviceSlot
from guiderail.runtime.backends.triton.directory import Directory
from guiderail.runtime.backends.triton.pool import Pool
from guiderail.runtime.sequence import Sequence
from guiderail.runtime.slots import NO_INDEX, NO_SLOT

_STEPS_PER_READ = SHORTEST_LOG // 2  # so that, outside a graph, no log wraps round unread
_PROMOTIONS_PER_STEP = 16  # each costs a few copies and a launch, so a large batch moves over several steps


class Residents:
    """A method that is given a slot which is neither resident nor waiting does nothing.

    The *epoch* counts the advances that the host did not follow. A slot whose `epoch` is the current one
    has its tokens in the slot table, unless a graph was captured, whose replays the host cannot count.
    """

    def __init__(self, pool: Pool, builds_in_background: bool) -> None:
        build.load_kernels()
        self._pool, self._queue, self._directory = pool, pool.queue, Directory(pool)
        self._builds_in_background = builds_in_background
        self.device_slots: dict[int, DeviceSlot] = {}
        self._waiting: dict[Compiled, tuple[BuildRequest, dict[int, Sequence]]] = {}
        self._claims: dict[int, tuple[int, Compiled]] = {}  # by entry: the slot resident or waiting there
        self._epoch = self._steps = 0
        self._was_captured = False
        self._last_listed: tuple[Values[int], torch.Tensor] | None = None

    @property
    def is_capturing(self) -> bool:
        return self._queue.is_capturing

    def admit(self, first_free: int, sequence: Sequence) -> int:
        """Number a sequence. It is resident if it has tables, and waits if they are still to be built."""
        compiled, slot = sequence.compiled, self._vacant_number(first_free)
        if slot is None:
            return first_free
        tables = known_tables(compiled) if self._builds_in_background else tables_of(compiled)
        if isinstance(tables, str):
            return first_free
        if tables is None:
            self._wait(slot, sequence)
        elif self._move_to_device(slot, sequence, tables):
            self._claims[slot % self._directory.capacity] = slot, compiled
        return slot

    def fork(self, first_free: int, parent: int, sequence: Sequence) -> tuple[int, Sequence]:
        """The number and the sequence of a fork, which is resident or waiting if its parent is."""
        slot = self._vacant_number(first_free)
        if slot is None or not self._has_claim(parent):
            self.catch_up(parent, needs_decisions=True)
            return first_free, sequence.fork()
        if parent not in self.device_slots:
            self._wait(slot, twin := sequence.fork())
            return slot, twin
        with self._queue.turn():
            held = self.device_slots[parent].fork()
            self._directory.enter(slot, held.cells, held.machine, held.steering)
        self.device_slots[slot], self._claims[slot % self._directory.capacity] = (
            held,
            (slot, sequence.compiled),
        )
        return slot, held.sequence

    def promote(self, only: Iterable[int] | None = None) -> list[int]:
        """Make resident some of the waiting slots whose tables have come, or only these, and return them."""
        if not self._waiting or self.is_capturing:
            return []
        ready = (
            (slot, waiting[slot], compiled.tables)
            for compiled, (_, waiting) in self._waiting.items()
            if compiled.tables is not None
            for slot in (waiting if only is None else waiting.keys() & only)
        )
        promoted = []
        for slot, sequence, tables in list(itertools.islice(ready, _PROMOTIONS_PER_STEP)):
            if isinstance(tables, Tables) and self._move_to_device(slot, sequence, tables):
                self._stop_waiting(slot, sequence.compiled)
                promoted.append(slot)
            else:
                self.remove(slot)
        return promoted

    def replay(self, slot: int) -> None:
        """Give the device the history that a rollback has left, by replaying it."""
        if (held := self.device_slots.get(slot)) is not None:
            with self._queue.turn():
                self._replay(slot, held)

    def evict(self, slot: int) -> None:
        """Leave the slot to the host for good."""
        self.catch_up(slot, needs_decisions=True)
        self.remove(slot)

    def remove(self, slot: int) -> None:
        if not self._has_claim(slot):
            return
        if slot in self.device_slots:
            self._free(slot, self.device_slots[slot])
            del self.device_slots[slot]
        self._stop_waiting(slot, self._claims.pop(slot % self._directory.capacity)[1])

    def split(self, slots: list[int | None], indices: list[int]) -> tuple[list[int], list[int]]:
        """The slots with NO_SLOT for those not resident, or nothing if none is; and the others' indices."""
        device_slots = self.device_slots
        resident = (
            [slot if slot is not None and slot in device_slots else NO_SLOT for slot in slots]
            if device_slots
            else []
        )
        if max(resident, default=NO_SLOT) == NO_SLOT:
            return [], indices
        return resident, [
            index if slot == NO_SLOT else NO_INDEX for slot, index in zip(resident, indices, strict=True)
        ]

    def apply(self, logits: torch.Tensor, slots: torch.Tensor | Values[int]) -> None:
        with self._queue.turn():
            self._directory.apply(logits, self._on_device(slots))

    def cuts(self, slots: Values[int]) -> torch.Tensor:
        """On the device: for each slot, whether its budget banned the top token in the last `apply`."""
        with self._queue.turn():
            return self._directory.cuts(self._on_device(slots))

    def advance(self, slots: torch.Tensor | Values[int], tokens: torch.Tensor) -> None:
        """Without the host. No slot may come twice."""
        self._epoch += 1
        self._was_captured |= self.is_capturing
        with self._queue.turn():
            self._directory.advance(self._on_device(slots), tokens, 1)
        self._count_steps(1)

    def advance_listed(self, slots: list[int], tokens: list[int]) -> None:
        """On the device, and in the slot table for the slots that are up to date there."""
        by_slot = defaultdict(list)
        for slot, token in zip(slots, tokens, strict=True):
            if slot != NO_SLOT:
                by_slot[slot].append(token)
        if all(len(own) == 1 for own in by_slot.values()):
            self._feed(slots, tokens, 1)
            return
        for slot, own in by_slot.items():
            for first in range(0, len(own), _STEPS_PER_READ):
                part = own[first : first + _STEPS_PER_READ]
                self._feed([slot], part, len(part))

    def catch_up(self, slot: int, needs_decisions: bool) -> None:
        """Bring the host's record up to date: its tokens, and if asked its cuts and hooks too."""
        held = self.device_slots.get(slot)
        if held is not None and (needs_decisions or not self._is_followed(held)):
            with self._queue.turn():
                held.read()
            held.epoch = self._epoch

    def _is_followed(self, held: DeviceSlot) -> bool:
        return held.epoch == self._epoch and not self._was_captured

    def _feed(self, slots: list[int], tokens: list[int], count: int) -> None:
        with self._queue.turn():
            self._directory.advance(self._on_device(slots), self._queue.send(tokens), count)
        own = [
            held.sequence.slot if held and self._is_followed(held) else None
            for held in map(self.device_slots.get, slots)
        ]
        if followed := next(filter(None, own), None):
            followed.table.advance([slot.index if slot else NO_INDEX for slot in own] * count, tokens)
        self._count_steps(count)

    def _count_steps(self, count: int) -> None:
        self._steps += count
        if self._steps >= _STEPS_PER_READ and not self.is_capturing:
            self._steps = 0
            for slot in self.device_slots:
                with suppress(GuiderailError):  # a log that a graph overran is no other slot's concern
                    self.catch_up(slot, needs_decisions=True)

    def _vacant_number(self, first_free: int) -> int | None:
        """A slot number whose entry in the directory is free."""
        capacity = self._directory.capacity
        if len(self._claims) == capacity:
            return None
        return next(slot for slot in itertools.count(first_free) if slot % capacity not in self._claims)

    def _has_claim(self, slot: int) -> bool:
        claim = self._claims.get(slot % self._directory.capacity)
        return claim is not None and claim[0] == slot

    def _wait(self, slot: int, sequence: Sequence) -> None:
        compiled = sequence.compiled
        if compiled not in self._waiting:
            self._waiting[compiled] = BuildRequest(compiled), {}
        self._waiting[compiled][1][slot] = sequence
        self._claims[slot % self._directory.capacity] = slot, compiled

    def _stop_waiting(self, slot: int, compiled: Compiled) -> None:
        if compiled in self._waiting:
            waiting = self._waiting[compiled][1]
            waiting.pop(slot, None)
            if not waiting:
                del self._waiting[compiled]

    def _move_to_device(self, slot: int, sequence: Sequence, tables: Tables) -> bool:
        """False if the sequence is nested too deeply for a device's stack, and so stays on the host."""
        with self._queue.turn():
            held = DeviceSlot(self._pool, sequence, tables, self._directory.no_steering)
            self._directory.enter(slot, held.cells, held.machine, held.steering)
            tokens = self._replay(slot, held)
            # A byte pushes one cell at most, so only a long text takes the wait that asking the device costs.
            is_long = len(self._pool.vocabulary.decode(tokens)) > MOST_RESIDENT_DEPTH - MOST_TABLE_HEIGHT
            is_live = sequence.slot.progress().state > arena.FINISHED
            fields = held.read_fields() if tokens and is_long and is_live else None
            if fields is not None and fields.state == at.FINISHED and fields.depth == 0:
                self._free(slot, held)
                return False
        self.device_slots[slot] = held
        return True

    def _free(self, slot: int, held: DeviceSlot) -> None:
        with self._queue.turn():
            self._directory.vacate(slot)
            held.release()

    def _replay(self, slot: int, held: DeviceSlot) -> list[int]:
        held.write()
        held.epoch = self._epoch
        tokens: list[int] = held.sequence.slot.tokens().tolist()
        if tokens:
            slots = self._queue.send([slot], torch.int64)
            self._directory.advance(slots, self._queue.send(tokens), len(tokens), is_replay=True)
        return tokens

    def _on_device(self, slots: torch.Tensor | Values[int]) -> torch.Tensor:
        """A batch keeps its slots for many steps, so the last list is sent only once."""
        if isinstance(slots, torch.Tensor):
            return slots
        if self._last_listed is None or self._last_listed[0] != slots or self.is_capturing:
            if self._last_listed is not None:
                self._queue.release(self._last_listed[1])
            self._last_listed = slots, self._queue.send(slots, torch.int64)
        return self._last_listed[1]
