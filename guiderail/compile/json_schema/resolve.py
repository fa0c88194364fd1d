"""The first stage: from a place in the document, or a reference to one, to its `Schema`.

Only what the root reaches is visited. The document is indexed only if a reference names an `$id` or
an anchor, and nothing is ever fetched.

The `referencing` package does this job for validators. It is not used here, for these reasons (as of 0.37):

- It would add three packages to every install: itself, `attrs` and the compiled `rpds-py`.
- It follows one draft at a time, and to the letter. Real schemas mix `id` with `$id`, or use ids as mere
  labels and go on pointing from the root (see `Resolver.target`). It finds no target for those.
- Looking for an anchor, it raises AttributeError on a malformed keyword anywhere in the document, where we
  must either ignore the keyword or refuse it by pointer.
- It returns a subschema's contents. We need one `Schema` for each subschema and set of dynamic anchors in
  force, since that identity is what ends recursion, so `Scope` would have to stay in any case.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import unquote, urljoin

from guiderail.compile.json_schema.document import Json, Raw, SchemaError, keyword_value, malformed
from guiderail.compile.json_schema.drafts import UNDECLARED, Draft, draft_of

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")

_ONLY_REF = frozenset({"$ref"})
_MAPS_OF_SCHEMAS = frozenset(
    {"$defs", "definitions", "properties", "patternProperties", "dependentSchemas", "dependencies"}
)
_HOLDS_SCHEMAS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
_MOST_ALIASES = 16  # bare `$ref`s followed in a row; the rest of a longer chain is left to the algebra
_RECURSIVE = ""  # `$recursiveAnchor` is a dynamic anchor with no name
_MISSING = object()


@dataclass(slots=True, eq=False, repr=False)
class Scope:
    """A schema resource, which is the root or a subschema with an id, as evaluation enters it."""

    root: Json
    name: str  # a URI, relative to that of `outer`
    outer: Scope | None
    draft: Draft
    # Each dynamic anchor on the way here, with the id() of the outermost resource that has it.
    bound: tuple[tuple[str, int], ...] = ()
    targets: dict[str, Schema] = field(default_factory=dict)  # of the `$ref`s followed so far

    def uri(self) -> str:
        return _join(self.outer.uri(), self.name) if self.outer else self.name


_NO_SCOPE = Scope(None, "", None, UNDECLARED)


@dataclass(slots=True, eq=False, repr=False)
class Schema:
    """A subschema of the document, a conjunction of `parts`, or the negation of either."""

    raw: Raw | None = None
    keywords: frozenset[str] = frozenset()  # the keys of `raw` that constrain
    scope: Scope = _NO_SCOPE  # of `raw`
    parts: tuple[Schema, ...] = ()
    negated: bool = False
    opposite: Schema | None = None

    def negation(self) -> Schema:
        if self.opposite is None:
            self.opposite = Schema(self.raw, self.keywords, self.scope, self.parts, True, self)
        return self.opposite

    def conjuncts(self) -> tuple[Schema, ...]:
        return self.parts if self.parts and not self.negated else (self,)

    def place(self) -> Raw | None:
        """Where in the document to report a fault."""
        return self.raw or next((part.raw for part in self.parts if part.raw), None)


ANY, NONE = Schema(), Schema()  # `true` and `false`
ANY.opposite, NONE.opposite = NONE, ANY

# Most subschemas give a type and nothing else. All documents share these for them.
TYPE_SCHEMAS = {
    name: Schema() for name in ("null", "boolean", "string", "number", "integer", "array", "object")
}


class Resolver:
    def __init__(self, root: Json, text: str) -> None:
        self._text = text
        self._schemas: dict[Hashable, Schema] = {}
        self._aliases = 0
        draft = draft_of(root, UNDECLARED) if isinstance(root, dict) else UNDECLARED
        name = _id_of(root, draft) if isinstance(root, dict) else ""
        self.top = Scope(root, name.partition("#")[0], None, draft)

    def root(self) -> Schema:
        return self.schema(self.top.root, self.top)

    def schema(self, raw: Json, scope: Scope) -> Schema:
        """The schema of a value that lies directly in `scope`. The same place gives the same object."""
        if type(raw) is not dict:
            if type(raw) is bool:
                return ANY if raw else NONE
            raise SchemaError(f"a schema is an object or a boolean, not {_KINDS.get(type(raw), 'a number')}")
        if "$id" in raw or "id" in raw:
            scope = self.scope_within(raw, scope)
        keywords = scope.draft.keywords.intersection(raw)
        if "$ref" in keywords:
            if len(keywords) == 1 or scope.draft.ref_hides_siblings:
                keywords = _ONLY_REF
                if self._aliases < _MOST_ALIASES:  # a loop is left for normalising to find
                    self._aliases += 1
                    try:
                        return self.target(raw, "$ref", scope)
                    finally:
                        self._aliases -= 1
        elif len(keywords) == 1:
            name = raw.get("type")
            if type(name) is str and name in TYPE_SCHEMAS:
                return TYPE_SCHEMAS[name]
        elif not keywords:
            return ANY
        key = (id(raw), scope.bound) if scope.bound else id(raw)
        schema = self._schemas.get(key)
        if schema is None:
            schema = self._schemas[key] = Schema(raw, keywords, scope)
        return schema

    def scope_within(self, raw: Raw, scope: Scope) -> Scope:
        inner = _scope_of(raw, scope)
        return scope if inner is scope else self._enter(inner, scope)

    def child(self, raw: Raw, keyword: str, scope: Scope) -> Schema:
        if not isinstance(raw[keyword], dict | bool):
            raise malformed(raw, keyword, "a schema")
        return self.schema(raw[keyword], scope)

    def children(self, raw: Raw, keyword: str, scope: Scope) -> list[Schema]:
        values = raw[keyword]
        if type(values) is not list or not all(type(value) in (dict, bool) for value in values):
            raise malformed(raw, keyword, "a list of schemas")
        return [self.schema(value, scope) for value in values]

    def named_children(self, raw: Raw, keyword: str, scope: Scope) -> dict[str, Schema]:
        values = raw[keyword]
        if type(values) is not dict:
            raise malformed(raw, keyword, "an object of schemas")
        schema = self.schema
        try:
            return {name: schema(value, scope) for name, value in values.items()}
        except SchemaError as refusal:
            if refusal.raw is not None:
                raise
            name = next(name for name, value in values.items() if type(value) not in (dict, bool))
            raise SchemaError(refusal.cause, values, name) from None

    def in_place(self, raw: Raw, keyword: str, scope: Scope) -> list[Schema]:
        """The subschemas that a keyword applies to the value itself, rather than to its children."""
        if keyword in REFERENCES:
            return [self.target(raw, keyword, scope)]
        if keyword in ("allOf", "anyOf", "oneOf"):
            return self.children(raw, keyword, scope)
        if keyword == "if":
            return [self.child(raw, name, scope) if name in raw else ANY for name in ("if", "then", "else")]
        if keyword == "not":
            return [self.child(raw, keyword, scope)]
        return list(self.dependent_schemas(raw, keyword, scope).values())

    def dependent_schemas(self, raw: Raw, keyword: str, scope: Scope) -> dict[str, Schema]:
        """The schema that each key's presence brings in. Empty unless `keyword` is one of `DEPENDENCIES`."""
        entries = keyword_value(raw, keyword, dict) if keyword in DEPENDENCIES else {}
        return {key: self.child(entries, key, scope) for key in entries if type(entries[key]) is not list}

    def target(self, raw: Raw, keyword: str, scope: Scope) -> Schema:
        """The schema that one of the `REFERENCES` points at."""
        reference = keyword_value(raw, keyword, str)
        if keyword == "$ref" and reference in scope.targets:
            return scope.targets[reference]
        address, _, fragment = reference.partition("#")
        fragment = unquote(fragment)
        resource = self._index.resources.get(_join(scope.uri(), address)) if address else scope
        if resource is None:
            raise SchemaError(f"{reference!r} is outside this document, and nothing is fetched", raw, keyword)
        found, home = self._find(fragment, resource)
        if found is _MISSING and not address:
            # Many schemas give their parts ids as mere labels, and go on pointing from the root.
            found, home = self._find(fragment, self.top)
        if not isinstance(found, dict | bool):
            raise SchemaError(f"{reference!r} points at no schema", raw, keyword)
        if keyword != "$ref" and isinstance(found, dict) and fragment in _dynamic_anchors(found):
            outermost = dict(self._bindings(scope)).get(fragment, id(home.root))
            found, home = self._index.anchors.get((outermost, fragment), (found, home))
        schema = self.schema(found, self._enter(home, scope))
        if keyword == "$ref":
            scope.targets[reference] = schema
        return schema

    def _find(self, fragment: str, scope: Scope) -> tuple[Json, Scope]:
        if fragment and fragment[0] != "/":
            return self._index.anchors.get((id(scope.root), fragment), (_MISSING, scope))
        value = scope.root
        for step in fragment.split("/")[1:]:
            if type(value) is dict:
                value = value.get(step.replace("~1", "/").replace("~0", "~"), _MISSING)
            elif type(value) is list and re.fullmatch("[0-9]{1,9}", step) and int(step) < len(value):
                value = value[int(step)]
            else:
                return _MISSING, scope
            if type(value) is dict and ("$id" in value or "id" in value):
                scope = _scope_of(value, scope)
        return value, scope

    def _enter(self, resource: Scope, origin: Scope) -> Scope:
        """`resource` with the dynamic anchors that are bound when it is reached from `origin`."""
        if resource is origin or not self.may_be_dynamic:
            return resource
        bound = dict(self._bindings(origin))
        for name in self._index.dynamic.get(id(resource.root), ()):
            bound.setdefault(name, id(resource.root))
        return replace(resource, bound=tuple(sorted(bound.items())), targets={})

    def _bindings(self, scope: Scope) -> tuple[tuple[str, int], ...]:
        top = id(self.top.root)
        return scope.bound or tuple((name, top) for name in self._index.dynamic.get(top, ()))

    @cached_property
    def may_be_dynamic(self) -> bool:
        """False only if no key of the document, however it is escaped, is a dynamic anchor."""
        return "Anchor" in self._text or re.search(r"\\u00[4-7]", self._text) is not None

    @cached_property
    def _index(self) -> _Index:
        return _Index(self.top)


