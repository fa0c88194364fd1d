"""Machines, processors and vocabularies as the arrays of cells that `layout.py` describes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from numpy.typing import ArrayLike, NDArray

from guiderail.compile.processors.tabled import NO_WATCHER, Memory, Tabled
from guiderail.compile.processors.watchers import Watcher
from guiderail.fsm.tables.tables import Action, Return, State, Tables, Transition, columns
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime.backends.triton import layout as at

Cells = NDArray[np.int32]


def pack_tables(tables: Tables, passes_special: bool = False) -> Cells:
    arrays = [np.ascontiguousarray(array).reshape(-1).view(np.int32) for array in tables.arrays().values()]
    starts = np.cumsum([at.MACHINE_WIDTH, *map(len, arrays[:-1])])
    needs, heights = columns(Action, tables.actions).needs, columns(State, tables.states).height
    start = at.Machine._make([*starts, len(tables.end_tokens), needs.max(), heights.max(), passes_special])
    return np.concatenate([np.array(start, np.int32), *arrays])


def ended_tables(vocabulary: Vocabulary) -> Tables:
    """A machine that allows only EOS."""

    def zeros(*shape: int) -> Cells:
        return np.zeros(shape, np.int32)

    return Tables(
        states=zeros(2, len(State._fields)),
        splits=np.zeros((1, 256), np.uint8),
        edges=zeros(0, len(Transition._fields)),
        actions=zeros(1, len(Action._fields)),
        returns=zeros(1, len(Return._fields)),
        parts=zeros(0),
        list_starts=zeros(2),
        tokens=zeros(0),
        rows=zeros(0, (vocabulary.size + 31) // 32),
        end_tokens=np.array(vocabulary.eos_token_ids, np.int32),
    )


def pack_spelling(vocabulary: Vocabulary) -> Cells:
    """Where each token's bytes start, counted in bytes from the start of this array, and their end; then
    the tokens of each tile, longest first; then the bytes."""
    texts = [text or b"" for text in vocabulary.tokens]
    lengths = np.fromiter(map(len, texts), np.int32)
    starts = np.cumsum([4 * (2 * len(texts) + 1), *lengths.tolist()])
    by_length = np.lexsort((-lengths, np.arange(len(texts)) // at.TILE))
    return np.concatenate((starts, by_length, _bytes_as_cells(b"".join(texts))), dtype=np.int32)


def pack_watcher(watcher: Watcher) -> Cells:
    start = at.Watcher(watcher.first_match, watcher.token, watcher.table.shape[1])
    return np.concatenate((start, list(watcher.columns), watcher.table.reshape(-1)), dtype=np.int32)


class PackedSteering:
    """One sequence's hooks. Watchers and guards are numbered through all of them, in order."""

    def __init__(
        self,
        all_hooks: Sequence[Tabled],
        memories: Sequence[Memory],
        addresses: list[int],
        vocabulary: Vocabulary,
    ) -> None:
        self._parts: list[Cells] = []
        self._size = at.STEERING[-1] + 1
        self.phrases: list[tuple[tuple[int, ...], int]] = []  # of each guard: its tokens, and where they end
        boosts, guards, first_words, first_watcher = [], [], 0, 0
        for hooks, memory in zip(all_hooks, memories, strict=True):
            boosts += self._boosts(memory, first_watcher)
            if memory.first_words is not None:
                labels, words = list(memory.first_words.words), memory.first_words.words.values()
                rounds = list(zip_longest(*words, fillvalue=-1))
                weight, listed = _float_cells(memory.first_words.weight), self._add([labels, *rounds])
                first_words = self._add(at.FirstWords(*weight, listed, len(labels), len(rounds)))
            if hooks.phrase:
                guards.append(self._guard(hooks.phrase, first_watcher, vocabulary))
            first_watcher += len(hooks.watchers)
        boosts_start, guards_start = self._add(boosts), self._add(guards)
        armed = sum(guard.watcher for guard in guards)
        start = at.Steering(
            boosts_start, guards_start, first_words, guards_start, len(guards), armed, first_watcher
        )
        watchers = np.array(addresses + [0] * (at.WATCHERS - len(addresses)), np.int64).view(np.int32)
        self.cells: Cells = np.concatenate((watchers, start, *self._parts), dtype=np.int32)

    def _add(self, values: ArrayLike) -> int:
        self._parts.append(np.asarray(values, np.int32).reshape(-1))
        self._size += len(self._parts[-1])
        return self._size - len(self._parts[-1])

    def _boosts(self, memory: Memory, first_watcher: int) -> list[at.Boost]:
        def bit(watcher: int) -> int:
            return 0 if watcher == NO_WATCHER else 1 << first_watcher + watcher

        return [
            at.Boost(
                *_float_cells(boost.weight),
                *_float_cells(boost.power),
                tokens=self._add(boost.tokens),
                size=len(boost.tokens),
                keys=0 if boost.keys is None else self._add(boost.keys),
                keyed_by=NO_WATCHER if boost.keyed_by == NO_WATCHER else first_watcher + boost.keyed_by,
                when=bit(boost.when),
                unless=bit(boost.unless),
            )
            for boost in memory.boosts
        ]

    def _guard(self, phrase: tuple[int, ...], watcher: int, vocabulary: Vocabulary) -> at.Guard:
        text, tokens = self._add(_bytes_as_cells(vocabulary.decode(phrase))), self._add(phrase)
        self.phrases.append((phrase, tokens + len(phrase)))
        bounds = np.cumsum([4 * text, *(len(vocabulary.tokens[token] or b"") for token in phrase)])
        return at.Guard(1 << watcher, tokens, len(phrase), self._add(bounds))


def _bytes_as_cells(data: bytes) -> Cells:
    return np.frombuffer(data + bytes(-len(data) % 4), np.int32)


def _float_cells(value: float) -> tuple[int, int]:
    low, high = np.array([value], np.float64).view(np.int32).tolist()
    return low, high
