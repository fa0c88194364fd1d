"""Keeps a union of object rules short. Each rule is a path that every step has to follow."""

from __future__ import annotations

from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.shapes import ANY, NONE, ObjectRule, Schema, smaller

FEW_RULES = 32  # up to here, a union stays exact
MOST_RULES = 512


def thin(rules: list[ObjectRule], allowance: int, budget: Budget) -> tuple[list[ObjectRule], bool]:
    """The rules worth keeping, and whether any object was lost with the others.

    A rule that another one includes goes for nothing. If more remain than `allowance`, which is how
    many there were before they multiplied, those go that fail a negated schema in the oddest ways.
    """
    oddity = {rule: _oddity(rule) for rule in rules}
    if not any(oddity.values()) and all(len(rule.properties) == len(rule.declared) for rule in rules):
        return (rules if len(rules) <= max(FEW_RULES, allowance) else _widest(rules, budget)), False
    rules = _widest(sorted(rules, key=oddity.__getitem__), budget)
    room = max(FEW_RULES, allowance)
    if len(rules) <= room:
        return rules, False
    least = oddity[rules[0]]
    kept = rules[:room] + [rule for rule in rules[room:] if oddity[rule] == least]
    return kept, len(kept) < len(rules)


def _oddity(rule: ObjectRule) -> int:
    """How many members the rule demands only so that their values can be wrong for another schema."""
    undeclared = sum(key in rule.properties and key not in rule.declared for key in rule.required)
    return undeclared + sum(witness.value is not ANY for witness in rule.witnesses)


def _widest(rules: list[ObjectRule], budget: Budget) -> list[ObjectRule]:
    kept: list[ObjectRule] = []
    for rule in rules:
        budget.spend(len(kept))
        if not any(_includes(other, rule) for other in kept):
            kept = [other for other in kept if not _includes(rule, other)]
            kept.append(rule)
    return kept


def _includes(wide: ObjectRule, narrow: ObjectRule) -> bool:
    """True only if `narrow` has every constraint of `wide`, and offers no key that `wide` does not."""
    return (
        wide.required.keys() <= narrow.required.keys()
        and all(_implies(narrow.properties.get(key, ANY), value) for key, value in wide.properties.items())
        and narrow.declared.keys() <= wide.declared.keys()
        and wide.least <= narrow.least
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