class _Index:
    """Every resource by its URI, and every anchor by its name and the id() of its resource."""

    def __init__(self, top: Scope) -> None:
        self.resources = {top.uri(): top}
        self.anchors: dict[tuple[int, str], tuple[Raw, Scope]] = {}
        self.dynamic: dict[int, list[str]] = {}
        waiting = [(top.root, top)]
        while waiting:
            raw, scope = waiting.pop()
            scope = _scope_of(raw, scope)
            if scope.root is raw:
                self.resources.setdefault(scope.uri(), scope)
            dynamic = [name for name in _dynamic_anchors(raw) if name != _RECURSIVE or raw is scope.root]
            self.dynamic.setdefault(id(scope.root), []).extend(dynamic)
            for name in (*dynamic, raw.get("$anchor"), _id_of(raw, scope.draft).partition("#")[2] or None):
                if isinstance(name, str):
                    self.anchors.setdefault((id(scope.root), name), (raw, scope))
            waiting += reversed([(child, scope) for child in _subschemas(raw) if type(child) is dict])


_KINDS = {list: "a list", str: "a string", type(None): "null"}


def _subschemas(raw: Raw) -> Iterator[Json]:
    for keyword, value in raw.items():
        if keyword in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            yield from value.values()
        elif keyword in _HOLDS_SCHEMAS:
            yield from value if isinstance(value, list) else (value,)


def _dynamic_anchors(raw: Raw) -> list[str]:
    names = [_RECURSIVE] if raw.get("$recursiveAnchor") is True else []
    name = raw.get("$dynamicAnchor")
    return [*names, name] if isinstance(name, str) else names


def _id_of(raw: Raw, draft: Draft) -> str:
    name = raw.get("$id") if draft is UNDECLARED and "$id" in raw else raw.get(draft.id_keyword)
    return name if isinstance(name, str) else ""


def _scope_of(raw: Raw, outer: Scope) -> Scope:
    """The resource that `raw` begins, or else `outer`."""
    name = _id_of(raw, outer.draft).partition("#")[0]
    if not name or raw is outer.root or (outer.draft.ref_hides_siblings and "$ref" in raw):
        return outer
    return Scope(raw, name, outer, draft_of(raw, outer.draft))


def _join(base: str, relative: str) -> str:
    try:
        return urljoin(base, relative)
    except ValueError:  # not a URI, so it can only match itself
        return relative
