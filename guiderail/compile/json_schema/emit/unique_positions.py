"""Unique items as states in Python: for a few listed values, and for arrays whose items differ by position.

The state is the set of items so far. With few values, all states are written out, so the machine can be
resident on a GPU. Otherwise each is built when it is reached, until the kernels can go on alone.

A listed value is offered until it has been used. A free string or number is captured, and excluded from
then on. So that the values never run out, a state is entered only with a *plan*: a list of unused values that
would bring the array to its least length.

The plan for the state after a capture is made before the captured text is known. So the planned values are
excluded from the capture, and offered beside it as listed values, each with a plan of its own. With
`minItems: 2`, the first string is either anything but "", planning "" for the second, or "", planning "a".

A state thus takes time in the square of its plan's length. So if many items must follow the prefix, the
kernels take over right after it, and a plan stops at the first of those items. The rest is costed as a loop
of the whole least length. That is enough: the prefix can use up only as many values as it has items.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal
from itertools import islice

from guiderail.compile.json_schema.algebra.shapes import ArraySet
from guiderail.compile.json_schema.document import spell_scalar
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.domains import Domain, Read, Value
from guiderail.fsm.automaton.program import FAIL, NO_WORDS, RETURN, ItemKind, Node, Words

FEW_VALUES = 4  # with this few, every state is written out
_MOST_PLANNED = 16  # items after the prefix that a plan lists, if the kernels could take them over

_Seen = frozenset[Hashable]


class UniquePositions:
    def __init__(
        self, context: Context, alt: ArraySet, most: int | None, close: Node, later: list[ItemKind]
    ) -> None:
        """`later` has the kinds of the items after the prefix, if the kernels can take those over."""
        self._later = later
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
        self._is_small = is_finite and len(listed) <= FEW_VALUES
        self._least = min(alt.least, len(listed) + 1) if is_finite else alt.least
        context.budget.spend(self._least * (self._least + (0 if is_finite else 500)))
        self._first_in_kernels = max(len(alt.prefix), self._least, 1)
        self._plan_length, self._after_plan = self._least, close
        if later and self._least > len(alt.prefix) + _MOST_PLANNED and self._has_later_values(alt.least):
            self._first_in_kernels, self._plan_length = len(alt.prefix), len(alt.prefix) + 1
            self._after_plan = self._loop(alt.least, None, NO_WORDS)

    def start(self) -> Node:
        items = self._items(frozenset())
        return self._program.text(b'"', items) if items and self._domains[0].only_strings else items

    def _has_later_values(self, count: int) -> bool:
        taken: set[Hashable] = set()
        for value in islice(self._domains[-1].unused(taken), count):
            taken.add(value.identity)
        return len(taken) == count

    def _domain_at(self, index: int) -> Domain:
        return self._domains[min(index, len(self._domains) - 1)]

    def _plan(self, index: int, seen: _Seen) -> list[Value] | None:
        """Unused values for the item at `index` and for those that must follow it."""
        if self._most is not None and index >= self._most:
            return None
        taken, plan = set(seen), []
        unused: Iterator[Value] = self._domain_at(index).unused(taken)
        for position in range(index, max(self._plan_length, index + 1)):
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
        if self._is_handed_over(index):
            return self._in_the_kernels(seen)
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

    def _is_handed_over(self, index: int) -> bool:
        return bool(self._later) and index >= self._first_in_kernels

    def _in_the_kernels(self, seen: _Seen) -> Node:
        taken = self._program.words(self._scalar_texts(seen), are_json=True)
        return self._loop(max(self._least - len(seen), 1), self._most and self._most - len(seen), taken)

    def _loop(self, least: int, most: int | None, taken: Words) -> Node:
        program = self._program
        separator = program.lexeme(self._terms.comma, RETURN)
        return program.call(program.unique_items(self._later, least, most, separator, taken), self._close)

    def _scalar_texts(self, seen: _Seen) -> list[bytes]:
        listed = {value.identity: value.text for domain in self._domains for value in domain.scalars}
        free = [spell_scalar(value) for value in seen if isinstance(value, str | int | Decimal)]
        return sorted({*free, *(listed[value] for value in seen if value in listed)})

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
        opens_quote = self._domain_at(index).only_strings and not self._is_handed_over(index)
        if self._is_small:
            items = expand(b"")
        else:
            outline = self._after_plan
            for value in plan:
                outline = value.outline(program, outline)
            size = sum(len(value.text) + self._separator_bytes for value in plan)
            # A quote that the separator writes must not be counted twice, or the plan would cost more here
            # than the previous item's outline promised.
            items = program.lazy(expand, outline, size - opens_quote)
        return program.fork(close, program.lexeme(terms.next_string if opens_quote else terms.comma, items))
