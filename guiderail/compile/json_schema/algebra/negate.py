"""Complements of the simplest shapes. `normalise` pushes a negation down until it meets one of these.

A value fails a set by failing any one of its conditions, so the complement has an alternative for each. The
strings outside `{minLength: 2, maxLength: 5}` are `StringSet(most=1)` and `StringSet(least=6)`.
"""

from __future__ import annotations

from collections.abc import Iterator

from guiderail.compile.json_schema.algebra.shapes import (
    ALL_ARRAYS,
    ALL_NUMBERS,
    ALL_OBJECTS,
    ALL_STRINGS,
    LITERALS,
    ArraySet,
    Clause,
    Constant,
    Count,
    NumberSet,
    ObjectSet,
    Shape,
    StringSet,
    exactly,
    object_set,
)
from guiderail.compile.json_schema.document import Json, exact, identity
from guiderail.compile.json_schema.resolve import ANY, NONE
from guiderail.compile.json_schema.terms import strings
from guiderail.compile.json_schema.terms.numbers import Numbers
from guiderail.fsm.lexicon import Lexicon


def complement(shape: Shape, lexicon: Lexicon) -> Shape:
    """`shape` is from `Keywords.read`: it lists only literals, and only strings have several alternatives."""
    return Shape(
        {key: value for key, value in LITERALS.items() if key not in shape.values},
        tuple(_other_strings(shape.strings, lexicon)) if shape.strings else ALL_STRINGS,
        tuple(map(NumberSet, _other_numbers(shape.numbers[0].numbers))) if shape.numbers else ALL_NUMBERS,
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
            (StringSet(excluded=frozenset(words)),) if words else ALL_STRINGS,
            (NumberSet(Numbers(excluded=frozenset(numbers))),) if numbers else ALL_NUMBERS,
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
        schema.opposite = Constant(next(other_than([child], lexicon)))
        schema.opposite.opposite = schema
    return complement(shape, lexicon)


def _other_strings(alts: tuple[StringSet, ...], lexicon: Lexicon) -> Iterator[StringSet]:
    """The alternatives differ only in `term` and `most`. A string must miss the terms of all that it fits."""
    bounds = sorted({alt.most for alt in alts if alt.most is not None})
    for least in (0, *(most + 1 for most in bounds)):
        terms = [alt.term for alt in alts if alt.most is None or alt.most >= least]
        if not terms:
            yield StringSet(least=least)
        elif None not in terms:
            fitting = lexicon.union(*(term for term in terms if term is not None))
            yield StringSet(strings.without(lexicon, strings.any_string(lexicon), fitting), least)
        if least == 0 and alts[0].least:
            yield StringSet(most=alts[0].least - 1)


def _other_numbers(numbers: Numbers) -> Iterator[Numbers]:
    if numbers.minimum is not None:
        yield Numbers(maximum=numbers.minimum, exclusive_maximum=not numbers.exclusive_minimum)
    if numbers.maximum is not None:
        yield Numbers(minimum=numbers.maximum, exclusive_minimum=not numbers.exclusive_maximum)
    for step in sorted(numbers.multiples):
        yield Numbers(non_multiples=frozenset({step}))


def _other_arrays(alt: ArraySet) -> Iterator[ArraySet]:
    if alt.least:
        yield ArraySet(most=alt.least - 1)
    if alt.most is not None:
        yield ArraySet(least=alt.most + 1)
    for index, item in enumerate(alt.prefix):
        if item is not ANY:
            yield ArraySet((*[ANY] * index, item.negation()), ANY, index + 1)
    if alt.rest is NONE:
        yield ArraySet(least=len(alt.prefix) + 1)
    elif alt.rest is not ANY:
        yield ArraySet(counts=(Count(alt.rest.negation(), len(alt.prefix), 1, None),))
    if alt.unique is not None:
        yield ArraySet(least=2, repeating=alt.unique)
    for count in alt.counts:
        if count.least == 1:
            yield ArraySet(rest=count.item.negation())
        elif count.least:
            yield ArraySet(counts=(Count(count.item, 0, 0, count.least - 1),))
        if count.most is not None:
            yield ArraySet(counts=(Count(count.item, 0, count.most + 1, None),))


def _other_objects(alt: ObjectSet) -> Iterator[ObjectSet]:
    for key in alt.required:
        yield object_set({key: NONE})
    for key, value in alt.properties.items():
        if value is not ANY:
            yield object_set({key: value.negation()}, (key,))
    for clause in alt.clauses:
        if clause.value is not ANY:
            witness = Clause(clause.value.negation(), clause.skipped, clause.pattern, clause.unless)
            yield object_set(witnesses=(witness,))
    if alt.names is not None and alt.names is not ANY:
        yield object_set(witnesses=(Clause(ANY, {}, names=alt.names.negation()),))
    if alt.least:
        yield object_set(most=alt.least - 1)
    if alt.most is not None:
        yield object_set(least=alt.most + 1)
