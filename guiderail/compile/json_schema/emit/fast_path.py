"""From keywords straight to nodes, for the subschemas that most documents are made of.

It gives the same language as the algebra does, without building shapes, and leaves to the algebra any
subschema that is unusual or malformed. Most of the time of a typical compilation is spent here.
"""

from __future__ import annotations

import re

from guiderail.compile.finishing import mark_required_key, protect
from guiderail.compile.json_schema.algebra.normalise import Normaliser
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.document import Json, Raw, SchemaError, placed, spell_body, spell_scalar
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.objects import in_any_order
from guiderail.compile.json_schema.emit.scalars import number_body, string_lexeme
from guiderail.compile.json_schema.resolve import Scope
from guiderail.compile.json_schema.terms.punctuation import Lexeme
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import FAIL, RETURN, Node
from guiderail.fsm.lexicon import NOTHING

_OF_OBJECTS = frozenset({"type", "properties", "required", "additionalProperties"})
_OF_ARRAYS = frozenset({"type", "items", "minItems"})
_OF_ENUMS = frozenset({"type", "enum"})
_OF_SCALARS = frozenset(
    {"type", "nullable", "minLength", "maxLength", "pattern", "format"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
)
_ONLY_ANY_OF = frozenset({"anyOf"})
FAST_KEYWORDS = _OF_OBJECTS | _OF_ARRAYS | _OF_ENUMS | _OF_SCALARS  # `anyOf` too, but only within a container

_OBJECT_OR_NULL = (["object", "null"], ["null", "object"])
_ARRAY_OR_NULL = (["array", "null"], ["null", "array"])
_MOST_DEPTH = 6  # of recursion here; a deeper value goes back through `Context.value`
_NULL = {"type": "null"}

_needs_escapes = re.compile(r'["\\\x00-\x1f\ud800-\udfff]').search


def fast_value(
    context: Context, raw: Raw, keywords: frozenset[str], scope: Scope, then: Node, depth: int
) -> Node | None:
    """A value of a subschema, or None if it needs the algebra."""
    kind = raw.get("type")
    if "properties" in keywords or kind == "object":
        if keywords <= _OF_OBJECTS and kind == "object":
            return _object(context, raw, scope, then, depth)
        if keywords <= _OF_OBJECTS and kind in _OBJECT_OR_NULL:
            return _or_null(context, _object(context, raw, scope, then, depth), then)
    elif "enum" in keywords:
        if keywords <= _OF_ENUMS and (kind == "string" or "type" not in raw):
            return _strings(context, raw["enum"], then)
    elif "items" in keywords:
        if keywords <= _OF_ARRAYS and kind == "array":
            return _array(context, raw, scope, then, depth)
        if keywords <= _OF_ARRAYS and kind in _ARRAY_OR_NULL:
            return _or_null(context, _array(context, raw, scope, then, depth), then)
    elif keywords <= _OF_SCALARS:
        return _scalar(context, raw, keywords, scope, then)
    elif keywords == _ONLY_ANY_OF:
        branches = raw["anyOf"]
        is_pair = type(branches) is list and len(branches) == 2
        if is_pair and type(branches[0]) is dict and branches[1] == _NULL:
            return _or_null(context, _child(context, branches[0], scope, then, depth), then)
    return None


def _child(context: Context, raw: Json, scope: Scope, then: Node, depth: int) -> Node:
    if type(raw) is dict:
        keywords = scope.draft.keywords.intersection(raw)
        if len(keywords) == 1 and "$schema" not in raw:
            kind = raw.get("type")
            if type(kind) is str and (term := context.terms.types.get(kind)) is not None:
                return context.program.lexeme(term, then)
        if keywords and depth < _MOST_DEPTH and "$ref" not in raw:
            inner = context.resolver.scope_within(raw, scope) if "$id" in raw or "id" in raw else scope
            if inner.draft is scope.draft:
                node = fast_value(context, raw, keywords, inner, then, depth + 1)
                if node is not None:
                    return node
    return context.value(context.resolver.schema(raw, scope), then)


def _object(context: Context, raw: Raw, scope: Scope, then: Node, depth: int) -> Node | None:
    """The chain of `objects.chain`, written from the last key to the first."""
    properties = raw.get("properties", {})
    required = raw.get("required", [])
    others = raw.get("additionalProperties", True)
    if type(properties) is not dict or type(required) is not list or type(others) not in (bool, dict):
        return None
    for key in required:
        if type(key) is not str or key not in properties:
            return None
    keys = "".join(properties)
    if _needs_escapes(keys) or (context.readable and context.readable.find_marker(keys)):
        return None
    if context.any_order and len(properties) + (others is not False) > 1:
        return _unordered_object(context, raw, scope, then, depth)

    program, terms = context.program, context.terms
    lexeme, fork, text = program.lexeme, program.fork, program.text
    colon, next_key = terms.colon, terms.next_string
    close = lexeme(terms.close_object, then)
    later = FAIL
    if others is not False:
        loop = program.forward()
        value = _child(context, others, scope, fork(close, lexeme(next_key, loop)), depth)
        later = program.limited(terms.string_body, lexeme(colon, value), excluded=map(str.encode, properties))
        program.define(loop, later)
    needed = set(required)
    for key, child in reversed(properties.items()):
        if type(child) is not dict and type(child) is not bool:
            return None
        value = _child(context, child, scope, fork(close, lexeme(next_key, later)) if later else close, depth)
        member = value and text(key.encode(), lexeme(colon, value))
        if key not in needed:
            later = fork(member, later)
        elif member:
            mark_required_key(program, member)
            later, close = member, FAIL
        else:
            return FAIL
    members = later and lexeme(terms.first_key, later)
    return members if needed else fork(members, lexeme(terms.empty_object, then))


def _unordered_object(context: Context, raw: Raw, scope: Scope, then: Node, depth: int) -> Node | None:
    program, terms, properties = context.program, context.terms, raw["properties"]
    lexeme, text, colon = program.lexeme, program.text, terms.colon
    members = {}
    for key, child in properties.items():
        if type(child) is not dict and type(child) is not bool:
            return None
        value = _child(context, child, scope, RETURN, depth)
        members[key] = value and text(key.encode(), lexeme(colon, value))
    other, others, required = FAIL, raw.get("additionalProperties", True), set(raw.get("required", ()))
    if others is not False:
        value = lexeme(colon, _child(context, others, scope, RETURN, depth))
        other = program.limited(terms.string_body, value, excluded=map(str.encode, properties))
    node = in_any_order(context, members, required, other, lexeme(terms.close_object, then))
    node = lexeme(terms.first_key, node)
    return node if required else program.fork(node, lexeme(terms.empty_object, then))


def _array(context: Context, raw: Raw, scope: Scope, then: Node, depth: int) -> Node | None:
    least = raw.get("minItems", 0)
    if type(raw["items"]) is not dict or type(least) is not int or least not in (0, 1):
        return None
    program, terms = context.program, context.terms
    loop = program.forward()
    after = program.fork(program.lexeme(terms.close_array, then), program.lexeme(terms.comma, loop))
    items = _child(context, raw["items"], scope, after, depth)
    program.define(loop, items)
    if not least:
        items = program.fork(items, program.text(b"]", then))
    return items and program.lexeme(terms.open_array, items)


def _strings(context: Context, values: Json, then: Node) -> Node | None:
    if type(values) is not list or set(map(type, values)) != {str}:
        return None
    fork, text, joined = context.program.fork, context.program.text, "".join(values)
    if context.readable and context.readable.find_marker(joined):
        return None
    closing, bodies = text(b'"', then), FAIL
    for body in map(spell_body if _needs_escapes(joined) else str.encode, values):
        bodies = fork(bodies, text(body, closing))
    return text(b'"', bodies)


def _scalar(context: Context, raw: Raw, keywords: frozenset[str], scope: Scope, then: Node) -> Node | None:
    """The same few bounds and formats recur between documents, so their lexemes are remembered."""
    key = repr([entry for entry in raw.items() if entry[0] in keywords]), context.readable
    try:
        lexemes = context.lexicon.memo.get(key, _scalar_lexemes, context, raw, scope)
    except ConstraintError as error:
        if context.is_lenient:
            return None  # the slow path then meets the same error, and records it
        raise placed(error, raw) from None
    if lexemes is None:
        return None
    context.budget.check_products()
    program, node, has_form = context.program, FAIL, "format" in keywords or "pattern" in keywords
    for term, most in lexemes:
        lexeme = program.lexeme(term, then) if most is None else program.limited(term, then, most_units=most)
        node = program.fork(node, protect(program, lexeme, has_form))
    return node


def _scalar_lexemes(context: Context, raw: Raw, scope: Scope) -> list[Lexeme] | None:
    """All the values of a subschema without applicators; None if some are arrays or objects.

    None too if there is something to warn of. The slow path then does so, for each document.
    This has a budget of its own, so that a schema spends the same whether or not the result is remembered.
    """
    cautions: list[SchemaError] = []
    combiner = Normaliser(context.lexicon, context.resolver, Budget(context.lexicon, 0), cautions)
    shape = combiner.shape(context.resolver.schema(raw, scope))
    if shape.arrays or shape.objects or cautions:
        return None
    shape = context.readable.shape(shape) if context.readable else shape
    lexemes = [string_lexeme(combiner, alt) for alt in shape.strings]
    lexemes += [(number_body(context.lexicon, alt), None) for alt in shape.numbers]
    lexemes += [(context.lexicon.literal(spell_scalar(value)), None) for value in shape.values.values()]
    return [lexeme for lexeme in lexemes if lexeme[0] != NOTHING]


def _or_null(context: Context, node: Node | None, then: Node) -> Node | None:
    program = context.program
    return None if node is None else program.fork(node, program.lexeme(context.terms.types["null"], then))
