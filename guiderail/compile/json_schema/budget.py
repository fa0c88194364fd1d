"""A bound on the work that one schema may cause, since combining subschemas can be exponential."""

from __future__ import annotations

from guiderail.compile.json_schema.document import Refusal

# A unit is about a microsecond. The allowance grows with the text, so size alone never exhausts it.
BASE_UNITS = 1_500_000
UNITS_PER_CHARACTER = 2


class OverBudget(Refusal):
    """No single keyword is to blame, so skipping one is no cure."""


class Budget:
    __slots__ = ("left",)

    def __init__(self, characters: int) -> None:
        self.left = BASE_UNITS + UNITS_PER_CHARACTER * characters

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise OverBudget("its subschemas combine in too many ways")
