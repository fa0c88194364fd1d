"""The record that a `Machine` wraps: all that the runtime, the engine and the adapters know of it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from guiderail.compile.lowering import build_automaton
from guiderail.compile.origin import Origin
from guiderail.compile.processors.guarantees import is_guarantee
from guiderail.compile.processors.hooks import Hooks
from guiderail.compile.spec import Spec
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton import Automaton
from guiderail.fsm.automaton.masks import NO_BUDGET
from guiderail.fsm.tables.tables import Tables


@dataclass(eq=False)
class Compiled:
    """Shared between threads. A field that changes does so by one assignment."""

    spec: Spec
    automaton: Automaton
    renew: Callable[[Automaton], Automaton]  # returns it, or a fresh one if it is spoilt or too large
    hooks: tuple[Hooks, ...] = ()
    tables: Tables | str | None = None  # for a GPU, or why there are none; None until they are built
    identity: object = field(default_factory=object)  # marks each automaton that has been this machine's
    wrapper: Callable[[], Any] | None = None  # a weak reference to its `Machine`
    is_careful: bool = False
    origin: Origin | None = None  # of a machine that was loaded
    # Takes a loaded machine out of its cache. None once a compiler has been given it (see `Cache.adopt`).
    leave_cache: Callable[[], object] | None = None

    def __post_init__(self) -> None:
        self.automaton.owner = self.identity
        self.vocabulary, self.limits = self.automaton.lexicon.vocabulary, self.automaton.lexicon.limits

    @property
    def has_guarantee(self) -> bool:
        """Whether any text is ruled out. If none is, every text is complete and a budget has no effect."""
        return self.spec.guided is not None or any(map(is_guarantee, self.spec.processors))

    @property
    def least_max_tokens(self) -> int:
        """The tokens of the planned text, and EOS."""
        automaton = self.automaton_to_start() if self.automaton.is_spoilt() else self.automaton
        return automaton.tokens_to_finish(automaton.start) + 1

    def finishing(self, careful: bool) -> Compiled:
        """The machine to run a sequence in. A careful one has the same language, but other costs."""
        return self._careful if careful and self.has_guarantee and not self.is_careful else self

    @cached_property
    def _careful(self) -> Compiled:
        automaton = build_automaton(self.spec, self.automaton_to_start().lexicon, careful=True)
        return Compiled(self.spec, automaton, self.renew, self.hooks, is_careful=True)

    def check_budget(self, max_tokens: int | None) -> int:
        """Refuse a `max_tokens` that is too small. Return the limit that masks must keep, or NO_BUDGET."""
        if max_tokens is None:
            return NO_BUDGET
        needed = 1 if self.is_careful else self.least_max_tokens  # a careful output may be cut off
        if operator.index(max_tokens) < needed:
            raise ConstraintError(
                f"max_tokens={max_tokens} is too small to finish the constraint; "
                f"{needed} would do, counting the EOS token"
            )
        return min(operator.index(max_tokens), NO_BUDGET) if self.has_guarantee else NO_BUDGET

    def automaton_to_start(self) -> Automaton:
        """The automaton for a new sequence. Sequences under way keep the one that they started in."""
        automaton = self.renew(self.automaton)
        automaton.owner = self.identity
        self.automaton = automaton
        return automaton
