"""What processors' hooks know of a sequence. Only a sequence with hooks has these objects, one per token."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from guiderail.compile.processors.hooks import Hooks, Scores
from guiderail.fsm.automaton import Automaton
from guiderail.fsm.automaton.arena import DEAD
from guiderail.runtime.budget import count_fitting, is_lost

_LOOKBACK = 32  # bytes of text that every hook may count on


@dataclass(slots=True)
class Fixed:
    """What is fixed when a sequence is added."""

    automaton: Automaton
    lexicon: int  # its serial number
    hooks: tuple[Hooks, ...]
    max_tokens: int  # or NO_BUDGET
    min_tokens: int
    started: float = 0.0
    has_guard: bool = False
    lookback: int = 0

    def __post_init__(self) -> None:
        self.started = time.monotonic()
        self.has_guard = any(hooks.has_guard for hooks in self.hooks)
        self.lookback = max(_LOOKBACK, *[hooks.lookback for hooks in self.hooks])


@dataclass(slots=True, eq=False, repr=False)
class Turn:
    """A sequence after some tokens. Once committed it never changes; `apply` works on a copy."""

    fixed: Fixed
    memories: tuple[Any, ...]
    state: int
    max_tokens: int  # the length by which EOS must have come, which `close` lowers
    previous: Turn | None = None
    length: int = 0
    token: int = -1
    text: bytes = b""
    tail: bytes = b""
    was_forced: bool = False
    phrase: tuple[int, ...] = ()  # tokens that a hook has asked for and that are still to come

    def copy(self) -> Turn:
        past = self.previous, self.length, self.token, self.text, self.tail, self.was_forced
        return Turn(self.fixed, self.memories, self.state, self.max_tokens, *past, self.phrase)

    def after(self, token: int, committed: Turn) -> Turn:
        """The next turn. `committed` is this one as it was before `apply`, for a rollback to return to."""
        fixed = self.fixed
        # Lost tables leave the state as it is, and its next mask reports the failure.
        state = self.state if is_lost(fixed.automaton) else fixed.automaton.advance(self.state, token)
        text = fixed.automaton.lexicon.vocabulary.tokens[token] or b""
        tail = self.tail[-fixed.lookback :] + text
        turn = Turn(fixed, (), state, self.max_tokens, committed, self.length + 1, token, text, tail)
        if self.phrase and self.phrase[0] == token:
            turn.was_forced, turn.phrase = True, self.phrase[1:]
        turn.memories = tuple(
            [h.after_token(m, turn) for h, m in zip(fixed.hooks, self.memories, strict=True)]
        )
        return turn

    def run_hooks(self, scores: Scores) -> None:
        """Those that come before the mask."""
        pairs = zip(self.fixed.hooks, self.memories, strict=True)
        self.memories = tuple([hooks.before_mask(memory, self, scores) for hooks, memory in pairs])

    def elapsed(self) -> float:
        return time.monotonic() - self.fixed.started

    def force(self, tokens: Sequence[int]) -> bool:
        place = self.fixed.automaton, self.state, self.length, self.max_tokens
        if self.phrase or count_fitting(*place, tokens) < len(tokens):
            return False
        self.phrase = tuple(tokens)
        return True

    def close(self) -> None:
        is_live = self.state != DEAD and not is_lost(self.fixed.automaton)
        if is_live and not self.phrase and self.length >= self.fixed.min_tokens:
            ending = self.fixed.automaton.tokens_to_finish(self.state) + 1
            self.max_tokens = min(self.max_tokens, self.length + ending)
