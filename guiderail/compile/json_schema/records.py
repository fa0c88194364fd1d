"""Arrays of objects with `uniqueItems`.

An object's *record* is what it holds at each declared key up to the *decider*, which is the last key
with a free string or number. Objects with different records differ. The decider is an object's last
chance to differ from those before it, and an object is begun only while a value for it is still unused.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import islice
from typing import TYPE_CHECKING

from guiderail.compile.json_schema.document import spell_body
from guiderail.compile.json_schema.keys import extras_of, named_keys, value_of
from guiderail.compile.json_schema.objects import chain, extra_members, needs_tally
from guiderail.compile.json_schema.pools import Pool, Read, Value
from guiderail.compile.json_schema.shapes import ObjectRule
from guiderail.fsm.program import FAIL, RETURN, Node

if TYPE_CHECKING:
    from guiderail.compile.json_schema.lower import Lowering

_Record = tuple[Hashable, ...]  # identities, with _ABSENT for a key that was left out
_Earlier = tuple[_Record, ...]

_ABSENT = object()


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

        # The planned ending writes the required keys and the decider. It is costed in bytes, but for
        # arrays and objects. `_outlines[i]` and `_bytes[i]` are from key i on, less the decider's value.
        marks = (layout.comma, layout.first_key, layout.colon, layout.close_object)
        punctuation = sum(len(lowering.lexicon.shortest(mark)) for mark in marks)
        self._outlines = [tail if self._tail_is_required else RETURN]
        self._bytes = [2 * punctuation + len(self._keys[-1])]
        for index in reversed(range(len(keys) - 1)):
            outline, size, first = self._outlines[-1], self._bytes[-1], self._firsts[index]
            if self._required[index]:
                size += punctuation + len(self._keys[index]) + (len(first.text) if first else 0)
                outline = (
                    FAIL if first is None else outline if first.text else program.call(first.rule, outline)
                )
            self._outlines.append(outline)
            self._bytes.append(size)
        self._outlines.reverse()
        self._bytes.reverse()
        samples = {value.text for value in islice(self._pools[-1].unused(()), self._least) if value.text}
        self._has_enough = len(samples) == self._least
        self._decider_bytes = max(map(len, samples), default=0)

    def start(self) -> Node:
        return self._object(()) if self._has_enough else FAIL

    def _fresh(self, earlier: _Earlier) -> Value | None:
        """A scalar that no earlier object has at the decider."""
        value = next(self._pools[-1].unused({record[-1] for record in earlier}), None)
        return value if value and value.text else None

    def _object(self, earlier: _Earlier) -> Node:
        program, layout = self._program, self._layout
        if len(earlier) == self._most or self._fresh(earlier) is None:
            return FAIL
        node = program.lexeme(layout.first_key, self._lazy_members(earlier, 0, lambda _: ()))
        if self._may_be_empty and self._padded(()) not in earlier:
            node = program.fork(
                node, program.lexeme(layout.empty_object, self._lazy_rest(earlier, lambda _: ()))
            )
        return node

    def _members(self, earlier: _Earlier, record: _Record) -> Node:
        """From inside the key of a member that comes after those in `record`."""
        program, node = self._program, FAIL
        for index in range(len(record), len(self._keys)):
            value = program.lexeme(self._layout.colon, self._value(earlier, record))
            node = program.fork(node, program.text(self._keys[index], value))
            if self._required[index]:
                return node
            record += (_ABSENT,)
        if record in earlier or not self._tail:
            return node
        return program.fork(node, program.call(self._tail, self._lazy_rest(earlier, lambda _: record)))

    def _value(self, earlier: _Earlier, record: _Record) -> Node:
        index, pool = len(record), self._pools[len(record)]
        tied = dict.fromkeys(other[index] for other in earlier if other[:index] == record)
        is_decider = index == len(self._keys) - 1
        planned = self._fresh(earlier) if is_decider else self._firsts[index]

        def follow(read: Read) -> Node:
            return self._after(earlier, index + 1, lambda text: (*record, read(text)), is_new=True)

        def after(value: Value) -> Node:
            known = (*record, value.identity)
            is_new = self._padded(known) not in earlier
            return (
                self._after(earlier, index + 1, lambda _: known, is_new=is_new)
                if is_new or not is_decider
                else FAIL
            )

        listed = pool.listed([*tied, *([planned.identity] if planned else [])])
        return self._program.any_of(
            [pool.capture(tied, follow), *(pool.write(value, after(value)) for value in listed)]
        )

    def _after(
        self, earlier: _Earlier, index: int, record: Callable[[bytes], _Record], *, is_new: bool
    ) -> Node:
        """What follows a value. With `is_new`, the object would differ from all others if it ended here."""
        program, layout = self._program, self._layout
        node = FAIL
        if index < len(self._keys) or self._tail:
            node = program.lexeme(layout.next_string, self._lazy_members(earlier, index, record))
        if is_new and not self._tail_is_required and not any(self._required[index:]):
            node = program.fork(node, program.lexeme(layout.close_object, self._lazy_rest(earlier, record)))
        return node

    def _lazy_members(self, earlier: _Earlier, index: int, record: Callable[[bytes], _Record]) -> Node:
        outline, extra = self._plan_rest(len(earlier) + 1)
        if index == len(self._keys):
            outline = self._program.call(self._tail, outline)
        else:
            fresh = self._fresh(earlier)
            outline = self._program.call(self._outlines[index], outline)
            extra += self._bytes[index] + (len(fresh.text) if fresh else 0)
        return self._program.lazy(lambda text: self._members(earlier, record(text)), outline, extra)

    def _lazy_rest(self, earlier: _Earlier, record: Callable[[bytes], _Record]) -> Node:
        """What follows an object."""

        def expand(text: bytes) -> Node:
            program, records = self._program, (*earlier, self._padded(record(text)))
            more = self._object(records)
            close = self._close if len(records) >= self._least else FAIL
            return program.fork(close, more and program.lexeme(self._layout.comma, more))

        return self._program.lazy(expand, *self._plan_rest(len(earlier) + 1))

    def _plan_rest(self, done: int) -> tuple[Node, int]:
        """The outline of what must follow so many objects, and its bytes."""
        missing = max(self._least - done, 0)
        outline = self._close
        if missing and self._outlines[0] != RETURN:
            outline = self._program.repeat(self._outlines[0], missing, missing, outline)
        return outline, missing * (self._bytes[0] + self._decider_bytes + self._bytes[-1])

    def _padded(self, record: _Record) -> _Record:
        return record + (_ABSENT,) * (len(self._keys) - len(record))
