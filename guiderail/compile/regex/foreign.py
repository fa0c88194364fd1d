"""Turns a user's `interegular.FSM` into a term."""

from __future__ import annotations

from typing import Any

from guiderail.compile.regex.charsets import CharSet, complement, from_ranges, from_text
from guiderail.compile.regex.encodings import Encoding
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Term


def fsm_term(fsm: Any, encoding: Encoding) -> Term:
    from interegular.fsm import FSM, anything_else

    if not isinstance(fsm, FSM):
        raise ConstraintError(f"regex: expected a string or an interegular.FSM, not {type(fsm).__name__}")
    symbols = [symbol for symbol in fsm.alphabet if symbol is not anything_else]
    for symbol in symbols:
        if not isinstance(symbol, str):
            raise ConstraintError(f"regex: the FSM's alphabet holds {symbol!r}, which is no character")
    # Ignoring case gives symbols such as "SS", which an FSM that reads one character at a time never sees.
    chars = [symbol for symbol in symbols if len(symbol) == 1]
    ranges_of: dict[int, list[tuple[int, int]]] = {}
    for char in chars:
        ranges_of.setdefault(fsm.alphabet[char], []).append((ord(char), ord(char)))
    if anything_else in fsm.alphabet:
        ranges_of.setdefault(fsm.alphabet[anything_else], []).extend(complement(from_text(chars)))

    states, numbers, edges = [fsm.initial], {fsm.initial: 0}, []
    for state in states:  # which grows meanwhile
        ranges_to: dict[int, CharSet] = {}
        for key, target in fsm.map.get(state, {}).items():
            if target not in numbers:
                numbers[target] = len(states)
                states.append(target)
            number = numbers[target]
            ranges_to[number] = (*ranges_to.get(number, ()), *ranges_of.get(key, ()))
        edges.append([(encoding.char(from_ranges(ranges)), to) for to, ranges in ranges_to.items()])
    return encoding.lexicon.automaton(edges, {numbers[state] for state in fsm.finals if state in numbers})
