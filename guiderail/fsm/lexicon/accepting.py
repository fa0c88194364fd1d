"""Explicit automata in which every state accepts, made in bulk.

`Lexicon.automaton` takes several calls from Python for each state, and a search for their weights. Here every
weight is 0, and one call makes thousands of states.
"""

from __future__ import annotations

from guiderail.fsm.lexicon.terms import EMPTY, Terms, add_member, concat, declare, define, take_union
from guiderail.fsm.native import Ints, kernel

STATES_PER_CALL = 4096  # a few milliseconds, for which the GIL is held

# The edges of state i are those from `starts[i]` up to `starts[i + 1]`. Its term is `states[i]`.


@kernel
def declare_states(terms: Terms, states: Ints, starts: Ints, first: int) -> None:
    for state in range(first, min(first + STATES_PER_CALL, len(states))):
        states[state] = declare(terms, 0) if starts[state + 1] > starts[state] else EMPTY


@kernel
def define_states(terms: Terms, states: Ints, starts: Ints, labels: Ints, targets: Ints, first: int) -> None:
    for state in range(first, min(first + STATES_PER_CALL, len(states))):
        for edge in range(starts[state], starts[state + 1]):
            add_member(terms, concat(terms, labels[edge], states[targets[edge]]))
        if states[state] != EMPTY:
            define(terms, states[state], take_union(terms, 0))
