"""Objects in which what may come next depends on all the members so far, and not only on the last.

That is so with `minProperties` or `maxProperties`, with dependencies, and with *witnesses*: conditions that
at least one member must meet, which come from negation. Such an object is a state machine whose `_State` sums
up the members so far. Take the optional keys `a`, `b` and `c`, with `dependentRequired: {a: [c]}`:

    after       may still come    owed    may close
    {"a":1      b, c              c       no
    {"b":1      c                         yes

In schema order the states are few, and all are written out. In any order there is one for each subset of the
keys, and when extra keys must be distinct there is one for each set that the model makes up. Those states
are lazy nodes, built when a sequence reaches them.

A lazy node needs an *outline*, which tells the cost of finishing without building the node (see
`Program.lazy`). The outline is the same object finished in schema order. That is enough, because whether
an object is valid depends on which members it has and not on their order: if any order can finish, so can
this one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, islice
from typing import NamedTuple

from guiderail.compile.json_schema.algebra.shapes import ObjectSet
from guiderail.compile.json_schema.budget import Budget
from guiderail.compile.json_schema.document import as_word, spell_body
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.keys import Extra, Keys, value_of, witnesses_of
from guiderail.compile.json_schema.emit.scalars import decode_body, string_samples
from guiderail.compile.json_schema.emit.states import States
from guiderail.compile.json_schema.resolve import ANY, NONE, Schema
from guiderail.fsm.automaton.program import FAIL, NO_WORDS, RETURN, Node, Words
from guiderail.fsm.lexicon import NOTHING, Term
from guiderail.limits import MOST_KEYS_BEFORE_WITNESS, MOST_SHARED_WITNESSES


class _State(NamedTuple):
    unused: int  # a bit for each named key that may still come
    owed: int  # those of them that must
    members: int  # how many there have been, up to where that stops mattering
    pending: int  # a bit for each witness that is not yet served
    keys_left: tuple[int, ...]  # for each `Extra`, how many more distinct keys it is known to have
    seen: frozenset[str] = frozenset()  # extra keys, of those written one by one, that may not come again
    captured: Words = NO_WORDS  # the keys that no class may spell, if any has been captured


@dataclass(slots=True)
class _Way:
    """One way to write a member: with any value, or with a narrower one that serves some witnesses."""

    serves: int  # a bit for each witness
    value: Schema
    rule: Node = FAIL  # the whole member if its key is named, or else the value
    outline: Node = FAIL  # a rule that costs no less than the member


class StatefulObject:
    def __init__(self, context: Context, alt: ObjectSet, keys: Keys, close: Node) -> None:
        self._context = context
        self._program = context.program
        self._syntax = context.syntax
        self._alt = alt
        self._keys = list(keys.named)
        self._extras = keys.extras
        self._excluded = context.program.words(map(as_word, keys.excluded))
        self._close = close
        self._states = States(context.program)
        self._lazies: dict[_State, Node] = {}
        self._least = max(alt.least, 1)
        self._most = alt.most if keys.extras or (alt.most or 0) < len(keys.named) else None
        # The witnesses that ask something of a value. While one is pending, extra keys must be distinct: a
        # parser keeps the last of equal keys, so a repeat could replace the value that served it.
        self._by_value = sum((witness.value is not ANY) << i for i, witness in enumerate(alt.witnesses))
        self._needs, self._needed_by = _closure(self._keys, alt.needs, context.budget)
        self._named = [self._named_ways(key) for key in keys.named]
        self._bodies: list[Term] = []
        self._unnamed: list[list[_Way]] = []
        self._keys_left = tuple(self._prepare(extra, set(keys.excluded)) for extra in keys.extras)

    def start(self) -> Node:
        context, keys = self._context, self._keys
        owed = 0
        for index, key in enumerate(keys):
            if key in self._alt.required:
                owed |= 1 << index | self._needs[index]
        state = _State((1 << len(keys)) - 1, owed, 0, (1 << len(self._alt.witnesses)) - 1, self._keys_left)
        if self._most == 0 or not all(self._named[index] for index in _bits(owed)):
            return FAIL
        if context.any_order:
            if self._least > 1 or state.pending:  # each key then leads to an outline of its own
                context.budget.spend(len(keys) ** 2 * min(self._least, len(keys)))
            node = self._lazy(lambda _: self._any_key(state), self._outline_key(state))
        else:
            node = self._next_key(state)
        self._states.finish(context.budget.spend)
        return node

    def _ways(self, value: Schema, covering: int) -> list[_Way]:
        """Any value, and each narrower one that serves witnesses."""
        context = self._context
        choices = list(_bits(covering & self._by_value))
        sizes = range(len(choices) + 1 if len(choices) <= MOST_SHARED_WITNESSES else 2)
        ways = []
        for chosen in (chosen for size in sizes for chosen in combinations(choices, size)):
            way = _Way(covering & ~self._by_value, value)
            for index in chosen:
                way.serves |= 1 << index
                way.value = context.combiner.both(way.value, self._alt.witnesses[index].value)
            if way.value is not NONE and not (chosen and context.combiner.is_empty(way.value)):
                ways.append(way)
        return ways

    def _named_ways(self, key: str) -> list[_Way]:
        context = self._context
        ways = self._ways(value_of(context, self._alt, key), witnesses_of(context, self._alt, key))
        for way in ways if context.any_order else ():
            way.rule = way.outline = context.member(key, way.value, RETURN)
        return [way for way in ways if way.rule or not context.any_order]

    def _prepare(self, extra: Extra, excluded: set[str]) -> int:
        """Write what the members of `extra` need, and return how many distinct keys it is known to have."""
        context, program = self._context, self._program
        keys_left, key_bytes, body = 1, 0, NOTHING
        if not isinstance(extra.keys, str):
            spare = MOST_KEYS_BEFORE_WITNESS if self._by_value else 0
            wanted = self._least + len(self._alt.witnesses) + spare
            context.budget.spend(wanted * (20 if extra.keys.term is None else 500))
            samples = list(islice(string_samples(context.lexicon, extra.keys).avoiding(excluded), wanted))
            keys_left, key_bytes = len(samples), max((len(spell_body(key)) for key in samples), default=0)
            body = self._syntax.key_term(extra.keys)
        key_bytes += self._syntax.most_bytes_after_value(extra.keys)
        ways = self._ways(extra.value, extra.serves) if keys_left else []
        for way in ways:
            way.rule = context.value(way.value, RETURN)
            key = extra.keys if isinstance(extra.keys, str) else ""
            # The outline of a class stands in for its key with as many bytes as the longest sample has.
            rest = self._syntax.key(key, self._forced_call(way.rule, RETURN))
            way.outline = (
                program.repeat(program.text(b"a", RETURN), key_bytes, key_bytes, rest) if key_bytes else rest
            )
        self._bodies.append(body)
        self._unnamed.append(ways)
        return keys_left

    def _forced_call(self, rule: Node, then: Node) -> Node:
        """A call that stays one even before `RETURN`, so that it costs the same wherever it stands."""
        return self._program.repeat(rule, 1, 1, then)

    def _lazy(self, expand: Callable[[bytes], Node], outline: Node, extra: int = 0) -> Node:
        def expand_fully(captured: bytes) -> Node:
            node = expand(captured)
            self._states.finish()
            return node

        return self._program.lazy(expand_fully, outline, extra)

    def _after(self, state: _State) -> Node:
        """What follows a value."""
        if not self._context.any_order:
            return self._states.node(self._close_or_continue, state)
        if state not in self._lazies:
            self._lazies[state] = self._lazy(lambda _: self._close_or_continue(state), self._outline(state))
        return self._lazies[state]

    def _close_or_continue(self, state: _State) -> Node:
        key = FAIL
        if self._most is None or state.members < self._most:
            key = (
                self._any_key(state) if self._context.any_order else self._states.node(self._next_key, state)
            )
        more = key and self._syntax.next_key(key)
        return self._program.fork(self._close if self._is_complete(state) else FAIL, more)

    def _next_key(self, state: _State) -> Node:
        """In schema order: write the first unused key or skip it. Extra keys come after all of those."""
        program = self._program
        if not state.unused:
            is_plain = self._is_complete(state) and not self._syntax.repeats_keys
            return self._last_members(state) if is_plain else self._extra_key(state)
        index = next(_bits(state.unused))
        members = (
            self._context.member(self._keys[index], way.value, self._after(self._take(state, index, way)))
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
        may_wait = (
            not state.pending or state.members < len(self._keys) + self._least + MOST_KEYS_BEFORE_WITNESS
        )
        return self._program.any_of(
            self._extra_member(state, index, way)
            for index, ways in enumerate(self._unnamed)
            for way in self._useful(ways, state)
            if self._context.any_order or may_wait or way.serves & state.pending
        )

    def _extra_member(self, state: _State, index: int, way: _Way) -> Node:
        program, keys = self._program, self._extras[index].keys
        following = self._count(state, way)
        if following.members < self._least or state.pending & self._by_value:
            if not state.keys_left[index]:
                return FAIL
            following = _use_keys(following, index)
        elif not self._syntax.repeats_keys:
            # A repeated key can do no harm now, so the key need not be captured and remembered.
            return self._extra_start(index, state, program.call(way.rule, self._after(following)))

        def value(body: bytes) -> Node:
            if isinstance(keys, str):
                key, after = keys, following._replace(seen=state.seen | {keys})
            else:
                key = decode_body(body)
                after = following._replace(
                    captured=program.words([as_word(key)], state.captured or self._excluded)
                )
            return program.call(way.rule, self._syntax.after_value(key, self._after(after)))

        outline = program.call(way.rule, self._outline(following))
        node = self._lazy(value, outline, self._syntax.most_bytes_after_value(keys))
        return self._extra_start(index, state, node, capture=True)

    def _extra_start(self, index: int, state: _State, value: Node, *, capture: bool = False) -> Node:
        program, keys = self._program, self._extras[index].keys
        if isinstance(keys, str):
            return FAIL if keys in state.seen or not value else self._syntax.key(keys, value)
        excluded = state.captured or self._excluded
        colon = self._syntax.after_key(value, is_captured=capture)
        return program.limited(
            self._bodies[index], colon, most_units=keys.most, excluded=excluded, capture=capture
        )

    def _last_members(self, state: _State) -> Node:
        """One or more extra members, when all that is left to watch is the greatest count."""
        program = self._program
        member = program.any_of(
            self._extra_start(index, state, way.rule)
            for index, ways in enumerate(self._unnamed)
            for way in self._useful(ways, state)
        )
        more = None if self._most is None else self._most - state.members - 1
        rest = program.repeat(self._syntax.next_key(member), 0, more, self._close)
        return member and program.call(member, rest)

    def _outline(self, state: _State) -> Node:
        """The cheapest ways to finish after a value."""
        if self._is_complete(state):
            return self._close
        return self._syntax.next_key(self._outline_key(state))

    def _outline_key(self, state: _State) -> Node:
        if self._most is not None and state.members + max(state.owed.bit_count(), 1) > self._most:
            return FAIL
        if state.owed and state.members + state.owed.bit_count() >= self._least and not state.pending:
            return self._program.call(self._states.node(self._all_of, state.owed), self._close)
        return self._states.node(self._outline_choice, state._replace(seen=frozenset(), captured=NO_WORDS))

    def _outline_choice(self, state: _State) -> Node:
        """Take the next key if it is owed or brings the object nearer to complete, or else skip it."""
        skipped: _State | None
        if state.unused:
            index = next(_bits(state.unused))
            steps = [(way, self._take(state, index, way)) for way in self._useful(self._named[index], state)]
            needed, skipped = state.owed >> index & 1, self._skip(state, index)
        elif any(state.keys_left):
            index = next(index for index, keys_left in enumerate(state.keys_left) if keys_left)
            ways = self._useful(self._unnamed[index], state)
            steps = [(way, _use_keys(self._count(state, way), index)) for way in ways]
            needed, skipped = False, _use_keys(state, index, state.keys_left[index])
        else:
            return FAIL
        taken = self._program.any_of(
            self._program.call(way.outline, self._outline(following))
            for way, following in steps
            if needed or state.members < self._least or way.serves & state.pending
        )
        return self._program.fork(taken, self._outline_key(skipped) if skipped else FAIL)

    def _all_of(self, keys: int) -> Node:
        """A rule for the named members with these bits.

        It calls a rule for each half of the bit range. Two sets that differ in one key then share all but
        a logarithmic number of rules.
        """
        program = self._program
        low, high = (keys & -keys).bit_length() - 1, keys.bit_length() - 1
        if low == high:
            return self._named[low][0].rule if self._named[low] else FAIL
        shift = (low ^ high).bit_length() - 1
        front = keys & (1 << (high >> shift << shift)) - 1
        back = self._forced_call(self._states.node(self._all_of, keys ^ front), RETURN)
        return program.call(self._states.node(self._all_of, front), self._syntax.next_key(back))

    def _is_complete(self, state: _State) -> bool:
        return not state.owed and not state.pending and state.members >= self._least

    def _useful(self, ways: list[_Way], state: _State) -> list[_Way]:
        """Leave out the ways that narrow a value for a witness which is already served."""
        return [way for way in ways if not way.serves & self._by_value & ~state.pending]

    def _count(self, state: _State, way: _Way) -> _State:
        members = state.members + 1 if self._most is not None else min(state.members + 1, self._least)
        return _State(state.unused, state.owed, members, state.pending & ~way.serves, *state[4:])

    def _take(self, state: _State, index: int, way: _Way) -> _State:
        unused = state.unused & ~(1 << index)
        return self._count(_State(unused, (state.owed | self._needs[index]) & unused, *state[2:]), way)

    def _skip(self, state: _State, index: int) -> _State | None:
        if state.owed >> index & 1:
            return None
        return _State(state.unused & ~(1 << index | self._needed_by[index]), *state[1:])


def _use_keys(state: _State, index: int, amount: int = 1) -> _State:
    keys_left = state.keys_left
    return state._replace(keys_left=(*keys_left[:index], keys_left[index] - amount, *keys_left[index + 1 :]))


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
