"""One machine's program, and the states, masks and endings that are found as it runs."""

from guiderail.fsm.automaton.automaton import Automaton, load_kernels, tokenize

__all__ = ["Automaton", "load_kernels", "tokenize"]
