"""Dividing a terminal's texts by what may not follow them.

A lexer goes on while a longer match is possible. So after a text, the output may not go on with anything that
would make a longer text of the same terminal, or of a *rival*, which the lexer looks for at the same point.
For `[0-9]+(\\.[0-9]+)?` there are two such classes: after `1` come neither `2` nor `.5`, and after `1.5` only
digits are banned.

A lookahead from before the terminal may also be undecided at its end, as that of `1` is after a ".". What is
left of it is then handed on.
"""

from __future__ import annotations

from collections import defaultdict

from guiderail.compile.grammar.readings import ALL_BYTES, Lookahead, Reading, edges_of, heads_of
from guiderail.compile.memo import per_lexicon
from guiderail.fsm.lexicon import EMPTY, NOTHING, Lexicon, Term
from guiderail.limits import MOST_TERMINAL_STATES

_LONGEST_CHARACTER = 4
_LONGEST_SAMPLE = 1000


def sample(lexicon: Lexicon, term: Term) -> bytes:
    """The shortest text of a term; or the empty text, if that would be very long."""
    return lexicon.shortest(term) if lexicon.least_units(term) <= _LONGEST_SAMPLE else b""


@per_lexicon
def first_bytes(lexicon: Lexicon, term: Term) -> int:
    return sum(1 << byte for byte, after in enumerate(lexicon.derivatives(term)) if after != NOTHING)


@per_lexicon
def lengthening_bytes(lexicon: Lexicon, term: Term) -> int:
    """The bytes that make one text of the term from another; all, if it has too many states to tell."""
    if (rows := heads_of(lexicon, term, MOST_TERMINAL_STATES)) is None:
        return ALL_BYTES
    ends, found = set(filter(lexicon.is_nullable, rows)), 0
    for head in ends:
        found |= sum(1 << byte for byte, after in enumerate(rows[head]) if after in ends)
    return found


@per_lexicon
def divided(
    lexicon: Lexicon,
    term: Term,
    earlier: Lookahead,
    longer: Term,
    rivals: tuple[Term, ...],
    separators: tuple[bytes, ...],
) -> tuple[tuple[Reading, ...] | None, int]:
    """The classes of a term's texts, or None if it has too many states; and the heads that were followed.

    No text may go on into one of `longer`. A rival counts only where one of the separators would stop it,
    so that it never rules out more than writing two terminals with nothing between them.
    """
    states = [(term, *earlier, longer, *rivals)]
    if not any(states[0][1:]):
        return (Reading(term),), 0
    rows: dict[Term, list[Term]] = {}
    numbers, successors = {states[0]: 0}, []
    for state in states:
        rows.update((head, lexicon.derivatives(head)) for head in state if head not in rows)
        successors.append([rows[head] for head in state])
        for after in dict.fromkeys(zip(*successors[-1], strict=True)):
            if after[0] != NOTHING and after not in numbers and not lexicon.is_nullable(after[1]):
                numbers[after] = len(states)
                states.append(after)
        if len(states) > MOST_TERMINAL_STATES:
            return None, len(successors) * len(state)
    heads = len(states) * len(states[0])
    classes: dict[Lookahead, set[int]] = defaultdict(set)
    for number, state in enumerate(states):
        if lexicon.is_nullable(state[0]):
            classes[_lookahead(lexicon, state, separators)].add(number)
    if len(classes) <= 1:
        return tuple(Reading(term, lookahead) for lookahead in classes), heads
    edges = [edges_of(lexicon, list(zip(*row, strict=True)), numbers.get) for row in successors]
    readings = (Reading(lexicon.automaton(edges, ends), lookahead) for lookahead, ends in classes.items())
    return tuple(readings), heads + len(states) * len(classes)


def _lookahead(lexicon: Lexicon, state: tuple[Term, ...], separators: tuple[bytes, ...]) -> Lookahead:
    _, banned, no_end, longer, *rivals = state
    usable = [text for text in separators if _stops(lexicon, longer, text)] if any(rivals) else []
    stopped = [rival for rival in rivals if any(_stops(lexicon, rival, text) for text in usable)]
    return Lookahead(
        _shortest_ways(lexicon, lexicon.union(banned, longer, *stopped), _LONGEST_CHARACTER), no_end
    )


def _stops(lexicon: Lexicon, head: Term, text: bytes) -> bool:
    return lexicon.derive(head, text[:1]) == NOTHING


@per_lexicon
def _shortest_ways(lexicon: Lexicon, head: Term, depth: int) -> Term:
    """The head's non-empty texts, each cut at its first match within `depth` bytes.

    Banning "1" also bans "12", so `[0-9]+` and `[0-9]{1,3}` both become `[0-9]`, and give one boundary.
    """
    if depth == 0 or head == NOTHING:
        return head
    row = lexicon.derivatives(head)
    rest_of = {
        after: EMPTY if lexicon.is_nullable(after) else _shortest_ways(lexicon, after, depth - 1)
        for after in set(row)
    }
    return lexicon.union(NOTHING, *(lexicon.concat(*edge) for edge in edges_of(lexicon, row, rest_of.get)))
