"""Drafts for the slots of one table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from guiderail.fsm.automaton.arena import PENDING
from guiderail.fsm.automaton.masks import NO_BUDGET
from guiderail.fsm.native import Owner, entry, packed
from guiderail.limits import MOST_DRAFT_SPLITS, MOST_FORCED_BYTES
from guiderail.runtime.budget import is_lost
from guiderail.runtime.drafts import guessing, learning
from guiderail.runtime.drafts.learner import Learner
from guiderail.runtime.drafts.splitting import Splitter
from guiderail.runtime.slots import NO_INDEX, Slot, SlotTable

# A token is drafted if it and those before it are at least this likely.
LEAST_CHANCE = 0.4


class Drafter(Owner[Learner]):
    """One for a table, for one thread at a time. The same calls always give the same drafts."""

    def __init__(self, table: SlotTable) -> None:
        super().__init__(Learner)
        self._table, self._splitter = table, Splitter()
        self._text = np.empty(MOST_FORCED_BYTES, np.int32)
        self._splits: dict[tuple[bytes, int], list[int]] = {}
        self._guess, self._count_allowed = entry(guessing.guess), entry(guessing.count_allowed)
        self._learn = entry(learning.learn)

    def learn(self, slots: Iterable[Slot]) -> None:
        """Learn from the tokens that these slots have committed. Call it before a slot is dropped."""
        self._learn(self.data, self._table.data, packed([slot.index for slot in slots]), NO_INDEX)

    def fork(self, slot: Slot, twin: Slot) -> None:
        """Say that a slot has just been forked. That only saves reading their common tokens twice."""
        self._learn(self.data, self._table.data, packed([slot.index]), twin.index)

    def draft(self, slot: Slot, most: int, least_chance: float = LEAST_CHANCE) -> list[int]:
        """Up to `most` likely tokens, which the slot's masks allow in that order. Never an end token."""
        tokens = self.guess(slot, most, least_chance)
        return tokens and self.allowed(slot, tokens)

    def draft_all(
        self, slots: Sequence[Slot], most: int, least_chance: float = LEAST_CHANCE
    ) -> list[list[int]]:
        self.learn(slots)
        return [self.draft(slot, most, least_chance) for slot in slots]

    def guess(self, slot: Slot, most: int, least_chance: float = LEAST_CHANCE) -> list[int]:
        """Likely tokens, which a budget may still ban."""
        most = min(most, MOST_FORCED_BYTES)
        length, likely = self._guess(self.data, self._table.data, slot.index, most, least_chance, self._text)
        if length == PENDING:

            def guess_again(_: object) -> int:
                nonlocal likely
                length, likely = self._guess(
                    self.data, self._table.data, slot.index, most, least_chance, self._text
                )
                return length

            length = slot.automaton.resolve(guess_again)
        if likely <= 0 or is_lost(slot.automaton):
            return []
        key = self._text[:length].tobytes(), likely
        if (tokens := self._splits.get(key)) is None:
            if len(self._splits) >= MOST_DRAFT_SPLITS:
                self._splits.clear()
            tokens = self._splits[key] = self._splitter.split(slot.automaton.lexicon, *key)
        return tokens[:most]

    def allowed(self, slot: Slot, tokens: list[int], max_tokens: int = NO_BUDGET) -> list[int]:
        """As many of these as the slot may take in turn, within its own `max_tokens` and this one."""
        given = self.data, self._table.data, slot.index, packed(tokens), max_tokens
        if (count := self._count_allowed(*given)) == PENDING:
            count = (
                0
                if is_lost(slot.automaton)
                else slot.automaton.resolve(lambda _: self._count_allowed(*given))
            )
        return tokens[:count]
