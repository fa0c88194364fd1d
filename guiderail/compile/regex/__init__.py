"""Regular expressions, in Python's syntax and in ECMA-262's, as terms."""

from guiderail.compile.regex.terms import AutomatonFields, char_term, regex_term, regex_terms
from guiderail.fsm.automaton.program import FAIL, Node, Program

__all__ = ["char_term", "lower_regex", "regex_term"]


def lower_regex(pattern: str | AutomatonFields, program: Program, then: Node, *, flags: str = "") -> Node:
    """Add to `program` the texts that a pattern matches whole, followed by `then`."""
    node = FAIL
    for term, most in regex_terms(pattern, program.lexicon, flags=flags):
        node = program.fork(node, program.limited(term, then, most_units=most))
    return node
