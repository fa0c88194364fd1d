"""A bound on the work that one schema may cause, since combining subschemas can be exponential."""

from __future__ import annotations

from guiderail.compile.json_schema.document import Refusal
from guiderail.fsm.lexicon import Lexicon

_STEPS_PER_CHARACTER = 2  # so that size alone never exhausts the budget
_EASY_SHARE = 50  # of which one part is spent freely on exactness
_BYTES_PER_TERM = 100


class _OverBudget(Refusal):
    def can_be_skipped(self) -> bool:
        return False


class Budget:
    """A step takes about a microsecond."""

    __slots__ = ("_easy_until", "_left", "_lexicon", "_most_bytes")

    def __init__(self, lexicon: Lexicon, characters: int) -> None:
        self._lexicon = lexicon
        self._left = lexicon.limits.schema_steps + _STEPS_PER_CHARACTER * characters
        self._easy_until = self._left - self._left // _EASY_SHARE
        self._most_bytes = 0

    def is_strained(self) -> bool:
        return self._left < self._easy_until

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise _OverBudget("its subschemas combine in too many ways (Limits.schema_steps)")

    def spend_on_terms(self) -> None:
        """Comes before each product of terms. The lexicon bounds one product, and this their sum."""
        self.spend(50)
        size = self._lexicon.nbytes
        self._most_bytes = self._most_bytes or size + _BYTES_PER_TERM * self._lexicon.limits.product_terms
        if size > self._most_bytes:
            raise _OverBudget("its patterns and numbers combine into too many terms (Limits.product_terms)")
