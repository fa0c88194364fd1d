"""Says why nothing satisfies a schema, or why everything does against its author's intent."""

from __future__ import annotations

from guiderail.compile.json_schema.algebra.combine import Combiner
from guiderail.compile.json_schema.document import Json, Raw, SchemaError
from guiderail.compile.json_schema.drafts import UNDECLARED
from guiderail.compile.json_schema.resolve import NONE, Resolver, Schema

_MOST_STEPS = 100  # inwards, since a recursive schema has no innermost part
_WRAPPED_IN = ("schema", "parameters", "json_schema", "input_schema", "inputSchema", "function")
_TEXTS = frozenset({"title", "description", "id", "contentEncoding", "contentMediaType"})
_ANNOTATIONS = frozenset(
    {"default", "examples", "deprecated", "readOnly", "writeOnly", "definitions", "contentSchema"}
    | {"then", "else"}
)


def not_a_schema(root: Json) -> str | None:
    """A warning if `root` constrains nothing and looks like something else than a schema."""
    if type(root) is not dict or not root or not UNDECLARED.keywords.isdisjoint(root):
        return None
    cause = "no key of the schema is a keyword that constrains, so it allows any JSON"
    for key in _WRAPPED_IN:
        if type(root.get(key)) is dict:
            return f"{cause}; give only what is under {key!r}"
    for key, value in root.items():
        if key.startswith("$") or key in _ANNOTATIONS or (key in _TEXTS and type(value) is str):
            return None
    return f"{cause}; an object's keys, such as {next(iter(root))!r}, go under 'properties'"


def unsatisfiable(resolver: Resolver, combiner: Combiner) -> SchemaError:
    """Blames the innermost subschema that admits nothing, of those that every value has to satisfy."""
    root = resolver.root()
    if combiner.has_pruned and not combiner.is_empty(root):
        return SchemaError("it has too many alternatives to keep, and nothing satisfies those that were kept")
    schema, place = root, root.place()
    for _ in range(_MOST_STEPS):
        inner = _empty_part(schema, resolver, combiner)
        if inner is None or inner.place() is None:
            break
        schema, place = inner, inner.place()
    return SchemaError(f"the schema is unsatisfiable: {_cause(schema, place, combiner)}", place)


def _empty_part(schema: Schema, resolver: Resolver, combiner: Combiner) -> Schema | None:
    shape = combiner.shape(schema)
    parts = list(schema.parts)
    for keyword in ("$ref", "allOf"):
        if schema.raw and keyword in schema.keywords:
            parts += resolver.in_place(schema.raw, keyword, schema.scope)
    if len(shape.objects) == 1:
        parts += (combiner.value_of(shape.objects[0], key) for key in shape.objects[0].required)
    if len(shape.arrays) == 1:
        parts += (*shape.arrays[0].prefix, shape.arrays[0].rest)[: shape.arrays[0].least]
    return None if schema.negated else next(filter(combiner.is_empty, parts), None)


def _cause(schema: Schema, place: Raw | None, combiner: Combiner) -> str:
    shape = combiner.shape(schema)
    if len(shape.objects) == 1:
        for key in shape.objects[0].required:
            if combiner.value_of(shape.objects[0], key) is NONE:
                return f"the key {key!r} is required but not allowed"
    if place is None:
        return "it is false"
    if schema.raw is None or schema.negated:
        return "this subschema contradicts another that applies to the same value"
    keywords = ", ".join(keyword for keyword in place if keyword in schema.keywords)
    return f"no value meets {keywords}" + (" together" if len(schema.keywords) > 1 else "")
