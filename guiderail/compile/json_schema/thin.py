"""Keeps a union of object rules short. Each rule is a path that every step has to follow."""

from __future__ import annotations

from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.shapes import ANY, NONE, ObjectRule, Schema, smaller

FEW_RULES = 32  # up to here, a union stays exact, unless the schema has already been costly
MOST_RULES = 512


def thin(rules: list[ObjectRule], allowance: int, budget: Budget) -> tuple[list[ObjectRule], bool]:
    """The rules worth keeping, and whether any object was lost with the others.

    A rule that another one includes goes for nothing. If too many remain, and more than the `allowance`
    that there were before they multiplied, those go that add only objects with keys they do not declare.
    """
    room = allowance if budget.is_strained() else max(FEW_RULES, allowance)
    if len(rules) <= room and all(len(rule.properties) == len(rule.declared) for rule in rules):
        return rules, False
    rules = _widest(sorted(rules, key=_oddity), budget, declared_only=False)
    if len(rules) <= room:
        return rules, False
    kept = _widest(rules, budget, declared_only=True)
    least = _oddity(kept[0])
    kept[room:] = [rule for rule in kept[room:] if _oddity(rule) == least]
    return kept, len(kept) < len(rules)


def _oddity(rule: ObjectRule) -> int:
    """How many members the rule demands only so that their values can be wrong for another schema."""
    undeclared = sum(key in rule.properties and key not in rule.declared for key in rule.required)
    return undeclared + sum(witness.value is not ANY for witness in rule.witnesses)


def _widest(rules: list[ObjectRule], budget: Budget, *, declared_only: bool) -> list[ObjectRule]:
    kept: list[ObjectRule] = []
    for rule in rules:
        budget.spend(2 * len(kept))
        if not any(_includes(other, rule, declared_only) for other in kept):
            kept = [other for other in kept if not _includes(rule, other, declared_only)]
            kept.append(rule)
    return kept


def _includes(wide: ObjectRule, narrow: ObjectRule, declared_only: bool) -> bool:
    """True only if `narrow` has every constraint of `wide`, and declares no key that `wide` does not."""
    if not (
        wide.required.keys() <= narrow.required.keys() and narrow.declared.keys() <= wide.declared.keys()
    ):
        return False
    for key, value in wide.properties.items():
        other = narrow.properties.get(key, ANY)
        is_moot = other is value or (declared_only and value is NONE and key not in narrow.declared)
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
    if narrow is wide or wide is ANY or narrow is NONE:
        return True
    parts = narrow.conjuncts()
    return all(part in parts for part in wide.conjuncts())
