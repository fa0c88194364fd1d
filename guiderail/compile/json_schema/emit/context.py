"""What the writers of arrays and objects share, and the calls by which they write their children."""

from __future__ import annotations

from abc import ABC, abstractmethod

from guiderail.compile.fields import to_json
from guiderail.compile.json_schema.algebra.normalise import Normaliser
from guiderail.compile.json_schema.algebra.shapes import ArraySet, Shape, StringSet
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.document import Json, Raw, SchemaError
from guiderail.compile.json_schema.emit.readable import Readable
from guiderail.compile.json_schema.emit.syntax import Syntax
from guiderail.compile.json_schema.resolve import NONE, Resolver, Schema
from guiderail.compile.json_schema.terms.punctuation import common_terms
from guiderail.compile.params import GuidedDecodingParams
from guiderail.fsm.automaton.program import FAIL, Node, Program


class Context(ABC):
    """One pass over one document. `values.Emitter` implements it, and imports the writers that use it."""

    def __init__(
        self,
        program: Program,
        resolver: Resolver,
        budget: Budget,
        options: GuidedDecodingParams,
        readable: Readable | None = None,
    ) -> None:
        self.program = program
        self.lexicon = program.lexicon
        terms = common_terms(self.lexicon, options.whitespace_pattern, options.disable_any_whitespace)
        self.terms = terms if readable is None else readable.terms(terms)
        self.syntax = Syntax(program, self.terms)
        self.readable = readable  # within a tool call
        self.resolver = resolver
        self.budget = budget
        self.any_order = options.key_order == "any"
        self.closes_objects = options.disable_additional_properties
        self.is_lenient = options.lenient
        self.cautions: list[SchemaError] = []  # narrowings to warn the user of
        self.omissions: list[SchemaError] = []  # those of them that leave out a key or a listed value
        self.combiner = Normaliser(self.lexicon, resolver, budget, self.cautions)
        self._shapes: dict[Schema, Shape] = {}

    def shape(self, schema: Schema) -> Shape:
        """The values of `schema` that can be written here."""
        shape = self.combiner.shape(schema)
        if self.readable is None:
            return shape
        if schema not in self._shapes:
            self._shapes[schema] = narrowed = self._narrowed(shape)
            for key, value in shape.values.items() if len(narrowed.values) < len(shape.values) else ():
                if key not in narrowed.values and isinstance(value, str | list | dict):
                    self._omit(f"the value {to_json(value)}", schema.place())
        return self._shapes[schema]

    def can_write(self, key: str) -> bool:
        if self.readable is None or (self.syntax.can_write(key) and not self.readable.find_marker(key)):
            return True
        self._omit(f"the key {to_json(key)}", None)
        return False

    def free_keys(self, keys: StringSet) -> StringSet:
        """Those of a class of keys that can be written here."""
        return keys if self.readable is None else self.readable.string(self.syntax.free_keys(keys))

    def member(self, key: str, schema: Schema, then: Node) -> Node:
        """A named key and its value."""
        value = FAIL if schema is NONE else self.value(schema, self.syntax.after_value(key, then))
        return value and self.syntax.key(key, value)

    @abstractmethod
    def value(self, schema: Schema, then: Node) -> Node:
        """A value of `schema`. An empty schema gives `FAIL`, or else nodes that cannot finish."""

    @abstractmethod
    def value_in(self, shape: Shape, owner: Schema, then: Node) -> Node:
        """A value of `shape`. `owner` is its schema, which orders keys and is blamed for errors."""

    @abstractmethod
    def literal(self, value: Json, then: Node) -> Node:
        """One listed value."""

    @abstractmethod
    def unique_items(self, alt: ArraySet, most: int | None, close: Node) -> Node:
        """One or more distinct items, and `close`."""

    def _narrowed(self, shape: Shape) -> Shape:
        return shape if self.readable is None else self.readable.shape(shape)

    def _omit(self, what: str, place: Raw | None) -> None:
        omission = SchemaError(f"{what} cannot be written here, as it is excluded or would be misread", place)
        self.cautions.append(omission)
        self.omissions.append(omission)
