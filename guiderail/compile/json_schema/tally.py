"""Objects that must remember what they hold so far: counts, dependencies, witnesses, or any key order.

The memory is a `_State`. In schema order there are few states, and they are written out. In any order,
or once keys that the model made up must stay distinct, they are built as sequences reach them. The
outline of such a lazy state is the same object finished in schema order, which is possible exactly
when finishing it in any order is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, islice
from typing import TYPE_CHECKING, NamedTuple

from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.document import as_word, spell_body
from guiderail.compile.json_schema.keys import Extra, value_of, witnesses_of
from guiderail.compile.json_schema.scalars import decode_body, string_body, string_samples
from guiderail.compile.json_schema.shapes import ANY, NONE, ObjectRule, Schema
from guiderail.compile.json_schema.states import States
from guiderail.fsm.automaton.program import FAIL, RETURN, Node
from guiderail.fsm.lexicon import NOTHING, Term

if TYPE_CHECKING:
    from guiderail.compile.json_schema.lower import Lowering

_PATIENCE = 16  # how many extra keys may come before one that a witness needs
_MOST_SHARED_WITNESSES = 4  # past this many, a value serves one at a time


class _State(NamedTuple):
    unused: int  # a bit for each named key that may still come
    owed: int  # those of them that must
    members: int  # how many there have been, up to where that stops mattering
    pending: int  # a bit for each witness that is not yet served
    room: tuple[int, ...]  # for each `Extra`, how many more distinct keys it is known to have
    seen: frozenset[str] = frozenset()  # extra keys that may not come again


@dataclass(slots=True)
class _Way:
    """One way to write a member."""

    serves: int
    value: Schema
    rule: Node = FAIL  # the whole member if its key is named, or else the value
    outline: Node = FAIL  # a rule that costs no less than the member


class Tally:
    def __init__(
        self,
        lowering: Lowering,
        rule: ObjectRule,
        keys: list[str],
        extras: list[Extra],
        barred: list[str],
        close: Node,
    ) -> None:
        self._lowering = lowering
        self._program = lowering.program
        self._layout = lowering.layout
        self._rule = rule
        self._keys = keys
        self._extras = extras
        self._barred = [as_word(word) for word in barred]
        self._close = close
        self._states = States(lowering.program)
        self._lazies: dict[_State, Node] = {}
        self._least = max(rule.least, 1)
        self._most = rule.most if extras or (rule.most is not None and rule.most < len(keys)) else None
        # A later member with the same key would replace the value that served such a witness.
        self._fragile = sum((witness.value is not ANY) << i for i, witness in enumerate(rule.witnesses))
        self._needs, self._needed_by = _closure(keys, rule.needs, lowering.budget)
        self._named = [self._named_ways(key) for key in keys]
        self._bodies: list[Term] = []
        self._unnamed: list[list[_Way]] = []
        self._room = tuple(self._prepare(extra, set(barred)) for extra in extras)

    def start(self) -> Node:
        lowering, keys = self._lowering, self._keys
        owed = 0
        for index, key in enumerate(keys):
            if key in self._rule.required:
                owed |= 1 << index | self._needs[index]
        state = _State((1 << len(keys)) - 1, owed, 0, (1 << len(self._rule.witnesses)) - 1, self._room)
        if self._most == 0 or not all(self._named[index] for index in _bits(owed)):
            return FAIL
        if lowering.any_order:
            if self._least > 1 or state.pending:  # each key then leads to an outline of its own
                lowering.budget.spend(len(keys) ** 2 * min(self._least, len(keys)))
            node = self._lazy(lambda _: self._any_key(state), self._outline_key(state))
        else:
            node = self._next_key(state)
        self._states.finish(lowering.budget.spend)
        return node

    def _ways(self, value: Schema, covering: int) -> list[_Way]:
        """Any value, and each narrower one that serves witnesses."""
        lowering = self._lowering
        choices = list(_bits(covering & self._fragile))
        sizes = range(len(choices) + 1 if len(choices) <= _MOST_SHARED_WITNESSES else 2)
        ways = []
        for chosen in (chosen for size in sizes for chosen in combinations(choices, size)):
            way = _Way(covering & ~self._fragile, value)
            for index in chosen:
                way.serves |= 1 << index
                way.value = lowering.combiner.both(way.value, self._rule.witnesses[index].value)
            if way.value is not NONE and not (chosen and lowering.judge.is_void(way.value)):
                ways.append(way)
        return ways

    def _named_ways(self, key: str) -> list[_Way]:
        lowering = self._lowering
        ways = self._ways(value_of(lowering, self._rule, key), witnesses_of(lowering, self._rule, key))
        for way in ways if lowering.any_order else ():
            way.rule = way.outline = self._member(key, lowering.value(way.value, RETURN))
        return [way for way in ways if way.rule or not lowering.any_order]

    def _prepare(self, extra: Extra, barred: set[str]) -> int:
        """Lower what the members of `extra` need, and return its room."""
        lowering, program = self._lowering, self._program
        room, key_bytes, body = 1, 0, NOTHING
        if not isinstance(extra.keys, str):
            wanted = self._least + len(self._rule.witnesses) + (_PATIENCE if self._fragile else 0)
            lowering.budget.spend(wanted * (20 if extra.keys.term is None else 500))
            samples = list(islice(string_samples(lowering.lexicon, extra.keys).avoiding(barred), wanted))
            room, key_bytes = len(samples), max((len(spell_body(key)) for key in samples), default=0)
            body = string_body(lowering.lexicon, extra.keys)
        ways = self._ways(extra.value, extra.serves) if room else []
        for way in ways:
            way.rule = lowering.value(way.value, RETURN)
            key = extra.keys if isinstance(extra.keys, str) else ""
            rest = self._member(key, self._apart(way.rule, RETURN))
            way.outline = (
                program.repeat(program.text(b"a", RETURN), key_bytes, key_bytes, rest) if key_bytes else rest
            )
        self._bodies.append(body)
        self._unnamed.append(ways)
        return room

    def _member(self, key: str, value: Node) -> Node:
        return value and self._program.text(spell_body(key), self._program.lexeme(self._layout.colon, value))

    def _apart(self, rule: Node, then: Node) -> Node:
        """A call that stays one even before `RETURN`, so that it costs the same wherever it stands."""
        return self._program.repeat(rule, 1, 1, then)

    def _lazy(self, expand: Callable[[bytes], Node], outline: Node) -> Node:
        def expand_fully(captured: bytes) -> Node:
            node = expand(captured)
            self._states.finish()
            return node

        return self._program.lazy(expand_fully, outline)

    def _after(self, state: _State) -> Node:
        """What follows a value."""
        if not self._lowering.any_order:
            return self._states.node(self._close_or_continue, state)
        if state not in self._lazies:
            self._lazies[state] = self._lazy(lambda _: self._close_or_continue(state), self._outline(state))
        return self._lazies[state]

    def _close_or_continue(self, state: _State) -> Node:
        key = FAIL
        if self._most is None or state.members < self._most:
            key = (
                self._any_key(state) if self._lowering.any_order else self._states.node(self._next_key, state)
            )
        more = key and self._program.lexeme(self._layout.next_string, key)
        return self._program.fork(self._close if self._is_complete(state) else FAIL, more)

    def _next_key(self, state: _State) -> Node:
        program = self._program
        if not state.unused:
            return self._last_members(state) if self._is_complete(state) else self._extra_key(state)
        index = next(_bits(state.unused))
        members = (
            self._member(
                self._keys[index], self._lowering.value(way.value, self._after(self._take(state, index, way)))
            )
            for way in self._useful(self._named[index], state)
        )
        skipped = self._skip(state, index)
        return program.fork(
            program.any_of(members), self._states.node(self._next_key, skipped) if skipped else FAIL
        )

    def _any_key(self, state: _State) -> Node:
        members = (
            self._program.call(way.rule, self._after(self._take(state, index, way)))
            for index in _bits(state.unused)
            for way in self._useful(self._named[index], state)
        )
        return self._program.fork(self._program.any_of(members), self._extra_key(state))

    def _extra_key(self, state: _State) -> Node:
        patient = self._lowering.any_order or state.members < len(self._keys) + self._least + _PATIENCE
        return self._program.any_of(
            self._extra_member(state, index, way)
            for index, ways in enumerate(self._unnamed)
            for way in self._useful(ways, state)
            if patient or way.serves & state.pending
        )

    def _extra_member(self, state: _State, index: int, way: _Way) -> Node:
        program, keys = self._program, self._extras[index].keys
        following = self._count(state, way)
        if following.members >= self._least and not state.pending & self._fragile:
            return self._extra_start(index, state.seen, program.call(way.rule, self._after(following)))
        if not state.room[index]:
            return FAIL
        following = _use_room(following, index)

        def value(key: str) -> Node:
            return program.call(way.rule, self._after(following._replace(seen=state.seen | {key})))

        outline = program.call(way.rule, self._outline(following))
        node = self._lazy(lambda body: value(keys if isinstance(keys, str) else decode_body(body)), outline)
        return self._extra_start(index, state.seen, node, capture=True)

    def _extra_start(self, index: int, seen: frozenset[str], value: Node, *, capture: bool = False) -> Node:
        program, keys = self._program, self._extras[index].keys
        if isinstance(keys, str):
            return FAIL if keys in seen else self._member(keys, value)
        barred = [*self._barred, *map(as_word, sorted(seen))]
        colon = program.lexeme(self._layout.colon, value)
        return program.limited(
            self._bodies[index], colon, most_units=keys.most, excluded=barred, capture=capture
        )

    def _last_members(self, state: _State) -> Node:
        """One or more extra members, when all that is left to watch is the greatest count."""
        program = self._program
        member = program.any_of(
            self._extra_start(index, state.seen, way.rule)
            for index, ways in enumerate(self._unnamed)
            for way in self._useful(ways, state)
        )
        more = None if self._most is None else self._most - state.members - 1
        rest = program.repeat(program.lexeme(self._layout.next_string, member), 0, more, self._close)
        return member and program.call(member, rest)

    def _outline(self, state: _State) -> Node:
        """The cheapest ways to finish after a value."""
        if self._is_complete(state):
            return self._close
        return self._program.lexeme(self._layout.next_string, self._outline_key(state))

    def _outline_key(self, state: _State) -> Node:
        if self._most is not None and state.members + max(state.owed.bit_count(), 1) > self._most:
            return FAIL
        if state.owed and state.members + state.owed.bit_count() >= self._least and not state.pending:
            return self._program.call(self._states.node(self._all_of, state.owed), self._close)
        return self._states.node(self._outline_choice, state._replace(seen=frozenset()))

    def _outline_choice(self, state: _State) -> Node:
        skipped: _State | None
        if state.unused:
            index = next(_bits(state.unused))
            steps = [(way, self._take(state, index, way)) for way in self._useful(self._named[index], state)]
            needed, skipped = state.owed >> index & 1, self._skip(state, index)
        elif any(state.room):
            index = next(index for index, room in enumerate(state.room) if room)
            ways = self._useful(self._unnamed[index], state)
            steps = [(way, _use_room(self._count(state, way), index)) for way in ways]
            needed, skipped = False, _use_room(state, index, state.room[index])
        else:
            return FAIL
        taken = self._program.any_of(
            self._program.call(way.outline, self._outline(following))
            for way, following in steps
            if needed or state.members < self._least or way.serves & state.pending
        )
        return self._program.fork(taken, self._outline_key(skipped) if skipped else FAIL)

    def _all_of(self, keys: int) -> Node:
        """A rule for these named members. Halving lets sets that differ in one key share most rules."""
        program = self._program
        low, high = (keys & -keys).bit_length() - 1, keys.bit_length() - 1
        if low == high:
            return self._named[low][0].rule if self._named[low] else FAIL
        shift = (low ^ high).bit_length() - 1
        front = keys & (1 << (high >> shift << shift)) - 1
        back = self._apart(self._states.node(self._all_of, keys ^ front), RETURN)
        return program.call(
            self._states.node(self._all_of, front), program.lexeme(self._layout.next_string, back)
        )

    def _is_complete(self, state: _State) -> bool:
        return not state.owed and not state.pending and state.members >= self._least

    def _useful(self, ways: list[_Way], state: _State) -> list[_Way]:
        return [way for way in ways if not way.serves & self._fragile & ~state.pending]

    def _count(self, state: _State, way: _Way) -> _State:
        members = state.members + 1 if self._most is not None else min(state.members + 1, self._least)
        return _State(state.unused, state.owed, members, state.pending & ~way.serves, state.room, state.seen)

    def _take(self, state: _State, index: int, way: _Way) -> _State:
        unused = state.unused & ~(1 << index)
        return self._count(_State(unused, (state.owed | self._needs[index]) & unused, *state[2:]), way)

    def _skip(self, state: _State, index: int) -> _State | None:
        if state.owed >> index & 1:
            return None
        return _State(state.unused & ~(1 << index | self._needed_by[index]), *state[1:])


def _use_room(state: _State, index: int, amount: int = 1) -> _State:
    room = state.room
    return state._replace(room=(*room[:index], room[index] - amount, *room[index + 1 :]))


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def _closure(
    keys: list[str], pairs: tuple[tuple[str, str], ...], budget: Budget
) -> tuple[list[int], list[int]]:
    """For each key, the keys that it needs and the keys that need it, directly or not."""
    needs, needed_by = [0] * len(keys), [0] * len(keys)
    index = {key: position for position, key in enumerate(keys)} if pairs else {}
    for key, needed in pairs:
        sources = needed_by[index[key]] | 1 << index[key]
        targets = needs[index[needed]] | 1 << index[needed]
        budget.spend(sources.bit_count() + targets.bit_count())
        for source in _bits(sources):
            needs[source] |= targets
        for target in _bits(targets):
            needed_by[target] |= sources
    return needs, needed_by
