"""What a compiled processor is, and what it may see of a sequence and do to it.

A processor's guarantees are part of the token machine, so they hold for a host that replays tokens
alone. Its *rule* only steers: it boosts tokens, or has a phrase written, where the machine allows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike


class Tokens:
    """Distinct token ids, laid out for a kernel."""

    __slots__ = ("address", "ids")

    def __init__(self, ids: ArrayLike) -> None:
        self.ids = np.unique(np.asarray(ids, np.int32))
        self.address: int = self.ids.ctypes.data


class Turn(Protocol):
    """A sequence between two tokens."""

    length: int  # tokens generated
    token: int  # the last of them, or -1
    tail: bytes  # the end of the text: the last token, and at least `Rule.lookback` bytes before it
    was_forced: bool  # whether the last token was part of a phrase that a rule asked for

    def elapsed(self) -> float:
        """Seconds since the sequence was added."""

    def force(self, tokens: Sequence[int]) -> bool:
        """Write these next, unless a phrase is under way or the machine or the budget forbids them."""

    def close(self) -> None:
        """End the text by the shortest way."""


class Scores(Protocol):
    """The logits of one turn."""

    def boost(self, tokens: Tokens, weight: float) -> None:
        """Add to these tokens' logits in the pass that masks."""

    def ban(self, tokens: Tokens) -> None: ...
    def at(self, tokens: Sequence[int]) -> list[float]: ...
    def best(self, tokens: Tokens | None = None) -> float: ...
    def top_probability(self) -> float: ...

    def prefers_to_end(self) -> bool:
        """Whether EOS would be the top token, had the mask allowed it."""


class Rule:
    """Shared by sequences, each of which keeps the rule's *memory*: an immutable value that the hooks
    take and return. Only the memory from `observe`, and from the last `apply` before it, is kept."""

    lookback = 0

    def start(self, prompt: Sequence[int]) -> Any:
        return None

    def prepare(self, memory: Any, turn: Turn, scores: Scores) -> Any:
        """Before the mask is applied."""
        return memory

    def judge(self, memory: Any, turn: Turn, scores: Scores) -> Any:
        """After mask and boosts, unless a phrase is under way."""
        return memory

    def observe(self, memory: Any, turn: Turn) -> Any:
        """After a token is committed."""
        return memory
