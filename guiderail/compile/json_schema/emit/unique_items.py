"""Arrays with `uniqueItems`. The state is the set of items so far, and is built when it is reached.

A listed value is offered until it has been used. A free string or number is captured, and excluded from
then on. So that the values never run out, a state is entered only with a *plan*: a list of unused values that
would bring the array to its least length.

The plan for the state after a capture is made before the captured text is known. So the planned values are
excluded from the capture, and offered beside it as listed values, each with a plan of its own. With
`minItems: 2`, the first string is either anything but "", planning "" for the second, or "", planning "a".
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

from guiderail.compile.json_schema.algebra.shapes import ArraySet
from guiderail.compile.json_schema.document import SchemaError
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.domains import Domain, Read, Value
from guiderail.compile.json_schema.emit.unique_objects import lower_unique_objects
from guiderail.fsm.automaton.program import FAIL, Node
from guiderail.limits import UNIQUE_MATCH_POSITIONS

_FEW_VALUES = 4  # with this few, every state is written out

_Seen = frozenset[Hashable]


def lower_unique_items(context: Context, alt: ArraySet, most: int | None, close: Node) -> Node:
    if not alt.counts:
        return _unique_items(context, alt, most, close)
    count = alt.counts[0]
    if len(alt.counts) > 1 or (count.least, count.most) != (1, None):
        raise SchemaError("it cannot be enforced while several items are counted", alt.unique, "uniqueItems")
    node = FAIL
    for position in range(count.start, max(count.start, len(alt.prefix)) + UNIQUE_MATCH_POSITIONS):
        prefix = [alt.item(index) for index in range(max(position + 1, len(alt.prefix)))]
        prefix[position] = context.combiner.both(prefix[position], count.item)
        if most is None or position < most:
            placed = replace(alt, prefix=tuple(prefix), least=max(alt.least, position + 1), counts=())
            node = context.program.fork(node, _unique_items(context, placed, most, close))
    return node


def _unique_items(context: Context, alt: ArraySet, most: int | None, close: Node) -> Node:
    shape = context.combiner.shape(alt.rest)
    has_scalars = shape.values or shape.strings or shape.numbers
    objects = FAIL
    if len(shape.objects) == 1 and not alt.prefix:
        objects = lower_unique_objects(context, shape.objects[0], alt.least, most, close)
        if objects and not (has_scalars or shape.arrays):
            return objects
    if (shape.arrays or shape.objects) and not (has_scalars or objects):
        cause = "these items cannot be compared, so at most one array and one object can be among them"
        if alt.least > len(alt.prefix) + 1:
            raise SchemaError(cause, alt.unique, "uniqueItems")
        context.cautions.append(SchemaError(cause, alt.unique, "uniqueItems"))
    return context.program.fork(objects, _Unique(context, alt, most, close).start())


class _Unique:
    def __init__(self, context: Context, alt: ArraySet, most: int | None, close: Node) -> None:
        self._program = context.program
        self._terms = context.terms
        self._most = most
        self._close = close
        self._separator_bytes = len(context.lexicon.shortest(context.terms.comma))
        self._states: dict[_Seen, Node] = {}
        schemas = (*alt.prefix, alt.rest)
        shapes = [context.combiner.shape(schema) for schema in schemas]
        alike = [list for shape in shapes if shape.arrays] + [dict for shape in shapes if shape.objects]
        self._domains = [Domain(context, schema, alike) for schema in schemas]
        listed = {value.identity for domain in self._domains for value in domain.listed()}
        is_finite = not any(domain.free for domain in self._domains)
        self._is_small = is_finite and len(listed) <= _FEW_VALUES
        self._least = min(alt.least, len(listed) + 1) if is_finite else alt.least
        context.budget.spend(self._least * (self._least + (0 if is_finite else 500)))

    def start(self) -> Node:
        items = self._items(frozenset())
        return self._program.text(b'"', items) if items and self._domains[0].only_strings else items

    def _domain_at(self, index: int) -> Domain:
        return self._domains[min(index, len(self._domains) - 1)]

    def _plan(self, index: int, seen: _Seen) -> list[Value] | None:
        """Unused values for the item at `index` and for those that must follow it."""
        if self._most is not None and index >= self._most:
            return None
        taken, plan = set(seen), []
        unused: Iterator[Value] = self._domain_at(index).unused(taken)
        for position in range(index, max(self._least, index + 1)):
            if index < position < len(self._domains):
                unused = self._domains[position].unused(taken)
            value = next(unused, None)
            if value is None:
                return None
            taken.add(value.identity)
            plan.append(value)
        return plan

    def _items(self, seen: _Seen) -> Node:
        """The next item and all after it, less its opening quote if only strings can come."""
        index, domain = len(seen), self._domain_at(len(seen))
        node, planned = FAIL, []
        if domain.free:
            plan = self._plan(index + 1, seen)
            reserved = [value.identity for value in plan or ()]
            planned = reserved + [value.identity for value in (self._plan(index, seen) or [])[:1]]

            def follow(read: Read) -> Node:
                return self._close_or_continue(index + 1, plan, lambda text: self._items(seen | {read(text)}))

            node = domain.capture(seen.union(reserved), follow, quote_is_open=domain.only_strings)
        for value in domain.listed(planned):
            if value.identity not in seen:
                after = self._after(seen | {value.identity})
                node = self._program.fork(node, domain.write(value, after, quote_is_open=domain.only_strings))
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
        program, terms = self._program, self._terms
        close = self._close if index >= self._least else FAIL
        if plan is None:
            return close
        if self._is_small:
            items = expand(b"")
        else:
            outline = self._close
            for value in plan:
                outline = value.outline(program, outline)
            size = sum(len(value.text) + self._separator_bytes for value in plan)
            items = program.lazy(expand, outline, size)
        separator = terms.next_string if self._domain_at(index).only_strings else terms.comma
        return program.fork(close, program.lexeme(separator, items))
