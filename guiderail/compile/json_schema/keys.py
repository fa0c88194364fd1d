"""The keys that an object may have: those named one by one, their order, and classes for the rest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from guiderail.compile.json_schema import strings
from guiderail.compile.json_schema.document import Refusal
from guiderail.compile.json_schema.scalars import bounded_body
from guiderail.compile.json_schema.shapes import (
    ALL_STRINGS,
    ANY,
    LISTS_KEYS,
    NONE,
    Clause,
    ObjectRule,
    Schema,
    StringRule,
)
from guiderail.fsm.lexicon import NOTHING, Term

if TYPE_CHECKING:
    from guiderail.compile.json_schema.lower import Lowering

# A rule, and its named keys in order. None stands for the order in which the rule itself has them.
KeyOrder = tuple[ObjectRule, tuple[str, ...] | None]

_MOST_CLASSES = 256
_MOST_SECOND_ORDER = 2000  # keys, summed over the rules of one union


@dataclass(slots=True)
class Extra:
    """One key, or a class of keys, that may follow the named ones. No two overlap."""

    keys: str | StringRule
    value: Schema
    serves: int = 0  # a bit for each witness of the rule that covers these keys


def key_orders(lowering: Lowering, rules: tuple[ObjectRule, ...], owner: Schema) -> list[KeyOrder]:
    """Each rule in its own order, and also in that of first mention over all branches where it differs."""
    orders: list[KeyOrder] = [(rule, None) for rule in rules]
    if lowering.any_order or (len(rules) == 1 and rules[0].declared is rules[0].properties):
        return orders
    mentions = lowering.normaliser.mentions(owner)
    if len(mentions) * len(rules) > _MOST_SECOND_ORDER:
        return orders
    for rule in rules:
        own = [key for key in named_keys(rule) if value_of(lowering, rule, key) is not NONE]
        keys = {**mentions, **named_keys(rule)}
        if [key for key in keys if value_of(lowering, rule, key) is not NONE][: len(own)] != own:
            orders.append((rule, tuple(keys)))
    return orders


def named_keys(rule: ObjectRule) -> dict[str, object]:
    keys = {**rule.declared, **rule.required, **rule.properties}
    for pair in rule.needs:
        keys.update(dict.fromkeys(pair))
    return keys


def value_of(lowering: Lowering, rule: ObjectRule, key: str) -> Schema:
    if _is_closed(lowering, rule) and key not in rule.declared and key not in rule.required:
        patterns = (clause for clause in rule.clauses if clause.pattern is not None)
        if not any(lowering.judge.covers(clause, key) for clause in patterns):
            return NONE
    return lowering.judge.value_of(rule, key)


def witnesses_of(lowering: Lowering, rule: ObjectRule, key: str) -> int:
    return sum(lowering.judge.covers(witness, key) << index for index, witness in enumerate(rule.witnesses))


def extras_of(
    lowering: Lowering, rule: ObjectRule, named: dict[str, object]
) -> tuple[list[Extra], list[str]]:
    """What may follow the `named` keys, and the keys that no class may spell."""
    if rule.names is None and not rule.witnesses:
        value = NONE if lowering.closes_objects and rule.openness == LISTS_KEYS else ANY
        for clause in rule.clauses:
            if not clause.is_plain() or not clause.skipped.keys() <= named.keys():
                break
            value = lowering.combiner.both(value, clause.value)
        else:
            return ([], []) if value is NONE else ([Extra(ALL_STRINGS[0], value)], list(named))
    words = [word for word in _singled_out(lowering, rule) if word not in named]
    extras = [
        Extra(word, value_of(lowering, rule, word), witnesses_of(lowering, rule, word)) for word in words
    ]
    extras += _classes(lowering, rule)
    return [extra for extra in extras if extra.value is not NONE], [*named, *words]


def _is_closed(lowering: Lowering, rule: ObjectRule) -> bool:
    return lowering.closes_objects and rule.openness == LISTS_KEYS


def _singled_out(lowering: Lowering, rule: ObjectRule) -> dict[str, object]:
    """Keys that some part of the rule treats differently from the class that they would fall in."""
    words: dict[str, object] = {}
    for clause in rule.clauses + rule.witnesses:
        words.update(clause.skipped)
    for names in (rule.names, *(witness.names for witness in rule.witnesses)):
        if names is not None:
            shape = lowering.combiner.shape(names)
            words.update((value, None) for value in shape.values.values() if isinstance(value, str))
            words.update((word, None) for string in shape.strings for word in sorted(string.excluded))
    return words


def _classes(lowering: Lowering, rule: ObjectRule) -> list[Extra]:
    """Splits the keys until every clause and witness covers each class wholly or not at all."""
    lexicon, both = lowering.lexicon, lowering.combiner.both
    if any(clause.value is NONE and clause.is_plain() for clause in rule.clauses):
        return []
    allowed = lowering.combiner.shape(rule.names or ANY).strings
    base = allowed[0] if len(allowed) == 1 else StringRule(_term_of(lowering, allowed))
    everything = lowering.layout.string_body
    start = everything if base.term is None else base.term
    clauses = [clause for clause in rule.clauses if clause.value is not ANY]
    if _is_closed(lowering, rule):
        patterns = tuple(clause.pattern for clause in rule.clauses if clause.pattern is not None)
        clauses.append(Clause(NONE, {}, unless=patterns))
    # What forbids keys goes first, since the classes that it removes need no further splitting.
    clauses.sort(key=lambda clause: clause.value is not NONE)

    def split(term: Term, clause: Clause) -> tuple[Term, Term]:
        lowering.budget.spend_on_terms()
        if clause.unless and clause.pattern is None:
            outside = lexicon.union(*clause.unless)
            inside = NOTHING if clause.value is NONE else strings.without(lexicon, term, outside)
            return inside, strings.both(lexicon, term, outside)
        keys = clause.pattern
        if clause.names is not None:
            keys = _term_of(lowering, lowering.combiner.shape(clause.names).strings)
        if keys is None or keys == term:
            return term, NOTHING
        return strings.both(lexicon, term, keys), strings.without(lexicon, term, keys)

    classes = [(start, ANY, 0)]
    for clause, bit in [(clause, 0) for clause in clauses] + [
        (w, 1 << i) for i, w in enumerate(rule.witnesses)
    ]:
        parts = []
        for term, value, serves in classes:
            inside, outside = split(term, clause)
            parts += [
                (inside, value if bit else both(value, clause.value), serves | bit),
                (outside, value, serves),
            ]
        classes = [part for part in parts if part[0] != NOTHING and part[1] is not NONE]
        if len(classes) > _MOST_CLASSES:
            raise Refusal(f"its patterns split the keys into more than {_MOST_CLASSES} classes")
    return [
        Extra(StringRule(None if term == everything else term, base.least, base.most), value, serves)
        for term, value, serves in classes
    ]


def _term_of(lowering: Lowering, rules: tuple[StringRule, ...]) -> Term:
    return lowering.lexicon.union(NOTHING, *(bounded_body(lowering.lexicon, rule) for rule in rules))
