"""A request's beams, followed from the lists of tokens that TensorRT-LLM shows a logits processor.

Those lists hold the prompt and the whole output, and beams trade places between steps. Comparing them would
cost more with every token. But n different beams can be told apart by their tokens at fewer than n *places*.
So a list's parent is found by looking at those places, and only its new tokens are read.
"""

from __future__ import annotations

import threading
import weakref
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import torch

from guiderail.compile.machine import DEAD, Machine, State, compiled_of
from guiderail.errors import GuiderailError
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime import Runtime

Rows = Sequence[Sequence[int]]
_Key = tuple[int | None, ...]  # a row's tokens at the places; None where it has ended before


class SharedRuntime:
    """The one runtime of a worker's processors, and so one pool of device memory."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        self.runtime = Runtime(vocabulary, device, resident="background")
        self._lock = threading.Lock()
        self._released: deque[int] = deque()

    @contextmanager
    def turn(self) -> Iterator[Runtime]:
        try:
            with self._lock:
                yield self.runtime
        finally:
            self.release(())

    def release(self, slots: Iterable[int]) -> None:
        """The garbage collector may call this in the middle of a turn. The slots then wait for its end."""
        self._released.extend(slots)
        if self.runtime.device.type == "cuda" and self._released and torch.cuda.is_current_stream_capturing():
            return
        while self._released and self._lock.acquire(blocking=False):
            try:
                while self._released:
                    self.runtime.remove(self._released.popleft())
            finally:
                self._lock.release()


_in_use: weakref.WeakValueDictionary[tuple[Vocabulary, torch.device], SharedRuntime]
_in_use = weakref.WeakValueDictionary()


@lru_cache(maxsize=4)
def shared_runtime(vocabulary: Vocabulary, device: torch.device) -> SharedRuntime:
    """The cache keeps a runtime between requests. One that it has dropped must still be found for as long as
    any `Beams` hold it, since in a new runtime their slots' numbers would be other requests'."""
    key = vocabulary, device
    return _in_use.get(key) or _in_use.setdefault(key, SharedRuntime(*key))


class _Beam(NamedTuple):
    slot: int
    state: State  # the slot's again, since a resident slot could be asked only by waiting for the device
    has_ended: bool = False


class Beams:
    """Use it during a turn of its runtime. Its slots are removed when it goes."""

    def __init__(self, shared: SharedRuntime, machine: Machine, slot: int, prompt_length: int) -> None:
        self.length = prompt_length
        self._runtime, self._machine = shared.runtime, machine
        self._ends = {*machine.vocabulary.eos_token_ids, *compiled_of(machine).spec.stop_token_ids}
        self._places: list[int] = []
        self._beams: dict[_Key, _Beam] = {(): _Beam(slot, machine.start)}
        self._slots = {slot}
        weakref.finalize(self, shared.release, self._slots).atexit = False

    def follow(self, rows: Rows, has_dead_beams: bool) -> list[int]:
        """The slot of each row. Every row must go on from one of the last call.

        Where too few tokens are allowed, a search fills its beams with banned ones, whose score is -inf.
        With `has_dead_beams` those get a slot that allows only EOS. Otherwise a banned token is an error.
        """
        steps = [(_key(row, self._places), tuple(row[self.length :])) for row in rows]
        if not self._beams.keys() >= {parent for parent, _ in steps}:
            raise GuiderailError("TensorRT-LLM showed a beam that goes on from none of the last step's")
        beams = {step: self._after(self._beams[step[0]], step[1]) for step in steps}
        lost = [beam.state is DEAD for beam in beams.values()]
        if all(lost) or (any(lost) and not has_dead_beams):
            raise GuiderailError(
                "TensorRT-LLM sampled a token without calling the logits processor, or a later processor "
                "overruled it, and the constraint does not allow that token"
            )
        children = Counter(parent for parent, _ in beams)
        for parent in self._beams.keys() - children.keys():
            self._slots.remove(self._beams[parent].slot)
            self._runtime.remove(self._beams[parent].slot)
        for (parent, tokens), beam in beams.items():
            children[parent] -= 1
            if children[parent]:  # the last child takes over the slot
                self._slots.add(slot := self._runtime.fork(beam.slot))
                beams[parent, tokens] = beam = beam._replace(slot=slot)
            if tokens and not self._beams[parent].has_ended:
                tokens = tuple(
                    min(self._ends) if beam.state is DEAD else token for token in self._cut(tokens)
                )
                self._runtime.advance([beam.slot] * len(tokens), tokens)

        length = max(map(len, rows))
        if len(beams) > 1 or self._places:
            self._places = _telling_places(rows, [*self._places, *range(self.length, length)])
        self.length = length
        self._beams = {_key(row, self._places): beams[step] for row, step in zip(rows, steps, strict=True)}
        return [beams[step].slot for step in steps]

    def _cut(self, tokens: tuple[int, ...]) -> tuple[int, ...]:
        """Without the padding that follows an end token."""
        return tokens[: next((i + 1 for i, token in enumerate(tokens) if token in self._ends), None)]

    def _after(self, beam: _Beam, tokens: tuple[int, ...]) -> _Beam:
        if beam.has_ended or not (tokens := self._cut(tokens)):
            return beam
        state = beam.state
        for token in tokens:
            state = (
                self._machine.advance(state, token) if 0 <= token < self._machine.vocabulary.size else DEAD
            )
        return _Beam(beam.slot, state, state is DEAD or tokens[-1] in self._ends)


def _key(row: Sequence[int], places: Sequence[int]) -> _Key:
    return tuple([row[place] if place < len(row) else None for place in places])


def _telling_places(rows: Rows, candidates: Iterable[int]) -> list[int]:
    """Those that each tell apart some rows that the ones before it do not."""
    places: list[int] = []
    kinds = 1
    for place in candidates:
        if (more := len({_key(row, [*places, place]) for row in rows})) > kinds:
            places, kinds = [*places, place], more
    return places
