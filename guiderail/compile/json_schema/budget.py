"""A bound on the work that one schema may cause, since combining subschemas can be exponential."""

from __future__ import annotations

from guiderail.compile.json_schema.document import Refusal

# A unit is about a microsecond. The allowance grows with the text, so size alone never exhausts it.
BASE_UNITS = 1_500_000
UNITS_PER_CHARACTER = 2
_EASY_SHARE = 50  # of which one part is spent freely on exactness


class _OverBudget(Refusal):
    def can_be_skipped(self) -> bool:
        return False


class Budget:
    __slots__ = ("_easy_until", "left")

    def __init__(self, characters: int) -> None:
        self.left = BASE_UNITS + UNITS_PER_CHARACTER * characters
        self._easy_until = self.left - self.left // _EASY_SHARE

    def is_strained(self) -> bool:
        return self.left < self._easy_until

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise _OverBudget("its subschemas combine in too many ways")
