"""The texts of a terminal, each with what it asks of the text that follows."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from guiderail.fsm.lexicon import NOTHING, Lexicon, Term

Edges = Sequence[Sequence[tuple[Term, int]]]  # as `Lexicon.automaton` takes them


class Lookahead(NamedTuple):
    """After `/a(?!b)/`, "b" is banned. After `/a(?=b)/` all else is, and `no_end` is the empty text."""

    banned: Term = NOTHING  # the rest of the output may not start with one of these, and none is empty
    no_end: Term = NOTHING  # nor may it be one of these

    def both(self, other: Lookahead, lexicon: Lexicon) -> Lookahead:
        return Lookahead(lexicon.union(self.banned, other.banned), lexicon.union(self.no_end, other.no_end))


FREE = Lookahead()


class Reading(NamedTuple):
    term: Term
    lookahead: Lookahead = FREE


class Language(NamedTuple):
    term: Term  # the union of the readings
    readings: tuple[Reading, ...]

    @classmethod
    def of(cls, term: Term) -> Language:
        return cls(term, (Reading(term),))


def lookahead_of(lexicon: Lexicon, edges: Edges, failed: int, may_end: Container[int]) -> Lookahead:
    """From an automaton that reads the text that follows. A byte without an edge settles it as fine."""
    unfinished = {state for state in range(len(edges)) if state != failed and state not in may_end}
    return Lookahead(lexicon.automaton(edges, {failed}), lexicon.automaton(edges, unfinished))


def bytes_term(lexicon: Lexicon, members: int) -> Term:
    """One of these bytes, which either all start a character or all go on with one."""
    return lexicon.byte_set(members, unit=members >> 0x80 & (2**64 - 1) == 0)


def starting_with(lexicon: Lexicon, term: Term) -> Term:
    return lexicon.concat(term, lexicon.any_bytes())


def without(lexicon: Lexicon, term: Term, lost: Term) -> Term:
    """The difference; but the very same term, whose masks are shared, if nothing is lost."""
    anything = lexicon.any_bytes()
    if lost == NOTHING or lexicon.intersect(term, lost, within=anything) == NOTHING:
        return term
    return lexicon.subtract(term, lost, within=anything)


def followed_by(lexicon: Lexicon, term: Term) -> Lookahead:
    """The lookahead that demands a text of the term, which has no empty one."""
    heads, numbers = [term, NOTHING], {term: 0, NOTHING: 1}
    edges = []
    for head in heads:
        targets: dict[int, int] = {}
        for byte, after in enumerate(lexicon.derivatives(head) if head != NOTHING else ()):
            if not lexicon.is_nullable(after):
                number = numbers.setdefault(after, len(heads))
                heads += [after] * (number == len(heads))
                targets[number] = targets.get(number, 0) | 1 << byte
        edges.append([(lexicon.byte_set(members), number) for number, members in targets.items()])
    return lookahead_of(lexicon, edges, 1, ())
