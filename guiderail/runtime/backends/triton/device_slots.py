"""A resident sequence's memory on the device, and its translation to and from the host's `Sequence`."""

from __future__ import annotations

import copy
from functools import partial
from typing import cast

import torch

from guiderail.compile.processors.tabled import Tabled
from guiderail.errors import GuiderailError
from guiderail.fsm.tables.tables import Tables
from guiderail.limits import LONGEST_LOG, MOST_RESIDENT_DEPTH, SHORTEST_LOG
from guiderail.runtime.backends.triton import layout as at
from guiderail.runtime.backends.triton.packing import PackedSteering, pack_tables, pack_watcher
from guiderail.runtime.backends.triton.pool import Pool
from guiderail.runtime.sequence import Cut, Decision, Sequence


class DeviceSlot:
    """Keeps alive the arrays that a directory's entry points to. Use it during a turn of the pool's queue."""

    def __init__(self, pool: Pool, sequence: Sequence, tables: Tables, no_steering: torch.Tensor) -> None:
        self._queue, self.sequence = pool.queue, sequence
        self.machine = pool.upload(
            tables, partial(pack_tables, tables, sequence.slot.automaton.passes_special)
        )
        self._hooks = cast(tuple[Tabled, ...], sequence.compiled.hooks)
        watchers = [watcher for hooks in self._hooks for watcher in hooks.watchers]
        self._watchers = [pool.upload(watcher, partial(pack_watcher, watcher)) for watcher in watchers]
        self.steering, self._phrases = no_steering, []
        if sequence.turn is not None:
            addresses = [watcher.data_ptr() for watcher in self._watchers]
            packed = PackedSteering(self._hooks, sequence.turn.memories, addresses, pool.vocabulary)
            self.steering, self._phrases = pool.queue.send(packed.cells), packed.phrases
        max_tokens = sequence.slot.progress().max_tokens
        self._log_size = max_tokens if SHORTEST_LOG < max_tokens <= LONGEST_LOG else SHORTEST_LOG
        self.cells = pool.queue.empty(at.STACK + MOST_RESIDENT_DEPTH + self._log_size)
        self._length_read = 0  # the sequence's cuts and hooks have followed the device this far
        self.epoch = 0  # see `Residents`

    def fork(self) -> DeviceSlot:
        twin = copy.copy(self)
        twin.sequence, twin.cells = self.sequence.fork(), self._queue.empty(len(self.cells)).copy_(self.cells)
        return twin

    def release(self) -> None:
        self._queue.release(self.cells, self.machine, self.steering, *self._watchers)

    def write(self) -> None:
        """Write all but the position in the machine, which is the start until the tokens are replayed."""
        sequence, turn = self.sequence, self.sequence.turn
        _, length, max_tokens, min_tokens, _ = sequence.slot.progress()
        fields = at.Slot(max_tokens, min_tokens, MOST_RESIDENT_DEPTH, self._log_size, length)
        decided, cut = sequence.decisions[0] if sequence.decisions else (None, None)
        fields = fields._replace(decision=at.CUT if cut is not None and cut.has_banned else 0)
        states, matches = [], []
        if turn is not None:
            for hooks, memory in zip(self._hooks, turn.memories, strict=True):
                states += memory.states
                matches += [hooks.matches(memory, watcher) for watcher in range(len(memory.states))]
            fields = fields._replace(token=turn.token, matched=sum(bit << i for i, bit in enumerate(matches)))
            if turn.phrase:
                end = next(end for tokens, end in self._phrases if tokens[-len(turn.phrase) :] == turn.phrase)
                fields = fields._replace(phrase=end - len(turn.phrase), phrase_end=end)
            elif decided is not None and decided.phrase:
                guard = [tokens for tokens, _ in self._phrases].index(decided.phrase)
                fields = fields._replace(decision=(guard + 1) * at.FIRED)
        self._queue.write(self.cells[: at.STACK], [*fields, *states, *[0] * (at.WATCHERS - len(states))])
        self._length_read = length

    def read_fields(self) -> at.Slot:
        """This waits for the device."""
        return at.Slot._make(self.cells[: at.WATCHER_STATES].tolist())

    def read(self) -> None:
        """Bring the sequence up to date from the log, with the last `apply`'s decision. This waits too."""
        sequence, fields, log = self.sequence, self.read_fields(), self.cells[-self._log_size :]
        count, first = fields.length - self._length_read, self._length_read % len(log)
        if count > len(log):
            raise GuiderailError(
                f"the slot took {count} tokens in a graph, and only {len(log)} are on record; "
                f"give a max_tokens of up to {LONGEST_LOG} that covers them"
            )
        pieces = log[first : first + count], log[: max(first + count - len(log), 0)]
        entries = [
            divmod(item, 1 << at.DECISION_SHIFT) for piece in pieces if len(piece) for item in piece.tolist()
        ]
        unseen = [token for _, token in entries[sequence.slot.progress().length - self._length_read :]]
        sequence.slot.table.advance([sequence.slot.index] * len(unseen), unseen)
        for decision, token in entries:
            self._decide(decision)
            sequence.commit(token)
            self._length_read += 1
        self._decide(fields.decision)

    def _decide(self, decision: int) -> None:
        sequence = self.sequence
        sequence.decisions, sequence.drafts = [], ()
        if decision == at.CUT:
            sequence.decisions = [Decision(cut=Cut(self._length_read, True))]
        elif decision and sequence.turn is not None:
            turn = sequence.turn.copy()
            turn.phrase = self._phrases[decision // at.FIRED - 1][0]
            sequence.decisions = [Decision(turn)]
