"""Builds a term again with other terms in the place of its characters."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from guiderail.fsm.lexicon.lexicon import Lexicon, Term
from guiderail.fsm.lexicon.terms import (
    CONCAT,
    DIFFERENCE,
    EMPTY,
    INTERSECTION,
    NAMED,
    REPEAT,
    UNBOUNDED,
    UNION,
    Terms,
)
from guiderail.fsm.native import entry, kernel


@kernel
def read_term(terms: Terms, term: int) -> tuple[int, int, int, int]:
    found = terms.all[term]
    return found.kind, found.left, found.right, found.most


class Substitution:
    """`replace` gives the new term for a character, and None for any other term.

    A term must be made of such characters alone. `within` is any text of the new ones (see
    `Lexicon.intersect`).
    """

    def __init__(self, lexicon: Lexicon, replace: Callable[[Term], Term | None], within: Term) -> None:
        self._lexicon, self._replace, self._within = lexicon, replace, within
        self._done: dict[Term, Term] = {}

    def of(self, term: Term) -> Term:
        if term not in self._done:
            self._done[term] = term if term <= EMPTY else self._built(term)
        return self._done[term]

    def _built(self, term: Term) -> Term:
        lexicon = self._lexicon
        if (character := self._replace(term)) is not None:
            return character
        kind, left, right, most = self._read(term)
        if kind == CONCAT:
            return lexicon.concat(*map(self.of, self._operands(term, CONCAT)))
        if kind == UNION:
            return lexicon.union(*map(self.of, self._operands(term, UNION)))
        if kind == REPEAT:
            return lexicon.repeat(self.of(left), right, None if most == UNBOUNDED else most)
        if kind == INTERSECTION:
            return lexicon.intersect(self.of(left), self.of(right), within=self._within)
        if kind == DIFFERENCE:
            return lexicon.subtract(self.of(left), self.of(right), within=self._within)
        assert kind == NAMED, "bytes that belong to no character"
        return self._automaton(term)

    def _automaton(self, start: Term) -> Term:
        """Each way out of a state is a label and then a state, or a label alone if nothing can follow."""
        states, numbers, edges = [start], {start: 0}, []
        for state in states:
            row = []
            for way in self._operands(self._read(state)[1], UNION) if state != EMPTY else ():
                kind, label, target, _ = self._read(way)
                if kind != CONCAT or self._read(target)[0] != NAMED:
                    label, target = way, EMPTY
                if numbers.setdefault(target, len(states)) == len(states):
                    states.append(target)
                row.append((self.of(label), numbers[target]))
            edges.append(row)
        accepting = {number for state, number in numbers.items() if self._lexicon.is_nullable(state)}
        return self._lexicon.automaton(edges, accepting)

    def _operands(self, term: Term, kind: int) -> list[Term]:
        """Of a CONCAT or a UNION, which is a list that may be longer than Python's stack is deep."""
        operands = []
        while (found := self._read(term))[0] == kind and self._replace(term) is None:
            operands.append(found[1])
            term = found[2]
        return [*operands, term]

    def _read(self, term: Term) -> tuple[int, int, int, int]:
        return entry(read_term)(cast(Terms, self._lexicon.data), term)
