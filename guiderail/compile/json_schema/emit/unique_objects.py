"""Arrays of objects with `uniqueItems`.

Comparing whole objects would mean remembering every nested value. It is enough to make them differ in their
declared keys up to the *decider*, the last key whose value is a free string or number. An object's
*signature* is its values at those keys, and objects with different signatures differ.

Say the keys are `kind`, `name` and `tags`, where `name` is a string and so the decider, and the array so far
is `[{"kind": "cat", "name": "Tom"}`. If the next object has another `kind`, its signature is already new and
any name will do. If it is a cat again, it is *tied* with the first, and "Tom" is excluded from its name.
What comes after the decider, here `tags`, is the *tail* and is written as in any object.

This has no dead ends, because an object is begun only if the decider has a *fresh* value, one that no
earlier object has there. Whatever the model writes before the decider, that value makes the object new.

The price is that objects which differ only in their tails are ruled out. Every state depends on the
signatures so far, so the states are lazy nodes, and each has an outline that finishes with the fresh value.
A state shares what it knows with the one before, so its size does not grow with the array.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from guiderail.compile.json_schema.algebra.shapes import ObjectSet
from guiderail.compile.json_schema.document import spell_body
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.domains import NONE_EXCLUDED, Domain, Excluded, Read, Value
from guiderail.compile.json_schema.emit.keys import named_keys, value_of, with_extras
from guiderail.compile.json_schema.emit.objects import chain, extra_members
from guiderail.compile.json_schema.emit.persistent import PersistentMap
from guiderail.compile.json_schema.emit.scalars import Samples
from guiderail.fsm.automaton.program import FAIL, RETURN, Node

_Signature = tuple[Hashable, ...]  # identities, up to the last key that is there; _ABSENT for the others
_Recall = Callable[[bytes], _Signature]  # the signature so far, given the text that was last captured

_ABSENT = object()


class _Earlier(NamedTuple):
    """The objects so far."""

    length: int
    signatures: PersistentMap[bool]
    last_values: PersistentMap[Excluded]  # of the signatures, by what comes before that value
    decided: PersistentMap[bool]  # their values at the decider
    fresh: int  # the index of the decider's first sample that is not among those
    spare: int  # and of the second


def _no_members(_: bytes) -> _Signature:
    return ()


def lower_unique_objects(context: Context, alt: ObjectSet, least: int, most: int | None, close: Node) -> Node:
    """One or more distinct objects and `close`, or `FAIL` if they cannot be told apart this way."""
    all_keys = with_extras(context, alt, named_keys(alt))
    if all_keys.need_state(alt):
        return FAIL
    keys = list(all_keys.named)
    shapes = [context.shape(value_of(context, alt, key)) for key in keys]
    deciders = [index for index, shape in enumerate(shapes) if shape.strings or shape.numbers]
    if not deciders:
        return FAIL
    context.budget.spend(500 * least + 50 * len(keys))
    count = deciders[-1] + 1
    closing = context.program.lexeme(context.terms.close_object, RETURN)
    tail = chain(context, alt, keys[count:], extra_members(context, alt, all_keys, closing), closing)
    return _UniqueObjects(context, alt, keys[:count], tail, (least, most), close).start()


class _UniqueObjects:
    def __init__(
        self,
        context: Context,
        alt: ObjectSet,
        keys: list[str],
        tail: Node,
        bounds: tuple[int, int | None],
        close: Node,
    ) -> None:
        """`tail` is a rule for the members after the decider, from inside the first one's key."""
        self._program = program = context.program
        self._terms = terms = context.terms
        self._least, self._most = bounds
        self._close = close
        self._tail = tail
        self._keys = [spell_body(key) for key in keys]
        self._domains = [Domain(context, value_of(context, alt, key)) for key in keys]
        self._required = [key in alt.required for key in keys]
        self._tail_is_required = len(alt.required) > sum(self._required)
        self._may_be_empty = not alt.required and not alt.least
        self._firsts = [next(domain.unused(()), None) for domain in self._domains]
        self._decider = len(keys) - 1
        self._samples = Samples(self._domains[-1].distinct_scalars())
        samples = [value.text for value in takewhile(bool, map(self._samples.at, range(self._least)))]
        self._has_enough = len(samples) == self._least

        # The planned ending writes the required keys and the decider. `_costs[i]` is its cost from key i
        # on, leaving out the decider's value. A cost has two parts: a rule that calls the values which are
        # arrays or objects, and the number of bytes in everything else.
        marks = (terms.comma, terms.first_key, terms.colon, terms.close_object)
        punctuation = sum(len(context.lexicon.shortest(mark)) for mark in marks)
        outline, size = tail if self._tail_is_required else RETURN, punctuation
        self._costs = [(outline, size)]
        for index, first in reversed(list(enumerate(self._firsts))):
            if self._required[index] or index == self._decider:
                size += punctuation + len(self._keys[index])
            if self._required[index] and index != self._decider:
                size += len(first.text) if first else 0
                outline = first.outline(program, outline) if first else FAIL
            self._costs.append((outline, size))
        self._costs.reverse()
        # What one more object costs beyond that, while the array is below its least length.
        self._item_bytes = punctuation + max(map(len, samples), default=0)

    def start(self) -> Node:
        nothing = _Earlier(0, PersistentMap(), PersistentMap(), PersistentMap(), 0, 1)
        return self._object(nothing) if self._has_enough else FAIL

    def _object(self, earlier: _Earlier) -> Node:
        if earlier.length == self._most or (fresh := self._samples.at(earlier.fresh)) is None:
            return FAIL
        is_new = not earlier.signatures.get((), False)
        return self._opening(lambda _: earlier, earlier.length, len(fresh.text), is_new=is_new)

    def _opening(
        self, recall: Callable[[bytes], _Earlier], length: int, fresh_bytes: int, *, is_new: bool
    ) -> Node:
        """An object after `length` others. With `is_new`, none of those has the empty signature."""
        program, terms = self._program, self._terms
        members = program.lazy(
            lambda text: self._members(recall(text), 0, _no_members, is_new=is_new),
            *self._plan(length, fresh_bytes, 0),
        )
        node = program.lexeme(terms.first_key, members)
        if self._may_be_empty and is_new:
            rest = program.lazy(lambda text: self._rest(recall(text), _no_members), *self._plan_rest(length))
            node = program.fork(node, program.lexeme(terms.empty_object, rest))
        return node

    def _members(self, earlier: _Earlier, start: int, signature: _Recall, *, is_new: bool) -> Node:
        """From inside a key at `start` or later. With `is_new`, the signature so far is unlike all others."""
        node = self._compared_members(earlier, start, signature)
        return self._program.fork(node, self._tail_members(earlier, start, signature) if is_new else FAIL)

    def _compared_members(self, earlier: _Earlier, start: int, signature: _Recall) -> Node:
        program, colon, node = self._program, self._terms.colon, FAIL
        fresh: Value = self._samples.at(earlier.fresh)
        for index in range(start, len(self._keys)):
            planned = fresh if index == self._decider else self._firsts[index]
            if planned is not None:
                outline, extra = self._plan(earlier.length, len(fresh.text), index + 1)
                expand = partial(self._value, earlier, index, signature)
                value = program.lazy(expand, planned.outline(program, outline), extra + len(planned.text))
                node = program.fork(node, program.text(self._keys[index], program.lexeme(colon, value)))
            if self._required[index]:
                break
        return node

    def _tail_members(self, earlier: _Earlier, start: int, signature: _Recall) -> Node:
        if not self._tail or any(self._required[start:]):
            return FAIL
        program = self._program

        def tail(text: bytes) -> Node:
            known = signature(text)
            return program.call(
                self._tail, self._rest(earlier, partial(_known, known) if known else _no_members)
            )

        outline, extra = self._plan_rest(earlier.length)
        return program.lazy(tail, program.call(self._tail, outline), extra)

    def _value(self, earlier: _Earlier, index: int, signature: _Recall, captured: bytes) -> Node:
        """The value of the key at `index`.

        Any value will do if another compared key follows. If none does, the signature ends here, and so the
        value must differ from the last one of each tied object whose signature also ends here.
        """
        program, domain, known = self._program, self._domains[index], signature(captured)
        before = known + (_ABSENT,) * (index - len(known))
        tied = earlier.last_values.get(before, NONE_EXCLUDED)

        def follow(read: Read, *, goes_on: bool, ends: bool) -> Node:
            return self._after(earlier, index + 1, lambda text: (*before, read(text)), goes_on, ends)

        if tied == NONE_EXCLUDED or index == self._decider:
            node = domain.capture(tied, partial(follow, goes_on=True, ends=True))
        else:
            node = program.fork(
                domain.capture(tied, partial(follow, goes_on=False, ends=True)),
                domain.capture(NONE_EXCLUDED, partial(follow, goes_on=True, ends=False)),
            )
        for value in domain.listed():
            whole = (*before, value.identity)
            is_new = not earlier.signatures.get(whole, False)
            after = self._after(earlier, index + 1, partial(_known, whole), True, is_new)
            node = program.fork(node, domain.write(value, after))
        return node

    def _after(self, earlier: _Earlier, start: int, signature: _Recall, goes_on: bool, ends: bool) -> Node:
        """What follows a value: the ways in which the signature goes on, those in which it ends, or both."""
        program, terms = self._program, self._terms
        members = program.fork(
            self._compared_members(earlier, start, signature) if goes_on else FAIL,
            self._tail_members(earlier, start, signature) if ends else FAIL,
        )
        node = members and program.lexeme(terms.next_string, members)
        if ends and not self._tail_is_required and not any(self._required[start:]):
            node = program.fork(node, program.lexeme(terms.close_object, self._rest(earlier, signature)))
        return node

    def _rest(self, earlier: _Earlier, signature: _Recall) -> Node:
        """What follows an object.

        With a spare value, another object can follow whatever this one has at the decider. The lazy node can
        then wait until inside that object, where few tokens reach it from the capture.
        """
        program, length = self._program, earlier.length + 1
        close = self._close if length >= self._least else FAIL

        def recall(text: bytes) -> _Earlier:
            return self._adding(earlier, signature(text))

        def close_or(more: Node) -> Node:
            return program.fork(close, more and program.lexeme(self._terms.comma, more))

        if length == self._most:
            return close
        if (spare := self._samples.at(earlier.spare)) is None:
            return program.lazy(
                lambda text: close_or(self._object(recall(text))), *self._plan_rest(earlier.length)
            )
        fresh_bytes = max(len(spare.text), len(self._samples.at(earlier.fresh).text))
        is_new = signature is not _no_members and not earlier.signatures.get((), False)
        return close_or(self._opening(recall, length, fresh_bytes, is_new=is_new))

    def _adding(self, earlier: _Earlier, signature: _Signature) -> _Earlier:
        length, signatures, last_values, decided, fresh, spare = earlier
        if signature:
            before, domain = signature[:-1], self._domains[len(signature) - 1]
            tied = domain.excluding(signature[-1:], last_values.get(before, NONE_EXCLUDED))
            last_values = last_values.adding(before, tied)
        if len(signature) == len(self._keys):
            decided = decided.adding(signature[-1], True)
            fresh = spare if self._samples.at(fresh).identity == signature[-1] else fresh
            spare = self._unused_from(max(spare, fresh + 1), decided)
        return _Earlier(length + 1, signatures.adding(signature, True), last_values, decided, fresh, spare)

    def _unused_from(self, index: int, decided: PersistentMap[bool]) -> int:
        while (sample := self._samples.at(index)) and decided.get(sample.identity, False):
            index += 1
        return index

    def _plan(self, length: int, fresh_bytes: int, start: int) -> tuple[Node, int]:
        """The outline from the key at `start` to the end of the array, and the bytes that it leaves out."""
        (members, size), (rest, extra) = self._costs[start], self._plan_rest(length)
        size += fresh_bytes if start <= self._decider else 0
        return rest if members == RETURN else self._program.call(members, rest), size + extra

    def _plan_rest(self, length: int) -> tuple[Node, int]:
        """The same, from the end of the object that follows `length` others."""
        missing = max(self._least - length - 1, 0)
        (members, size), outline = self._costs[0], self._close
        if missing and members != RETURN:
            outline = self._program.repeat(members, missing, missing, outline)
        return outline, missing * (size + self._item_bytes)


def _known(signature: _Signature, _: bytes) -> _Signature:
    return signature
