"""The last stage: from shapes to the nodes of a program.

A value is written in line the first time, since no planned ending can use a token that spans a call.
An array or object that is needed again, or lies very deep, becomes a rule. So the program stays
linear in the number of rules, and neither recursion nor depth grows Python's stack.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from decimal import Decimal
from functools import cached_property
from typing import Any

from guiderail.compile.json_schema.arrays import lower_items
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.combine import Combiner
from guiderail.compile.json_schema.document import (
    Json,
    Raw,
    Refusal,
    as_word,
    placed,
    spell_body,
    spell_scalar,
)
from guiderail.compile.json_schema.everyday import EVERYDAY, short_cut
from guiderail.compile.json_schema.judge import Judge
from guiderail.compile.json_schema.keys import KeyOrder, key_orders
from guiderail.compile.json_schema.layout import Lexeme, layout_for
from guiderail.compile.json_schema.normalise import Normaliser
from guiderail.compile.json_schema.objects import lower_members
from guiderail.compile.json_schema.resolve import Resolver, Scope
from guiderail.compile.json_schema.scalars import number_body, string_body
from guiderail.compile.json_schema.shapes import (
    ANY,
    ArrayRule,
    ObjectRule,
    Schema,
    Shape,
    StringRule,
    exactly,
)
from guiderail.compile.params import GuidedDecodingParams
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import FAIL, RETURN, Node, Program
from guiderail.fsm.lexicon import NOTHING

_MOST_DEPTH = 12  # of values written in line
_FEW_VALUES = 8  # an enum this short is cheaper to write again than to call

_Write = Callable[["Lowering", Any, Node], Node]


class Lowering:
    def __init__(
        self, program: Program, resolver: Resolver, budget: Budget, options: GuidedDecodingParams
    ) -> None:
        self.program = program
        self.lexicon = program.lexicon
        self.layout = layout_for(program.lexicon, options)
        self.resolver = resolver
        self.budget = budget
        self.any_order = options.key_order == "any"
        self.closes_objects = options.disable_additional_properties
        self.cautions: list[Refusal] = []  # narrowings that the user would not expect
        self.refusals: list[Refusal] = []  # under leniency, all that one pass finds; its nodes are then void
        self._is_lenient = options.lenient
        self._any_value = FAIL
        self._rules: dict[Hashable, Node] = {}  # FAIL for what has been written in line alone
        self._waiting: list[tuple[Node, _Write, Any, Schema]] = []
        self._depth = 0

    @cached_property
    def normaliser(self) -> Normaliser:
        return Normaliser(self.lexicon, self.resolver, self.budget)

    @cached_property
    def combiner(self) -> Combiner:
        return self.normaliser.combiner

    @cached_property
    def judge(self) -> Judge:
        return self.combiner.judge

    def root(self, then: Node) -> Node:
        try:
            start = self.value(self.resolver.root(), then)
        except Refusal as refusal:  # of a reference that is all there is to the root
            self._refuse(refusal, ANY)
            return FAIL
        while self._waiting:
            rule, write, subject, owner = self._waiting.pop()
            try:
                self.program.define(rule, write(self, subject, RETURN))
            except ConstraintError as error:
                self._refuse(error, owner)
        return start

    def value(self, schema: Schema, then: Node) -> Node:
        """A value of `schema`. It is `FAIL` where that is plain to see."""
        if schema is ANY:
            return self.program.call(self._any_value or self._write_any_value(), then)
        term = self.layout.plain.get(schema)
        if term is not None:
            return self.program.lexeme(term, then)
        try:
            raw = schema.raw
            if (
                raw is None
                or schema.negated
                or self.any_order
                or self.closes_objects
                or schema.keywords - EVERYDAY
            ):
                return self.shape(self.combiner.shape(schema), schema, then)
            values = raw.get("enum")
            if (
                "properties" in raw
                or "items" in raw
                or "additionalProperties" in raw
                or (type(values) is list and len(values) > _FEW_VALUES)
            ):
                return self._shared(Lowering._everyday, schema, schema, then)
            return self._everyday(schema, then)
        except ConstraintError as error:
            self._refuse(error, schema)
            return then

    def scalar_lexemes(self, raw: Raw, scope: Scope) -> list[Lexeme] | None:
        """All the values of a subschema that has only assertions, unless some are arrays or objects."""
        try:
            shape = self.combiner.shape(self.resolver.schema(raw, scope))
            if shape.arrays or shape.objects:
                return None
            lexemes = [self._string_lexeme(rule) for rule in shape.strings]
            lexemes += [(number_body(self.lexicon, rule), None) for rule in shape.numbers]
        except ConstraintError as error:
            if self._is_lenient:
                return None  # so that `value` meets the error, and goes on
            raise placed(error, raw) from None
        lexemes += [(self.lexicon.literal(spell_scalar(value)), None) for value in shape.values.values()]
        return [lexeme for lexeme in lexemes if lexeme[0] != NOTHING]

    def shape(self, shape: Shape, owner: Schema, then: Node) -> Node:
        program = self.program
        self.budget.spend(2 + 4 * (len(shape.objects) + len(shape.arrays) + len(shape.strings)))
        node = self._objects(shape.objects, owner, then) if shape.objects else FAIL
        if len(shape.values) > _FEW_VALUES:
            node = program.fork(node, self._shared(Lowering._values, shape, owner, then))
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
        return node

    def literal(self, value: Json, then: Node) -> Node:
        program = self.program
        if isinstance(value, list | dict):
            return self.shape(exactly(value), ANY, then)
        text = spell_scalar(value)
        if isinstance(value, Decimal) and b"." not in text:  # a whole number that the schema wrote as 2.0
            then = program.fork(then, program.text(b".0", then))
        return program.text(text, then)

    def _refuse(self, error: ConstraintError, schema: Schema) -> None:
        refusal = placed(error, schema.place())
        if not (self._is_lenient and refusal.can_be_skipped()):
            raise refusal from None
        self.refusals.append(refusal.detached())

    def _everyday(self, schema: Schema, then: Node) -> Node:
        assert schema.raw is not None
        node = short_cut(self, schema.raw, schema.keywords, schema.scope, then, 0)
        return self.shape(self.combiner.shape(schema), schema, then) if node is None else node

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

    def _string(self, rule: StringRule, then: Node) -> Node:
        program = self.program
        term, most = self._string_lexeme(rule)
        if term == NOTHING:
            return FAIL
        if not rule.excluded:
            return program.limited(term, then, most_units=most)
        body, barred = string_body(self.lexicon, rule), map(as_word, sorted(rule.excluded))
        closing = program.text(b'"', then)
        return program.text(b'"', program.limited(body, closing, most_units=rule.most, excluded=barred))

    def _string_lexeme(self, rule: StringRule) -> Lexeme:
        """With its quotes, and heedless of `excluded`."""
        if self.judge.no_string(rule):
            return NOTHING, None
        return self.layout.quoted(
            string_body(self.lexicon, rule)
        ), None if rule.most is None else rule.most + 2

    def _objects(self, rules: tuple[ObjectRule, ...], owner: Schema, then: Node) -> Node:
        program, layout = self.program, self.layout
        members, may_be_empty = FAIL, False
        for order in key_orders(self, rules, owner):
            members = program.fork(members, self._shared(lower_members, order, owner, then))
            rule = order[0]
            may_be_empty = may_be_empty or not (rule.required or rule.least or rule.witnesses)
        node = program.lexeme(layout.first_key, members) if members else FAIL
        return program.fork(node, program.lexeme(layout.empty_object, then)) if may_be_empty else node

    def _arrays(self, rules: tuple[ArrayRule, ...], owner: Schema, then: Node) -> Node:
        program = self.program
        items, may_be_empty = FAIL, False
        for rule in rules:
            if rule.repeating is None:
                items = program.fork(items, self._shared(lower_items, rule, owner, then))
                may_be_empty = may_be_empty or not (rule.least or any(count.least for count in rule.counts))
            elif all(other.repeating for other in rules) and not self.judge.no_array(rule):
                raise Refusal(
                    "it is negated, and that items repeat cannot be enforced", rule.repeating, "uniqueItems"
                )
        if may_be_empty:
            items = program.fork(items, program.text(b"]", then))
        return program.lexeme(self.layout.open_array, items) if items else FAIL

    def _shared(
        self, write: _Write, subject: KeyOrder | ArrayRule | Shape | Schema, owner: Schema, then: Node
    ) -> Node:
        rule = self._rules.get(subject)
        if rule is None and self._depth < _MOST_DEPTH:
            self._rules[subject] = FAIL
            self._depth += 1
            node = write(self, subject, then)
            self._depth -= 1
            return node
        if not rule:
            rule = self._rules[subject] = self.program.forward()
            self._waiting.append((rule, write, subject, owner))
        return self.program.call(rule, then)

    def _write_any_value(self) -> Node:
        program, layout = self.program, self.layout
        lexeme, fork = program.lexeme, program.fork
        self._any_value = value = program.forward()
        after_member, after_item = program.forward(), program.forward()
        member = lexeme(layout.string_body, lexeme(layout.colon, program.call(value, after_member)))
        program.define(
            after_member, fork(lexeme(layout.next_string, member), lexeme(layout.close_object, RETURN))
        )
        item = program.call(value, after_item)
        program.define(after_item, fork(lexeme(layout.comma, item), lexeme(layout.close_array, RETURN)))
        objects = fork(lexeme(layout.first_key, member), lexeme(layout.empty_object, RETURN))
        arrays = lexeme(layout.open_array, fork(item, program.text(b"]", RETURN)))
        program.define(value, fork(lexeme(layout.scalar, RETURN), fork(objects, arrays)))
        return value
