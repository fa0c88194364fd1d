"""The work that writing out one grammar may take.

Terminals, boundaries and states each have a limit, but the work is their product. So it is counted too.
Results that the lexicon remembers count in full, so an old compiler refuses the same grammars as a new one.
"""

from __future__ import annotations

from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon.memo import Ledger
from guiderail.limits import MOST_LEXING_STEPS

_STEPS_PER_TERM = 5  # a product's term is quick to make, but its memory stays


class Budget:
    def __init__(self) -> None:
        self.products = Ledger()  # which counts them while the grammar is written within it
        self._steps = 0

    def spend(self, steps: int) -> None:
        """A step is about a microsecond."""
        self._steps += steps
        if self._steps + _STEPS_PER_TERM * self.products.total > MOST_LEXING_STEPS:
            raise too_many(f"{MOST_LEXING_STEPS:,} steps")


def too_many(what: str) -> ConstraintError:
    return ConstraintError(f"telling where its terminals end takes over {what}", where="grammar")
