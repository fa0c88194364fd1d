"""Arrays of maps with `uniqueItems`: objects that name no keys.

Two maps are equal whatever the order of their members, so no text can stand for one. Each key and value is
captured instead, and the states are lazy nodes. A map's keys must differ, since a parser keeps only the last
of equal ones. Say `{"a": 1, "b": 2}` has been written, and the next map has come to `{"b": 2, "a":`. Its
value may be anything if a comma follows, and anything but 1 if the brace does.

There are no dead ends, because some *spare* keys are kept, which no map has yet. A map with one of those is
new. So the planned ending writes the next spare key in this map, and one in each map that is still owed.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from guiderail.compile.json_schema.algebra.shapes import ObjectSet, StringSet
from guiderail.compile.json_schema.document import as_word, spell_body
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.keys import named_keys, with_extras
from guiderail.compile.json_schema.emit.scalars import decode_body, string_body, string_samples
from guiderail.compile.json_schema.emit.signatures import Signatures
from guiderail.fsm.automaton.program import FAIL, NO_WORDS, Node, Words
from guiderail.fsm.lexicon import NOTHING, Term


class _KeyClass(NamedTuple):
    keys: StringSet
    body: Term
    value: Term


@dataclass(slots=True, eq=False)
class _Map:
    """One that is finished or under way. It leads to those before it."""

    previous: _Map | None
    members: dict[str, str] = field(default_factory=dict)  # each value in a form that equal ones share
    texts: dict[str, bytes] = field(default_factory=dict)
    # By key, once asked for: its value here, and in the earlier maps that differ from this one only there.
    rivals: dict[str, Words] = field(default_factory=dict)

    def earlier(self) -> Iterator[_Map]:
        other = self.previous
        while other is not None:
            yield other
            other = other.previous

    def tied(self) -> Iterator[_Map]:
        """The earlier maps that have these members and one more."""
        size, members = len(self.members) + 1, self.members.items()
        return (
            other
            for other in self.earlier()
            if len(other.members) == size and members <= other.members.items()
        )

    def adding(self, key: str, text: bytes) -> _Map:
        value = repr(json.loads(text, parse_float=Decimal))
        return _Map(self.previous, self.members | {key: value}, self.texts | {key: text})


@dataclass(frozen=True, slots=True)
class _Plan:
    """All that the planned ending depends on. No value changes it, so it is known before a value is."""

    index: int  # of the map
    size: int  # its keys so far
    is_new: bool  # whether one of them was a spare
    spares: tuple[str, ...]
    sampled: int  # samples that have been considered as spares


def lower_unique_maps(
    context: Context, signatures: Signatures, alt: ObjectSet, least: int, most: int | None, close: Node
) -> Node:
    """One or more distinct maps and `close`, or `FAIL` if these objects are not maps."""
    keys = with_extras(context, alt, named_keys(alt))
    if keys.excluded or alt.witnesses or (alt.most is not None and alt.most < max(alt.least, 1)):
        return FAIL
    classes = [
        _KeyClass(extra.keys, string_body(context.lexicon, extra.keys), value)
        for extra in keys.extras
        if isinstance(extra.keys, StringSet) and (value := signatures.value(extra.value, 0).term) != NOTHING
    ]
    context.budget.spend(500 * max(least, 1) * max(alt.least, 1))
    return _UniqueMaps(context, alt, classes, (least, most), close).start() if classes else FAIL


class _UniqueMaps:
    def __init__(
        self,
        context: Context,
        alt: ObjectSet,
        classes: list[_KeyClass],
        bounds: tuple[int, int | None],
        close: Node,
    ) -> None:
        self._program, self._lexicon, self._terms = context.program, context.lexicon, context.terms
        self._alt, self._classes, self._close = alt, classes, close
        self._least, self._most = bounds
        self._samples, terms = string_samples(context.lexicon, classes[0].keys), context.terms
        marks = terms.comma, terms.first_key, terms.colon, terms.next_string, terms.close_object
        longest_value = max(len(context.lexicon.shortest(kind.value)) for kind in classes)
        self._member_bytes = sum(len(context.lexicon.shortest(mark)) for mark in marks) + longest_value

    def start(self) -> Node:
        first = _Map(None)
        plan = self._stocked(_Plan(0, 0, False, (), 0), first)
        return self._map(plan, first) if len(plan.spares) >= self._owed(plan) else FAIL

    def _owed(self, plan: _Plan, at_least_here: int = 0) -> int:
        """The spare keys that the planned ending writes."""
        here = max(self._alt.least - plan.size, not plan.is_new, at_least_here)
        return here + max(self._least - plan.index - 1, 0) * max(self._alt.least, 1)

    def _stocked(self, plan: _Plan, current: _Map, key: str | None = None) -> _Plan:
        """With spares for what is owed, one more map and one more key, if there are that many."""
        spares, sampled = plan.spares, plan.sampled
        while len(spares) <= self._owed(plan) + max(self._alt.least, 1):
            if (sample := self._samples.at(sampled)) is None:
                break
            sampled += 1
            if sample != key and not any(sample in other.members for other in (current, *current.earlier())):
                spares += (sample,)
        return replace(plan, spares=spares, sampled=sampled)

    def _bytes(self, spares: tuple[str, ...], members: int) -> int:
        return members * (self._member_bytes + max((len(spell_body(key)) for key in spares), default=0))

    def _map(self, plan: _Plan, current: _Map) -> Node:
        """From the opening brace."""
        program, terms = self._program, self._terms
        node = program.lexeme(terms.first_key, self._key(plan, current))
        if not self._alt.least and all(other.members for other in current.earlier()):
            node = program.fork(
                node, program.lexeme(terms.empty_object, self._after_map(plan, lambda _: current))
            )
        return node

    def _key(self, plan: _Plan, current: _Map) -> Node:
        """From inside a key. The next spare is written out, so that a plan can name it."""
        program, colon, owed = self._program, self._terms.colon, self._owed(plan)
        listed = {plan.spares[0]: self._classes[0]}
        if plan.size + 1 == self._alt.most:  # after these, no further key could make the map new
            tied = {
                key: None for other in current.tied() for key in other.members if key not in current.members
            }
            listed |= {key: kind for key in tied for kind in self._classes if self._is_in(key, kind)}
        node = program.any_of(
            program.text(spell_body(key), program.lexeme(colon, self._value(plan, current, kind, key)))
            for key, kind in listed.items()
        )
        reserved = () if len(plan.spares) > owed else plan.spares
        excluded = program.words(map(as_word, [*current.members, *listed, *reserved]))
        for kind in self._classes:
            expand = partial(self._captured_value, plan, current, kind)
            value = program.lexeme(
                colon, program.lazy(expand, self._close, self._bytes(plan.spares, owed + 1))
            )
            node = program.fork(
                node,
                program.limited(kind.body, value, most_units=kind.keys.most, excluded=excluded, capture=True),
            )
        return node

    def _is_in(self, key: str, kind: _KeyClass) -> bool:
        is_short = kind.keys.most is None or len(key) <= kind.keys.most
        return is_short and self._lexicon.matches(kind.body, spell_body(key))

    def _captured_value(self, plan: _Plan, current: _Map, kind: _KeyClass, body: bytes) -> Node:
        return self._value(plan, current, kind, decode_body(body))

    def _value(self, plan: _Plan, current: _Map, kind: _KeyClass, key: str) -> Node:
        program, terms = self._program, self._terms
        spares = tuple(spare for spare in plan.spares if spare != key)
        plan = replace(plan, size=plan.size + 1, is_new=plan.is_new or key in plan.spares, spares=spares)
        plan, finish = self._stocked(plan, current, key), partial(current.adding, key)
        more = closing = FAIL
        if plan.size != self._alt.most and len(plan.spares) >= (owed := self._owed(plan, 1)):
            extra = self._bytes(plan.spares[:owed], owed)
            more = program.lexeme(
                terms.next_string,
                program.lazy(lambda text: self._key(plan, finish(text)), self._close, extra),
            )
        if plan.size >= self._alt.least:
            closing = program.lexeme(terms.close_object, self._after_map(plan, finish))
        rivals = NO_WORDS if plan.is_new else self._rivals(current, key)
        if rivals == NO_WORDS:
            return program.limited(kind.value, program.fork(closing, more), capture=True)
        unlike_rivals = program.limited(kind.value, closing, excluded=rivals, capture=True)
        return program.fork(unlike_rivals, program.limited(kind.value, more, capture=True))

    def _rivals(self, current: _Map, key: str) -> Words:
        """The values with which this key would make the map equal to an earlier one."""
        unlisted, words = [], NO_WORDS
        for other in current.tied():
            if key in other.rivals:
                words = other.rivals[key]
                break
            if key in other.members:
                unlisted.append(other)
        for other in reversed(unlisted):
            words = other.rivals[key] = self._program.words([other.texts[key]], words, are_json=True)
        return words

    def _after_map(self, plan: _Plan, finish: Callable[[bytes], _Map]) -> Node:
        program = self._program
        plan = replace(plan, index=plan.index + 1, size=0, is_new=False)
        close, owed = self._close if plan.index >= self._least else FAIL, self._owed(plan)
        if plan.index == self._most or len(plan.spares) < owed:
            return close

        def expand(text: bytes) -> Node:
            following = _Map(finish(text))
            return self._map(self._stocked(plan, following), following)

        more = program.lazy(expand, self._close, self._bytes(plan.spares[:owed], owed))
        return program.fork(close, program.lexeme(self._terms.comma, more))
