"""A short cut from keywords straight to nodes, for the subschemas that most documents are made of.

It gives the same language as the four stages, without building shapes, and hands them any subschema
that is unusual or malformed. Most of the time of a typical compilation is spent here.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from guiderail.compile.json_schema.document import Json, Raw, spell_body
from guiderail.compile.json_schema.resolve import Scope
from guiderail.fsm.automaton.program import FAIL, Node

if TYPE_CHECKING:
    from guiderail.compile.json_schema.lower import Lowering

_OF_OBJECTS = frozenset({"type", "properties", "required", "additionalProperties"})
_OF_ARRAYS = frozenset({"type", "items", "minItems"})
_OF_ENUMS = frozenset({"type", "enum"})
_OF_SCALARS = frozenset(
    {"type", "nullable", "minLength", "maxLength", "pattern", "format"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
)
_ONLY_ANY_OF = frozenset({"anyOf"})
EVERYDAY = _OF_OBJECTS | _OF_ARRAYS | _OF_ENUMS | _OF_SCALARS  # `anyOf` too, but only within a container

_OBJECT_OR_NULL = (["object", "null"], ["null", "object"])
_ARRAY_OR_NULL = (["array", "null"], ["null", "array"])
_MOST_DEPTH = 6
_NULL = {"type": "null"}
_NO_PROPERTIES: Raw = {}
_NONE_REQUIRED: list[str] = []

_needs_escapes = re.compile(r'["\\\x00-\x1f\ud800-\udfff]').search


def short_cut(
    lowering: Lowering, raw: Raw, keywords: frozenset[str], scope: Scope, then: Node, depth: int
) -> Node | None:
    """A value of a subschema, or None if it is not of an everyday kind."""
    kind = raw.get("type")
    if "properties" in keywords or kind == "object":
        if not keywords <= _OF_OBJECTS:
            return None
        if kind == "object":
            return _object(lowering, raw, scope, then, depth)
        if kind in _OBJECT_OR_NULL:
            return _or_null(lowering, _object(lowering, raw, scope, then, depth), then)
    elif "enum" in keywords:
        if keywords <= _OF_ENUMS and (kind == "string" or "type" not in raw):
            return _strings(lowering, raw["enum"], then)
    elif "items" in keywords:
        if keywords <= _OF_ARRAYS and kind == "array":
            return _array(lowering, raw, scope, then, depth)
        if keywords <= _OF_ARRAYS and kind in _ARRAY_OR_NULL:
            return _or_null(lowering, _array(lowering, raw, scope, then, depth), then)
    elif keywords <= _OF_SCALARS:
        return _scalar(lowering, raw, keywords, scope, then)
    elif keywords == _ONLY_ANY_OF:
        branches = raw["anyOf"]
        if (
            type(branches) is list
            and len(branches) == 2
            and type(branches[0]) is dict
            and branches[1] == _NULL
        ):
            return _or_null(lowering, _child(lowering, branches[0], scope, then, depth), then)
    return None


def _child(lowering: Lowering, raw: Json, scope: Scope, then: Node, depth: int) -> Node:
    if type(raw) is dict:
        keywords = scope.draft.keywords.intersection(raw)
        if len(keywords) == 1 and "$schema" not in raw:
            kind = raw.get("type")
            if type(kind) is str and kind in lowering.layout.types:
                return lowering.program.lexeme(lowering.layout.types[kind], then)
        if keywords and depth < _MOST_DEPTH and "$ref" not in raw:
            inner = lowering.resolver.scope_within(raw, scope) if "$id" in raw or "id" in raw else scope
            if inner.draft is scope.draft:
                node = short_cut(lowering, raw, keywords, inner, then, depth + 1)
                if node is not None:
                    return node
    return lowering.value(lowering.resolver.schema(raw, scope), then)


def _object(lowering: Lowering, raw: Raw, scope: Scope, then: Node, depth: int) -> Node | None:
    properties = raw.get("properties", _NO_PROPERTIES)
    required = raw.get("required", _NONE_REQUIRED)
    others = raw.get("additionalProperties", True)
    if type(properties) is not dict or type(required) is not list or type(others) not in (bool, dict):
        return None
    for key in required:
        if type(key) is not str or key not in properties:
            return None
    if _needs_escapes("".join(properties)):
        return None

    program, layout = lowering.program, lowering.layout
    lexeme, fork, text, colon, next_key = (
        program.lexeme,
        program.fork,
        program.text,
        layout.colon,
        layout.next_string,
    )
    close = lexeme(layout.close_object, then)
    later = FAIL
    if others is not False:
        loop = program.forward()
        value = _child(lowering, others, scope, fork(close, lexeme(next_key, loop)), depth)
        later = program.limited(
            layout.string_body, lexeme(colon, value), excluded=map(str.encode, properties)
        )
        program.define(loop, later)
    needed = set(required)
    for key, child in reversed(properties.items()):
        if type(child) is not dict and type(child) is not bool:
            return None
        value = _child(
            lowering, child, scope, fork(close, lexeme(next_key, later)) if later else close, depth
        )
        member = value and text(key.encode(), lexeme(colon, value))
        if key not in needed:
            later = fork(member, later)
        elif member:
            later, close = member, FAIL
        else:
            return FAIL
    members = later and lexeme(layout.first_key, later)
    return members if needed else fork(members, lexeme(layout.empty_object, then))


def _array(lowering: Lowering, raw: Raw, scope: Scope, then: Node, depth: int) -> Node | None:
    least = raw.get("minItems", 0)
    if type(raw["items"]) is not dict or type(least) is not int or least not in (0, 1):
        return None
    program, layout = lowering.program, lowering.layout
    loop = program.forward()
    after = program.fork(program.lexeme(layout.close_array, then), program.lexeme(layout.comma, loop))
    items = _child(lowering, raw["items"], scope, after, depth)
    program.define(loop, items)
    if not least:
        items = program.fork(items, program.text(b"]", then))
    return items and program.lexeme(layout.open_array, items)


def _strings(lowering: Lowering, values: Json, then: Node) -> Node | None:
    if type(values) is not list or set(map(type, values)) != {str}:
        return None
    fork, text = lowering.program.fork, lowering.program.text
    closing, bodies = text(b'"', then), FAIL
    for body in map(spell_body if _needs_escapes("".join(values)) else str.encode, values):
        bodies = fork(bodies, text(body, closing))
    return text(b'"', bodies)


def _scalar(lowering: Lowering, raw: Raw, keywords: frozenset[str], scope: Scope, then: Node) -> Node | None:
    """The same few bounds and formats recur between documents, so their lexemes are remembered."""
    key = repr([entry for entry in raw.items() if entry[0] in keywords])
    known = lowering.layout.scalars
    if key not in known:
        known[key] = lowering.scalar_lexemes(raw, scope)
    lexemes = known[key]
    if lexemes is None:
        return None
    program, node = lowering.program, FAIL
    for term, most in lexemes:
        lexeme = program.lexeme(term, then) if most is None else program.limited(term, then, most_units=most)
        node = program.fork(node, lexeme)
    return node


def _or_null(lowering: Lowering, node: Node | None, then: Node) -> Node | None:
    program = lowering.program
    return None if node is None else program.fork(node, program.lexeme(lowering.layout.types["null"], then))
