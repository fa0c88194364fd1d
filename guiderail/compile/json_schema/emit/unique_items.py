"""Arrays with `uniqueItems`: which of four mechanisms each gets.

Most go to the kernels (`Program.unique_items`), which compare items by their *signatures*: texts in which
each value has one spelling. A scalar, a tuple or a list is its own signature. An object's is its first named
members, and the rest of it is a *tail* that is not compared.

An array or object that has no signature can still be written once, under a *tag* that stands for all of its
type. It might equal one that has a signature, so the two never meet: the array is a choice of two loops.

`unique_positions` writes that loop, and any prefix before it. The rest are lazy nodes:
`unique_maps` and `unique_objects`.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import takewhile

from guiderail.compile.json_schema.algebra.shapes import ArraySet, ObjectSet, Shape
from guiderail.compile.json_schema.document import SchemaError, spell_body
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.domains import FEW_VALUES
from guiderail.compile.json_schema.emit.keys import named_keys, value_of, with_extras
from guiderail.compile.json_schema.emit.objects import chain, extra_members
from guiderail.compile.json_schema.emit.scalars import is_in, string_body
from guiderail.compile.json_schema.emit.signatures import Signatures
from guiderail.compile.json_schema.emit.unique_maps import lower_unique_maps
from guiderail.compile.json_schema.emit.unique_objects import lower_unique_objects
from guiderail.compile.json_schema.emit.unique_positions import STEPS_PER_SAMPLE, UniquePositions
from guiderail.compile.json_schema.terms.punctuation import quoted
from guiderail.fsm.automaton.program import FAIL, RETURN, ItemKind, Node
from guiderail.fsm.lexicon import EMPTY, NOTHING
from guiderail.limits import UNIQUE_MATCH_POSITIONS

_OBJECT_TAG = ord("{")  # which is no signature by itself


def lower_unique_items(context: Context, alt: ArraySet, most: int | None, close: Node) -> Node:
    if not alt.counts:
        return _unique_items(context, alt, most, close)
    count = alt.counts[0]
    if len(alt.counts) > 1 or (count.least, count.most) != (1, None):
        raise SchemaError("it cannot be enforced while several items are counted", alt.unique, "uniqueItems")
    node = FAIL
    for position in range(count.start, max(count.start, len(alt.prefix)) + UNIQUE_MATCH_POSITIONS):
        prefix = [alt.item(index) for index in range(max(position + 1, len(alt.prefix)))]
        prefix[position] = context.combiner.both(prefix[position], count.item)
        if most is None or position < most:
            placed = replace(alt, prefix=tuple(prefix), least=max(alt.least, position + 1), counts=())
            node = context.program.fork(node, _unique_items(context, placed, most, close))
    return node


def _unique_items(context: Context, alt: ArraySet, most: int | None, close: Node) -> Node:
    program, signatures, shape = context.program, Signatures(context), context.shape(alt.rest)
    has_scalars = bool(shape.values or shape.strings or shape.numbers)
    if not alt.prefix and (body := _string_bodies(context, signatures, shape)):
        return program.text(b'"', _loop(context, [body], alt.least, most, context.terms.next_string, close))

    limited = _limited_strings(context, signatures, shape)

    def loop(*kinds: ItemKind) -> Node:
        return _loop(context, [*kinds, *limited], alt.least, most, context.terms.comma, close)

    scalars = signatures.scalars(_without_strings(context, shape) if limited else shape, 0)
    arrays = signatures.arrays(shape, 0)
    is_few = not shape.has_alts() and len(shape.values) <= FEW_VALUES
    compared, object_kinds = FAIL, []  # the arrays that may hold several arrays or objects
    if len(shape.objects) == 1 and not alt.prefix:
        object_kinds = [] if shape.lists(dict) else _object_kinds(context, signatures, shape.objects[0])
        if not object_kinds:
            compared = lower_unique_objects(context, shape.objects[0], alt.least, most, close)
        if compared and not (has_scalars or shape.arrays):
            return compared
        if not (object_kinds or compared):
            compared = lower_unique_maps(context, signatures, shape.objects[0], alt.least, most, close)
    listed_objects = signatures.objects(replace(shape, objects=()), 0)
    if not (alt.prefix or is_few):
        terms = scalars.term, arrays.term, NOTHING if object_kinds else listed_objects.term
        has_only_objects = bool(object_kinds) and not (has_scalars or shape.arrays)
        is_whole = scalars.is_whole and arrays.is_whole and listed_objects.is_whole and not shape.objects
        if is_whole or object_kinds or arrays.term != NOTHING or listed_objects.term != NOTHING:
            compared = program.fork(compared, loop(ItemKind(context.lexicon.union(*terms)), *object_kinds))
        if is_whole or has_only_objects:
            return compared

    if (shape.arrays or shape.objects) and not (has_scalars or compared):
        cause = "these items cannot be compared, so at most one array and one object can be among them"
        if alt.least > len(alt.prefix) + 1:
            raise SchemaError(cause, alt.unique, "uniqueItems")
        context.cautions.append(SchemaError(cause, alt.unique, "uniqueItems"))
    kinds = [ItemKind(scalars.term), *limited] if scalars.is_whole else []
    return program.fork(compared, UniquePositions(context, alt, most, close, kinds).start())


def _loop(
    context: Context, kinds: list[ItemKind], least: int, most: int | None, separator: int, close: Node
) -> Node:
    program = context.program
    context.budget.spend(STEPS_PER_SAMPLE * least)
    return program.call(program.unique_items(kinds, least, most, program.lexeme(separator, RETURN)), close)


def _string_bodies(context: Context, signatures: Signatures, shape: Shape) -> ItemKind | None:
    """For items that are all strings, whose masks can then be those of any string."""
    lexicon = context.lexicon
    if shape.numbers or shape.arrays or shape.objects or any(type(key) is not str for key in shape.values):
        return None
    if len(shape.strings) == 1 and not shape.values:
        (string,) = shape.strings
        return ItemKind(signatures.body(replace(string, most=None)), RETURN, string.most, is_string_body=True)
    if shape.strings or len(shape.values) <= FEW_VALUES:
        return None
    context.budget.spend(10 * len(shape.values))
    bodies = (lexicon.literal(spell_body(value)) for value in shape.values.values())
    return ItemKind(lexicon.union(*bodies), is_string_body=True)


def _limited_strings(context: Context, signatures: Signatures, shape: Shape) -> list[ItemKind]:
    """Strings with a pattern and a greatest length have no signature, since it would need a state for each
    length. If any other strings are listed, they can be a kind of their own, whose thread keeps the count."""
    if len(shape.strings) != 1:
        return []
    (string,) = shape.strings
    if string.term is None or string.most is None:
        return []
    body = signatures.body(replace(string, most=None))
    return [ItemKind(quoted(context.lexicon, body), RETURN, string.most + len('""'))]


def _without_strings(context: Context, shape: Shape) -> Shape:
    """The shape less its one set of strings, and less the listed ones that are in that set."""
    (string,) = shape.strings
    body = string_body(context.lexicon, string)
    values = {
        key: value for key, value in shape.values.items() if not is_in(context.lexicon, key, string, body)
    }
    return replace(shape, values=values, strings=())


def _object_kinds(context: Context, signatures: Signatures, alt: ObjectSet) -> list[ItemKind]:
    """Objects told apart by their first named members; nothing if those do not hold all the free scalars."""
    program, lexicon, terms = context.program, context.lexicon, context.terms
    keys = with_extras(context, alt, named_keys(alt))
    if keys.need_state(alt):
        return []
    schemas = {key: value_of(context, alt, key) for key in keys.named}
    compared = list(takewhile(lambda key: signatures.value(schemas[key], 0).is_whole, schemas))
    rest = list(schemas)[len(compared) :]
    shapes = (context.shape(schemas[key]) for key in rest)
    if not compared or any(shape.strings or shape.numbers for shape in shapes):
        return []
    close = program.lexeme(terms.close_object, RETURN)
    others = chain(context, alt, rest, extra_members(context, alt, keys, close), close)
    may_close = not any(key in alt.required for key in rest)
    members = signatures.members(alt, {key: signatures.value(schemas[key], 0).term for key in compared})
    tail = program.fork(close if may_close else FAIL, others and program.lexeme(terms.next_string, others))
    kinds = [ItemKind(lexicon.concat(terms.first_key, members), tail)]
    if not any(key in alt.required for key in compared):
        empty = program.lexeme(terms.empty_object, RETURN) if may_close and not alt.least else FAIL
        without_them = program.fork(empty, others and program.lexeme(terms.first_key, others))
        kinds.append(ItemKind(EMPTY, without_them, tag=_OBJECT_TAG))
    return kinds
