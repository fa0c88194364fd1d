"""Writes an array from its first item on."""

from __future__ import annotations

from itertools import product

from guiderail.compile.json_schema.algebra.shapes import ArraySet, Count, smaller
from guiderail.compile.json_schema.direct.values import FEW_ITEMS
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.states import States
from guiderail.compile.json_schema.resolve import NONE, Schema
from guiderail.fsm.automaton.program import FAIL, RETURN, Node
from guiderail.limits import CONTAINS_HORIZON


def lower_items(context: Context, alt: ArraySet, then: Node) -> Node:
    """One or more items, and the closing bracket."""
    context.budget.spend(10 + 4 * len(alt.prefix))
    most = smaller(alt.most, len(alt.prefix)) if alt.rest is NONE else alt.most
    if most is not None and most < max(alt.least, 1):
        return FAIL
    close = context.syntax.close_array(then)
    if alt.unique and most != 1:
        return context.unique_items(alt, most, close)
    if alt.counts:
        return _Counted(context, alt, most, close).start()
    return _items_from(context, alt, 0, most, close)


def _items_from(context: Context, alt: ArraySet, start: int, most: int | None, close: Node) -> Node:
    """The item at `start`, which is below `most`, and those after it."""
    program, next_item = context.program, context.syntax.next_item
    last = max(start, len(alt.prefix))  # the last item that is written out
    bound = alt.least if most is None else most
    if bound <= last + FEW_ITEMS:
        last = max(last, bound - 1) if most is None else most - 1
    if most is None and alt.least <= last + 1:
        loop = program.forward()
        node = context.value(alt.rest, program.fork(close, next_item(loop)))
        program.define(loop, node)
    elif most == last + 1:
        node = context.value(alt.item(last), close)
    else:
        more = next_item(context.value(alt.rest, RETURN))
        most_more = None if most is None else most - last - 1
        node = context.value(alt.rest, program.repeat(more, max(alt.least - last - 1, 0), most_more, close))
    for index in reversed(range(start, last)):
        after = program.fork(close if index + 1 >= alt.least else FAIL, node and next_item(node))
        node = after and context.value(alt.item(index), after)
    return node


_State = tuple[int, tuple[int, ...]]  # the index of the next item, and how many have matched each count


class _Counted:
    """An array in which some number of items must match, as with `contains` or a negated `items`."""

    def __init__(self, context: Context, alt: ArraySet, most: int | None, close: Node) -> None:
        self._context = context
        self._alt = alt
        self._most = most
        self._close = close
        self._states = States(context.program)
        # From this index on, all items are treated alike.
        self._uniform_from = max(len(alt.prefix), alt.least, *(count.start for count in alt.counts))
        self._horizon = self._uniform_from + sum(count.least for count in alt.counts) + CONTAINS_HORIZON

    def start(self) -> Node:
        alt = self._alt
        if any(count.most is not None and count.most < count.least for count in alt.counts):
            return FAIL
        count = alt.counts[0]
        is_large = max(count.least, count.most or 0) > CONTAINS_HORIZON
        if is_large and len(alt.counts) == 1 and self._most is None and not self._uniform_from:
            return self._on_the_stack(count)
        node = self._item((0, (0,) * len(alt.counts)))
        self._states.finish(self._context.budget.spend)
        return node

    def _item(self, state: _State) -> Node:
        context, alt = self._context, self._alt
        index, matches = state
        pairs = list(zip(alt.counts, matches, strict=True))
        if all(count.most is None and matched == count.least for count, matched in pairs):
            return _items_from(context, alt, index, self._most, self._close)
        if index >= self._horizon:
            return FAIL
        following = index + 1 if self._most is not None else min(index + 1, self._uniform_from)
        node = FAIL
        for choice in product(*(_choices(count, matched, index) for count, matched in pairs)):
            context.budget.spend(10 + 2 * len(choice))
            item = alt.item(index)
            for schema, _ in choice:
                item = context.combiner.both(item, schema) if schema else item
            if not context.combiner.is_empty(item):
                after = self._states.node(self._after, (following, tuple(matched for _, matched in choice)))
                node = context.program.fork(node, context.value(item, after))
        return node

    def _after(self, state: _State) -> Node:
        program, alt = self._context.program, self._alt
        index, matches = state
        enough = all(matched >= count.least for count, matched in zip(alt.counts, matches, strict=True))
        item = self._item(state) if self._most is None or index < self._most else FAIL
        more = item and self._context.syntax.next_item(item)
        return program.fork(self._close if enough and index >= alt.least else FAIL, more)

    def _on_the_stack(self, count: Count) -> Node:
        """For a count too large for states. Each match starts a run of items, and one repeat counts runs."""
        context, program, next_item = self._context, self._context.program, self._context.syntax.next_item
        match = context.combiner.both(self._alt.rest, count.item)
        other = context.combiner.both(self._alt.rest, count.item.negation())

        def run(first: Schema, then: Node) -> Node:
            others = program.forward()
            program.define(others, program.fork(then, next_item(context.value(other, others))))
            return context.value(first, others)

        def runs(done: int) -> Node:
            most = None if count.most is None else count.most - done
            return program.repeat(later_run, max(count.least - done, 0), most, self._close)

        later_run = next_item(run(match, RETURN))
        return program.fork(run(other, runs(0)), run(match, runs(1)))


def _choices(count: Count, matched: int, index: int) -> list[tuple[Schema | None, int]]:
    """What the next item may be as far as `count` goes, each with the number of matches after it."""
    if index < count.start or (count.most is None and matched == count.least):
        return [(None, matched)]
    if count.most is None:
        return [(None, matched), (count.item, matched + 1)]
    is_full = matched == min(count.most, count.least + CONTAINS_HORIZON)
    return [(count.item.negation(), matched), *([] if is_full else [(count.item, matched + 1)])]
