"""Watchers: small DFAs that follow a sequence's bytes, on the host and on a device alike."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from guiderail.fsm.lexicon import Lexicon, Term

NO_TOKEN = -1


class Watcher:
    """Starts in state 0, and matches in the states from `first_match` on.

    `table[state, columns[byte]]` is the next state. `token`, which has no bytes, leads to `first_match`.
    """

    def __init__(
        self, columns: bytes, table: NDArray[np.int32], first_match: int, token: int = NO_TOKEN
    ) -> None:
        self.columns, self.table, self.first_match, self.token = columns, table, first_match, token

    def after(self, state: int, text: bytes, token: int | None = None) -> int:
        if token == self.token:
            return self.first_match
        step = self.table.item
        for column in text.translate(self.columns):
            state = step(state, column)
        return state


def prefix_watcher(text: bytes) -> tuple[Watcher, list[int]]:
    """Knuth, Morris and Pratt's automaton: its state is the longest start of `text` that was just written.

    The list gives each state's next longest. For b"abab" it is [0, 0, 0, 1, 2].
    """
    numbers = {byte: column for column, byte in enumerate(sorted(set(text)), 1)}  # UTF-8 never uses 0xFF
    table, borders = np.zeros((len(text) + 1, len(numbers) + 1), np.int32), [0]
    for length, column in enumerate(map(numbers.__getitem__, text)):
        borders.append(table.item(length, column))
        table[length, column] = length + 1
        table[length + 1] = table[borders[-1]]
    return Watcher(bytes(numbers.get(byte, 0) for byte in range(256)), table, len(text)), borders


def occurrence_watcher(text: bytes, token: int = NO_TOKEN) -> Watcher:
    """Matches for good once the text, or the special token, has been written."""
    watcher, _ = prefix_watcher(text)
    watcher.table[len(text)], watcher.token = len(text), token
    return watcher


def term_watcher(lexicon: Lexicon, term: Term) -> Watcher:
    """Matches while all that was written is a text of the term, which must not hold the empty text."""
    every_byte = [bytes([byte]) for byte in range(256)]
    states, rows = [term], {}
    for state in states:
        rows[state] = row = [lexicon.derive(state, byte) for byte in every_byte]
        states += set(row).difference(states)
    states.sort(key=lexicon.is_nullable)
    numbers = {state: number for number, state in enumerate(states)}
    table = np.array([[numbers[target] for target in rows[state]] for state in states], np.int32)
    table, columns = np.unique(table, axis=1, return_inverse=True)
    first_match = len(states) - sum(map(lexicon.is_nullable, states))
    return Watcher(bytes(columns.reshape(-1).tolist()), table, first_match)
