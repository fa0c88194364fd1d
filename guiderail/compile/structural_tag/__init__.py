"""Structural tags: free text with constrained spans, in the JSON forms that vLLM takes.

`formats` lowers each kind of format, `builders` writes the usual tags for the user, and `calls` has what each
model writes round a tool call.
"""

from __future__ import annotations

from guiderail.compile.params import GuidedDecodingParams
from guiderail.compile.structural_tag.formats import Lowering, Surroundings, root_format
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import RETURN, Node, Program


def lower_structural_tag(text: str, program: Program, then: Node, options: GuidedDecodingParams) -> Node:
    """A text of the structural tag, given as JSON, followed by `then`."""
    try:
        return Lowering(program, options).lower(root_format(text), then, Surroundings((), then == RETURN))
    except RecursionError:
        raise ConstraintError("the structural tag is nested too deeply", pointer="#") from None
