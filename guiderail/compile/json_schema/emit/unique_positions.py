"""Unique items as states in Python: for a few listed values, and for the items of a prefix.

The state is the set of items so far. With few values, all states are written out, so the machine can be
resident on a GPU. Otherwise each is built when it is reached, and the kernels take over after the prefix.

A listed value is offered until it has been used. A free string or number is captured, and excluded from
then on. So that the values never run out, a state is entered only with a *plan*: a list of unused values that
would bring the array to its least length.

The plan for the state after a capture is made before the captured text is known. So the planned values are
excluded from the capture, and offered beside it as listed values, each with a plan of its own. With
`minItems: 2`, the first string is either anything but "", planning "" for the second, or "", planning "a".

A plan stops at the first item that the kernels write. If more must follow, it is enough to count: with 12
values for the 10 items after the prefix, the prefix may take 2 of them. That is the *slack*. Where it is less
than the length of the prefix, those values are *scarce*. They are then captured apart from the others, so
that each capture has a plan for the slack that it leaves.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

from guiderail.compile.json_schema.algebra.shapes import ArraySet
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.domains import (
    FEW_VALUES,
    NONE_EXCLUDED,
    Domain,
    Excluded,
    Read,
    Value,
)
from guiderail.fsm.automaton.program import END_OF_TEXT, FAIL, RETURN, ItemKind, Node
from guiderail.fsm.lexicon import EMPTY

STEPS_PER_SAMPLE = 20  # in the kernels
_STEPS_PER_FREE_VALUE = 500  # in Python
_FEW_OWED = 4  # items after the prefix that are still planned one by one, which costs them more tightly
_TAGS = range(0x80, END_OF_TEXT)  # no signature starts with one of these bytes

_Seen = frozenset[Hashable]  # one for each item
_FORGOTTEN = object()  # with an index, stands for an item that no later one could equal


class _Capture(NamedTuple):
    """Some of the free values of one position."""

    domain: Domain
    excluded: Excluded = NONE_EXCLUDED
    is_scarce: bool = False


class UniquePositions:
    def __init__(
        self, context: Context, alt: ArraySet, most: int | None, close: Node, scalars: list[ItemKind]
    ) -> None:
        """`scalars` has the kinds of the scalars after the prefix, if the kernels can compare those."""
        self._program, self._terms = context.program, context.terms
        self._least, self._most, self._close = alt.least, most, close
        self._separator_bytes = len(context.lexicon.shortest(context.terms.comma))
        self._states: dict[_Seen, Node] = {}  # from the end of an item
        self._item_states: dict[_Seen, Node] = {}  # from the start of one
        schemas = (*alt.prefix, alt.rest)
        shapes = [context.shape(schema) for schema in schemas]
        alike = [list for shape in shapes if shape.arrays] + [dict for shape in shapes if shape.objects]
        self._domains = [Domain(context, schema, alike) for schema in schemas]
        listed = {value.identity for domain in self._domains for value in domain.listed()}
        self._is_small = len(listed) <= FEW_VALUES and not any(domain.free for domain in self._domains)

        self._prefix, self._later = len(alt.prefix), self._domains[-1]
        self._tags: dict[Hashable, int] = {}
        self._kinds = [] if self._is_small else self._with_containers(scalars)
        self._loops: dict[int, Node] = {}
        self._scarce: dict[Hashable, None] = {}
        self._slack = self._prefix
        self._plan_length, self._after_plan = min(alt.least, self._prefix + 1), close
        has_free_values = any(shape.strings or shape.numbers for shape in shapes)
        if not has_free_values:  # all lengths beyond the number of values are equally impossible
            self._least = min(alt.least, sum(len(shape.values) + len(alike) for shape in shapes) + 1)
        is_sampled = has_free_values and bool(self._prefix or not self._kinds)
        context.budget.spend(self._least * (_STEPS_PER_FREE_VALUE if is_sampled else STEPS_PER_SAMPLE))
        is_owed = bool(self._prefix) and self._least > self._plan_length
        if not self._kinds or (is_owed and not self._count_later_values()):
            context.budget.spend(self._least**2)
            self._domains += [self._later] * (self._least - self._prefix)
            self._prefix = self._slack = len(self._domains) - 1
            self._plan_length = self._least
        self._not_scarce = [
            _first_values(domain, self._prefix, self._scarce) for domain in self._domains if self._scarce
        ]
        self._captures = [self._captures_of(domain) for domain in self._domains]

    def start(self) -> Node:
        items = self._items(frozenset())
        return self._program.text(b'"', items) if items and self._opens_quote(0) else items

    def _with_containers(self, scalars: list[ItemKind]) -> list[ItemKind]:
        """All the kinds after the prefix, or none. Each identity of an array or object has a tag."""
        rules: dict[Hashable, Node] = {}
        for value in self._later.containers:
            rules[value.identity] = self._program.fork(rules.get(value.identity, FAIL), value.rule)
        if not scalars or len(rules) > len(_TAGS):
            return []
        self._tags = dict(zip(rules, _TAGS, strict=False))
        return [*scalars, *(ItemKind(EMPTY, rules[key], tag=tag) for key, tag in self._tags.items())]

    def _count_later_values(self) -> bool:
        """Find the slack. False if the items up to the least length must be planned as part of the prefix."""
        if (owed := self._least - self._prefix) <= _FEW_OWED:
            return False
        values = _first_values(self._later, self._least, ())
        if len(values) < self._least:
            if not self._later.is_sampled_whole():
                return False
            self._slack, self._scarce = len(values) - owed, dict.fromkeys(value.identity for value in values)
        # The costliest case is that the prefix takes the shortest values, and as many as it may.
        loop = self._loop(self._slack) if self._slack >= 0 else FAIL
        self._after_plan = loop and self._program.call(loop, self._close)
        return True

    def _captures_of(self, domain: Domain) -> list[_Capture]:
        if not (self._scarce and domain.free):
            return [_Capture(domain)] if domain.free else []
        scarce = _Capture(domain.free_part(self._scarce), is_scarce=True)
        return [_Capture(domain, domain.excluding(self._scarce)), scarce]

    def _domain_at(self, index: int) -> Domain:
        return self._domains[min(index, self._prefix)]

    def _plan(self, index: int, seen: _Seen, more_scarce: int = 0) -> list[Value] | None:
        """Unused values for the item at `index` and for those that must follow it."""
        slack = self._slack - more_scarce - sum(identity in self._scarce for identity in seen)
        if (self._most is not None and index >= self._most) or slack < 0:
            return None
        taken, plan = set(seen), []
        values: Iterable[Value] = ()
        for position in range(index, max(self._plan_length, index + 1)):
            if position < self._prefix and self._scarce and not slack:
                values = (value for value in self._not_scarce[position] if value.identity not in taken)
            elif position == index or self._domain_at(position) is not self._domain_at(position - 1):
                values = self._domain_at(position).unused(taken)
            if (value := next(iter(values), None)) is None:
                return None
            taken.add(value.identity)
            plan.append(value)
            slack -= value.identity in self._scarce
        return plan

    def _items(self, seen: _Seen) -> Node:
        """The next item and all after it, less its opening quote if only strings can come."""
        if seen not in self._item_states:
            is_handed_over = self._is_handed_over(len(seen))
            self._item_states[seen] = self._in_the_kernels(seen) if is_handed_over else self._in_python(seen)
        return self._item_states[seen]

    def _in_python(self, seen: _Seen) -> Node:
        program, index, domain = self._program, len(seen), self._domain_at(len(seen))
        captures, node = self._captures[min(index, self._prefix)], FAIL
        plans = [self._plan(index + 1, seen, capture.is_scarce) for capture in captures]
        reserved = [value.identity for plan in plans for value in plan or ()]
        for (part, excluded, _), plan in zip(captures, plans, strict=True):
            excluded, follow = (
                part.excluding(seen.union(reserved), excluded),
                partial(self._follow, seen, plan),
            )
            node = program.fork(node, part.capture(excluded, follow, domain.only_strings))
        planned = (self._plan(index, seen) or [])[:1] if captures else []
        for value in domain.listed([*reserved, *(value.identity for value in planned)]):
            if value.identity not in seen:
                after = self._after(seen | {value.identity})
                node = program.fork(node, domain.write(value, after, quote_is_open=domain.only_strings))
        return node

    def _follow(self, seen: _Seen, plan: list[Value] | None, read: Read) -> Node:
        """What follows a capture. All the texts that cannot come again lead to one state."""
        index = len(seen)

        def expand(text: bytes) -> Node:
            value, later = read(text), self._domains[min(index + 1, self._prefix) :]
            return self._items(seen | {value if any(d.has(value) for d in later) else (_FORGOTTEN, index)})

        return self._close_or_continue(index + 1, plan, expand)

    def _is_handed_over(self, index: int) -> bool:
        return bool(self._kinds) and index >= self._prefix

    def _opens_quote(self, index: int) -> bool:
        return self._domain_at(index).only_strings and not self._is_handed_over(index)

    def _in_the_kernels(self, seen: _Seen) -> Node:
        """The items after the prefix. Only those of `seen` that could come again are passed on."""
        texts = (bytes([self._tags[key]]) if key in self._tags else self._later.text_of(key) for key in seen)
        taken = sorted(filter(None, texts))
        loop = self._loop(len(taken))
        return self._program.call(self._program.resumed(loop, taken) if taken else loop, self._close)

    def _loop(self, taken: int) -> Node:
        """A rule for the items after the prefix, and so many before them."""
        if taken not in self._loops:
            program, uncounted = self._program, self._prefix - taken
            least = max(self._least - uncounted, 0)
            most = None if self._most is None else self._most - uncounted
            separator = program.lexeme(self._terms.comma, RETURN)
            self._loops[taken] = program.unique_items(self._kinds, least, most, separator)
        return self._loops[taken]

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
        opens_quote = self._opens_quote(index)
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


def _first_values(domain: Domain, count: int, avoided: Container[Hashable]) -> list[Value]:
    values: dict[Hashable, Value] = {}
    for value in islice((value for value in domain.unused(values) if value.identity not in avoided), count):
        values[value.identity] = value
    return list(values.values())
