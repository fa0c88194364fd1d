"""Writes a tool's arguments in a model's own `Style`.

Objects and arrays go through the same writers as JSON's, with a `Markup` for their syntax. What differs is a
value: it may have a label for its type, and a string is raw text. Numbers, booleans and null are always JSON,
and so is everything within an argument unless the style nests. Those are left to a plain `Emitter`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal
from functools import partial

from guiderail.compile.fields import has_surrogate
from guiderail.compile.finishing import mark_like, markup, protect
from guiderail.compile.json_schema.algebra.shapes import ArraySet, Shape, StringSet, exactly
from guiderail.compile.json_schema.document import SchemaError, as_word
from guiderail.compile.json_schema.emit.guesses import as_guessed, unlike
from guiderail.compile.json_schema.emit.markup import Markup
from guiderail.compile.json_schema.emit.scalars import string_body
from guiderail.compile.json_schema.emit.signatures import Signatures
from guiderail.compile.json_schema.emit.styles import Style
from guiderail.compile.json_schema.emit.values import Emitter
from guiderail.compile.json_schema.resolve import ANY, TYPE_SCHEMAS, Schema
from guiderail.compile.json_schema.terms import strings
from guiderail.compile.params import GuidedDecodingParams
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import FAIL, RETURN, ItemKind, Node
from guiderail.fsm.lexicon import NOTHING, Term

_KIND_OF = {str: "string", int: "number", Decimal: "number", bool: "boolean", type(None): "null"}
_KIND_OF |= {list: "array", dict: "object"}
_PLAIN_KINDS = {TYPE_SCHEMAS[name]: name for name in ("string", "number", "boolean")}
_PLAIN_KINDS[TYPE_SCHEMAS["integer"]] = "number"
_NEWLINE_AT_AN_END = r"(?s)\n.*|.*\n"
# The kernels compare items as JSON text, in which a backslash begins an escape and whitespace is nothing.
_NOT_COMPARABLE = r"(?s).*\\.*|[ \t\r\n]*"


class StyledEmitter(Emitter):
    syntax: Markup

    def __init__(self, json: Emitter, options: GuidedDecodingParams, style: Style) -> None:
        super().__init__(json.program, json.resolver, json.budget, options, json.readable)
        # The two make one pass.
        self.combiner, self._waiting = json.combiner, json._waiting
        self.cautions, self.omissions, self.refusals = json.cautions, json.omissions, json.refusals
        self._json, self._style = json, style
        self._parts: dict[Shape, list[tuple[str, Shape]]] = {}
        self.syntax = Markup(self.program, self.terms, style)
        # A closing tag that repeats a made-up key takes a lazy node, so only a schema that asks gets one.
        self.closes_objects |= self.syntax.repeats_keys

    def value(self, schema: Schema, then: Node) -> Node:
        if schema in _PLAIN_KINDS:
            return self._plain(schema, then)
        try:
            return self.value_in(self.shape(schema), schema, then)
        except ConstraintError as error:
            self._refuse(error, schema)
            return then

    def value_in(self, shape: Shape, owner: Schema, then: Node) -> Node:
        if shape not in self._parts:
            self._parts[shape] = list(_by_kind(shape))
        return self.program.any_of(
            self.syntax.label(kind, self._padded(kind, part, shape, owner, then))
            for kind, part in self._parts[shape]
        )

    def unique_items(self, alt: ArraySet, most: int | None, close: Node) -> Node:
        """Scalars are compared, among those that have the same label and quotes."""
        if alt.prefix or alt.counts:
            cause = "in this style it cannot be enforced together with prefixItems or contains"
            raise SchemaError(cause, alt.unique, "uniqueItems")
        shape = self.shape(alt.rest)
        texts = Shape({key: key for key in shape.values if type(key) is str}, shape.strings)
        others = Shape({key: value for key, value in shape.values.items() if key not in texts.values})
        others.numbers = shape.numbers
        scalars = Signatures(self._json).scalars(others, 0).term
        is_mixed = bool(texts.values or texts.strings) and scalars != NOTHING
        has_containers = bool(shape.arrays or shape.objects) or shape.lists(list, dict)
        if is_mixed or has_containers:
            cause = "in this style only strings, or only other scalars, can be told apart within an array"
            if alt.least > 1 and scalars == NOTHING and not (texts.values or texts.strings):
                raise SchemaError(cause, alt.unique, "uniqueItems")
            self.cautions.append(SchemaError(cause, alt.unique, "uniqueItems"))
        if is_mixed and self._style.guesses_types:  # "1" and "01" would both be read as 1
            texts = unlike(self.lexicon, texts)
        program, syntax, quote = self.program, self.syntax, self._style.quote

        def loop(kind: str, quote: str, item: ItemKind) -> Node:
            if item.signature == NOTHING:
                return FAIL
            separator = syntax.next_item(syntax.label(kind, syntax.mark(quote, RETURN)))
            items = program.unique_items([item], alt.least, most, separator)
            return syntax.label(kind, syntax.mark(quote, program.call(items, close)))

        term, longest = self._comparable(texts)
        return program.any_of(
            [
                loop("string", quote, ItemKind(term, syntax.mark(quote, RETURN), longest)),
                loop("number", "", ItemKind(scalars)),
                self.value(alt.rest, close) if alt.least <= 1 and has_containers else FAIL,
            ]
        )

    def _top(self, schema: Schema, then: Node) -> Node:
        """The arguments, with no label. A schema that has no objects stands for one bare value."""
        shape = self._json.shape(schema)
        for kind, part in _by_kind(shape):
            if kind == "object":
                return self._objects(_as_alts(part).objects, schema, then)
        shape = self.shape(schema)
        return self.program.any_of(self._padded(*part, shape, schema, then) for part in _by_kind(shape))

    def _plain(self, schema: Schema, then: Node) -> Node:
        """Most arguments have a type and nothing else, and need no shape."""
        kind, mark = _PLAIN_KINDS[schema], self.syntax.mark
        if kind == "string":
            term, around = strings.raw(self.lexicon, self.terms.string_body), self._style.quote
        else:
            term, around = self.terms.plain[schema], self._style.padding
        return self.syntax.label(kind, mark(around, self.program.lexeme(term, mark(around, then))))

    def _narrowed(self, shape: Shape) -> Shape:
        guessed = as_guessed(self.lexicon, shape, self._style) if self._style.guesses_types else shape
        return super()._narrowed(guessed)

    def _padded(self, kind: str, part: Shape, whole: Shape, owner: Schema, then: Node) -> Node:
        mark, style = self.syntax.mark, self._style
        if kind == "string":
            return mark(style.quote, self._strings(part, mark(style.quote, then)))
        if style.item and kind in ("array", "object"):
            return Emitter.value_in(self, _as_alts(part), owner, then)
        if kind == "null" and whole.may_have_strings() and not style.labels:  # or " null" would be a string
            return self._within_newlines(partial(self.program.lexeme, self.lexicon.literal(b"null")), then)
        after = mark(style.padding, then)
        if kind in ("array", "object") and len(self._parts.get(whole, ())) == 1 and owner is not ANY:
            return mark(style.padding, self._json.value(owner, after))  # which the kernels can write
        return mark(style.padding, self._json.value_in(part, owner, after))

    def _strings(self, shape: Shape, then: Node) -> Node:
        program, newline = self.program, self._style.newline
        self.budget.spend(len(shape.values) + 4 * len(shape.strings))
        ways = [self._string(alt, then) for alt in shape.strings]
        inner, after = FAIL, self._optional_newline(then) if shape.values else FAIL
        for text in shape.values.values():
            if has_surrogate(text):
                continue
            if newline and text.strip(newline) != text:
                ways.append(program.text(as_word(newline + text + newline), then))
            else:
                inner = program.fork(inner, program.text(as_word(text), after))
        return program.any_of([*ways, inner and self._optional_newline(inner)])

    def _string(self, alt: StringSet, then: Node) -> Node:
        """A parser takes a newline off each end. So the newlines can be left out only round a string that has
        none there itself, or that stays valid without its own."""
        lexicon, program = self.lexicon, self.program
        if self.combiner.no_string(alt):
            return FAIL
        body = string_body(lexicon, alt)
        if alt.excluded:  # a lexeme's excluded words would take a backslash for an escape
            body = Signatures(self._json).body(replace(alt, most=None))
        term, is_free = strings.raw(lexicon, body), body == self.terms.string_body

        def write(term: Term, then: Node) -> Node:
            return protect(program, program.limited(term, then, most_units=alt.most), alt.has_form)

        if not self._style.newline or (is_free and alt.most is None):
            return write(term, then)
        edged = strings.matching_in_python(lexicon, _NEWLINE_AT_AN_END)
        if is_free or strings.both(lexicon, body, edged) == NOTHING:
            return self._within_newlines(partial(write, term), then)
        wrapped = self._newline(write(term, self._newline(then)))
        inner = strings.raw(lexicon, mark_like(lexicon, strings.without(lexicon, body, edged), body))
        return program.fork(wrapped, self._within_newlines(partial(write, inner), then))

    def _within_newlines(self, write: Callable[[Node], Node], then: Node) -> Node:
        return self._optional_newline(write(self._optional_newline(then)))

    def _optional_newline(self, then: Node) -> Node:
        return self.program.fork(self._newline(then), then) if self._style.newline else then

    def _newline(self, then: Node) -> Node:
        with markup(self.program):
            return self.program.text(self._style.newline.encode(), then)

    def _comparable(self, shape: Shape) -> tuple[Term, int | None]:
        """Strings as one raw term, and a bound on their length if they share one."""
        lexicon, alts, most = self.lexicon, shape.strings, None
        if len(alts) == 1 and not shape.values:
            alts, most = (replace(alts[0], most=None),), alts[0].most
        self.budget.spend(10 * len(shape.values))
        listed = (strings.spelling(lexicon, text) for text in shape.values.values())
        bodies = lexicon.union(NOTHING, *listed, *map(Signatures(self._json).body, alts))
        term = strings.without(lexicon, bodies, strings.matching_in_python(lexicon, _NOT_COMPARABLE))
        return strings.raw(lexicon, mark_like(lexicon, term, bodies)), most


def _by_kind(shape: Shape) -> Iterator[tuple[str, Shape]]:
    listed: dict[str, dict[object, object]] = {}
    for key, value in shape.values.items():
        listed.setdefault(_KIND_OF[type(value)], {})[key] = value
    if shape.strings or "string" in listed:
        yield "string", Shape(listed.pop("string", {}), strings=shape.strings)
    if shape.numbers or "number" in listed:
        yield "number", Shape(listed.pop("number", {}), numbers=shape.numbers)
    if shape.arrays or "array" in listed:
        yield "array", Shape(listed.pop("array", {}), arrays=shape.arrays)
    if shape.objects or "object" in listed:
        yield "object", Shape(listed.pop("object", {}), objects=shape.objects)
    yield from ((kind, Shape(values)) for kind, values in listed.items())


def _as_alts(shape: Shape) -> Shape:
    """Arrays or objects, with an alternative in the place of each that is listed."""
    shapes = [shape, *map(exactly, shape.values.values())]
    arrays = tuple(alt for each in shapes for alt in each.arrays)
    return Shape({}, arrays=arrays, objects=tuple(alt for each in shapes for alt in each.objects))
