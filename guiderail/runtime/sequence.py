"""What a runtime keeps of one sequence beside its slot in the table."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence as Values
from typing import NamedTuple

from guiderail.compile.compiled import Compiled
from guiderail.runtime.budget import count_fitting, is_lost
from guiderail.runtime.jobs import serial_of
from guiderail.runtime.slots import SlotTable
from guiderail.runtime.turns import Fixed, Turn


class Cut(NamedTuple):
    """A step at which the budget or a clock may have banned the top token."""

    length: int  # of the sequence before it
    has_banned: object  # true if it did; asking may read from a device
    is_by_clock: bool = False


class Decision(NamedTuple):
    """What `apply` found in one row of logits. It takes effect when that row's token is committed."""

    turn: Turn | None = None  # with the outcomes of the hooks
    cut: Cut | None = None


class Sequence:
    __slots__ = ("compiled", "cuts", "decisions", "drafts", "slot", "turn")

    def __init__(
        self, table: SlotTable, compiled: Compiled, prompt: Values[int], max_tokens: int, min_tokens: int
    ) -> None:
        automaton = compiled.automaton_to_start()
        self.compiled, self.slot = compiled, table.add(automaton, max_tokens, min_tokens)
        self.cuts: tuple[Cut, ...] = ()
        # From the last `apply`: for the next token, and then for the one after each draft.
        self.decisions: list[Decision] = []
        self.drafts: Values[int] = ()
        self.turn: Turn | None = None
        if compiled.hooks:
            least = self.slot.progress().min_tokens
            fixed = Fixed(automaton, serial_of(automaton.lexicon), compiled.hooks, max_tokens, least)
            memories = tuple(hooks.start(prompt) for hooks in compiled.hooks)
            self.turn = Turn(fixed, memories, automaton.start, max_tokens)

    def fork(self) -> Sequence:
        twin = copy.copy(self)  # once `apply` has returned, `decisions` is replaced and never changed
        twin.slot = self.slot.fork()
        return twin

    def commit(self, token: int) -> None:
        """Bring all but the slot up to a token that was taken."""
        decided, cut = self.decisions[0] if self.decisions else (None, None)
        if cut is not None:
            self.cuts += (cut,)
        if self.turn is not None:
            self.turn = (decided or self.turn).after(token, self.turn)
        if self.drafts and self.drafts[0] == token:
            self.decisions, self.drafts = self.decisions[1:], self.drafts[1:]
        else:
            self.decisions, self.drafts = [], ()

    def rollback(self, num_tokens: int) -> None:
        self.slot.rollback(num_tokens)
        length = self.slot.progress().length
        while self.turn is not None and self.turn.length > length:
            self.turn = self.turn.previous
        self.cuts = tuple(cut for cut in self.cuts if cut.length < length)
        self.decisions, self.drafts = [], ()

    def forced_tokens(self) -> list[int]:
        automaton, (state, length, max_tokens, *_) = self.slot.automaton, self.slot.progress()
        phrase, max_tokens = (self.turn.phrase, self.turn.max_tokens) if self.turn else ((), max_tokens)
        if is_lost(automaton) or not (tokens := list(phrase) or automaton.forced_tokens(state)):
            return []
        fitting = tokens[: count_fitting(automaton, state, length, max_tokens, tokens)]
        return list(itertools.takewhile(lambda token: token not in automaton.end_tokens, fitting))
