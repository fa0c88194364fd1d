"""Lowers an object from its first key on. The common kind is a chain; `tally` does the others."""

from __future__ import annotations

from collections.abc import Collection, Reversible
from typing import TYPE_CHECKING

from guiderail.compile.json_schema.document import as_word, spell_body
from guiderail.compile.json_schema.keys import Extra, KeyOrder, extras_of, named_keys, value_of
from guiderail.compile.json_schema.scalars import string_body
from guiderail.compile.json_schema.shapes import NONE, ObjectRule
from guiderail.compile.json_schema.tally import Tally
from guiderail.fsm.automaton.program import FAIL, RETURN, Node

if TYPE_CHECKING:
    from guiderail.compile.json_schema.lower import Lowering

# Under a `maxProperties` this far above the named keys, they all count as present.
_AMPLE_ROOM = 256


def lower_members(lowering: Lowering, order: KeyOrder, then: Node) -> Node:
    """From just after the quote that opens the first key, through the closing brace."""
    rule, keys = order
    named = named_keys(rule) if keys is None else dict.fromkeys(keys)
    lowering.budget.spend(10 + 4 * len(named))
    close = lowering.program.lexeme(lowering.layout.close_object, then)
    extras, barred = extras_of(lowering, rule, named)
    is_free = lowering.any_order and len(named) + bool(extras) > 1
    if is_free or needs_tally(rule, named, extras):
        return Tally(lowering, rule, list(named), extras, barred, close).start()
    return chain(lowering, rule, named, extra_members(lowering, rule, named, extras, barred, close), close)


def needs_tally(rule: ObjectRule, named: Collection[str], extras: list[Extra]) -> bool:
    """Whether what may come next depends on more than the last key."""
    if rule.witnesses or rule.needs or (rule.least > 1 and rule.least > len(rule.required)):
        return True
    return rule.most is not None and rule.most < len(named) + (_AMPLE_ROOM if extras else 0)


def chain(lowering: Lowering, rule: ObjectRule, keys: Reversible[str], extra: Node, close: Node) -> Node:
    """At least one member: some of `keys` in their order, and then perhaps the `extra` ones."""
    program, layout, required, properties = lowering.program, lowering.layout, rule.required, rule.properties
    lexeme, fork, text, value = program.lexeme, program.fork, program.text, lowering.value
    colon, next_key = layout.colon, layout.next_string

    # Mostly a key is subject to its entry in `properties` and to nothing else.
    direct = rule.names is None and rule.declared is properties
    for clause in rule.clauses:
        direct = direct and clause.skipped is properties

    later = extra
    for key in reversed(keys):
        schema = (direct and properties.get(key)) or value_of(lowering, rule, key)
        member = FAIL
        if schema is not NONE:
            member = value(schema, fork(close, lexeme(next_key, later)) if later else close)
            member = member and text(spell_body(key), lexeme(colon, member))
        if key not in required:
            later = fork(member, later)
        elif member:
            later, close = member, FAIL
        else:
            return FAIL
    return later


def extra_members(
    lowering: Lowering,
    rule: ObjectRule,
    named: Collection[str],
    extras: list[Extra],
    barred: list[str],
    close: Node,
) -> Node:
    """One or more members whose keys are not named."""
    if not extras:
        return FAIL
    program, layout = lowering.program, lowering.layout
    start = program.forward()
    next_member = program.lexeme(layout.next_string, start)
    after = program.fork(close, next_member) if rule.most is None else RETURN
    members = FAIL
    for extra in extras:
        rest = program.lexeme(layout.colon, lowering.value(extra.value, after))
        if isinstance(extra.keys, str):
            member = program.text(spell_body(extra.keys), rest)
        else:
            body = string_body(lowering.lexicon, extra.keys)
            member = program.limited(body, rest, most_units=extra.keys.most, excluded=map(as_word, barred))
        members = program.fork(members, member)
    program.define(start, members)
    if rule.most is None:
        return start
    return program.call(start, program.repeat(next_member, 0, rule.most - len(named) - 1, close))
