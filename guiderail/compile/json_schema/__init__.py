"""JSON Schema, in four stages that each run only as far as the next one asks.

resolve     a place or a reference          -> Schema      resolve, drafts, document
normalise   keywords, plain or negated      -> Shape       normalise, assertions, negate, unevaluated
combine     shapes under and, or, one of    -> Shape       combine, judge, thin
lower       a shape                         -> nodes       lower, objects, tally, arrays, unique, records
"""

from __future__ import annotations

import warnings

from guiderail.compile.json_schema.budget import Budget, OverBudget
from guiderail.compile.json_schema.document import Json, Refusal, parse
from guiderail.compile.json_schema.explain import unsatisfiable
from guiderail.compile.json_schema.lower import Lowering
from guiderail.compile.json_schema.normalise import Normaliser
from guiderail.compile.json_schema.resolve import Resolver
from guiderail.compile.params import GuidedDecodingParams
from guiderail.errors import ConstraintError
from guiderail.fsm.program import FAIL, Node, Program

__all__ = ["lower_schema"]


def lower_schema(text: str, program: Program, then: Node, options: GuidedDecodingParams) -> Node:
    """Add to `program` the JSON texts that satisfy the schema in `text`, followed by `then`."""
    try:
        return _lower_or_skip(parse(text), text, program, then, options)
    except RecursionError:
        raise ConstraintError("#: the schema is nested too deeply") from None


def _lower_or_skip(
    root: Json, text: str, program: Program, then: Node, options: GuidedDecodingParams
) -> Node:
    """Leniency takes a refused keyword out of the document, and starts again."""
    budget = Budget(len(text))
    skipped = []
    while True:
        try:
            start = _lower(root, text, program, then, options, budget)
            break
        except Refusal as refusal:
            raw, keyword = refusal.raw, refusal.keyword
            if not options.lenient or raw is None or keyword not in raw or isinstance(refusal, OverBudget):
                raise ConstraintError(refusal.describe(root)) from None
            skipped.append(refusal.describe(root))
            del raw[keyword]
    if skipped:
        warnings.warn("\n  ".join(["these keywords of the schema are not enforced:", *skipped]), stacklevel=2)
    return start


def _lower(
    root: Json, text: str, program: Program, then: Node, options: GuidedDecodingParams, budget: Budget
) -> Node:
    resolver = Resolver(root, text)
    normaliser = Normaliser(program.lexicon, resolver, budget)
    schema = resolver.root()
    lowering = Lowering(program, normaliser, options)
    start = lowering.root(schema, then)
    if start == FAIL:
        raise unsatisfiable(schema, normaliser)
    for caution in lowering.cautions:
        warnings.warn(caution.describe(root), stacklevel=2)
    return start
