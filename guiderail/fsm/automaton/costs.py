"""Arithmetic on what it takes to finish: a *cost* in tokens, or a *distance* in bytes."""

from guiderail.fsm.lexicon.terms import SATURATED
from guiderail.fsm.native import inline

INFINITE_COST = 2**30 + 2**29  # of what cannot finish; above every finite one, since those saturate

SHUNNED_COST = 2  # added to the length and the cost of a shunned terminal, until it has taken a byte


@inline
def plus(first: int, second: int) -> int:
    return INFINITE_COST if max(first, second) == INFINITE_COST else min(first + second, SATURATED)


@inline
def times(count: int, cost: int) -> int:
    return 0 if count <= 0 else INFINITE_COST if cost == INFINITE_COST else min(count * cost, SATURATED)
