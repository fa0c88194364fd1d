"""Lowers an array from its first item on."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING

from guiderail.compile.json_schema.shapes import NONE, ArrayRule, Count, Schema, smaller
from guiderail.compile.json_schema.states import States
from guiderail.compile.json_schema.unique import lower_unique_items
from guiderail.fsm.automaton.program import FAIL, RETURN, Node

if TYPE_CHECKING:
    from guiderail.compile.json_schema.lower import Lowering

_FEW_ITEMS = 4  # counts up to here are written out, and larger ones kept on the stack
_HORIZON = 256  # how far past what is needed the items are counted while `contains` is watched


def lower_items(lowering: Lowering, rule: ArrayRule, then: Node) -> Node:
    """One or more items, and the closing bracket."""
    lowering.budget.spend(10 + 4 * len(rule.prefix))
    most = smaller(rule.most, len(rule.prefix)) if rule.rest is NONE else rule.most
    if most is not None and most < max(rule.least, 1):
        return FAIL
    close = lowering.program.lexeme(lowering.layout.close_array, then)
    if rule.unique and most != 1:
        return lower_unique_items(lowering, rule, most, close)
    if rule.counts:
        return _Counted(lowering, rule, most, close).start()
    return _items_from(lowering, rule, 0, most, close)


def _items_from(lowering: Lowering, rule: ArrayRule, start: int, most: int | None, close: Node) -> Node:
    """The item at `start`, which is below `most`, and those after it."""
    program, comma = lowering.program, lowering.layout.comma
    last = max(start, len(rule.prefix))  # the last item that is written out
    bound = rule.least if most is None else most
    if bound <= last + _FEW_ITEMS:
        last = max(last, bound - 1) if most is None else most - 1
    if most is None and rule.least <= last + 1:
        loop = program.forward()
        node = lowering.value(rule.rest, program.fork(close, program.lexeme(comma, loop)))
        program.define(loop, node)
    elif most == last + 1:
        node = lowering.value(rule.item(last), close)
    else:
        more = program.lexeme(comma, lowering.value(rule.rest, RETURN))
        room = None if most is None else most - last - 1
        node = lowering.value(rule.rest, program.repeat(more, max(rule.least - last - 1, 0), room, close))
    for index in reversed(range(start, last)):
        after = program.fork(close if index + 1 >= rule.least else FAIL, node and program.lexeme(comma, node))
        node = after and lowering.value(rule.item(index), after)
    return node


_State = tuple[int, tuple[int, ...]]  # the index of the next item, and how many have matched each count


class _Counted:
    """An array in which some number of items must match, as with `contains` or a negated `items`."""

    def __init__(self, lowering: Lowering, rule: ArrayRule, most: int | None, close: Node) -> None:
        self._lowering = lowering
        self._rule = rule
        self._most = most
        self._close = close
        self._states = States(lowering.program)
        # From this index on, all items are treated alike.
        self._settled = max(len(rule.prefix), rule.least, *(count.start for count in rule.counts))
        self._horizon = self._settled + sum(count.least for count in rule.counts) + _HORIZON

    def start(self) -> Node:
        rule = self._rule
        if any(count.most is not None and count.most < count.least for count in rule.counts):
            return FAIL
        count = rule.counts[0]
        is_large = max(count.least, count.most or 0) > _HORIZON
        if is_large and len(rule.counts) == 1 and self._most is None and not self._settled:
            return self._on_the_stack(count)
        node = self._item((0, (0,) * len(rule.counts)))
        self._states.finish(self._lowering.budget.spend)
        return node

    def _item(self, state: _State) -> Node:
        lowering, rule = self._lowering, self._rule
        index, tallies = state
        pairs = list(zip(rule.counts, tallies, strict=True))
        if all(count.most is None and tally == count.least for count, tally in pairs):
            return _items_from(lowering, rule, index, self._most, self._close)
        if index >= self._horizon:
            return FAIL
        following = index + 1 if self._most is not None else min(index + 1, self._settled)
        node = FAIL
        for choice in product(*(_choices(count, tally, index) for count, tally in pairs)):
            lowering.budget.spend(10 + 2 * len(choice))
            item = rule.item(index)
            for schema, _ in choice:
                item = lowering.combiner.both(item, schema) if schema else item
            if not lowering.judge.is_void(item):
                after = self._states.node(self._after, (following, tuple(tally for _, tally in choice)))
                node = lowering.program.fork(node, lowering.value(item, after))
        return node

    def _after(self, state: _State) -> Node:
        program, rule = self._lowering.program, self._rule
        index, tallies = state
        enough = all(tally >= count.least for count, tally in zip(rule.counts, tallies, strict=True))
        item = self._item(state) if self._most is None or index < self._most else FAIL
        more = item and program.lexeme(self._lowering.layout.comma, item)
        return program.fork(self._close if enough and index >= rule.least else FAIL, more)

    def _on_the_stack(self, count: Count) -> Node:
        """Runs of items that each begin with a match, counted by one repeat."""
        lowering, program, comma = self._lowering, self._lowering.program, self._lowering.layout.comma
        match = lowering.combiner.both(self._rule.rest, count.item)
        other = lowering.combiner.both(self._rule.rest, count.item.negation())

        def run(first: Schema, then: Node) -> Node:
            others = program.forward()
            program.define(others, program.fork(then, program.lexeme(comma, lowering.value(other, others))))
            return lowering.value(first, others)

        def runs(done: int) -> Node:
            most = None if count.most is None else count.most - done
            return program.repeat(later_run, max(count.least - done, 0), most, self._close)

        later_run = program.lexeme(comma, run(match, RETURN))
        return program.fork(run(other, runs(0)), run(match, runs(1)))


def _choices(count: Count, tally: int, index: int) -> list[tuple[Schema | None, int]]:
    """What the next item may be as far as `count` goes, each with the tally after it."""
    if index < count.start or (count.most is None and tally == count.least):
        return [(None, tally)]
    if count.most is None:
        return [(None, tally), (count.item, tally + 1)]
    is_full = tally == min(count.most, count.least + _HORIZON)
    return [(count.item.negation(), tally), *([] if is_full else [(count.item, tally + 1)])]
