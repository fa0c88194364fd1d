"""Structural tags: free text with constrained spans, in the JSON forms that vLLM takes.

`fields` reads the JSON, `markers` writes the strings that open and close spans, `formats` lowers each
kind of format, and `builders` writes the usual tags for the user.
"""

from __future__ import annotations

from guiderail.compile.params import GuidedDecodingParams
from guiderail.compile.structural_tag.fields import root_format
from guiderail.compile.structural_tag.formats import Lowering, Surroundings
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import RETURN, Node, Program


def lower_structural_tag(text: str, program: Program, then: Node, options: GuidedDecodingParams) -> Node:
    """A text of the structural tag, given as JSON, followed by `then`."""
    try:
        return Lowering(program, options).lower(root_format(text), then, Surroundings((), then == RETURN))
    except RecursionError:
        raise ConstraintError("#: the structural tag is nested too deeply") from None
