"""Turns a user's automaton into a term."""

from __future__ import annotations

from typing import TYPE_CHECKING

from guiderail.compile.regex.encodings import Encoding
from guiderail.fsm.lexicon import Term

if TYPE_CHECKING:
    from guiderail.compile.char_automaton import CharAutomaton


def fsm_term(fsm: CharAutomaton, encoding: Encoding) -> Term:
    edges = [[(encoding.char(chars), target) for chars, target in outgoing] for outgoing in fsm.edges]
    return encoding.lexicon.automaton(edges, set(fsm.finals))
