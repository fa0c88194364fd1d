"""The keys that an object may have: the *named* ones, their order, and classes for the *extra* ones.

A key is named if `properties`, `required` or a dependency mentions it. Each named key is a literal text in
the program. All other keys are split into classes, each of which has one schema for its values and is one
lexeme: `patternProperties: {"^a": A, "b$": B}` gives four: the keys that match both patterns, only the
first, only the second, and neither.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from guiderail.compile.json_schema.algebra.keywords import APPLICATORS, key_set
from guiderail.compile.json_schema.algebra.shapes import ALL_STRINGS, LISTS_KEYS, Clause, ObjectSet, StringSet
from guiderail.compile.json_schema.document import SchemaError
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.scalars import bounded_body
from guiderail.compile.json_schema.resolve import ANY, DEPENDENCIES, NONE, Resolver, Schema
from guiderail.compile.json_schema.terms import strings
from guiderail.fsm.lexicon import NOTHING, Term
from guiderail.limits import MANY_EXTRA_KEYS, MOST_KEY_CLASSES, MOST_REORDERED_KEYS

# An alternative, and its named keys in order. None stands for its own order, that of `named_keys`.
KeyOrder = tuple[ObjectSet, tuple[str, ...] | None]


@dataclass(slots=True)
class Extra:
    """One key, or a class of keys, that may follow the named ones. No two overlap."""

    keys: str | StringSet
    value: Schema
    serves: int = 0  # a bit for each witness that covers these keys


class Keys(NamedTuple):
    named: dict[str, object]  # a set, in order
    extras: list[Extra]
    excluded: list[str]  # the keys that no class may spell, since they are written one by one

    def need_state(self, alt: ObjectSet) -> bool:
        """Whether what may come next depends on more than the last key."""
        if alt.witnesses or alt.needs or (alt.least > 1 and alt.least > len(alt.required)):
            return True
        return alt.most is not None and alt.most < len(self.named) + (MANY_EXTRA_KEYS if self.extras else 0)


def key_orders(context: Context, alts: tuple[ObjectSet, ...], owner: Schema) -> list[KeyOrder]:
    """Each alternative in its own order, and again in that of first mention in `owner` if that differs."""
    orders: list[KeyOrder] = [(alt, None) for alt in alts]
    if context.any_order or (len(alts) == 1 and alts[0].declared is alts[0].properties):
        return orders
    mentions = _mentions(context.resolver, owner)
    if len(mentions) * len(alts) > MOST_REORDERED_KEYS:
        if any(_may_be_reordered(context, alt, mentions) for alt in alts):
            cause = "it has too many keys to merge the order of its branches, so each keeps its own order"
            context.cautions.append(SchemaError(cause, owner.place()))
        return orders
    for alt in alts:
        named = named_keys(alt)
        own = {key: None for key in named if value_of(context, alt, key) is not NONE}
        keys = {**mentions, **named}
        allowed = [k for k in keys if k in own or (k not in named and value_of(context, alt, k) is not NONE)]
        if allowed[: len(own)] != list(own):
            orders.append((alt, tuple(keys)))
    return orders


def _may_be_reordered(context: Context, alt: ObjectSet, mentions: dict[str, None]) -> bool:
    """A cheap form of the test in `key_orders`, which looks at no values."""
    named, has_extras = named_keys(alt), not (_is_closed(context, alt) or _forbids_extras(alt))
    return [key for key in {**mentions, **named} if has_extras or key in named][: len(named)] != list(named)


def _mentions(resolver: Resolver, schema: Schema) -> dict[str, None]:
    """The keys that `schema` declares in any of its branches, in the order of their first mention.

    Behind them come the keys that are only required or depended on.
    """
    keys: dict[str, None] = {}
    others: dict[str, None] = {}
    visited: set[Schema] = set()

    def visit(schema: Schema) -> None:
        visited.add(schema)
        for part in schema.parts:
            visit(part)
        raw = schema.raw or {}
        for keyword in filter(schema.keywords.__contains__, raw):
            if keyword == "properties" and type(raw[keyword]) is dict:
                keys.update(dict.fromkeys(raw[keyword]))
            elif keyword == "required" and type(raw[keyword]) is list:
                others.update(key_set(raw, keyword))
            elif keyword in APPLICATORS:
                parts = resolver.in_place(raw, keyword, schema.scope)  # which checks the keyword's form
                if keyword in DEPENDENCIES:
                    others.update(dict.fromkeys(raw[keyword]))
                for part in parts:
                    if part not in visited:
                        visit(part)

    visit(schema)
    return keys | others


def named_keys(alt: ObjectSet) -> dict[str, object]:
    keys = {**alt.declared, **alt.required, **alt.properties}
    for pair in alt.needs:
        keys.update(dict.fromkeys(pair))
    return keys


def value_of(context: Context, alt: ObjectSet, key: str) -> Schema:
    """The schema of a key's value. It is NONE for a key that this context rules out."""
    if _is_closed(context, alt) and key not in alt.declared and key not in alt.required:
        patterns = (clause for clause in alt.clauses if clause.pattern is not None)
        if not any(context.combiner.covers(clause, key) for clause in patterns):
            return NONE
    schema = context.combiner.value_of(alt, key)
    return schema if schema is NONE or context.can_write(key) else NONE


