"""One sequence's history, as a chain of steps that forks share."""

from __future__ import annotations

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from guiderail.compile.machine import DEAD, Machine, State
from guiderail.fsm.automaton import Automaton
from guiderail.fsm.automaton.arena import FINISHED
from guiderail.fsm.automaton.masks import NO_BUDGET

_LOOKBACK = 32  # bytes of text that every rule may count on


@dataclass(frozen=True, slots=True)
class Terms:
    """What is fixed when a sequence is added."""

    machine: Machine
    max_tokens: int  # or NO_BUDGET
    min_tokens: int
    started: float
    is_judged: bool  # whether a rule looks at the masked logits


class Step:
    """A sequence after some tokens. Once committed it never changes; `apply` works on a copy.

    It is the `Turn` that rules see.
    """

    __slots__ = (
        "cuts",
        "length",
        "limit",
        "memories",
        "phrase",
        "previous",
        "state",
        "tail",
        "terms",
        "token",
        "was_forced",
    )

    def __init__(self, terms: Terms, state: State, memories: tuple[Any, ...]) -> None:
        self.terms, self.state, self.memories = terms, state, memories
        self.previous: Step | None = None
        self.length, self.token, self.tail, self.was_forced = 0, -1, b"", False
        self.limit = terms.max_tokens  # the length by which EOS must have come; a rule may lower it
        self.phrase: tuple[int, ...] = ()  # tokens that a rule has asked for and that are still to come
        self.cuts: tuple[object, ...] = ()  # any is true if the budget has banned a step's top token

    def copy(self) -> Step:
        twin = Step(self.terms, self.state, self.memories)
        twin.previous, twin.length, twin.token, twin.tail = self.previous, self.length, self.token, self.tail
        twin.was_forced, twin.limit, twin.phrase = self.was_forced, self.limit, self.phrase
        twin.cuts = self.cuts
        return twin

    def after(self, token: int, committed: Step) -> Step:
        """The next step. `committed` is this one as it was before `apply`, for a rollback to return to."""
        machine = self.terms.machine
        step = Step(self.terms, machine.advance(self.state, token), self.memories)
        step.previous, step.length, step.token = committed, self.length + 1, token
        step.limit, step.cuts = self.limit, self.cuts
        if rules := machine._rules:
            lookback = max(_LOOKBACK, *[rule.lookback for rule in rules])
            step.tail = self.tail[-lookback:] + (machine.vocabulary.tokens[token] or b"")
            if self.phrase and self.phrase[0] == token:
                step.was_forced, step.phrase = True, self.phrase[1:]
            step.memories = tuple(
                [rule.observe(kept, step) for rule, kept in zip(rules, self.memories, strict=True)]
            )
        return step

    def position(self) -> tuple[Automaton, int]:
        """The automaton and state to mask by. A dead sequence is masked as a finished one: only EOS."""
        return (self.terms.machine._automaton, FINISHED) if self.state is DEAD else self.state

    def budget(self) -> int:
        """The most tokens that may lie between the next one and EOS."""
        return NO_BUDGET if self.limit == NO_BUDGET else self.limit - self.length - 2

    def fitting(self, tokens: Sequence[int]) -> int:
        """How many of these tokens the machine and the budget allow next."""
        (automaton, state), budget = self.position(), self.budget()
        for count, token in enumerate(tokens):
            state = automaton.advance(state, token)
            if not state or (budget != NO_BUDGET and automaton.tokens_to_finish(state) > budget - count):
                return count
        return len(tokens)

    def elapsed(self) -> float:
        return time.monotonic() - self.terms.started

    def force(self, tokens: Sequence[int]) -> bool:
        if self.phrase or self.fitting(tokens) < len(tokens):
            return False
        self.phrase = tuple(tokens)
        return True

    def close(self) -> None:
        if not self.phrase and self.length >= self.terms.min_tokens:
            automaton, state = self.position()
            self.limit = min(self.limit, self.length + automaton.tokens_to_finish(state) + 1)


class Slot:
    """A sequence's committed step, and what the last `apply` decided for it and for its drafts."""

    __slots__ = ("drafts", "step", "undecided")

    def __init__(self, step: Step) -> None:
        self.step = step
        self.undecided: list[Step] = []  # `step` with its guards' outcomes, then likewise after each draft
        self.drafts: Sequence[int] = ()

    def fork(self) -> Slot:
        return copy.copy(self)  # the lists are replaced, never changed, once `apply` has returned

    def advance(self, token: int) -> None:
        undecided, drafts = self.undecided, self.drafts
        self.step = (undecided[0] if undecided else self.step).after(token, self.step)
        if undecided:
            self.undecided, self.drafts = (
                (undecided[1:], drafts[1:]) if drafts and drafts[0] == token else ([], ())
            )
