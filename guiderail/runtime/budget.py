"""The budget rule: which tokens a sequence may take so that it still ends within `max_tokens`."""

from __future__ import annotations

from collections.abc import Sequence

from guiderail.fsm.automaton import Automaton
from guiderail.fsm.automaton.arena import DEAD, Arena
from guiderail.fsm.automaton.leeway import leeway_of
from guiderail.fsm.automaton.masks import NO_BUDGET
from guiderail.fsm.native import entry, kernel


@kernel
def budget_of(arena: Arena, state: int, length: int, max_tokens: int) -> int:
    """The most tokens that the planned ending may take after the next token, or NO_BUDGET.

    That token and EOS take two of what is left. A host may push a sequence past its budget, as reasoning
    does, and so may a protected value. The state's leeway then still allows the first token of its plan.
    """
    if max_tokens == NO_BUDGET:
        return NO_BUDGET
    return max(max_tokens - length - 2, leeway_of(arena, state))


def is_lost(automaton: Automaton) -> bool:
    """Whether memory ran out in its tables. Any query then raises, which would fail a whole batch."""
    return automaton.lexicon.is_lost.value != 0


def count_fitting(
    automaton: Automaton, state: int, length: int, max_tokens: int, tokens: Sequence[int]
) -> int:
    """How many of these tokens the machine and the budget allow next."""
    if state == DEAD or is_lost(automaton):
        return 0
    budget = entry(budget_of)(automaton.data, state, length, max_tokens)
    for count, token in enumerate(tokens):
        state = automaton.advance(state, token)
        if state == DEAD or (budget != NO_BUDGET and automaton.tokens_to_finish(state) > budget - count):
            return count
    return len(tokens)
