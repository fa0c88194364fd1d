"""Drafts for the slots of one table."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from guiderail.fsm.automaton.arena import PENDING
from guiderail.fsm.automaton.masks import NO_BUDGET
from guiderail.fsm.native import Owner, entry, packed
from guiderail.limits import MOST_FORCED_BYTES
from guiderail.runtime.budget import is_lost
from guiderail.runtime.drafts import guessing, learning, masks
from guiderail.runtime.drafts.guessing import NO_REPEATS, REPEAT_FIRST, REPEATS
from guiderail.runtime.drafts.learner import Learner
from guiderail.runtime.drafts.splitting import Splitter
from guiderail.runtime.slots import Slot, SlotTable

# A token is drafted if it and those before it are at least this likely.
LEAST_CHANCE = 0.4

_Guess = tuple[int, int, int, float]  # see `guessing.guess`


class Drafter(Owner[Learner]):
    """One for a table, for one thread at a time. The same calls always give the same drafts."""

    def __init__(self, table: SlotTable, *, may_never_draft: bool = False) -> None:
        """The kernels are loaded now, but with `may_never_draft` only those that learn."""
        super().__init__(Learner)
        self._table, self._splitter = table, Splitter()
        self._repeated, self._text = (
            np.empty(MOST_FORCED_BYTES, np.int32),
            np.empty(MOST_FORCED_BYTES, np.int32),
        )
        self._learn = entry(learning.learn)
        if not may_never_draft:
            for needed in guessing.guess, masks.count_allowed:
                entry(needed)

    def learn(self, slots: Iterable[Slot]) -> None:
        """Learn from the tokens that these slots have committed. Call it before a slot is dropped."""
        self._learn(self.data, self._table.data, packed([slot.index for slot in slots]))

    def draft(
        self, slot: Slot, most: int, least_chance: float = LEAST_CHANCE, repeats: bool = True
    ) -> list[int]:
        """Up to `most` likely tokens, which the slot's masks allow in that order. Never an end token.

        With `repeats`, they may also be free text that the slot itself has written before.
        """
        tokens = self.guess(slot, most, least_chance, repeats)
        return tokens and self.allowed(slot, tokens)

    def guess(self, slot: Slot, most: int, least_chance: float, repeats: bool) -> list[int]:
        """Likely tokens, which a budget may still ban. Repeated tokens and guessed texts take turns."""
        tokens: list[int] = []
        guess, table, repeated, text = entry(guessing.guess), self._table.data, self._repeated, self._text
        most, chance, mode, drafts = (
            min(most, MOST_FORCED_BYTES),
            1.0,
            REPEATS if repeats else NO_REPEATS,
            b"",
        )
        while len(tokens) < most:
            given = self.data, table, slot.index, drafts, most, mode, chance, least_chance, repeated, text
            length, likely, count, chance = guess(*given)
            if length == PENDING:
                length, likely, count, chance = _after_expanding(slot, partial(guess, *given))
            if count:
                tokens += repeated[:count].tolist()
            if likely <= 0 or is_lost(slot.automaton):
                break
            tokens += self._splitter.split(slot.automaton.lexicon, text[:length].tobytes(), likely)
            if not repeats:
                break
            mode, drafts = REPEAT_FIRST, packed(tokens)
        return tokens[:most]

    def allowed(self, slot: Slot, tokens: list[int], max_tokens: int = NO_BUDGET) -> list[int]:
        """As many of these as the slot may take in turn, within its own `max_tokens` and this one."""
        given = self.data, self._table.data, slot.index, packed(tokens), max_tokens
        if (count := entry(masks.count_allowed)(*given)) == PENDING:
            count = slot.automaton.resolve(lambda _: entry(masks.count_allowed)(*given))
        return tokens[:count]


def _after_expanding(slot: Slot, guess: Callable[[], _Guess]) -> _Guess:
    found: _Guess = PENDING, 0, 0, 0.0

    def guess_again(_: object) -> int:
        nonlocal found
        found = guess()
        return found[0]

    slot.automaton.resolve(guess_again)
    return found
