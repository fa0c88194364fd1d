"""What the writers of arrays and objects share, and the calls by which they write their children."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property

from guiderail.compile.json_schema.algebra.normalise import Normaliser
from guiderail.compile.json_schema.algebra.shapes import Shape
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.document import Json, SchemaError
from guiderail.compile.json_schema.resolve import Resolver, Schema
from guiderail.compile.json_schema.terms.punctuation import common_terms
from guiderail.compile.params import GuidedDecodingParams
from guiderail.fsm.automaton.program import Node, Program


class Context(ABC):
    """One pass over one document. `values.Emitter` implements it, and imports the writers that use it."""

    def __init__(
        self, program: Program, resolver: Resolver, budget: Budget, options: GuidedDecodingParams
    ) -> None:
        self.program = program
        self.lexicon = program.lexicon
        self.terms = common_terms(self.lexicon, options.whitespace_pattern, options.disable_any_whitespace)
        self.resolver = resolver
        self.budget = budget
        self.any_order = options.key_order == "any"
        self.closes_objects = options.disable_additional_properties
        self.is_lenient = options.lenient
        self.cautions: list[SchemaError] = []  # narrowings to warn the user of

    @cached_property
    def combiner(self) -> Normaliser:
        """Made on first use, since a schema that stays on the fast path needs none."""
        return Normaliser(self.lexicon, self.resolver, self.budget, self.cautions)

    @abstractmethod
    def value(self, schema: Schema, then: Node) -> Node:
        """A value of `schema`. An empty schema gives `FAIL`, or else nodes that cannot finish."""

    @abstractmethod
    def value_in(self, shape: Shape, owner: Schema, then: Node) -> Node:
        """A value of `shape`. `owner` is its schema, which orders keys and is blamed for errors."""

    @abstractmethod
    def literal(self, value: Json, then: Node) -> Node:
        """One listed value."""
