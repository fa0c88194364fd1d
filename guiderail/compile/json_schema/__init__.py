"""JSON Schema, in three stages that each run only as far as the next one asks.

    resolve     a place in the document, or a reference   -> Schema
    algebra/    a Schema's keywords, plain or negated     -> Shape, a union of simple sets of values
    emit/       a Shape                                   -> nodes of the program

`terms/` has the regular languages that the last two build on: strings, numbers, formats and punctuation.
`emit/fast_path.py` takes the commonest subschemas from the first stage straight to nodes.
"""

from __future__ import annotations

from guiderail.compile.fields import from_json
from guiderail.compile.json_schema.algebra.explain import not_a_schema, unsatisfiable
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.document import Json, SchemaError, locate_all, skip_keywords
from guiderail.compile.json_schema.emit.values import Emitter
from guiderail.compile.json_schema.resolve import Resolver
from guiderail.compile.params import GuidedDecodingParams
from guiderail.errors import ConstraintError, warn
from guiderail.fsm.automaton.program import FAIL, Node, Program

__all__ = ["lower_schema"]


def lower_schema(text: str, program: Program, then: Node, options: GuidedDecodingParams) -> Node:
    """Add to `program` the JSON texts that satisfy the schema in `text`, followed by `then`."""
    root = None
    try:
        root = from_json(text, is_schema=True)
        return _lower(root, text, program, then, options)
    except SchemaError as refusal:
        raise locate_all([refusal.detached()], root)[0] from None
    except RecursionError:
        raise ConstraintError("the schema is nested too deeply", pointer="#") from None


def _lower(root: Json, text: str, program: Program, then: Node, options: GuidedDecodingParams) -> Node:
    """With `lenient`, each pass takes the keywords that it refused out of the document for the next."""
    if mistake := not_a_schema(root):
        warn(f"#: {mistake}")
    budget = Budget(program.lexicon, len(text))
    skipped: list[str] = []
    while True:
        emitter = Emitter(program, Resolver(root, text), budget, options)
        with budget.products:
            start = emitter.root(then)
        if not emitter.refusals:
            break
        budget.spend(len(text) // 10)
        skipped += skip_keywords(emitter.refusals, root)
    if start == FAIL:
        raise unsatisfiable(emitter.resolver, emitter.combiner)
    if skipped:
        warn("\n  ".join(["these keywords of the schema are not enforced:", *skipped]))
    for caution in dict.fromkeys(map(str, locate_all(emitter.cautions, root))) if emitter.cautions else ():
        warn(caution)
    return start
