"""Resident mode: the states live on the device, and a step does not involve the host.

The device logs the tokens that it takes. The host's own record of a sequence stays behind until something
asks for it, and then catches up from the log.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch

from guiderail.compile.resident import tables_of
from guiderail.errors import GuiderailError
from guiderail.fsm.automaton.masks import NO_BUDGET
from guiderail.fsm.tables.tables import Tables
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime.gpu import resident_kernels as kernels
from guiderail.runtime.gpu.packing import ended_tables, pack_spelling, pack_tables
from guiderail.runtime.gpu.queue import Queue
from guiderail.runtime.gpu.resident_kernels import Note, Seat
from guiderail.runtime.gpu.rows import launch_mask
from guiderail.runtime.sequence import Slot

# Nothing that a captured graph points to may move, so these are fixed.
CAPACITY = 1024  # slots, and rows per launch; each takes two bitmasks and a stack
MOST_DEPTH = 512

SHORTEST_LOG, LONGEST_LOG = 1 << 15, 1 << 20  # tokens
MOST_IDLE_BYTES = 256 << 20  # of machines kept on the device in case they are used again

_STEPS_PER_READ = SHORTEST_LOG // 2  # so that, outside a graph, no log wraps round unread
_VACANT = -1
_LENGTH, _PROGRESS = Seat._fields.index("length"), slice(Seat._fields.index("length"), None)


@dataclass(slots=True)
class _Tenant:
    """Keeps alive what a seat has the addresses of."""

    slot: int
    sequence: Slot
    machine: torch.Tensor
    log: torch.Tensor


class Residents:
    def __init__(self, vocabulary: Vocabulary, queue: Queue) -> None:
        self._queue, self._size = queue, vocabulary.size
        self._longest = max(map(len, filter(None, vocabulary.tokens)), default=0)
        self._tenants: dict[int, _Tenant] = {}  # by seat
        self._machines: OrderedDict[Tables, torch.Tensor] = OrderedDict()
        self._steps = 0
        with queue.turn():
            self._spelling = queue.send(pack_spelling(vocabulary))
            self._ended = queue.send(pack_tables(ended_tables(vocabulary)))
            self._seats = queue.empty(CAPACITY + 1, len(Seat._fields), dtype=torch.int64).fill_(_VACANT)
            self._write(CAPACITY, Seat(_VACANT, self._ended.data_ptr(), 0, 0, NO_BUDGET, 0))
            self._stacks = queue.empty(CAPACITY + 1, MOST_DEPTH)
            self._scratch = queue.empty(CAPACITY, 2, (self._size + 31) // 32)
            self._rows, self._notes = queue.empty(CAPACITY), queue.empty(CAPACITY, len(Note._fields))

    def __len__(self) -> int:
        return len(self._tenants)

    def __contains__(self, slot: int) -> bool:
        tenant = self._tenants.get(slot % CAPACITY)
        return tenant is not None and tenant.slot == slot

    @property
    def is_capturing(self) -> bool:
        return self._queue.is_capturing

    def admit(self, first_free: int, sequence: Slot, parent: int | None = None) -> int:
        """Number a new sequence, or a fork of one that has caught up, and seat it if it can be."""
        if len(self._tenants) == CAPACITY:
            return first_free
        terms, queue = sequence.step.terms, self._queue
        with queue.turn():
            if parent is not None:
                machine = self._tenants[parent % CAPACITY].machine
            elif isinstance(tables := tables_of(terms.machine), Tables):
                machine = self._upload(tables)
            else:
                return first_free
            slot = next(
                n for n in range(first_free, first_free + CAPACITY) if n % CAPACITY not in self._tenants
            )
            is_long = SHORTEST_LOG < terms.max_tokens <= LONGEST_LOG
            tenant = _Tenant(
                slot, sequence, machine, queue.empty(terms.max_tokens if is_long else SHORTEST_LOG)
            )
            self._restart(tenant)
            if parent is not None:
                self._seats[slot % CAPACITY, _PROGRESS] = self._seats[parent % CAPACITY, _PROGRESS]
                self._stacks[slot % CAPACITY] = self._stacks[parent % CAPACITY]
        self._tenants[slot % CAPACITY] = tenant
        return slot

    def remove(self, slot: int) -> None:
        tenant = self._tenants[slot % CAPACITY]
        with self._queue.turn():
            self._write(slot % CAPACITY, Seat(_VACANT, 0, 0, 0, 0, 0))  # a copy, so that a capture refuses it
            self._queue.release(tenant.machine, tenant.log)
        del self._tenants[slot % CAPACITY]

    def apply(self, logits: torch.Tensor, slots: torch.Tensor | Sequence[int]) -> None:
        """A negative slot leaves its row alone, and one that is not resident allows only EOS."""
        size, seats, notes = self._size, self._seats, self._notes
        stacks, work = (self._stacks, MOST_DEPTH, self._spelling), (self._scratch, self._rows)
        with self._queue.turn():
            numbers = self._on_device(slots)
            for first in range(0, len(numbers), CAPACITY):
                some, scores = numbers[first : first + CAPACITY], logits[first : first + CAPACITY]
                count, tiles = len(some), -(-size // kernels.REFINED.value)
                kernels.gather[count,](some, some.stride(0), seats, CAPACITY, *stacks, size, *work, notes)
                kernels.refine[tiles, count](seats, *stacks, self._longest, size, *work, notes)
                kernels.settle[count,](scores, *scores.stride(), size, seats, *work, notes)
                launch_mask(scores, *work, count)

    def advance(self, slots: torch.Tensor | Sequence[int], tokens: torch.Tensor | Sequence[int]) -> None:
        """Slots that are not resident are passed over."""
        with self._queue.turn():
            self._feed(self._on_device(slots), self._on_device(tokens), 1)
        self._count_steps(1)

    def extend(self, tokens: Mapping[int, Sequence[int]]) -> None:
        """Advance each slot over its tokens."""
        if all(len(some) == 1 for some in tokens.values()):
            self.advance(list(tokens), [some[0] for some in tokens.values()])
            return
        for slot, some in tokens.items():
            for first in range(0, len(some), _STEPS_PER_READ):
                part = some[first : first + _STEPS_PER_READ]
                with self._queue.turn():
                    self._feed(self._on_device([slot]), self._on_device(part), len(part))
                self._count_steps(len(part))

    def catch_up(self, slot: int) -> None:
        """Bring the host's record up to date, which waits for the device."""
        tenant = self._tenants[slot % CAPACITY]
        sequence, log = tenant.sequence, tenant.log
        with self._queue.turn():
            known = sequence.step.length
            count, first = int(self._seats[slot % CAPACITY, _LENGTH]) - known, known % len(log)
            if count > len(log):
                raise GuiderailError(
                    f"slot {slot} took {count} tokens in a graph, and only {len(log)} are on record; "
                    f"give a max_tokens of up to {LONGEST_LOG} that covers them"
                )
            entries = log[first : first + count].tolist() + log[: max(first + count - len(log), 0)].tolist()
        for item in entries:
            is_cut, token = divmod(item, 1 << kernels.CUT_BIT.value)
            sequence.advance(token)
            if is_cut:
                sequence.step.cuts = (True,)

    def replace(self, slot: int, sequence: Slot) -> None:
        """Give a slot another history, by replaying it on the device."""
        tenant, step, tokens = self._tenants[slot % CAPACITY], sequence.step, []
        while step.previous is not None:
            tokens.append(step.token)
            step = step.previous
        tenant.sequence = sequence
        with self._queue.turn():
            self._restart(tenant)
            if tokens:
                self._feed(self._on_device([slot]), self._on_device(tokens[::-1]), len(tokens))

    def _count_steps(self, count: int) -> None:
        self._steps += count
        if self._steps >= _STEPS_PER_READ and not self.is_capturing:
            self._steps = 0
            for tenant in self._tenants.values():
                with suppress(GuiderailError):  # a log that a graph overran is no other slot's concern
                    self.catch_up(tenant.slot)

    def _feed(self, slots: torch.Tensor, tokens: torch.Tensor, count: int) -> None:
        given = (slots, slots.stride(0), tokens, tokens.stride(0), count)
        kept = (self._seats, CAPACITY, self._stacks, MOST_DEPTH, self._spelling, self._size)
        if len(slots):
            kernels.advance[len(slots),](*given, *kept, num_warps=1)

    def _restart(self, tenant: _Tenant) -> None:
        terms, log = tenant.sequence.step.terms, tenant.log
        limits = terms.max_tokens, max(0, min(terms.min_tokens, 2**62))
        seat = Seat(tenant.slot, tenant.machine.data_ptr(), log.data_ptr(), len(log), *limits)
        self._write(tenant.slot % CAPACITY, seat)

    def _write(self, number: int, seat: Seat) -> None:
        self._seats[number] = self._queue.send(seat, torch.int64)

    def _on_device(self, values: torch.Tensor | Sequence[int]) -> torch.Tensor:
        return values if isinstance(values, torch.Tensor) else self._queue.send(values, torch.int64)

    def _upload(self, tables: Tables) -> torch.Tensor:
        machines = self._machines
        if tables not in machines:
            kept = sum(machine.nbytes for machine in machines.values())
            while machines and kept + tables.nbytes > MOST_IDLE_BYTES:
                kept -= machines.popitem(last=False)[1].nbytes  # its tenants still hold it
            machines[tables] = self._queue.send(pack_tables(tables))
        machines.move_to_end(tables)
        return machines[tables]
