"""JSON Schema, in four stages that each run only as far as the next one asks.

resolve     a place or a reference          -> Schema      resolve, drafts, document
normalise   keywords, plain or negated      -> Shape       normalise, assertions, negate, unevaluated
combine     shapes under and, or, one of    -> Shape       combine, one_of, judge, thin
lower       a shape                         -> nodes       lower, objects, tally, arrays, unique, records

`everyday` takes the commonest subschemas straight from the first stage to nodes.
"""

from __future__ import annotations

import warnings

from guiderail.compile.fields import from_json
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.document import Json, Refusal, locate_all, skip_keywords
from guiderail.compile.json_schema.explain import not_a_schema, unsatisfiable
from guiderail.compile.json_schema.lower import Lowering
from guiderail.compile.json_schema.resolve import Resolver
from guiderail.compile.params import GuidedDecodingParams
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import FAIL, Node, Program

__all__ = ["lower_schema"]


def lower_schema(text: str, program: Program, then: Node, options: GuidedDecodingParams) -> Node:
    """Add to `program` the JSON texts that satisfy the schema in `text`, followed by `then`."""
    root = None
    try:
        root = from_json(text, is_schema=True)
        return _lower(root, text, program, then, options)
    except Refusal as refusal:
        raise locate_all([refusal.detached()], root)[0] from None
    except RecursionError:
        raise ConstraintError("the schema is nested too deeply", pointer="#") from None


def _lower(root: Json, text: str, program: Program, then: Node, options: GuidedDecodingParams) -> Node:
    """Leniency takes the refused keywords out of the document, and starts again."""
    if mistake := not_a_schema(root):
        warnings.warn(f"#: {mistake}", stacklevel=2)
    budget = Budget(program.lexicon, len(text))
    skipped: list[str] = []
    while True:
        lowering = Lowering(program, Resolver(root, text), budget, options)
        start = lowering.root(then)
        if not lowering.refusals:
            break
        budget.spend(len(text) // 10)
        skipped += skip_keywords(lowering.refusals, root)
    if start == FAIL:
        raise unsatisfiable(lowering.resolver.root(), lowering.normaliser)
    if skipped:
        warnings.warn("\n  ".join(["these keywords of the schema are not enforced:", *skipped]), stacklevel=2)
    for caution in dict.fromkeys(map(str, locate_all(lowering.cautions, root))) if lowering.cautions else ():
        warnings.warn(caution, stacklevel=2)
    return start