def witnesses_of(context: Context, alt: ObjectSet, key: str) -> int:
    return sum(context.combiner.covers(witness, key) << index for index, witness in enumerate(alt.witnesses))


def with_extras(context: Context, alt: ObjectSet, named: dict[str, object]) -> Keys:
    """The `named` keys, and what may follow them."""
    keys = _with_any_extras(context, alt, named)
    for extra in keys.extras if context.readable else ():
        if isinstance(extra.keys, StringSet):
            extra.keys = context.free_keys(extra.keys)
    keys.excluded.extend(context.syntax.reserved_keys)
    return keys


def _with_any_extras(context: Context, alt: ObjectSet, named: dict[str, object]) -> Keys:
    if alt.names is None and not alt.witnesses:
        value = NONE if _is_closed(context, alt) else ANY
        for clause in alt.clauses:
            if not clause.is_plain() or not clause.skipped.keys() <= named.keys():
                break
            value = context.combiner.both(value, clause.value)
        else:
            return Keys(named, [] if value is NONE else [Extra(ALL_STRINGS[0], value)], list(named))
    words = [word for word in _singled_out(context, alt) if word not in named]
    extras = [Extra(word, value_of(context, alt, word), witnesses_of(context, alt, word)) for word in words]
    extras += _classes(context, alt)
    return Keys(named, [extra for extra in extras if extra.value is not NONE], [*named, *words])


def _is_closed(context: Context, alt: ObjectSet) -> bool:
    return context.closes_objects and alt.openness == LISTS_KEYS


def _forbids_extras(alt: ObjectSet) -> bool:
    return any(clause.value is NONE and clause.is_plain() for clause in alt.clauses)


def _singled_out(context: Context, alt: ObjectSet) -> dict[str, object]:
    """Keys that some part of `alt` treats differently from the class that they would fall in."""
    words: dict[str, object] = {}
    for clause in alt.clauses + alt.witnesses:
        words.update(clause.skipped)
    for names in (alt.names, *(witness.names for witness in alt.witnesses)):
        if names is not None:
            shape = context.combiner.shape(names)
            words.update((value, None) for value in shape.values.values() if isinstance(value, str))
            words.update((word, None) for string in shape.strings for word in sorted(string.excluded))
    return words


def _classes(context: Context, alt: ObjectSet) -> list[Extra]:
    """Splits the keys until every clause and witness covers each class wholly or not at all."""
    lexicon, both = context.lexicon, context.combiner.both
    if _forbids_extras(alt):
        return []
    allowed = context.combiner.shape(alt.names or ANY).strings
    base = allowed[0] if len(allowed) == 1 else StringSet(_term_of(context, allowed))
    everything = strings.any_string(lexicon)
    start = everything if base.term is None else base.term
    clauses = [clause for clause in alt.clauses if clause.value is not ANY]
    if _is_closed(context, alt):
        patterns = tuple(clause.pattern for clause in alt.clauses if clause.pattern is not None)
        clauses.append(Clause(NONE, {}, unless=patterns))
    # What forbids keys goes first, since the classes that it removes need no further splitting.
    clauses.sort(key=lambda clause: clause.value is not NONE)

    def split(term: Term, clause: Clause) -> tuple[Term, Term]:
        context.budget.spend_on_terms()
        if clause.unless and clause.pattern is None:
            outside = lexicon.union(*clause.unless)
            inside = NOTHING if clause.value is NONE else strings.without(lexicon, term, outside)
            return inside, strings.both(lexicon, term, outside)
        keys = clause.pattern
        if clause.names is not None:
            keys = _term_of(context, context.combiner.shape(clause.names).strings)
        if keys is None or keys == term:
            return term, NOTHING
        return strings.both(lexicon, term, keys), strings.without(lexicon, term, keys)

    classes = [(start, ANY, 0)]
    witnesses = [(witness, 1 << index) for index, witness in enumerate(alt.witnesses)]
    for clause, bit in [(clause, 0) for clause in clauses] + witnesses:
        parts = []
        for term, value, serves in classes:
            inside, outside = split(term, clause)
            inner = value if bit else both(value, clause.value)
            parts += [(inside, inner, serves | bit), (outside, value, serves)]
        classes = [part for part in parts if part[0] != NOTHING and part[1] is not NONE]
        if len(classes) > MOST_KEY_CLASSES:
            raise SchemaError(f"its patterns split the keys into more than {MOST_KEY_CLASSES} classes")
    return [
        Extra(StringSet(None if term == everything else term, base.least, base.most), value, serves)
        for term, value, serves in classes
    ]


def _term_of(context: Context, alts: tuple[StringSet, ...]) -> Term:
    return context.lexicon.union(NOTHING, *(bounded_body(context.lexicon, alt) for alt in alts))
