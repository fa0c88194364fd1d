"""The shortest way to end a lexeme other than as one of its excluded words.

The search goes depth first along the words. Once a text has left them all, the head's own shortest text
completes it. Every result is remembered, so after a word is added only the path of that word is searched.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena, Probe
from guiderail.fsm.automaton.costs import INFINITE_COST, plus
from guiderail.fsm.automaton.excluded import has_ended, step_words
from guiderail.fsm.automaton.program import NO_WORDS
from guiderail.fsm.lexicon.derivatives import shortest_byte, step
from guiderail.fsm.lexicon.terms import NOTHING, UNBOUNDED, Terms, is_nullable, least_bytes, least_units
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, Pair, find, put

_SHORTEST_FIRST = -1  # in place of an index into `Terms.preference`: the head's own shortest byte


@inline
def units_after(terms: Terms, head: int, units_left: int) -> int:
    """The units that are left once a head has taken a byte, after `need_derivatives`."""
    return units_left if units_left == UNBOUNDED else units_left - terms.all[head].begins_unit


@inline
def _known_ending(arena: Arena, head: int, units_left: int, excluded: int) -> Pair:
    """The length is MISSING if it takes a search."""
    terms = arena.shared.terms
    if head == NOTHING or least_units(terms, head) > units_left:
        return Pair(INFINITE_COST, MISSING)
    if excluded == NO_WORDS or (is_nullable(terms, head) and not has_ended(arena.words, excluded)):
        return Pair(least_bytes(terms, head), MISSING)
    index = find(arena.ending_ids, head, units_left, excluded, 0)
    return Pair(MISSING, MISSING) if index == MISSING else arena.endings[index]


@kernel
def _try_bytes(arena: Arena, probe: Probe) -> None:
    """Finish a probe, or put it back on the stack under one whose result it needs."""
    terms, (head, units_left, excluded, first_index, best, best_byte) = arena.shared.terms, probe
    least = least_bytes(terms, head)
    for index in range(max(first_index, _SHORTEST_FIRST if least > 0 else 0), 256):
        if best <= max(least, 1):
            break
        byte = shortest_byte(terms, head) if index == _SHORTEST_FIRST else terms.preference[index]
        after = step(terms, head, byte)
        if after == NOTHING or 1 + least_bytes(terms, after) >= best:
            continue
        left, rest = units_after(terms, head, units_left), step_words(arena.words, excluded, byte)
        if rest == excluded and 0 < least <= least_bytes(terms, after):
            continue  # whitespace that nothing asks for, which could go on for ever
        length, _ = _known_ending(arena, after, left, rest)
        if length == MISSING:
            arena.probes.append(Probe(head, units_left, excluded, index, best, best_byte))
            arena.probes.append(Probe(after, left, rest, _SHORTEST_FIRST, INFINITE_COST, MISSING))
            return
        if plus(1, length) < best:
            best, best_byte = plus(1, length), byte
    arena.endings.append(Pair(best, best_byte))
    put(arena.ending_ids, head, units_left, excluded, 0, len(arena.endings) - 1)


@kernel
def shortest_ending(arena: Arena, head: int, units_left: int, excluded: int) -> Pair:
    """The length of a short text that ends the lexeme, or INFINITE_COST; and its first byte.

    That byte is MISSING if the head's own shortest text will do. After it the length is one less, so
    following these bytes always ends the lexeme.
    """
    known = _known_ending(arena, head, units_left, excluded)
    if known.first != MISSING:
        return known
    arena.probes.append(Probe(head, units_left, excluded, _SHORTEST_FIRST, INFINITE_COST, MISSING))
    while len(arena.probes) > 0:
        _try_bytes(arena, arena.probes.pop())
        arena.shared.work.steps += 16
    return _known_ending(arena, head, units_left, excluded)
