"""A user's `interegular.FSM` as plain data, which can be hashed, pickled and saved."""

from __future__ import annotations

from typing import Any, NamedTuple

from guiderail.compile.regex.charsets import CharSet, complement, from_ranges, from_text
from guiderail.errors import ConstraintError


class CharAutomaton(NamedTuple):
    """Reads characters, from state 0. `edges[state]` holds (characters, next state)."""

    edges: tuple[tuple[tuple[CharSet, int], ...], ...]
    finals: tuple[int, ...]


def from_interegular(fsm: Any) -> CharAutomaton:
    """States are numbered breadth first, by character: interegular's own numbers vary between processes."""
    ranges_of = _read_alphabet(fsm.alphabet)
    keys = sorted(filter(ranges_of.get, ranges_of), key=ranges_of.__getitem__)
    states, numbers, edges = [fsm.initial], {fsm.initial: 0}, []
    for state in states:  # which grows meanwhile
        targets = fsm.map.get(state, {})
        ranges_to: dict[int, CharSet] = {}
        for key in filter(targets.__contains__, keys):
            number = numbers.setdefault(targets[key], len(states))
            if number == len(states):
                states.append(targets[key])
            ranges_to[number] = ranges_to.get(number, ()) + ranges_of[key]
        edges.append(tuple((from_ranges(ranges), number) for number, ranges in ranges_to.items()))
    return CharAutomaton(tuple(edges), tuple(numbers[state] for state in states if state in fsm.finals))


def _read_alphabet(alphabet: Any) -> dict[Any, CharSet]:
    """The characters of each transition key."""
    from interegular.fsm import anything_else

    symbols = [symbol for symbol in alphabet if symbol is not anything_else]
    for symbol in symbols:
        if not isinstance(symbol, str):
            raise ConstraintError(
                f"the FSM's alphabet holds {symbol!r}, which is no character", where="regex"
            )
    # Ignoring case gives symbols such as "SS", which an FSM that reads one character at a time never sees.
    chars = [symbol for symbol in symbols if len(symbol) == 1]
    ranges_of: dict[Any, list[tuple[int, int]]] = {}
    for char in chars:
        ranges_of.setdefault(alphabet[char], []).append((ord(char), ord(char)))
    if anything_else in alphabet:
        ranges_of.setdefault(alphabet[anything_else], []).extend(complement(from_text(chars)))
    return {key: from_ranges(ranges) for key, ranges in ranges_of.items()}
