"""The Python side of the kernels in direct/, which write the plain parts of a schema from its bytes.

Most documents are plain throughout, and Python then never parses them. In the others the two take turns: the
kernels leave a hole for each subschema that needs the algebra, and the algebra hands each child back. Both
name a subschema by the number of its object, counted in the order in which the objects end.
"""

from __future__ import annotations

from contextvars import Context
from struct import iter_unpack
from typing import Any

from guiderail.compile.fields import from_json
from guiderail.compile.json_schema.algebra.normalise import Normaliser
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.direct import writing
from guiderail.compile.json_schema.direct.document import UNSUPPORTED, Document, Settings
from guiderail.compile.json_schema.direct.settings import SCALAR_KEYWORDS, new_settings, type_names
from guiderail.compile.json_schema.direct.writing import (
    GIVEN_UP,
    LEFT_ALONE,
    RESUME,
    WANTS_DRAFT,
    WANTS_SCALARS,
    WHOLE_DOCUMENT,
)
from guiderail.compile.json_schema.document import Raw, SchemaError
from guiderail.compile.json_schema.drafts import DRAFTS, UNDECLARED, draft_of
from guiderail.compile.json_schema.emit.readable import Readable
from guiderail.compile.json_schema.emit.scalars import number_body, string_lexeme
from guiderail.compile.json_schema.resolve import Resolver, Schema, Scope
from guiderail.compile.json_schema.terms.punctuation import common_terms
from guiderail.compile.memo import per_lexicon
from guiderail.compile.params import GuidedDecodingParams
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import NODE_WIDTH, Node, Program
from guiderail.fsm.lexicon import NOTHING, Lexicon
from guiderail.fsm.lexicon.terms import UNBOUNDED
from guiderail.fsm.native import Owner, entry, packed
from guiderail.fsm.native.tables import MISSING

_BYTES_PER_QUESTION, _BYTES_PER_CHARACTER = 500, 10  # of the settings' tables, which are a quarter full

# The first node, and the holes as 32-bit integers: a forward node, an object, and the node that follows.
Written = tuple[Node, bytes]


def load_kernels() -> None:
    for kernel in writing.ENTRIES:
        entry(kernel)


class DirectWriter(Owner[Document]):
    """For one pass over one document. Once it has given up, the algebra writes all that is left."""

    __slots__ = ("_program", "_readable", "_settings", "_text", "has_given_up")

    def __init__(
        self, text: str, program: Program, options: GuidedDecodingParams, readable: Readable | None
    ) -> None:
        super().__init__(Document)
        self._program, self._readable = program, readable
        self._settings = _settings_for(
            program.lexicon, options.whitespace_pattern, options.disable_any_whitespace, readable
        )
        try:
            self._text = text.encode()
        except UnicodeEncodeError:  # a lone surrogate
            self._text = b""
        flags = options.key_order == "any", bool(options.disable_additional_properties)
        open_document = entry(writing.open_document)
        while (draft := open_document(self.data, self._settings.data, self._text, *flags)) == WANTS_DRAFT:
            self._answer_draft()
        self.has_given_up = draft == GIVEN_UP

    def write(self, then: Node, number: int = WHOLE_DOCUMENT) -> Written | None:
        """A value of an object's schema, or None if that is for the algebra to write."""
        if self.has_given_up:
            return None
        program, write = self._program, entry(writing.write)
        lengths = len(program.code) // NODE_WIDTH, len(program.texts), len(program.lists)
        first = write(self.data, number, then, *lengths)
        while first == WANTS_SCALARS:
            # The kernels count the products of an answer, whenever it is used. So no outer `Ledger` may.
            Context().run(self._answer_scalars)
            first = write(self.data, RESUME, then, *lengths)
        if first == LEFT_ALONE:
            return None
        written: tuple[Any, ...] = entry(writing.written)(self.data)  # each vector comes as bytes
        code, texts, lists, roles, holes = written
        if first == GIVEN_UP or (self._readable and self._readable.may_be_marked(texts)):
            self.has_given_up = True
            return None
        program.code.frombytes(code)
        program.texts += texts
        program.lists.frombytes(lists)
        program.roles.update(iter_unpack("ii", roles))
        return first, holes

    def _question(self) -> tuple[Raw, int]:
        start, end, types = entry(writing.question_of)(self.data)
        self._program.lexicon.memo.nbytes += _BYTES_PER_QUESTION + _BYTES_PER_CHARACTER * (end - start)
        return from_json(self._text[start:end].decode(), is_schema=True), types

    def _answer_draft(self) -> None:
        try:
            draft = DRAFTS.index(draft_of({"$schema": self._question()[0]}, UNDECLARED))
        except SchemaError:
            draft = UNSUPPORTED
        entry(writing.answer)(self.data, draft, b"", 0)

    def _answer_scalars(self) -> None:
        """Whatever gives an error or a warning is UNSUPPORTED, so that the algebra gives it in its place."""
        lexicon, cautions = self._program.lexicon, list[SchemaError]()
        budget = Budget(lexicon, 0)
        try:
            raw, types = self._question()
            scalars = {name: raw[name] for name in SCALAR_KEYWORDS if name in raw} | {
                "type": type_names(types)
            }
            resolver = Resolver(scalars, "")
            with budget.products:
                combiner = Normaliser(lexicon, resolver, budget, cautions)
                shape = combiner.shape(resolver.root())
                shape = self._readable.shape(shape) if self._readable else shape
                lexemes = [string_lexeme(combiner, alt) for alt in shape.strings]
                lexemes += [(number_body(lexicon, alt), None) for alt in shape.numbers]
            is_supported = not cautions
        except ConstraintError:
            lexemes, is_supported = [], False
        cells: list[int] = []
        for term, most in lexemes:
            cells += (term, UNBOUNDED if most is None else min(most, UNBOUNDED)) if term != NOTHING else ()
        given, products = MISSING if is_supported else UNSUPPORTED, min(budget.products.total, UNBOUNDED)
        entry(writing.answer)(self.data, given, packed(cells), products)


class Handover:
    """Translates between a writer's numbers and the schemas of the same document, as Python has parsed it."""

    def __init__(self, writer: DirectWriter, objects: list[Raw], resolver: Resolver) -> None:
        self._writer, self._objects, self._resolver = writer, objects, resolver
        # Whether a hole allows no value. Only a pass without the kernels can tell what that makes empty.
        self.has_empty_hole = False
        self._numbers = dict(zip(map(id, objects), range(len(objects)), strict=True))
        self._scopes = {len(objects) - 1: resolver.top}

    def write(self, schema: Schema, then: Node) -> Written | None:
        number = None if schema.negated else self._numbers.get(id(schema.raw))
        return None if number is None else self._writer.write(then, number)

    def schema_of(self, number: int) -> Schema:
        return self._resolver.schema(self._objects[number], self._scope_around(number))

    def _scope_around(self, number: int) -> Scope:
        outer = entry(writing.outer_resource)(self._writer.data, number)
        if outer not in self._scopes:
            self._scopes[outer] = self._resolver.scope_within(self._objects[outer], self._scope_around(outer))
        return self._scopes[outer]


@per_lexicon
def _settings_for(
    lexicon: Lexicon, whitespace_pattern: str | None, disable_any_whitespace: bool, readable: Readable | None
) -> Owner[Settings]:
    terms = common_terms(lexicon, whitespace_pattern, disable_any_whitespace)
    settings = new_settings(readable.terms(terms) if readable else terms, lexicon.limits.product_terms)
    lexicon.memo.nbytes += settings.nbytes
    return settings
