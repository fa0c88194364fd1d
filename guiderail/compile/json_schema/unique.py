"""Arrays with `uniqueItems`. The state is the set of items so far, and is built when it is reached.

A listed value is offered until it has been used. A free string or number is captured, and barred from
then on. A state is entered only with a *plan*, which is a list of unused values that would bring the
array to its least length, so the values can never run out. The plan of the state that follows a capture
is kept out of that capture and offered as listed values, so it holds whatever the model writes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from guiderail.compile.json_schema.document import Refusal
from guiderail.compile.json_schema.pools import Pool, Read, Value
from guiderail.compile.json_schema.records import lower_records
from guiderail.compile.json_schema.shapes import ArrayRule
from guiderail.fsm.automaton.program import FAIL, Node

if TYPE_CHECKING:
    from guiderail.compile.json_schema.lower import Lowering

_FEW_VALUES = 4  # with this few, every state is written out
_MATCH_POSITIONS = 4  # the item that `contains` asks for is among the first so many

_Seen = frozenset[Hashable]


def lower_unique_items(lowering: Lowering, rule: ArrayRule, most: int | None, close: Node) -> Node:
    if not rule.counts:
        return _unique_items(lowering, rule, most, close)
    count = rule.counts[0]
    if len(rule.counts) > 1 or (count.least, count.most) != (1, None):
        raise Refusal("it cannot be enforced while several items are counted", rule.unique, "uniqueItems")
    node = FAIL
    for position in range(count.start, max(count.start, len(rule.prefix)) + _MATCH_POSITIONS):
        prefix = [rule.item(index) for index in range(max(position + 1, len(rule.prefix)))]
        prefix[position] = lowering.combiner.both(prefix[position], count.item)
        if most is None or position < most:
            placed = replace(rule, prefix=tuple(prefix), least=max(rule.least, position + 1), counts=())
            node = lowering.program.fork(node, _unique_items(lowering, placed, most, close))
    return node


def _unique_items(lowering: Lowering, rule: ArrayRule, most: int | None, close: Node) -> Node:
    shape = lowering.combiner.shape(rule.rest)
    has_scalars = shape.values or shape.strings or shape.numbers
    records = FAIL
    if len(shape.objects) == 1 and not rule.prefix:
        records = lower_records(lowering, shape.objects[0], rule.least, most, close)
        if records and not (has_scalars or shape.arrays):
            return records
    if (shape.arrays or shape.objects) and not (has_scalars or records):
        cause = "these items cannot be compared, so at most one array and one object can be among them"
        if rule.least > len(rule.prefix) + 1:
            raise Refusal(cause, rule.unique, "uniqueItems")
        lowering.cautions.append(Refusal(cause, rule.unique, "uniqueItems"))
    return lowering.program.fork(records, _Unique(lowering, rule, most, close).start())


class _Unique:
    def __init__(self, lowering: Lowering, rule: ArrayRule, most: int | None, close: Node) -> None:
        self._program = lowering.program
        self._layout = lowering.layout
        self._most = most
        self._close = close
        self._separator_bytes = len(lowering.lexicon.shortest(lowering.layout.comma))
        self._states: dict[_Seen, Node] = {}
        schemas = (*rule.prefix, rule.rest)
        shapes = [lowering.combiner.shape(schema) for schema in schemas]
        alike = [list for shape in shapes if shape.arrays] + [dict for shape in shapes if shape.objects]
        self._pools = [Pool(lowering, schema, alike) for schema in schemas]
        listed = {value.identity for pool in self._pools for value in pool.listed()}
        is_finite = not any(pool.free for pool in self._pools)
        self._is_small = is_finite and len(listed) <= _FEW_VALUES
        self._least = min(rule.least, len(listed) + 1) if is_finite else rule.least
        lowering.budget.spend(self._least * (self._least + (0 if is_finite else 500)))

    def start(self) -> Node:
        items = self._items(frozenset())
        return self._program.text(b'"', items) if items and self._pools[0].only_strings else items

    def _pool_at(self, index: int) -> Pool:
        return self._pools[min(index, len(self._pools) - 1)]

    def _plan(self, index: int, seen: _Seen) -> list[Value] | None:
        """Unused values for the item at `index` and for those that must follow it."""
        if self._most is not None and index >= self._most:
            return None
        taken, plan = set(seen), []
        unused: Iterator[Value] = self._pool_at(index).unused(taken)
        for position in range(index, max(self._least, index + 1)):
            if index < position < len(self._pools):
                unused = self._pools[position].unused(taken)
            value = next(unused, None)
            if value is None:
                return None
            taken.add(value.identity)
            plan.append(value)
        return plan

    def _items(self, seen: _Seen) -> Node:
        """The next item and all after it, less its opening quote if only strings can come."""
        index, pool = len(seen), self._pool_at(len(seen))
        node, planned = FAIL, []
        if pool.free:
            plan = self._plan(index + 1, seen)
            reserved = [value.identity for value in plan or ()]
            planned = reserved + [value.identity for value in (self._plan(index, seen) or [])[:1]]

            def follow(read: Read) -> Node:
                return self._close_or_continue(index + 1, plan, lambda text: self._items(seen | {read(text)}))

            node = pool.capture(seen.union(reserved), follow, quote_is_open=pool.only_strings)
        for value in pool.listed(planned):
            if value.identity not in seen:
                after = self._after(seen | {value.identity})
                node = self._program.fork(node, pool.write(value, after, quote_is_open=pool.only_strings))
        return node

    def _after(self, seen: _Seen) -> Node:
        node = self._states.get(seen)
        if node is None:
            plan = self._plan(len(seen), seen)
            node = self._states[seen] = self._close_or_continue(len(seen), plan, lambda _: self._items(seen))
        return node

    def _close_or_continue(
        self, index: int, plan: list[Value] | None, expand: Callable[[bytes], Node]
    ) -> Node:
        program, layout = self._program, self._layout
        close = self._close if index >= self._least else FAIL
        if plan is None:
            return close
        if self._is_small:
            items = expand(b"")
        else:
            outline = self._close
            for value in plan:
                outline = outline if value.text else program.call(value.rule, outline)
            items = program.lazy(
                expand, outline, sum(len(value.text) + self._separator_bytes for value in plan)
            )
        separator = layout.next_string if self._pool_at(index).only_strings else layout.comma
        return program.fork(close, program.lexeme(separator, items))
