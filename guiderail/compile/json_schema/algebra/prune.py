"""Keeps a union of object sets short, since every step of decoding has to follow each of them.

Unions grow under negation. To fail `{required: [z], properties: {y: {type: string}}}`, an object may lack `z`
or have a `y` that is no string. So each negated schema multiplies the alternatives, and `oneOf` negates many.

There are two remedies, and the second is used only if the first leaves too many:

1. Drop an alternative that another accepts entirely: `{required: [a, b]}` adds nothing beside
   `{required: [a]}`. No object is lost.
2. Do the same while ignoring objects with *foreign* keys, which no alternative declares and only a negation
   mentions. Above, "lacks `z`" then accepts all of "has a bad `y`", and the objects that have both `z` and a
   bad `y` are lost. A model has little reason to write those, but the user is warned.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from guiderail.compile.json_schema.algebra.shapes import ObjectSet, smaller
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.resolve import ANY, NONE, Schema
from guiderail.limits import EXACT_ALTERNATIVES

_Alt = TypeVar("_Alt")


def prune(alts: list[ObjectSet], allowance: int, budget: Budget) -> tuple[list[ObjectSet], bool]:
    """The alternatives worth keeping, and whether any object was lost with the others.

    `allowance` is how many there were before they multiplied. A union may always stay that long.
    """
    most = allowance if budget.is_strained() else max(EXACT_ALTERNATIVES, allowance)
    if EXACT_ALTERNATIVES < len(alts) <= allowance + 1:  # a long union that is not multiplying
        return alts, False
    if len(alts) <= most and all(len(alt.properties) == len(alt.declared) for alt in alts):
        return alts, False
    foreign = {key for alt in alts for key in alt.properties}
    foreign.difference_update(*(alt.declared for alt in alts))
    foreign -= set.intersection(*(set(alt.required) for alt in alts))

    def foreignness(alt: ObjectSet) -> int:
        """How many members an object must have only in order to fail a negated schema."""
        failing = (key for key in alt.required if key in foreign and key in alt.properties)
        return len(list(failing)) + sum(witness.value is not ANY for witness in alt.witnesses)

    alts = widest(sorted(alts, key=foreignness), partial(_includes, set()), budget)
    if len(alts) <= most:
        return alts, False
    kept = widest(alts, partial(_includes, foreign), budget)
    # If there are still too many, drop the later ones that need more foreign members than the first does.
    least = foreignness(kept[0])
    kept[most:] = [alt for alt in kept[most:] if foreignness(alt) == least]
    return kept, len(kept) < len(alts)


def widest(
    alts: list[_Alt], includes: Callable[[_Alt, _Alt], bool], budget: Budget | None = None
) -> list[_Alt]:
    """Those that no other includes. `includes` takes the wider one first."""
    kept: list[_Alt] = []
    for alt in alts:
        if budget:
            budget.spend(3 * len(kept))
        if not any(includes(other, alt) for other in kept):
            kept = [*(other for other in kept if not includes(alt, other)), alt]
    return kept


def _includes(foreign: set[str], wide: ObjectSet, narrow: ObjectSet) -> bool:
    """True only if `wide` declares and admits all that `narrow` does, objects with `foreign` keys aside."""
    if not (
        wide.required.keys() <= narrow.required.keys() and narrow.declared.keys() <= wide.declared.keys()
    ):
        return False
    for key, value in wide.properties.items():
        other = narrow.properties.get(key, ANY)
        is_moot = other is value or (value is NONE and key in foreign)
        if not is_moot and not _implies(other, value):
            return False
    return (
        wide.least <= narrow.least
        and smaller(wide.most, narrow.most) == narrow.most
        and _implies(narrow.names or ANY, wide.names or ANY)
        and all(clause in narrow.clauses for clause in wide.clauses)
        and all(witness in narrow.witnesses for witness in wide.witnesses)
        and all(need in narrow.needs for need in wide.needs)
    )


def _implies(narrow: Schema, wide: Schema) -> bool:
    """Decided by form alone: `narrow` is `wide` and perhaps more conjuncts."""
    if narrow is wide or wide is ANY or narrow is NONE:
        return True
    parts = narrow.conjuncts()
    return all(part in parts for part in wide.conjuncts())
