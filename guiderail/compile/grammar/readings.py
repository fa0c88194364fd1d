"""The texts of a terminal, each with what it asks of the text that follows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple, TypeVar

from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import NOTHING, Lexicon, Term
from guiderail.limits import MOST_TERMINAL_STATES

Edges = Sequence[Sequence[tuple[Term, int]]]  # as `Lexicon.automaton` takes them
_Item = TypeVar("_Item")

ALL_BYTES = 2**256 - 1
_CONTINUATION_BYTES = 2**0xC0 - 2**0x80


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


def starting_with(lexicon: Lexicon, term: Term) -> Term:
    return lexicon.concat(term, lexicon.any_bytes())


def without(lexicon: Lexicon, term: Term, lost: Term) -> Term:
    """The difference; but the very same term, whose masks are shared, if nothing is lost."""
    anything = lexicon.any_bytes()
    if lost == NOTHING or lexicon.intersect(term, lost, within=anything) == NOTHING:
        return term
    return lexicon.subtract(term, lost, within=anything)


def heads_of(lexicon: Lexicon, term: Term, most: int) -> dict[Term, list[Term]] | None:
    """The term and its derivatives, each with what follows every byte. None if there are more than `most`."""
    heads, seen, rows = [term], {term, NOTHING}, {}
    for head in heads:
        rows[head] = lexicon.derivatives(head)
        heads += set(rows[head]) - seen
        seen.update(rows[head])
        if len(heads) > most:
            return None
    return rows


def edges_of(
    lexicon: Lexicon, row: list[_Item], target_of: Callable[[_Item], int | None]
) -> list[tuple[Term, int]]:
    """One edge for each target that the 256 items of a row have."""
    labels: dict[int, int] = defaultdict(int)
    for byte, item in enumerate(row):
        if (target := target_of(item)) is not None:
            labels[target] |= 1 << byte
    # The bytes of a label either all start a character, and so a unit, or all go on with one.
    return [
        (lexicon.byte_set(label, unit=not label & _CONTINUATION_BYTES), target)
        for target, label in labels.items()
    ]


def followed_by(lexicon: Lexicon, term: Term) -> Lookahead:
    """The lookahead that demands a text of the term, which has no empty one."""
    if (rows := heads_of(lexicon, term, MOST_TERMINAL_STATES)) is None:
        raise ConstraintError(f"the text that must follow it has over {MOST_TERMINAL_STATES:,} states")
    rows = {head: row for head, row in rows.items() if not lexicon.is_nullable(head)} | {NOTHING: []}
    numbers = {head: number for number, head in enumerate(rows)}
    edges = [edges_of(lexicon, row, numbers.get) for row in rows.values()]
    return lookahead_of(lexicon, edges, numbers[NOTHING], ())
