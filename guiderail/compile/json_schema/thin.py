"""Keeps a union of object rules short. Each rule is a path that every step has to follow."""

from __future__ import annotations

from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.shapes import ANY, NONE, ObjectRule, Schema, smaller

FEW_RULES = 32  # up to here, a union stays exact, unless the schema has already been costly
MOST_RULES = 512


def thin(rules: list[ObjectRule], allowance: int, budget: Budget) -> tuple[list[ObjectRule], bool]:
    """The rules worth keeping, and whether any object was lost with the others.

    A rule that another one includes goes for nothing. If too many remain, and more than the `allowance`
    that there were before they multiplied, those go that add only objects with *foreign* keys: keys that
    no rule declares, and that are there only to fail a negated schema.
    """
    room = allowance if budget.is_strained() else max(FEW_RULES, allowance)
    if FEW_RULES < len(rules) <= allowance + 1:  # a long union that is not multiplying
        return rules, False
    if len(rules) <= room and all(len(rule.properties) == len(rule.declared) for rule in rules):
        return rules, False
    foreign = {key for rule in rules for key in rule.properties}
    foreign.difference_update(*(rule.declared for rule in rules))
    foreign -= set.intersection(*(set(rule.required) for rule in rules))

    def oddity(rule: ObjectRule) -> int:
        failing = (key for key in rule.required if key in foreign and key in rule.properties)
        return len(list(failing)) + sum(witness.value is not ANY for witness in rule.witnesses)

    rules = _widest(sorted(rules, key=oddity), set(), budget)
    if len(rules) <= room:
        return rules, False
    kept = _widest(rules, foreign, budget)
    least = oddity(kept[0])
    kept[room:] = [rule for rule in kept[room:] if oddity(rule) == least]
    return kept, len(kept) < len(rules)


def _widest(rules: list[ObjectRule], foreign: set[str], budget: Budget) -> list[ObjectRule]:
    kept: list[ObjectRule] = []
    for rule in rules:
        budget.spend(3 * len(kept))
        if not any(_includes(other, rule, foreign) for other in kept):
            kept = [other for other in kept if not _includes(rule, other, foreign)]
            kept.append(rule)
    return kept


def _includes(wide: ObjectRule, narrow: ObjectRule, foreign: set[str]) -> bool:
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
    if narrow is wide or wide is ANY or narrow is NONE:
        return True
    parts = narrow.conjuncts()
    return all(part in parts for part in wide.conjuncts())
