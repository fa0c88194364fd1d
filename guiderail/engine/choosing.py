"""Choosing among texts by the model's probability of each whole one. Needs no torch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from guiderail.compile.choice import utf8
from guiderail.errors import VocabularyError

Path = tuple[int, ...]  # the tokens that follow a prompt
# For each path that something follows, the tokens that do. The paths are sorted, so the empty one is first,
# and each comes before those that extend it.
Tree = Mapping[Path, list[int]]
Scores = dict[Path, list[float]]  # the log-probabilities of a tree's tokens, in the same places


@dataclass
class Choice:
    """The likeliest option for one prompt, and the probability of each. They sum to 1."""

    text: str
    probabilities: dict[str, float]


class OptionTree:
    """The spellings of some options as one tree of tokens, so that a shared beginning is scored once."""

    def __init__(self, options: Any, encode: Callable[[str], list[int]]) -> None:
        self._options = _read_options(options)
        self._owners = _assign_spellings(self._options, encode)
        self.depth = max(map(len, self._owners))
        self.tree: dict[Path, list[int]] = {}
        for path in sorted({whole[:size] for whole in self._owners for size in range(1, len(whole) + 1)}):
            self.tree.setdefault(path[:-1], []).append(path[-1])
        # For each spelling that starts with the tokens of others, the longest of those.
        self._stems = {
            path: stems[-1]
            for path in self._owners
            if (stems := [path[:size] for size in range(1, len(path)) if path[:size] in self._owners])
        }

    def choose(self, scores: Scores) -> Choice:
        totals: dict[Path, float] = {(): 0.0}
        for path, tokens in self.tree.items():
            for token, logprob in zip(tokens, scores[path], strict=True):
                totals[(*path, token)] = totals[path] + logprob

        # "New York" is at least as likely as "New York City" after any prompt, since it is part of it. So a
        # spelling keeps only the share of its probability that does not go on into a longer one.
        shares = dict.fromkeys(self._owners, 1.0)
        for path, stem in self._stems.items():
            shares[stem] -= math.exp(totals[path] - totals[stem])
        logs = np.array([totals[p] + math.log(s) if s > 0 else -math.inf for p, s in shares.items()])
        weights = np.bincount(list(self._owners.values()), np.exp(logs - logs.max()), len(self._options))
        probabilities = dict(zip(self._options, (weights / weights.sum()).tolist(), strict=True))
        return Choice(self._options[weights.argmax()], probabilities)


def _read_options(options: Any) -> list[str]:
    if isinstance(options, str | bytes) or not isinstance(options, Iterable):
        raise TypeError(f"options must be a list of strings, not {type(options).__name__}")
    given = list(options)
    if not given:
        raise ValueError("options is empty, so there is nothing to choose")
    for index, option in enumerate(given):
        if not isinstance(option, str):
            raise TypeError(f"options[{index}] must be a string, not {option!r}")
        if not utf8(f"options[{index}]", option):
            raise ValueError(f"options[{index}] is empty, and every answer starts with that")
    return list(dict.fromkeys(given))


def _assign_spellings(options: list[str], encode: Callable[[str], list[int]]) -> dict[Path, int]:
    """The tokens of each spelling, with the index of its option.

    A spelling of two options counts once, for the nearer: of "a" and "A", the second gets " A".
    """
    owners: dict[str, int] = {}
    for spellings in zip(*map(_spellings, options), strict=True):
        for index, text in enumerate(spellings):
            owners.setdefault(text, index)
    paths = {}
    for text, index in owners.items():
        try:
            paths[tuple(encode(text))] = index
        except (
            VocabularyError
        ) as error:  # a capital that the tokenizer lacks is one that the model never writes
            if text == options[index]:
                raise VocabularyError(f"the option {text!r} cannot be scored: {error}") from None
    return paths


def _spellings(option: str) -> Iterator[str]:
    """With and without a leading space and a capital, the nearest to the option first. Some are repeats."""
    word = option.removeprefix(" ") or option
    spaces = ("", " ") if word == option else (" ", "")
    for first in (word[0], word[0].upper(), word[0].lower()):
        for space in spaces:
            yield space + first + word[1:]
