"""Lowers an object from its first key on. The common kind is a chain; `tally` does the others."""

from __future__ import annotations

from typing import TYPE_CHECKING

from guiderail.compile.json_schema.document import as_word, spell_body
from guiderail.compile.json_schema.keys import Extra, KeyOrder, extras_of, named_keys, value_of
from guiderail.compile.json_schema.scalars import string_body
from guiderail.compile.json_schema.shapes import NONE
from guiderail.compile.json_schema.tally import Tally
from guiderail.fsm.program import FAIL, Node

if TYPE_CHECKING:
    from guiderail.compile.json_schema.lower import Lowering


def lower_members(lowering: Lowering, order: KeyOrder, then: Node) -> Node:
    """From just after the quote that opens the first key, through the closing brace."""
    rule, keys = order
    named = named_keys(rule) if keys is None else dict.fromkeys(keys)
    lowering.budget.spend(10 + 4 * len(named))
    program, layout, required = lowering.program, lowering.layout, rule.required
    lexeme, fork, text, value = program.lexeme, program.fork, program.text, lowering.value
    close = lexeme(layout.close_object, then)
    extras, barred = extras_of(lowering, rule, named)
    if (
        rule.witnesses
        or rule.needs
        or rule.least > max(len(required), 1)
        or (rule.most is not None and (extras or rule.most < len(named)))
        or (lowering.any_order and len(named) + bool(extras) > 1)
    ):
        return Tally(lowering, rule, list(named), extras, barred, close).start()

    # Mostly a key is subject to its entry in `properties` and to nothing else.
    properties = rule.properties
    direct = rule.names is None and rule.declared is properties
    for clause in rule.clauses:
        direct = direct and clause.skipped is properties

    later = _extra_members(lowering, extras, barred, close) if extras else FAIL
    colon, next_key = layout.colon, layout.next_string
    for key in reversed(named):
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


def _extra_members(lowering: Lowering, extras: list[Extra], barred: list[str], close: Node) -> Node:
    """One or more members with keys that are not named."""
    program, layout = lowering.program, lowering.layout
    start = program.forward()
    after = program.fork(close, program.lexeme(layout.next_string, start))
    members = FAIL
    for extra in extras:
        rest = program.lexeme(layout.colon, lowering.value(extra.value, after))
        if isinstance(extra.keys, str):
            member = program.text(spell_body(extra.keys), rest)
        else:
            body = string_body(lowering.lexicon, extra.keys)
            member = program.limited(body, rest, most_units=extra.keys.most, barred=map(as_word, barred))
        members = program.fork(members, member)
    program.define(start, members)
    return start
