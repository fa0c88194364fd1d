"""`oneOf`: the union of the branches, each less all the others.

Among objects, `oneOf: [{required: [a]}, {required: [b]}]` is "has `a` and lacks `b`, or has `b` and lacks
`a`". To subtract a branch is to intersect with its negation, which is a union with one alternative for each
way to fail it. Doing that for every pair of branches would multiply the alternatives exponentially.

But the branches of most schemas do not overlap, and then there is nothing to subtract. So we try, in order:

1. A tagged union, where a required key has different listed values in each branch, is a plain union.
2. Branches that only list values are counted: a value stays if no other branch lists it.
3. Otherwise each pair is compared. Only the alternatives that may overlap the other branch, the *rival*, are
   intersected with its negation.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace
from decimal import Decimal

from guiderail.compile.json_schema.algebra.combine import Combiner
from guiderail.compile.json_schema.algebra.shapes import SOME_VALUES, ArraySet, ObjectSet, Shape
from guiderail.compile.json_schema.resolve import Schema
from guiderail.limits import STRAINED_ONE_OF_ALTERNATIVES


def only_one(combiner: Combiner, candidates: list[Shape], branches: list[Schema]) -> Shape:
    """Each candidate is the shape of its branch, already intersected with the keywords beside `oneOf`."""
    shapes = [combiner.shape(branch) for branch in branches]
    if _are_tagged(combiner, candidates, shapes):
        return combiner.join(candidates)
    listing = [not shape.has_alts() and not shape.narrowed for shape in shapes]
    listed = Counter(
        key for shape, lists in zip(shapes, listing, strict=True) if lists for key in shape.values
    )
    with_alts = [index for index, lists in enumerate(listing) if not lists]
    results = []
    for own, candidate in enumerate(candidates):
        rivals: Iterable[int] = range(len(branches))
        if not candidate.has_alts():
            values = {key: value for key, value in candidate.values.items() if listed[key] <= listing[own]}
            candidate, rivals = Shape(values, narrowed=candidate.narrowed), with_alts
        most = max(len(candidate.objects), STRAINED_ONE_OF_ALTERNATIVES)
        for rival in rivals:
            if rival != own:
                candidate = _without(combiner, candidate, branches[rival])
            if len(candidate.objects) > most and combiner.budget.is_strained():
                combiner.note_pruning()
                candidate = replace(
                    candidate, objects=candidate.objects[:most], narrowed=candidate.narrowed | SOME_VALUES
                )
        results.append(candidate)
    return combiner.join(results)


def _are_tagged(combiner: Combiner, candidates: list[Shape], shapes: list[Shape]) -> bool:
    """Whether all are objects with a required key whose value tells the branch, as in a tagged union."""
    if any(shape.values or shape.strings or shape.numbers or shape.arrays for shape in candidates):
        return False
    if any(shape.narrowed or shape.lists(dict) for shape in shapes):
        return False
    alts = [alt for candidate in candidates for alt in candidate.objects]

    def is_tag(key: str) -> bool:
        owners: dict[Hashable, Shape] = {}
        for shape in shapes:
            for alt in shape.objects:
                tags = combiner.tags(alt, key)
                if tags is None or any(owners.setdefault(tag, shape) is not shape for tag in tags):
                    return False
        return all(key in alt.required for alt in alts)

    return bool(alts) and len(set(shapes)) == len(shapes) and any(map(is_tag, alts[0].required))


def _without(combiner: Combiner, shape: Shape, schema: Schema) -> Shape:
    """`shape` less the values of `schema`. What cannot overlap `schema` is kept whole."""
    combiner.budget.spend(5 + len(shape.values))
    rival = combiner.shape(schema)
    # A narrowed rival lacks some of its values, so it cannot show that there is no overlap.
    if rival.narrowed & SOME_VALUES or (rival.narrowed and shape.may_have_strings()):
        return combiner.meet(shape, combiner.shape(schema.negation()))
    touched = Shape(
        {key: value for key, value in shape.values.items() if combiner.may_admit(rival, key, value)},
        shape.strings if shape.strings and not _strings_are_apart(combiner, shape, rival) else (),
        shape.numbers if rival.numbers or (shape.numbers and rival.lists(int, Decimal)) else (),
        tuple(alt for alt in shape.arrays if not _array_is_apart(combiner, alt, rival)),
        tuple(alt for alt in shape.objects if not _object_is_apart(combiner, alt, rival)),
    )
    if not touched.values and not touched.has_alts():
        return shape
    untouched = Shape(
        {key: value for key, value in shape.values.items() if key not in touched.values},
        () if touched.strings else shape.strings,
        () if touched.numbers else shape.numbers,
        tuple(alt for alt in shape.arrays if alt not in touched.arrays),
        tuple(alt for alt in shape.objects if alt not in touched.objects),
        shape.narrowed,
    )
    result = combiner.join([untouched, combiner.meet(touched, combiner.shape(schema.negation()))])
    if touched.objects and untouched.objects:
        combiner.prune(result, shape.objects)
    return result


def _strings_are_apart(combiner: Combiner, shape: Shape, rival: Shape) -> bool:
    return not rival.may_have_strings() or combiner.is_empty_shape(
        combiner.meet(Shape({}, shape.strings), rival)
    )


def _array_is_apart(combiner: Combiner, alt: ArraySet, rival: Shape) -> bool:
    return not rival.lists(list) and all(
        combiner.no_array(combiner.meet_arrays(alt, other)) for other in rival.arrays
    )


def _object_is_apart(combiner: Combiner, alt: ObjectSet, rival: Shape) -> bool:
    def tags_differ(other: ObjectSet) -> bool:
        for key in alt.required or other.required:
            tags, others = combiner.tags(alt, key), combiner.tags(other, key)
            if tags is not None and others is not None and tags.keys().isdisjoint(others):
                return True
        return False

    return not rival.lists(dict) and all(
        tags_differ(other) or combiner.no_object(combiner.meet_objects(alt, other)) for other in rival.objects
    )
