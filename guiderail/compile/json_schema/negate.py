"""Complements of the simplest shapes. Negation is pushed down to these and never meets a union."""

from __future__ import annotations

from collections.abc import Iterator

from guiderail.compile.json_schema import strings
from guiderail.compile.json_schema.document import Json, exact, identity
from guiderail.compile.json_schema.numbers import Numbers
from guiderail.compile.json_schema.shapes import (
    ALL_ARRAYS,
    ALL_NUMBERS,
    ALL_OBJECTS,
    ALL_STRINGS,
    ANY,
    LITERALS,
    NONE,
    ArrayRule,
    Clause,
    Count,
    NumberRule,
    ObjectRule,
    Shape,
    StringRule,
    constant,
    exactly,
    object_rule,
)
from guiderail.fsm.lexicon import Lexicon


def complement(shape: Shape, lexicon: Lexicon) -> Shape:
    """For the assertions of one subschema: at most one rule of each type, and no value but literals."""
    return Shape(
        {key: value for key, value in LITERALS.items() if key not in shape.values},
        tuple(_other_strings(shape.strings[0], lexicon)) if shape.strings else ALL_STRINGS,
        tuple(map(NumberRule, _other_numbers(shape.numbers[0].numbers))) if shape.numbers else ALL_NUMBERS,
        tuple(_other_arrays(shape.arrays[0])) if shape.arrays else ALL_ARRAYS,
        tuple(_other_objects(shape.objects[0])) if shape.objects else ALL_OBJECTS,
        shape.narrowed,
    )


def other_than(values: list[Json], lexicon: Lexicon) -> Iterator[Shape]:
    """Shapes whose intersection is everything but `values`."""
    literals = dict(LITERALS)
    words, numbers = set(), set()
    for value in values:
        if isinstance(value, list | dict):
            yield _other_than_container(value, lexicon)
        elif isinstance(value, str):
            words.add(value)
        elif value is None or isinstance(value, bool):
            literals.pop(identity(value), None)
        else:
            numbers.add(exact(value))
    if words or numbers or len(literals) < len(LITERALS):
        yield Shape(
            literals,
            (StringRule(excluded=frozenset(words)),) if words else ALL_STRINGS,
            (NumberRule(Numbers(excluded=frozenset(numbers))),) if numbers else ALL_NUMBERS,
            ALL_ARRAYS,
            ALL_OBJECTS,
        )


def _other_than_container(value: Json, lexicon: Lexicon) -> Shape:
    shape = exactly(value)
    if shape.arrays:
        children = zip(shape.arrays[0].prefix, value, strict=True)
    else:
        children = zip(shape.objects[0].properties.values(), value.values(), strict=True)
    for schema, child in children:
        schema.opposite = constant(next(other_than([child], lexicon)))
        schema.opposite.opposite = schema
    return complement(shape, lexicon)


def _other_strings(rule: StringRule, lexicon: Lexicon) -> Iterator[StringRule]:
    if rule.term is not None:
        yield StringRule(strings.without(lexicon, strings.any_string(lexicon), rule.term))
    if rule.least:
        yield StringRule(most=rule.least - 1)
    if rule.most is not None:
        yield StringRule(least=rule.most + 1)


def _other_numbers(numbers: Numbers) -> Iterator[Numbers]:
    if numbers.minimum is not None:
        yield Numbers(maximum=numbers.minimum, exclusive_maximum=not numbers.exclusive_minimum)
    if numbers.maximum is not None:
        yield Numbers(minimum=numbers.maximum, exclusive_minimum=not numbers.exclusive_maximum)
    for step in sorted(numbers.multiples):
        yield Numbers(non_multiples=frozenset({step}))


def _other_arrays(rule: ArrayRule) -> Iterator[ArrayRule]:
    if rule.least:
        yield ArrayRule((), ANY, most=rule.least - 1)
    if rule.most is not None:
        yield ArrayRule((), ANY, rule.most + 1)
    for index, item in enumerate(rule.prefix):
        if item is not ANY:
            yield ArrayRule((*[ANY] * index, item.negation()), ANY, index + 1)
    if rule.rest is NONE:
        yield ArrayRule((), ANY, len(rule.prefix) + 1)
    elif rule.rest is not ANY:
        yield ArrayRule((), ANY, counts=(Count(rule.rest.negation(), len(rule.prefix), 1, None),))
    if rule.unique is not None:
        yield ArrayRule((), ANY, 2, repeating=rule.unique)
    for count in rule.counts:
        if count.least == 1:
            yield ArrayRule((), count.item.negation())
        elif count.least:
            yield ArrayRule((), ANY, counts=(Count(count.item, 0, 0, count.least - 1),))
        if count.most is not None:
            yield ArrayRule((), ANY, counts=(Count(count.item, 0, count.most + 1, None),))


def _other_objects(rule: ObjectRule) -> Iterator[ObjectRule]:
    for key in rule.required:
        yield object_rule({key: NONE})
    for key, value in rule.properties.items():
        if value is not ANY:
            yield object_rule({key: value.negation()}, (key,))
    for clause in rule.clauses:
        if clause.value is not ANY:
            witness = Clause(clause.value.negation(), clause.skipped, clause.pattern, clause.unless)
            yield object_rule(witnesses=(witness,))
    if rule.names is not None and rule.names is not ANY:
        yield object_rule(witnesses=(Clause(ANY, {}, names=rule.names.negation()),))
    if rule.least:
        yield object_rule(most=rule.least - 1)
    if rule.most is not None:
        yield object_rule(least=rule.most + 1)
