"""JSON Schema, in three stages that each run only as far as the next one asks.

    resolve     a place in the document, or a reference   -> Schema
    algebra/    a Schema's keywords, plain or negated     -> Shape, a union of simple sets of values
    emit/       a Shape                                   -> nodes of the program

`terms/` has the regular languages that the last two build on: strings, numbers, formats and punctuation.
The kernels in `direct/` take the commonest subschemas past all three, from their bytes straight to nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from guiderail.compile.fields import from_json
from guiderail.compile.json_schema.algebra.explain import not_a_schema, unsatisfiable
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.document import Json, Raw, SchemaError, locate_all, skip_keywords
from guiderail.compile.json_schema.emit.direct import DirectWriter, Handover
from guiderail.compile.json_schema.emit.readable import readable_among
from guiderail.compile.json_schema.emit.styled import StyledEmitter
from guiderail.compile.json_schema.emit.styles import Style
from guiderail.compile.json_schema.emit.values import Emitter
from guiderail.compile.json_schema.resolve import Resolver
from guiderail.compile.params import GuidedDecodingParams
from guiderail.errors import ConstraintError, warn
from guiderail.fsm.automaton.program import FAIL, Node, Program

__all__ = ["lower_schema"]

_Pass = tuple[Emitter, Node | None]  # with its first node, or None if there must be another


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
    readable = None
    if style or excluded:
        readable = readable_among(program.lexicon, style.markers if style else (), frozenset(excluded))
    writer = DirectWriter(text, program, options, readable)
    written = None if style else writer.write(then)
    if written and not written[1]:
        return written[0]
    root, objects = None, list[Raw]()

    def write_pass(budget: Budget, is_first: bool) -> _Pass:
        """The kernels know neither dynamic scopes nor the keywords that an earlier pass has taken out."""
        budget.spend(len(text) // 10)
        resolver = Resolver(root, text)
        is_shared = is_first and not writer.has_given_up and not resolver.may_be_dynamic
        handover = Handover(writer, objects, resolver) if is_shared else None
        emitter = Emitter(program, resolver, budget, options, readable, handover)
        emitter = StyledEmitter(emitter, options, style) if style else emitter
        with budget.products:
            start = emitter.root(then, written if is_shared else None)
        return emitter, None if emitter.refusals or (handover and handover.has_empty_hole) else start

    try:
        root = from_json(text, is_schema=True, objects=objects)
        return _lower(root, Budget(program.lexicon, len(text)), write_pass)
    except SchemaError as refusal:
        raise locate_all([refusal.detached()], root)[0] from None
    except RecursionError:
        raise ConstraintError("the schema is nested too deeply", pointer="#") from None


def _lower(root: Json, budget: Budget, write_pass: Callable[[Budget, bool], _Pass]) -> Node:
    """With `lenient`, each pass takes the keywords that it refused out of the document for the next."""
    if mistake := not_a_schema(root):
        warn(f"#: {mistake}")
    skipped: list[str] = []
    emitter, start = write_pass(budget, True)
    while start is None:
        skipped += skip_keywords(emitter.refusals, root)
        emitter, start = write_pass(budget, False)
    if start == FAIL:
        raise emitter.omissions[0] if emitter.omissions else unsatisfiable(emitter.resolver, emitter.combiner)
    if skipped:
        warn("\n  ".join(["these keywords of the schema are not enforced:", *skipped]))
    for caution in dict.fromkeys(map(str, locate_all(emitter.cautions, root))) if emitter.cautions else ():
        warn(caution)
    return start
