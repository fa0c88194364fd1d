"""Writes the nodes for a value, and hands arrays and objects to the modules beside this one.

A value is written in line the first time, since a call costs a token boundary in the planned ending.
An array or object that is needed again, or lies very deep, becomes a rule, which is written once and called.
So the program stays linear in the size of the shapes, and neither recursion nor depth grows Python's stack.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from decimal import Decimal
from functools import partial
from struct import iter_unpack
from typing import Any

from guiderail.compile.finishing import one_value, protect
from guiderail.compile.json_schema.algebra.shapes import ArraySet, ObjectSet, Shape, StringSet, exactly
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.direct.values import FEW_VALUES
from guiderail.compile.json_schema.document import (
    Json,
    SchemaError,
    as_word,
    placed,
    spell_body,
    spell_scalar,
)
from guiderail.compile.json_schema.emit.arrays import lower_items
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.direct import Handover, Written
from guiderail.compile.json_schema.emit.keys import KeyOrder, key_orders
from guiderail.compile.json_schema.emit.objects import lower_members
from guiderail.compile.json_schema.emit.readable import Readable
from guiderail.compile.json_schema.emit.scalars import number_body, string_body, string_lexeme
from guiderail.compile.json_schema.emit.unique_items import lower_unique_items
from guiderail.compile.json_schema.resolve import ANY, Resolver, Schema
from guiderail.compile.params import GuidedDecodingParams
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import FAIL, RETURN, Node, Program
from guiderail.fsm.lexicon import NOTHING

_MOST_DEPTH = 12  # of values written in line

_Write = Callable[["Emitter", Any, Node], Node]


class Emitter(Context):
    def __init__(
        self,
        program: Program,
        resolver: Resolver,
        budget: Budget,
        options: GuidedDecodingParams,
        readable: Readable | None = None,
        handover: Handover | None = None,
    ) -> None:
        super().__init__(program, resolver, budget, options, readable)
        # With `lenient`, all that this pass met. If there are any, its nodes go unused.
        self.refusals: list[SchemaError] = []
        self._handover = handover
        self._any_value = FAIL
        self._rules: dict[Hashable, Node] = {}  # FAIL for what has so far been written only in line
        self._waiting: list[tuple[Node, Callable[[Node], Node], Schema]] = []
        self._depth = 0

    def root(self, then: Node, written: Written | None = None) -> Node:
        """The whole document. If the kernels have `written` it, only its holes are left."""
        try:
            start = self._filled(written) if written else self._top(self.resolver.root(), then)
        except ConstraintError as refusal:  # at the root itself, as when that is only a `$ref`
            self._refuse(refusal, ANY)
            return FAIL
        while self._waiting:
            rule, write, owner = self._waiting.pop()
            try:
                self.program.define(rule, write(RETURN))
            except ConstraintError as error:
                self._refuse(error, owner)
        return start

    def value(self, schema: Schema, then: Node) -> Node:
        if schema is ANY:
            return self.program.call(self._any_value or self._write_any_value(), then)
        term = self.terms.plain.get(schema)
        if term is not None:
            return self.program.lexeme(term, then)
        try:
            if self._handover and then != FAIL and (written := self._handover.write(schema, then)):
                return self._filled(written)
            return self.value_in(self.shape(schema), schema, then)
        except ConstraintError as error:
            self._refuse(error, schema)
            return then

    def value_in(self, shape: Shape, owner: Schema, then: Node) -> Node:
        program = self.program
        self.budget.spend(2 + 4 * (len(shape.objects) + len(shape.arrays) + len(shape.strings)))
        node = self._objects(shape.objects, owner, then) if shape.objects else FAIL
        if len(shape.values) > FEW_VALUES:
            node = program.fork(node, self._shared(Emitter._values, shape, owner, then))
        elif shape.values:
            node = program.fork(node, self._values(shape, then))
        if shape.arrays:
            node = program.fork(node, self._arrays(shape.arrays, owner, then))
        for string in shape.strings:
            node = program.fork(node, self._string(string, then))
        for number in shape.numbers:
            if number.numbers.non_multiples:
                self.budget.spend_on_terms()
            term = number_body(self.lexicon, number)
            if term != NOTHING:
                node = program.fork(node, program.lexeme(term, then))
        self.budget.check_products()
        return node

    def literal(self, value: Json, then: Node) -> Node:
        program = self.program
        if isinstance(value, list | dict):
            with one_value(program):
                return self.value_in(exactly(value), ANY, then)
        text = spell_scalar(value)
        if isinstance(value, Decimal) and b"." not in text:  # a whole number that the schema wrote as 2.0
            then = program.fork(then, program.text(b".0", then))
        return program.text(text, then)

    def unique_items(self, alt: ArraySet, most: int | None, close: Node) -> Node:
        return lower_unique_items(self, alt, most, close)

    def _filled(self, written: Written) -> Node:
        """The first node of what the kernels wrote, with each hole filled."""
        assert self._handover is not None
        first, holes = written
        for forward, number, then in iter_unpack("iii", holes):
            try:
                node = self.value(self._handover.schema_of(number), then)
            except ConstraintError as error:  # of a reference
                self._refuse(error, ANY)
                continue
            self._handover.has_empty_hole |= node == FAIL
            self.program.define(forward, node)
        return first

    def _top(self, schema: Schema, then: Node) -> Node:
        return self.value(schema, then)

    def _refuse(self, error: ConstraintError, schema: Schema) -> None:
        refusal = placed(error, schema.place())
        if not (self.is_lenient and refusal.can_be_skipped()):
            raise refusal from None
        self.refusals.append(refusal.detached())

    def _values(self, shape: Shape, then: Node) -> Node:
        program, text, fork = self.program, self.program.text, self.program.fork
        self.budget.spend(len(shape.values))
        node = bodies = closing = FAIL
        for value in shape.values.values():
            if type(value) is str:
                closing = closing or text(b'"', then)
                bodies = fork(bodies, text(spell_body(value), closing))
            else:
                node = fork(node, self.literal(value, then))
        return program.fork(node, text(b'"', bodies)) if bodies else node

    def _string(self, alt: StringSet, then: Node) -> Node:
        program = self.program
        term, most = string_lexeme(self.combiner, alt)
        if term == NOTHING:
            return FAIL
        if not alt.excluded:
            return protect(program, program.limited(term, then, most_units=most), alt.has_form)
        body, excluded = string_body(self.lexicon, alt), map(as_word, sorted(alt.excluded))
        inner = program.limited(body, program.text(b'"', then), most_units=alt.most, excluded=excluded)
        return program.text(b'"', protect(program, inner, alt.has_form))

    def _objects(self, alts: tuple[ObjectSet, ...], owner: Schema, then: Node) -> Node:
        members, may_be_empty = FAIL, False
        for order in key_orders(self, alts, owner):
            members = self.program.fork(members, self._shared(lower_members, order, owner, then))
            alt = order[0]
            may_be_empty = may_be_empty or not (alt.required or alt.least or alt.witnesses)
        return self.syntax.object(members, may_be_empty, then)

    def _arrays(self, alts: tuple[ArraySet, ...], owner: Schema, then: Node) -> Node:
        program = self.program
        items, may_be_empty = FAIL, False
        for alt in alts:
            if alt.repeating is None:
                items = program.fork(items, self._shared(lower_items, alt, owner, then))
                may_be_empty = may_be_empty or not (alt.least or any(count.least for count in alt.counts))
            elif all(other.repeating for other in alts) and not self.combiner.no_array(alt):
                cause = "it is negated, and that items repeat cannot be enforced"
                raise SchemaError(cause, alt.repeating, "uniqueItems")
        return self.syntax.array(items, may_be_empty, then)

    def _shared(self, write: _Write, subject: KeyOrder | ArraySet | Shape, owner: Schema, then: Node) -> Node:
        """Write `subject` in line the first time, and afterwards call a rule that `root` writes later."""
        rule = self._rules.get(subject)
        if rule is None and self._depth < _MOST_DEPTH:
            self._rules[subject] = FAIL
            self._depth += 1
            node = write(self, subject, then)
            self._depth -= 1
            return node
        if not rule:
            rule = self._rules[subject] = self.program.forward()
            self._waiting.append((rule, partial(write, self, subject), owner))
        return self.program.call(rule, then)

    def _write_any_value(self) -> Node:
        program, terms = self.program, self.terms
        lexeme, fork = program.lexeme, program.fork
        self._any_value = value = program.forward()
        after_member, after_item = program.forward(), program.forward()
        member = lexeme(terms.string_body, lexeme(terms.colon, program.call(value, after_member)))
        program.define(
            after_member, fork(lexeme(terms.next_string, member), lexeme(terms.close_object, RETURN))
        )
        item = program.call(value, after_item)
        program.define(after_item, fork(lexeme(terms.comma, item), lexeme(terms.close_array, RETURN)))
        objects = fork(lexeme(terms.first_key, member), lexeme(terms.empty_object, RETURN))
        arrays = lexeme(terms.open_array, fork(item, program.text(b"]", RETURN)))
        program.define(value, fork(lexeme(terms.scalar, RETURN), fork(objects, arrays)))
        return value
