"""What a compiled processor is, and what it may see of a sequence and do to it.

A processor's guarantees are part of the token machine, so they hold for a host that replays tokens
alone. Its *hooks* only steer: they boost tokens, or have a phrase written, where the machine allows.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

_serials = itertools.count()


class Tokens:
    """Distinct token ids, laid out for a kernel."""

    __slots__ = ("address", "ids", "serial")

    def __init__(self, ids: ArrayLike) -> None:
        self.ids = np.unique(np.asarray(ids, np.int32))
        self.address: int = self.ids.ctypes.data
        self.serial = next(_serials)  # by which a device finds its copy; an address could be used again


class Turn(Protocol):
    """A sequence between two tokens."""

    length: int  # tokens generated
    token: int  # the last of them, or -1
    text: bytes  # of that token
    tail: bytes  # the end of the text: the last token, and at least `Hooks.lookback` bytes before it
    was_forced: bool  # whether the last token was part of a phrase that a hook asked for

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


class Hooks:
    """One processor's work at each step.

    Sequences share the object, and each keeps its own *memory*: an immutable value that the methods take
    and return. So a fork or a rollback needs no help from a processor.
    """

    name = ""  # of the processor
    lookback = 0
    has_guard = False  # whether `after_mask` is to be called, for which the pass must survey the row

    def start(self, prompt: Sequence[int]) -> Any:
        return None

    def before_mask(self, memory: Any, turn: Turn, scores: Scores) -> Any:
        return memory

    def after_mask(self, memory: Any, turn: Turn, scores: Scores) -> Any:
        """Sees the boosted and masked logits. It is not called while a phrase is under way."""
        return memory

    def after_token(self, memory: Any, turn: Turn) -> Any:
        """Called when a token is committed, with the memory that the last `apply` left."""
        return memory
