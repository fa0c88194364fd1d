"""Arrays of objects with `uniqueItems`.

An object's *record* is what it holds at each declared key up to the *decider*, which is the last key
with a free string or number. Objects with different records differ. The decider is an object's last
chance to differ from those before it, and an object is begun only while a value for it is still unused.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from guiderail.compile.json_schema.document import spell_body
from guiderail.compile.json_schema.keys import extras_of, named_keys, value_of
from guiderail.compile.json_schema.objects import chain, extra_members, needs_tally
from guiderail.compile.json_schema.pools import Pool, Read, Value
from guiderail.compile.json_schema.shapes import ObjectRule
from guiderail.fsm.automaton.program import FAIL, RETURN, Node

if TYPE_CHECKING:
    from guiderail.compile.json_schema.lower import Lowering

_Record = tuple[Hashable, ...]  # identities, with _ABSENT for a key that was left out
_Recall = Callable[[bytes], _Record]  # the record so far, given the text that was last captured

_ABSENT = object()


class _Earlier(NamedTuple):
    records: tuple[_Record, ...]
    fresh: Value  # which none of them has at the decider


def lower_records(lowering: Lowering, rule: ObjectRule, least: int, most: int | None, close: Node) -> Node:
    """One or more distinct objects and `close`, or `FAIL` if they cannot be told apart this way."""
    named = named_keys(rule)
    extras, barred = extras_of(lowering, rule, named)
    if needs_tally(rule, named, extras):
        return FAIL
    keys = list(named)
    shapes = [lowering.combiner.shape(value_of(lowering, rule, key)) for key in keys]
    deciders = [index for index, shape in enumerate(shapes) if shape.strings or shape.numbers]
    if not deciders:
        return FAIL
    lowering.budget.spend(500 * least + 50 * len(keys))
    count = deciders[-1] + 1
    closing = lowering.program.lexeme(lowering.layout.close_object, RETURN)
    tail = chain(
        lowering, rule, keys[count:], extra_members(lowering, rule, named, extras, barred, closing), closing
    )
    return _Records(lowering, rule, keys[:count], tail, (least, most), close).start()


class _Records:
    def __init__(
        self,
        lowering: Lowering,
        rule: ObjectRule,
        keys: list[str],
        tail: Node,
        bounds: tuple[int, int | None],
        close: Node,
    ) -> None:
        """`tail` is a rule for the members after the decider, from inside the first one's key."""
        self._program = program = lowering.program
        self._layout = layout = lowering.layout
        self._least, self._most = bounds
        self._close = close
        self._tail = tail
        self._keys = [spell_body(key) for key in keys]
        self._pools = [Pool(lowering, value_of(lowering, rule, key)) for key in keys]
        self._required = [key in rule.required for key in keys]
        self._tail_is_required = len(rule.required) > sum(self._required)
        self._may_be_empty = not rule.required and not rule.least
        self._firsts = [next(pool.unused(()), None) for pool in self._pools]
        self._decider = len(keys) - 1
        samples = {value.text for value in islice(self._pools[-1].unused(()), self._least) if value.text}
        self._has_enough = len(samples) == self._least

        # The planned ending writes the required keys and the decider. `_costs[i]` is that of the keys from
        # i on, but for the decider's value: a rule that calls their arrays and objects, and bytes.
        marks = (layout.comma, layout.first_key, layout.colon, layout.close_object)
        punctuation = sum(len(lowering.lexicon.shortest(mark)) for mark in marks)
        outline, size = tail if self._tail_is_required else RETURN, punctuation
        self._costs = [(outline, size)]
        for index, first in reversed(list(enumerate(self._firsts))):
            if self._required[index] or index == self._decider:
                size += punctuation + len(self._keys[index])
            if self._required[index] and index != self._decider:
                size += len(first.text) if first else 0
                outline = (
                    FAIL if first is None else outline if first.text else program.call(first.rule, outline)
                )
            self._costs.append((outline, size))
        self._costs.reverse()
        # What one more object costs beyond that, while the array is below its least length.
        self._item_bytes = punctuation + max(map(len, samples), default=0)

    def start(self) -> Node:
        return self._object(()) if self._has_enough else FAIL

    def _object(self, records: tuple[_Record, ...]) -> Node:
        program, layout = self._program, self._layout
        fresh = next(self._pools[-1].unused({record[-1] for record in records}), None)
        if len(records) == self._most or fresh is None or not fresh.text:
            return FAIL
        earlier, is_new = _Earlier(records, fresh), self._padded(()) not in records
        members = program.lazy(
            lambda _: self._members(earlier, 0, lambda _: (), is_new=is_new), *self._plan(earlier, 0)
        )
        node = program.lexeme(layout.first_key, members)
        if self._may_be_empty and is_new:
            node = program.fork(node, program.lexeme(layout.empty_object, self._rest(earlier, lambda _: ())))
        return node

    def _members(self, earlier: _Earlier, start: int, record: _Recall, *, is_new: bool) -> Node:
        """From inside a key at `start` or later. With `is_new`, the record so far is unlike all others."""
        program, node = self._program, FAIL
        for index in range(start, len(self._keys)):
            planned = earlier.fresh if index == self._decider else self._firsts[index]
            if planned is not None:
                outline, extra = self._plan(earlier, index + 1)
                outline = outline if planned.text else program.call(planned.rule, outline)
                expand = partial(self._value, earlier, index, record, planned)
                value = program.lexeme(
                    self._layout.colon, program.lazy(expand, outline, extra + len(planned.text))
                )
                node = program.fork(node, program.text(self._keys[index], value))
            if self._required[index]:
                return node
        if not (is_new and self._tail):
            return node

        def tail(text: bytes) -> Node:
            return program.call(self._tail, self._rest(earlier, lambda _: record(text)))

        outline, extra = self._plan_rest(earlier)
        return program.fork(node, program.lazy(tail, program.call(self._tail, outline), extra))

    def _value(self, earlier: _Earlier, index: int, record: _Recall, planned: Value, captured: bytes) -> Node:
        pool, before = self._pools[index], self._padded(record(captured))[:index]
        tied = dict.fromkeys(other[index] for other in earlier.records if other[:index] == before)
        outline, extra = self._plan(earlier, index + 1)

        def follow(read: Read) -> Node:
            return self._after(earlier, index + 1, lambda text: (*before, read(text)), is_new=True)

        def after(known: _Record, _: bytes) -> Node:
            is_new = self._padded(known) not in earlier.records
            return self._after(earlier, index + 1, lambda _: known, is_new=is_new)

        listed = (
            pool.write(value, self._program.lazy(partial(after, (*before, value.identity)), outline, extra))
            for value in pool.listed([*tied, planned.identity])
            if index != self._decider or value.identity not in tied
        )
        return self._program.any_of([pool.capture(tied, follow), *listed])

    def _after(self, earlier: _Earlier, start: int, record: _Recall, *, is_new: bool) -> Node:
        """What follows a value."""
        program, layout = self._program, self._layout
        members = self._members(earlier, start, record, is_new=is_new)
        node = members and program.lexeme(layout.next_string, members)
        if is_new and not self._tail_is_required and not any(self._required[start:]):
            node = program.fork(node, program.lexeme(layout.close_object, self._rest(earlier, record)))
        return node

    def _rest(self, earlier: _Earlier, record: _Recall) -> Node:
        """What follows an object."""

        def expand(captured: bytes) -> Node:
            program, records = self._program, (*earlier.records, self._padded(record(captured)))
            more = self._object(records)
            close = self._close if len(records) >= self._least else FAIL
            return program.fork(close, more and program.lexeme(self._layout.comma, more))

        return self._program.lazy(expand, *self._plan_rest(earlier))

    def _plan(self, earlier: _Earlier, start: int) -> tuple[Node, int]:
        """The outline from the key at `start` to the end of the array, and the bytes that it leaves out."""
        (members, size), (rest, extra) = self._costs[start], self._plan_rest(earlier)
        size += len(earlier.fresh.text) if start <= self._decider else 0
        return rest if members == RETURN else self._program.call(members, rest), size + extra

    def _plan_rest(self, earlier: _Earlier) -> tuple[Node, int]:
        """The same, from the end of this object."""
        missing = max(self._least - len(earlier.records) - 1, 0)
        (members, size), outline = self._costs[0], self._close
        if missing and members != RETURN:
            outline = self._program.repeat(members, missing, missing, outline)
        return outline, missing * (size + self._item_bytes)

    def _padded(self, record: _Record) -> _Record:
        return record + (_ABSENT,) * (len(self._keys) - len(record))
