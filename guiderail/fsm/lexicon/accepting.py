"""Explicit automata in which every state accepts, made in bulk.

`Lexicon.automaton` takes several calls from Python for each state, and a search for their weights. Here every
weight is 0, and one call makes thousands of states.
"""

from __future__ import annotations

from guiderail.fsm.lexicon.terms import (
    CONCAT,
    EMPTY,
    Terms,
    add_member,
    concat,
    declare,
    define,
    operands,
    take_union,
)
from guiderail.fsm.native import Ints, kernel
from guiderail.fsm.native.tables import sort_unique

STATES_PER_CALL = 4096  # a few milliseconds, for which the GIL is held

# The edges of state i are those from `starts[i]` up to `starts[i + 1]`. Its term is `states[i]`.


@kernel
def declare_states(terms: Terms, states: Ints, starts: Ints, first: int) -> None:
    for state in range(first, min(first + STATES_PER_CALL, len(states))):
        states[state] = declare(terms, 0) if starts[state + 1] > starts[state] else EMPTY


@kernel
def _factored_union(terms: Terms) -> int:
    """The union of the ways in `terms.keyed`, each a first factor and its rest: `ab|ac|d` as `a(b|c)|d`.

    A state may have an edge for each of thousands of words. Every head that holds it would list them all
    to find its derivatives. Factored, it lists only their first bytes.
    """
    ways, i = terms.keyed, 0
    sort_unique(ways, 0)
    while i < len(ways):
        factor, start = ways[i] >> 32, len(terms.members)
        while i < len(ways) and ways[i] >> 32 == factor:
            add_member(terms, ways[i] & 0xFFFFFFFF)
            i += 1
        add_member(terms, concat(terms, factor, take_union(terms, start)))
    return take_union(terms, 0)


@kernel
def define_states(terms: Terms, states: Ints, starts: Ints, labels: Ints, targets: Ints, first: int) -> None:
    for state in range(first, min(first + STATES_PER_CALL, len(states))):
        terms.keyed.clear()
        for edge in range(starts[state], starts[state + 1]):
            factor, rest = operands(terms, labels[edge], CONCAT)
            terms.keyed.append(factor << 32 | concat(terms, rest, states[targets[edge]]))
        if states[state] != EMPTY:
            define(terms, states[state], _factored_union(terms))
