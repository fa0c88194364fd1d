"""How the tokenizer itself splits the texts of a constraint, for a beam search that ranks texts.

A mask admits every split. " green" can be written as " g", "re", "en", and " g" may well be likelier than
" blue", so a plain search gives up " blue" for a beam that can only end in a text that it has already.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import groupby
from weakref import WeakKeyDictionary

import numpy as np

from guiderail.compile.machine import Machine, compiled_of
from guiderail.engine.choosing import Path
from guiderail.errors import GuiderailError
from guiderail.fsm.automaton import tokenize

_MOST_PREFIXES = 4096  # of the texts of a constraint that is worth listing; each costs a mask
Followers = dict[Path, set[int]]
_followers: WeakKeyDictionary[Machine, Followers | None] = WeakKeyDictionary()


def own_length(machine: Machine, token_ids: Sequence[int]) -> int:
    """The number of tokens that the tokenizer gives the same text."""
    vocabulary = machine.vocabulary
    return sum(
        len(list(run) if is_special else _split(machine, vocabulary.decode(run)))
        for is_special, run in groupby(token_ids, lambda token: vocabulary.tokens[token] is None)
    )


def own_followers(machine: Machine) -> Followers | None:
    """For each start of the tokenizer's split of an allowed text, the tokens that go on with one or end it.

    None if the texts are too many to list.
    """
    if machine not in _followers:
        guided = compiled_of(machine).spec.guided
        texts = map(str.encode, guided.choice) if guided and guided.choice else _list_texts(machine)
        _followers[machine] = None if texts is None else _join_splits(machine, texts)
    return _followers[machine]


def _split(machine: Machine, text: bytes) -> list[int]:
    return tokenize(compiled_of(machine).automaton.lexicon, text)


def _join_splits(machine: Machine, texts: Iterable[bytes]) -> Followers:
    followers: Followers = {}
    for text in texts:
        path = tuple(_split(machine, text))
        for size, token in enumerate(path):
            followers.setdefault(path[:size], set()).add(token)
        followers.setdefault(path, set()).update(compiled_of(machine).automaton.end_tokens)
    return followers


def _list_texts(machine: Machine) -> list[bytes] | None:
    """Follow the masks, and visit each text once. None also if a special token can be part of a text."""
    tokens, ends = machine.vocabulary.tokens, compiled_of(machine).automaton.end_tokens
    mask = np.empty((len(tokens) + 31) // 32, np.int32)
    texts, seen, waiting = [], set[bytes](), deque([(b"", machine.start)])
    try:
        while waiting:
            text, state = waiting.popleft()
            machine.fill_bitmask(state, mask)
            if machine.is_accepting(state):
                texts.append(text)
            for token in np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist():
                if token in ends:
                    continue
                if (data := tokens[token]) is None or len(seen) > _MOST_PREFIXES:
                    return None
                if text + data not in seen:
                    seen.add(text + data)
                    waiting.append((text + data, machine.advance(state, token)))
    except GuiderailError:  # a step is too costly, and the search may never come to it
        return None
    return texts
