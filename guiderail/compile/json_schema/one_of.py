"""`oneOf`: each branch less all the others. Most branches exclude each other, and nothing is negated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace
from decimal import Decimal

from guiderail.compile.json_schema.combine import Combiner
from guiderail.compile.json_schema.shapes import SOME_VALUES, ArrayRule, ObjectRule, Schema, Shape

_MOST_PIECES = 8  # that a branch may be cut into, once the schema has been costly


def only_one(combiner: Combiner, candidates: list[Shape], branches: list[Schema]) -> Shape:
    """Each candidate is the part of its branch that is wanted."""
    shapes = [combiner.shape(branch) for branch in branches]
    if _are_tagged(combiner, candidates, shapes):
        return combiner.join(candidates)
    # Branches that only list values, as the titled constants of a long `oneOf` do, are counted.
    listing = [not shape.has_rules() and not shape.narrowed for shape in shapes]
    listed = Counter(
        key for shape, lists in zip(shapes, listing, strict=True) if lists for key in shape.values
    )
    with_rules = [index for index, lists in enumerate(listing) if not lists]
    results = []
    for own, candidate in enumerate(candidates):
        rivals: Iterable[int] = range(len(branches))
        if not candidate.has_rules():
            values = {key: value for key, value in candidate.values.items() if listed[key] <= listing[own]}
            candidate, rivals = Shape(values, narrowed=candidate.narrowed), with_rules
        room = max(len(candidate.objects), _MOST_PIECES)
        for rival in rivals:
            if rival != own:
                candidate = _without(combiner, candidate, branches[rival])
            if len(candidate.objects) > room and combiner.budget.is_strained():
                combiner.has_narrowed = True
                candidate = replace(
                    candidate, objects=candidate.objects[:room], narrowed=candidate.narrowed | SOME_VALUES
                )
        results.append(candidate)
    return combiner.join(results)


def _are_tagged(combiner: Combiner, candidates: list[Shape], shapes: list[Shape]) -> bool:
    """Whether all are objects with a required key whose value tells the branch, as in a tagged union."""
    if any(shape.values or shape.strings or shape.numbers or shape.arrays for shape in candidates):
        return False
    if any(shape.narrowed or shape.lists(dict) for shape in shapes):
        return False
    rules = [rule for candidate in candidates for rule in candidate.objects]

    def is_tag(key: str) -> bool:
        owners: dict[Hashable, Shape] = {}
        for shape in shapes:
            for rule in shape.objects:
                tags = combiner.judge.tags(rule, key)
                if tags is None or any(owners.setdefault(tag, shape) is not shape for tag in tags):
                    return False
        return all(key in rule.required for rule in rules)

    return bool(rules) and len(set(shapes)) == len(shapes) and any(map(is_tag, rules[0].required))


def _without(combiner: Combiner, shape: Shape, schema: Schema) -> Shape:
    """Rules that `schema` cannot touch are kept whole, and do not split along its negation."""
    combiner.budget.spend(5 + len(shape.values))
    rival, judge = combiner.shape(schema), combiner.judge
    if rival.narrowed & SOME_VALUES or (rival.narrowed and shape.may_have_strings()):
        return combiner.meet(shape, combiner.shape(schema.negation()))
    touched = Shape(
        {key: value for key, value in shape.values.items() if judge.may_admit(rival, key, value)},
        shape.strings if shape.strings and not _strings_are_apart(combiner, shape, rival) else (),
        shape.numbers if rival.numbers or (shape.numbers and rival.lists(int, Decimal)) else (),
        tuple(rule for rule in shape.arrays if not _array_is_apart(combiner, rule, rival)),
        tuple(rule for rule in shape.objects if not _object_is_apart(combiner, rule, rival)),
    )
    if not touched.values and not touched.has_rules():
        return shape
    untouched = Shape(
        {key: value for key, value in shape.values.items() if key not in touched.values},
        () if touched.strings else shape.strings,
        () if touched.numbers else shape.numbers,
        tuple(rule for rule in shape.arrays if rule not in touched.arrays),
        tuple(rule for rule in shape.objects if rule not in touched.objects),
        shape.narrowed,
    )
    result = combiner.join([untouched, combiner.meet(touched, combiner.shape(schema.negation()))])
    if touched.objects and untouched.objects:
        combiner.thin(result, shape.objects)
    return result


def _strings_are_apart(combiner: Combiner, shape: Shape, rival: Shape) -> bool:
    return not rival.may_have_strings() or combiner.judge.is_empty(
        combiner.meet(Shape({}, shape.strings), rival)
    )


def _array_is_apart(combiner: Combiner, rule: ArrayRule, rival: Shape) -> bool:
    return not rival.lists(list) and all(
        combiner.judge.no_array(combiner.meet_arrays(rule, other)) for other in rival.arrays
    )


def _object_is_apart(combiner: Combiner, rule: ObjectRule, rival: Shape) -> bool:
    judge = combiner.judge

    def tags_differ(other: ObjectRule) -> bool:
        for key in rule.required or other.required:
            tags, others = judge.tags(rule, key), judge.tags(other, key)
            if tags is not None and others is not None and tags.keys().isdisjoint(others):
                return True
        return False

    return not rival.lists(dict) and all(
        tags_differ(other) or judge.no_object(combiner.meet_objects(rule, other)) for other in rival.objects
    )
