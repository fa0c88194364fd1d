"""A bound on the work that one schema may cause, since combining subschemas can be exponential."""

from __future__ import annotations

from guiderail.compile.json_schema.document import SchemaError
from guiderail.fsm.lexicon import Lexicon
from guiderail.fsm.lexicon.memo import Ledger
from guiderail.limits import EXACT_STEPS_DIVISOR, SCHEMA_STEPS_PER_CHARACTER


class _OverBudget(SchemaError):
    def can_be_skipped(self) -> bool:
        return False


class Budget:
    """A step takes about a microsecond."""

    __slots__ = ("_left", "_most_terms", "_strained_below", "products")

    def __init__(self, lexicon: Lexicon, characters: int) -> None:
        self.products = Ledger()  # which counts them while the schema is written within it
        self._left = lexicon.limits.schema_steps + SCHEMA_STEPS_PER_CHARACTER * characters
        self._strained_below = self._left - self._left // EXACT_STEPS_DIVISOR
        self._most_terms = lexicon.limits.product_terms

    def is_strained(self) -> bool:
        """Whether the schema has cost so much that unions are pruned harder, with a warning."""
        return self._left < self._strained_below

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise _OverBudget("its subschemas combine in too many ways (Limits.schema_steps)")

    def spend_on_terms(self) -> None:
        """Call before intersecting or subtracting terms. The lexicon bounds each result; this bounds all."""
        self.spend(50)
        self.check_products()

    def check_products(self) -> None:
        if self.products.total > self._most_terms:
            raise _OverBudget("its patterns and numbers combine into too many terms (Limits.product_terms)")
