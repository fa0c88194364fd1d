"""Drafts for a sequence whose processors have hooks."""

from __future__ import annotations

from collections.abc import Sequence

from guiderail.compile.processors.hooks import Tokens
from guiderail.runtime.drafts.drafter import Drafter
from guiderail.runtime.slots import Slot
from guiderail.runtime.turns import Turn


class _NoScores:
    """For a row that the model has not computed yet: all logits are 0, and only bans are kept."""

    def __init__(self) -> None:
        self.banned: list[Tokens] = []

    def boost(self, tokens: Tokens, weight: float) -> None:
        pass

    def ban(self, tokens: Tokens) -> None:
        self.banned.append(tokens)

    def at(self, tokens: Sequence[int]) -> list[float]:
        return [0.0] * len(tokens)

    def best(self, tokens: Tokens | None = None) -> float:
        return 0.0

    def top_probability(self) -> float:
        return 0.0

    def prefers_to_end(self) -> bool:
        return False


def draft_with_hooks(
    drafter: Drafter, slot: Slot, last: Turn, most: int, least_chance: float, repeats: bool
) -> list[int]:
    """Run the hooks over copies of the last turn, as `apply` would. A phrase takes the place of the guess.

    Guards need the logits, so a phrase that one of them begins still rejects the drafts from there on.
    """
    guessed = drafter.guess(slot, most, least_chance, repeats)
    tokens: list[int] = []
    while len(tokens) < most:
        turn, scores = last.copy(), _NoScores()
        turn.run_hooks(scores)
        if tokens and turn.max_tokens < last.max_tokens:  # one budget must hold for all the drafts
            break
        wanted = list(turn.phrase[:1] or guessed[:1])
        if not wanted or any(wanted[0] in banned.ids for banned in scores.banned):
            break
        guessed = guessed[1:] if guessed[:1] == wanted else []
        tokens += wanted
        last = turn.after(wanted[0], last)
    return tokens and drafter.allowed(slot, tokens, last.max_tokens)
