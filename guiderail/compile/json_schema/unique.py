"""Arrays with `uniqueItems`. The state is the set of items so far, and is built when it is reached.

A listed value is offered until it has been used. A free string or number is captured, and barred from
then on. A state is entered only with a *plan*, which is a list of unused values that would bring the
array to its least length, so the values can never run out. The plan of the state that follows a capture
is kept out of that capture and offered as listed values, so it holds whatever the model writes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from guiderail.compile.json_schema.document import Json, Refusal, as_word, spell_scalar
from guiderail.compile.json_schema.numbers import number_term
from guiderail.compile.json_schema.scalars import (
    Samples,
    decode_body,
    number_samples,
    string_body,
    string_samples,
)
from guiderail.compile.json_schema.shapes import ArrayRule, Schema, Shape, StringRule
from guiderail.fsm.lexicon import NOTHING, Term
from guiderail.fsm.program import FAIL, RETURN, Node

if TYPE_CHECKING:
    from guiderail.compile.json_schema.lower import Lowering

_FEW_VALUES = 4  # with this few, every state is written out
_MATCH_POSITIONS = 4  # the item that `contains` asks for is among the first so many

_Seen = frozenset[Hashable]


class _Item(NamedTuple):
    identity: Hashable
    text: bytes  # of a scalar
    rule: Node = FAIL  # of an array or object


@dataclass(slots=True)
class _Free:
    """Strings or numbers too many to list."""

    term: Term
    samples: Samples
    string: StringRule | None = None


@dataclass(slots=True)
class _Pool:
    """What may stand at one position."""

    scalars: list[_Item]
    free: list[_Free]
    containers: list[_Item]
    only_strings: bool  # then the opening quote belongs to the separator

    def unused(self, seen: _Seen | set[Hashable]) -> Iterator[_Item]:
        yield from (item for item in self.scalars if item.identity not in seen)
        for free in self.free:
            yield from map(_scalar, free.samples.avoiding(seen))
        yield from (item for item in self.containers if item.identity not in seen)


def lower_unique_items(lowering: Lowering, rule: ArrayRule, most: int | None, close: Node) -> Node:
    if not rule.counts:
        return _Unique(lowering, rule, most, close).start()
    count = rule.counts[0]
    if len(rule.counts) > 1 or (count.least, count.most) != (1, None):
        raise Refusal("it cannot be enforced while several items are counted", rule.unique, "uniqueItems")
    node = FAIL
    for position in range(count.start, max(count.start, len(rule.prefix)) + _MATCH_POSITIONS):
        prefix = [rule.item(index) for index in range(max(position + 1, len(rule.prefix)))]
        prefix[position] = lowering.combiner.both(prefix[position], count.item)
        if most is None or position < most:
            placed = replace(rule, prefix=tuple(prefix), least=max(rule.least, position + 1), counts=())
            node = lowering.program.fork(node, _Unique(lowering, placed, most, close).start())
    return node


class _Unique:
    def __init__(self, lowering: Lowering, rule: ArrayRule, most: int | None, close: Node) -> None:
        self._lowering = lowering
        self._program = lowering.program
        self._least = rule.least
        self._most = most
        self._close = close
        schemas = (*rule.prefix, rule.rest)
        shapes = [lowering.combiner.shape(schema) for schema in schemas]
        # Free arrays, or free objects, cannot be compared: they share one identity, so one may occur.
        self._merged = {
            list: any(shape.arrays for shape in shapes),
            dict: any(shape.objects for shape in shapes),
        }
        self._pools = [self._pool(schema, shape) for schema, shape in zip(schemas, shapes, strict=True)]
        self._separator_bytes = len(lowering.lexicon.shortest(lowering.layout.comma))
        self._states: dict[_Seen, Node] = {}
        listed = {item.identity for pool in self._pools for item in pool.scalars + pool.containers}
        is_finite = not any(pool.free for pool in self._pools)
        self._is_small = is_finite and len(listed) <= _FEW_VALUES
        if is_finite:
            self._least = min(self._least, len(listed) + 1)
        lowering.budget.spend(self._least * (self._least + (0 if is_finite else 500)))

    def start(self) -> Node:
        items = self._items(frozenset())
        return self._program.text(b'"', items) if items and self._pools[0].only_strings else items

    def _pool(self, schema: Schema, shape: Shape) -> _Pool:
        lowering, lexicon = self._lowering, self._lowering.lexicon
        pool = _Pool([], [], [], not (shape.numbers or shape.arrays or shape.objects))
        for key, value in shape.values.items():
            pool.only_strings &= isinstance(value, str)
            if isinstance(value, list | dict):
                kind = type(value)
                pool.containers.append(
                    _Item(kind if self._merged[kind] else key, b"", lowering.literal(value, RETURN))
                )
            else:
                pool.scalars.append(_Item(key, spell_scalar(value)))
        for string in shape.strings:
            pool.free.append(_Free(string_body(lexicon, string), string_samples(lexicon, string), string))
        for number in shape.numbers:
            term = number_term(lexicon, number.numbers, canonical=True)
            pool.free.append(_Free(term, number_samples(lexicon, term)))
        pool.free = [free for free in pool.free if free.term != NOTHING]
        for kind, part in ((list, Shape({}, arrays=shape.arrays)), (dict, Shape({}, objects=shape.objects))):
            if part.has_rules():
                pool.containers.append(_Item(kind, b"", lowering.shape(part, schema, RETURN)))
        return pool

    def _pool_at(self, index: int) -> _Pool:
        return self._pools[min(index, len(self._pools) - 1)]

    def _plan(self, index: int, seen: _Seen) -> list[_Item] | None:
        """Unused values for the item at `index` and for those that must follow it."""
        if self._most is not None and index >= self._most:
            return None
        taken = set(seen)
        plan: list[_Item] = []
        pool, unused = None, iter(plan)
        for position in range(index, max(self._least, index + 1)):
            if self._pool_at(position) is not pool:
                pool = self._pool_at(position)
                unused = pool.unused(taken)
            item = next(unused, None)
            if item is None:
                return None
            taken.add(item.identity)
            plan.append(item)
        return plan

    def _items(self, seen: _Seen) -> Node:
        """The next item and all after it, less its opening quote if only strings can come."""
        program, index = self._program, len(seen)
        pool = self._pool_at(index)
        listed = [item for item in pool.scalars + pool.containers if item.identity not in seen]
        node = FAIL
        if pool.free:
            plan = self._plan(index + 1, seen)
            reserved = [item for item in plan or () if item.text and self._is_free(pool, item)]
            own_plan = self._plan(index, seen) or []
            listed = list(dict.fromkeys(listed + reserved + own_plan[:1]))
            barred = seen.union(item.identity for item in plan or ())
            node = program.any_of(self._capture(free, pool, seen, barred, plan) for free in pool.free)
        for item in listed:
            after = self._after(seen | {item.identity})
            if after:
                text = item.text[pool.only_strings :]
                node = program.fork(
                    node, program.text(text, after) if text else program.call(item.rule, after)
                )
        return node

    def _is_free(self, pool: _Pool, item: _Item) -> bool:
        judge, lexicon = self._lowering.judge, self._lowering.lexicon
        if isinstance(item.identity, str):
            return any(free.string and judge.admits_string(free.string, item.identity) for free in pool.free)
        return any(free.string is None and lexicon.matches(free.term, item.text) for free in pool.free)

    def _capture(
        self, free: _Free, pool: _Pool, seen: _Seen, barred: _Seen, plan: list[_Item] | None
    ) -> Node:
        program, string = self._program, free.string
        if next(free.samples.avoiding(barred), None) is None:
            return FAIL

        def expand(text: bytes) -> Node:
            return self._items(seen | {decode_body(text) if string else Decimal(text.decode())})

        after = self._close_or_continue(len(seen) + 1, plan, expand)
        if string is None:
            numbers = sorted(spell_scalar(value) for value in barred if isinstance(value, int | Decimal))
            return after and program.limited(free.term, after, barred=numbers, capture=plan is not None)
        words = sorted(as_word(value) for value in barred | string.excluded if isinstance(value, str))
        closing = program.text(b'"', after)
        body = program.limited(
            free.term, closing, most_units=string.most, barred=words, capture=plan is not None
        )
        return after and (body if pool.only_strings else program.text(b'"', body))

    def _after(self, seen: _Seen) -> Node:
        node = self._states.get(seen)
        if node is None:
            plan = self._plan(len(seen), seen)
            node = self._states[seen] = self._close_or_continue(len(seen), plan, lambda _: self._items(seen))
        return node

    def _close_or_continue(
        self, index: int, plan: list[_Item] | None, expand: Callable[[bytes], Node]
    ) -> Node:
        program, layout = self._program, self._lowering.layout
        close = self._close if index >= self._least else FAIL
        if plan is None:
            return close
        if self._is_small:
            items = expand(b"")
        else:
            outline = self._close
            for item in plan:
                outline = outline if item.text else program.call(item.rule, outline)
            items = program.lazy(
                expand, outline, sum(len(item.text) + self._separator_bytes for item in plan)
            )
        separator = layout.next_string if self._pool_at(index).only_strings else layout.comma
        return program.fork(close, program.lexeme(separator, items))


def _scalar(value: Json) -> _Item:
    return _Item(value, spell_scalar(value))
