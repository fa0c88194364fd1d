"""A regular term as an automaton over whole characters."""

from __future__ import annotations

from collections import defaultdict
from functools import cache

from guiderail.compile.char_automaton import CharAutomaton
from guiderail.compile.regex.charsets import from_ranges
from guiderail.fsm.lexicon import NOTHING, Lexicon, Term

_Run = tuple[int, int, Term]  # the first and last code point, and the term after any of them

# UTF-8's lead bytes, the payload bits of each, and how many bytes follow it.
_LEADS = (
    (range(0x80), 0x7F, 0),
    (range(0xC2, 0xE0), 0x1F, 1),
    (range(0xE0, 0xF0), 0xF, 2),
    (range(0xF0, 0xF5), 7, 3),
)


def unfold(lexicon: Lexicon, term: Term, most_states: int) -> CharAutomaton | None:
    """None if it has more states than that."""

    def runs(state: Term, leads: range, payload: int, following: int) -> list[_Run]:
        found: list[_Run] = []
        for byte in leads:
            if (after := lexicon.derive(state, bytes([byte]))) != NOTHING:
                base = (byte & payload) << 6 * following
                for low, high, end in rest(after, following):
                    joins = found and found[-1][1:] == (base + low - 1, end)
                    found.append((found.pop()[0] if joins else base + low, base + high, end))
        return found

    @cache
    def rest(state: Term, length: int) -> list[_Run]:
        return runs(state, range(0x80, 0xC0), 0x3F, length - 1) if length else [(0, 0, state)]

    states, numbers, edges = [term], {term: 0}, []
    for state in states:  # which grows meanwhile
        ranges_to = defaultdict(list)
        for lead in _LEADS:
            for low, high, after in runs(state, *lead):
                if numbers.setdefault(after, len(states)) == len(states):
                    states.append(after)
                ranges_to[numbers[after]].append((low, high))
        if len(states) > most_states:
            return None
        edges.append(tuple((from_ranges(ranges), target) for target, ranges in ranges_to.items()))
    return CharAutomaton(
        tuple(edges), tuple(numbers[state] for state in states if lexicon.is_nullable(state))
    )
