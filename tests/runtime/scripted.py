"""A model that wants one text, and knows where it could give up a part of it. Nothing here knows a schema."""

import json
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import torch

from tests.runtime.backends import shaped


class Free(str):
    """Text that the model will end early if it must."""


class Optional(NamedTuple):
    """The value of a key that the model will leave out if it must."""

    value: object


class Script:
    """A text, and the *skips* from one place in it to a later one.

    It can also skip the rest of a number, so that a ban inside one shows as a false value.
    """

    def __init__(self, *parts, indent=None):
        """Bytes are fixed text, `Free` is bare text, and a list holds one value to write as JSON."""
        self.text, self.skips, self._indent = b"", defaultdict(set), indent
        for part in parts:
            if isinstance(part, list):
                self._value(*part, depth=0)
            else:
                self._write(part.encode() if isinstance(part, Free) else part, isinstance(part, Free))

    def _write(self, text, may_skip=False):
        for place in range(len(self.text), len(self.text) + len(text)) if may_skip else ():
            self.skips[place].add(len(self.text) + len(text))
        self.text += text

    def _gap(self, depth, plain=b""):
        self._write(plain if self._indent is None else b"\n" + b" " * self._indent * depth, True)

    def _value(self, value, depth):
        if isinstance(value, Optional):
            self._value(value.value, depth)
        elif isinstance(value, dict | list):
            self._container(value, depth)
        elif isinstance(value, Free):
            for text in b'"', value.encode(), b'"':
                self._write(text, text != b'"')
        else:
            self._write(json.dumps(value).encode(), type(value) in (int, float))

    def _container(self, value, depth):
        is_object = isinstance(value, dict)
        self._write(b"{" if is_object else b"[")
        exits, keys = [], []  # the places from which all that is left, or the next members, can be skipped
        for index, (key, item) in enumerate(value.items() if is_object else enumerate(value)):
            is_needed = is_object and not isinstance(item, Optional)
            exits = [] if is_needed else [*exits, len(self.text)]
            self._write(b"," if index else b"")
            self._gap(depth + 1, b" " if index else b"")
            exits += [len(self.text)] if not (index or is_needed) else []
            if is_object:
                self._write(b'"')
                for place in keys:
                    self.skips[place].add(len(self.text))
                keys = [] if is_needed else [*keys, len(self.text)]
                self._write(key.encode() + b'":')
                self._write(b" ", True)
            self._value(item, depth + 1)
        if value:
            self._gap(depth)
        for place in exits:
            self.skips[place].add(len(self.text))
        self._write(b"}" if is_object else b"]")

    def ways(self, place, vocabulary):
        """For each token that goes on from a place: its logit and where it ends. Skips are a last resort."""
        ids, prefixes = _spellings(vocabulary)
        found, pending = {}, [(b"", place, 0)]
        for text, place, skipped in pending:
            pending += [(text, later, skipped + 1) for later in self.skips.get(place, ())]
            if place == len(self.text):
                if not text:
                    found.setdefault(vocabulary.eos_token_ids[0], (-20.0 * skipped, place))
            elif (text := text + self.text[place : place + 1]) in prefixes:
                pending.append((text, place + 1, skipped))
                if text in ids:
                    way = len(text) - 20.0 * skipped, place + 1
                    found[ids[text]] = max(way, found.get(ids[text], way))
        return found

    def logits(self, place, vocabulary):
        ways, row = self.ways(place, vocabulary), torch.full((1, vocabulary.size), -1000.0)
        row[0, list(ways)] = torch.tensor([logit for logit, _ in ways.values()])
        return row, ways


@cache
def _spellings(vocabulary):
    ids = {text: token for token, text in enumerate(vocabulary.tokens) if text and len(text) < 16}
    return ids, {text[:end] for text in ids for end in range(1, len(text) + 1)}


class Outcome(NamedTuple):
    text: str
    tokens: list
    is_complete: bool
    steered_at: int | None


def play(runtime, machine, script, max_tokens, careful=True):
    """Greedy decoding, which also checks `steered_at` against the model's own first choices."""
    vocabulary, place, tokens, overruled = runtime.vocabulary, 0, [], []
    slot = runtime.add(machine, max_tokens=max_tokens, careful=careful)
    while len(tokens) < max_tokens and tokens[-1:] != [vocabulary.eos_token_ids[0]]:
        logits, ways = script.logits(place, vocabulary)
        best, token = map(float, shaped(runtime, logits, [slot])[0].max(0))
        assert best > -torch.inf
        overruled.append(best < logits.max())
        tokens.append(int(token))
        place = ways.get(tokens[-1], (0, place))[1]
        runtime.advance([slot], tokens[-1:])
    steered_at = runtime.steered_at(slot)
    assert steered_at == (overruled.index(True) if any(overruled) else None)
    outcome = Outcome(vocabulary.decode(tokens).decode(), tokens, runtime.is_accepting(slot), steered_at)
    runtime.remove(slot)
    return outcome


def is_true(written, wanted):
    """Whether a value differs from the wanted one only by shorter free text, shorter lists and fewer keys."""
    if isinstance(wanted, Optional):
        return is_true(written, wanted.value)
    if isinstance(wanted, Free):
        return isinstance(written, str) and wanted.startswith(written)
    if type(written) is not type(wanted):
        return False
    if isinstance(wanted, dict):
        return all(key in wanted and is_true(item, wanted[key]) for key, item in written.items())
    if isinstance(wanted, list):
        return len(written) <= len(wanted) and all(map(is_true, written, wanted))
    return written == wanted
