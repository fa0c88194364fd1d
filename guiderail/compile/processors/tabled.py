"""Hooks that are only data: watchers, boosts and a guard. A device can therefore run them by itself.

`Tabled` runs that data on the host, and so defines what the Triton kernels must do with it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.compile.processors.hooks import Hooks, Scores, Tokens, Turn
from guiderail.compile.processors.watchers import Watcher
from guiderail.fsm.automaton import Automaton
from guiderail.limits import MOST_RESIDENT_LABELS, MOST_RESIDENT_WATCHERS

NO_WATCHER = -1


@dataclass(frozen=True, eq=False)
class Boost:
    """After n tokens, adds `weight * (n / 10) ** power` to some tokens. Watchers are named by their index."""

    tokens: NDArray[np.int32]
    weight: float
    power: float = 0
    # With keys, which are sorted, token i is boosted only while `keys[i]` is the state of the watcher
    # `keyed_by`, or without a watcher the last token. No token has the same key twice.
    keys: NDArray[np.int32] | None = None
    keyed_by: int = NO_WATCHER
    when: int = NO_WATCHER  # only while this one matches
    unless: int = NO_WATCHER  # only while this one does not
    _by_key: dict[int, Tokens] = field(default_factory=dict)

    def tokens_for(self, key: int) -> Tokens:
        key = 0 if self.keys is None else key
        if key not in self._by_key:
            chosen = slice(None) if self.keys is None else slice(*self.keys.searchsorted((key, key + 1)))
            self._by_key[key] = Tokens(self.tokens[chosen])
        return self._by_key[key]


class FirstWords(NamedTuple):
    """In the first step, a label gains `weight` times its liking less the mean of all the likings.

    A label's liking is the greatest finite logit of its words. With the mean taken off, a shift of all
    logits changes nothing.
    """

    words: dict[int, list[int]]  # by label; all are tokens
    weight: float


class Memory(NamedTuple):
    states: tuple[int, ...]  # of the watchers
    boosts: tuple[Boost, ...] = ()  # these two are fixed by the prompt
    first_words: FirstWords | None = None


class Tabled(Hooks):
    """With a `phrase`, the guard writes it when the model would rather end, unless watcher 0 matches."""

    watchers: tuple[Watcher, ...] = ()
    boosts: tuple[Boost, ...] = ()
    phrase: tuple[int, ...] = ()
    most_labels = 0  # that any prompt's `FirstWords` can have

    def start(self, prompt: Sequence[int]) -> Memory:
        return Memory((0,) * len(self.watchers), self.boosts)

    def before_mask(self, memory: Memory, turn: Turn, scores: Scores) -> Memory:
        if memory.first_words is not None and turn.length == 0:
            _boost_labels(memory.first_words, scores)
        for boost in memory.boosts:
            if boost.when != NO_WATCHER and not self.matches(memory, boost.when):
                continue
            if boost.unless == NO_WATCHER or not self.matches(memory, boost.unless):
                key = turn.token if boost.keyed_by == NO_WATCHER else memory.states[boost.keyed_by]
                scores.boost(boost.tokens_for(key), boost.weight * (turn.length / 10) ** boost.power)
        return memory

    def after_mask(self, memory: Memory, turn: Turn, scores: Scores) -> Memory:
        if self.phrase and not self.matches(memory, 0) and scores.prefers_to_end():
            turn.force(self.phrase)
        return memory

    def after_token(self, memory: Memory, turn: Turn) -> Memory:
        if not self.watchers:
            return memory
        pairs = zip(self.watchers, memory.states, strict=True)
        states = tuple([watcher.after(state, turn.text, turn.token) for watcher, state in pairs])
        return memory if states == memory.states else Memory(states, *memory[1:])

    def matches(self, memory: Memory, watcher: int) -> bool:
        return memory.states[watcher] >= self.watchers[watcher].first_match


def _boost_labels(first_words: FirstWords, scores: Scores) -> None:
    pairs = [(label, word) for label, words in first_words.words.items() for word in words]
    likings: dict[int, float] = {}
    for (label, _), logit in zip(pairs, scores.at([word for _, word in pairs]), strict=True):
        if math.isfinite(logit):
            likings[label] = max(logit, likings.get(label, logit))
    mean = sum(likings.values()) / max(len(likings), 1)
    for label, liking in likings.items():
        scores.boost(Tokens([label]), first_words.weight * (liking - mean))


def why_not_tabled(all_hooks: Sequence[Hooks], automaton: Automaton) -> str | None:
    """Why a device cannot run these hooks, or None if it can."""
    tabled = []
    for hooks in all_hooks:
        if not isinstance(hooks, Tabled):
            return f"{hooks.name} runs on the host"
        texts = automaton.lexicon.vocabulary.tokens
        if any(texts[token] is None or token in automaton.end_tokens for token in hooks.phrase):
            return f"the phrase of {hooks.name} holds a special token or a stop token"
        tabled.append(hooks)
    if sum(len(hooks.watchers) for hooks in tabled) > MOST_RESIDENT_WATCHERS:
        return f"its processors watch for more than {MOST_RESIDENT_WATCHERS} texts"
    labels = [hooks.most_labels for hooks in tabled if hooks.most_labels]
    if len(labels) > 1 or sum(labels) > MOST_RESIDENT_LABELS:
        return f"it has boost_first_words twice, or for more than {MOST_RESIDENT_LABELS} choices"
    return None
