"""Writes an object from its first key on.

Usually what may come next depends only on the last key, and the object is a chain: each named key leads to
the later ones up to the next that is required, and the last leads to a loop of extra keys. With keys in any
order it is one loop, and the kernels remember the keys. Any other object is left to `stateful`.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Reversible

from guiderail.compile.finishing import mark_required_key
from guiderail.compile.json_schema.algebra.shapes import ObjectSet
from guiderail.compile.json_schema.document import as_word
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.keys import KeyOrder, Keys, named_keys, value_of, with_extras
from guiderail.compile.json_schema.emit.stateful import StatefulObject
from guiderail.compile.json_schema.resolve import NONE
from guiderail.fsm.automaton.program import FAIL, RETURN, Node


def lower_members(context: Context, order: KeyOrder, then: Node) -> Node:
    """From just after the quote that opens the first key, through the closing brace."""
    alt, in_order = order
    named = named_keys(alt) if in_order is None else dict.fromkeys(in_order)
    context.budget.spend(10 + 4 * len(named))
    close = context.syntax.close_object(then)
    keys = with_extras(context, alt, named)
    if keys.need_state(alt) or (keys.extras and context.syntax.repeats_keys):
        return StatefulObject(context, alt, keys, close).start()
    if context.any_order and len(named) + bool(keys.extras) > 1:
        if alt.most is not None and keys.extras:
            return StatefulObject(context, alt, keys, close).start()
        members = {key: context.member(key, value_of(context, alt, key), RETURN) for key in named}
        return in_any_order(context, members, alt.required, _extra_member(context, keys, RETURN), close)
    return chain(context, alt, named, extra_members(context, alt, keys, close), close)


def in_any_order(
    context: Context, members: Mapping[str, Node], required: Container[str], other: Node, close: Node
) -> Node:
    """At least one member. Each of `members`, and the `other` that may come again, is a rule."""
    program = context.program
    needed = [rule for key, rule in members.items() if key in required]
    optional = [rule for key, rule in members.items() if key not in required]
    separator = context.syntax.next_key(RETURN)
    return program.call(program.members(needed, optional, other, separator), close)


def chain(context: Context, alt: ObjectSet, keys: Reversible[str], extra: Node, close: Node) -> Node:
    """At least one member: some of `keys` in their order, and then perhaps the `extra` ones."""
    fork, next_key, required, properties = (
        context.program.fork,
        context.syntax.next_key,
        alt.required,
        alt.properties,
    )

    # Mostly a key is subject to its entry in `properties` and to nothing else.
    direct = alt.names is None and alt.declared is properties and context.readable is None
    for clause in alt.clauses:
        direct = direct and clause.skipped is properties

    later = extra
    for key in reversed(keys):
        schema = (direct and properties.get(key)) or value_of(context, alt, key)
        member = FAIL
        if schema is not NONE:
            member = context.member(key, schema, fork(close, next_key(later)) if later else close)
        if key not in required:
            later = fork(member, later)
        elif member:
            mark_required_key(context.program, member)
            later, close = member, FAIL
        else:
            return FAIL
    return later


def extra_members(context: Context, alt: ObjectSet, keys: Keys, close: Node) -> Node:
    """One or more members whose keys are not named."""
    if not keys.extras:
        return FAIL
    program = context.program
    start = program.forward()
    next_member = context.syntax.next_key(start)
    after = program.fork(close, next_member) if alt.most is None else RETURN
    program.define(start, _extra_member(context, keys, after))
    if alt.most is None:
        return start
    # The maximum is far above the number of named keys, which all count as present (`MANY_EXTRA_KEYS`).
    return program.call(start, program.repeat(next_member, 0, alt.most - len(keys.named) - 1, close))


def _extra_member(context: Context, keys: Keys, then: Node) -> Node:
    program, members = context.program, FAIL
    excluded = program.words(map(as_word, keys.excluded if keys.extras else ()))
    for extra in keys.extras:
        if isinstance(extra.keys, str):
            member = context.member(extra.keys, extra.value, then)
        else:
            rest = context.syntax.after_key(context.value(extra.value, then))
            body = context.syntax.key_term(extra.keys)
            member = program.limited(body, rest, most_units=extra.keys.most, excluded=excluded)
        members = program.fork(members, member)
    return members
