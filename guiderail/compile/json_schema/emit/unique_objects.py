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
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from itertools import islice
from typing import NamedTuple

from guiderail.compile.json_schema.algebra.shapes import ObjectSet
from guiderail.compile.json_schema.document import spell_body
from guiderail.compile.json_schema.emit.context import Context
from guiderail.compile.json_schema.emit.domains import Domain, Read, Value
from guiderail.compile.json_schema.emit.keys import named_keys, value_of, with_extras
from guiderail.compile.json_schema.emit.objects import chain, extra_members
from guiderail.fsm.automaton.program import FAIL, RETURN, Node

_Signature = tuple[Hashable, ...]  # identities, with _ABSENT for a key that was left out
_Recall = Callable[[bytes], _Signature]  # the signature so far, given the text that was last captured

_ABSENT = object()


class _Earlier(NamedTuple):
    signatures: tuple[_Signature, ...]
    fresh: Value  # which none of them has at the decider


def lower_unique_objects(context: Context, alt: ObjectSet, least: int, most: int | None, close: Node) -> Node:
    """One or more distinct objects and `close`, or `FAIL` if they cannot be told apart this way."""
    all_keys = with_extras(context, alt, named_keys(alt))
    if all_keys.need_state(alt):
        return FAIL
    keys = list(all_keys.named)
    shapes = [context.combiner.shape(value_of(context, alt, key)) for key in keys]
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
        samples = {value.text for value in islice(self._domains[-1].unused(()), self._least) if value.text}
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
        return self._object(()) if self._has_enough else FAIL

    def _object(self, signatures: tuple[_Signature, ...]) -> Node:
        program, terms = self._program, self._terms
        fresh = next(self._domains[-1].unused({signature[-1] for signature in signatures}), None)
        if len(signatures) == self._most or fresh is None or not fresh.text:
            return FAIL
        earlier, is_new = _Earlier(signatures, fresh), self._padded(()) not in signatures
        members = program.lazy(
            lambda _: self._members(earlier, 0, lambda _: (), is_new=is_new), *self._plan(earlier, 0)
        )
        node = program.lexeme(terms.first_key, members)
        if self._may_be_empty and is_new:
            node = program.fork(node, program.lexeme(terms.empty_object, self._rest(earlier, lambda _: ())))
        return node

    def _members(self, earlier: _Earlier, start: int, signature: _Recall, *, is_new: bool) -> Node:
        """From inside a key at `start` or later. With `is_new`, the signature so far is unlike all others."""
        program, colon, node = self._program, self._terms.colon, FAIL
        for index in range(start, len(self._keys)):
            planned = earlier.fresh if index == self._decider else self._firsts[index]
            if planned is not None:
                outline, extra = self._plan(earlier, index + 1)
                expand = partial(self._value, earlier, index, signature, planned)
                value = program.lazy(expand, planned.outline(program, outline), extra + len(planned.text))
                node = program.fork(node, program.text(self._keys[index], program.lexeme(colon, value)))
            if self._required[index]:
                return node
        if not (is_new and self._tail):
            return node

        def tail(text: bytes) -> Node:
            return program.call(self._tail, self._rest(earlier, lambda _: signature(text)))

        outline, extra = self._plan_rest(earlier)
        return program.fork(node, program.lazy(tail, program.call(self._tail, outline), extra))

    def _value(
        self, earlier: _Earlier, index: int, signature: _Recall, planned: Value, captured: bytes
    ) -> Node:
        """The value of the key at `index`.

        Take the earlier objects that are still tied with this one. Their values here would keep the tie, so
        they are excluded from the capture and listed beside it, or left out if this is the decider. Any
        captured value then makes the object new.
        """
        domain, before = self._domains[index], self._padded(signature(captured))[:index]
        tied = dict.fromkeys(other[index] for other in earlier.signatures if other[:index] == before)
        outline, extra = self._plan(earlier, index + 1)

        def follow(read: Read) -> Node:
            return self._after(earlier, index + 1, lambda text: (*before, read(text)), is_new=True)

        def after(known: _Signature, _: bytes) -> Node:
            is_new = self._padded(known) not in earlier.signatures
            return self._after(earlier, index + 1, lambda _: known, is_new=is_new)

        listed = (
            domain.write(value, self._program.lazy(partial(after, (*before, value.identity)), outline, extra))
            for value in domain.listed([*tied, planned.identity])
            if index != self._decider or value.identity not in tied
        )
        return self._program.any_of([domain.capture(tied, follow), *listed])

    def _after(self, earlier: _Earlier, start: int, signature: _Recall, *, is_new: bool) -> Node:
        """What follows a value."""
        program, terms = self._program, self._terms
        members = self._members(earlier, start, signature, is_new=is_new)
        node = members and program.lexeme(terms.next_string, members)
        if is_new and not self._tail_is_required and not any(self._required[start:]):
            node = program.fork(node, program.lexeme(terms.close_object, self._rest(earlier, signature)))
        return node

    def _rest(self, earlier: _Earlier, signature: _Recall) -> Node:
        """What follows an object."""

        def expand(captured: bytes) -> Node:
            program, signatures = self._program, (*earlier.signatures, self._padded(signature(captured)))
            more = self._object(signatures)
            close = self._close if len(signatures) >= self._least else FAIL
            return program.fork(close, more and program.lexeme(self._terms.comma, more))

        return self._program.lazy(expand, *self._plan_rest(earlier))

    def _plan(self, earlier: _Earlier, start: int) -> tuple[Node, int]:
        """The outline from the key at `start` to the end of the array, and the bytes that it leaves out."""
        (members, size), (rest, extra) = self._costs[start], self._plan_rest(earlier)
        size += len(earlier.fresh.text) if start <= self._decider else 0
        return rest if members == RETURN else self._program.call(members, rest), size + extra

    def _plan_rest(self, earlier: _Earlier) -> tuple[Node, int]:
        """The same, from the end of this object."""
        missing = max(self._least - len(earlier.signatures) - 1, 0)
        (members, size), outline = self._costs[0], self._close
        if missing and members != RETURN:
            outline = self._program.repeat(members, missing, missing, outline)
        return outline, missing * (size + self._item_bytes)

    def _padded(self, signature: _Signature) -> _Signature:
        return signature + (_ABSENT,) * (len(self._keys) - len(signature))
