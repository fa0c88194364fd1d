"""Machines and vocabularies as the single arrays that the resident kernels read."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from guiderail.fsm.tables.tables import Action, Return, State, Tables, Transition, columns
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime.gpu.walk import DIRECTORY_WIDTH


def pack_tables(tables: Tables) -> NDArray[np.int32]:
    arrays = [np.ascontiguousarray(array).reshape(-1).view(np.int32) for array in tables.arrays().values()]
    starts = np.cumsum([DIRECTORY_WIDTH.value, *map(len, arrays[:-1])])
    needs, heights = columns(Action, tables.actions).needs, columns(State, tables.states).height
    directory = np.array([*starts, len(tables.end_tokens), needs.max(), heights.max()], np.int32)
    return np.concatenate([directory, *arrays])


def pack_spelling(vocabulary: Vocabulary) -> NDArray[np.int32]:
    """Where each token's bytes start, counted in bytes from the start of this array; then the bytes."""
    texts = [text or b"" for text in vocabulary.tokens]
    starts = np.cumsum([4 * (len(texts) + 1), *map(len, texts)], dtype=np.int32)
    text = b"".join(texts)
    return np.concatenate((starts, np.frombuffer(text + bytes(-len(text) % 4), np.int32)))


def ended_tables(vocabulary: Vocabulary) -> Tables:
    """A machine that allows only EOS."""

    def zeros(*shape: int) -> NDArray[np.int32]:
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
