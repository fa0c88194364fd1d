"""JSON Schema, in three stages that each run only as far as the next one asks.

    resolve     a place in the document, or a reference   -> Schema
    algebra/    a Schema's keywords, plain or negated     -> Shape, a union of simple sets of values
    emit/       a Shape                                   -> nodes of the program

`terms/` has the regular languages that the last two build on: strings, numbers, formats and punctuation.
`emit/fast_path.py` takes the commonest subschemas from the first stage straight to nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from guiderail.compile.fields import from_json
from guiderail.compile.json_schema.algebra.explain import not_a_schema, unsatisfiable
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.document import Json, SchemaError, locate_all, skip_keywords
from guiderail.compile.json_schema.emit.readable import readable_among
from guiderail.compile.json_schema.emit.styled import StyledEmitter
from guiderail.compile.json_schema.emit.styles import Style
from guiderail.compile.json_schema.emit.values import Emitter
from guiderail.compile.json_schema.resolve import Resolver
from guiderail.compile.params import GuidedDecodingParams
from guiderail.errors import ConstraintError, warn
from guiderail.fsm.automaton.program import FAIL, Node, Program

__all__ = ["lower_schema"]


def lower_schema(
    text: str,
    program: Program,
    then: Node,
    options: GuidedDecodingParams,
    style: Style | None = None,
    excluded: Collection[str] = (),
) -> Node:
    """Add to `program` the values that satisfy the schema in `text`, followed by `then`.

    They are written as JSON, or else in a `style`. No key or string holds an `excluded` word.
    """
    root, readable = None, None
    if style or excluded:
        readable = readable_among(program.lexicon, style.markers if style else (), frozenset(excluded))

    def new_emitter(budget: Budget) -> Emitter:
        budget.spend(len(text) // 10)
        emitter = Emitter(program, Resolver(root, text), budget, options, readable)
        return StyledEmitter(emitter, options, style) if style else emitter

    try:
        root = from_json(text, is_schema=True)
        return _lower(root, Budget(program.lexicon, len(text)), new_emitter, then)
    except SchemaError as refusal:
        raise locate_all([refusal.detached()], root)[0] from None
    except RecursionError:
        raise ConstraintError("the schema is nested too deeply", pointer="#") from None


def _lower(root: Json, budget: Budget, new_emitter: Callable[[Budget], Emitter], then: Node) -> Node:
    """With `lenient`, each pass takes the keywords that it refused out of the document for the next."""
    if mistake := not_a_schema(root):
        warn(f"#: {mistake}")
    skipped: list[str] = []
    while True:
        emitter = new_emitter(budget)
        with budget.products:
            start = emitter.root(then)
        if not emitter.refusals:
            break
        skipped += skip_keywords(emitter.refusals, root)
    if start == FAIL:
        raise emitter.omissions[0] if emitter.omissions else unsatisfiable(emitter.resolver, emitter.combiner)
    if skipped:
        warn("\n  ".join(["these keywords of the schema are not enforced:", *skipped]))
    for caution in dict.fromkeys(map(str, locate_all(emitter.cautions, root))) if emitter.cautions else ():
        warn(caution)
    return start
