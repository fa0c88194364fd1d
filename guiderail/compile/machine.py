"""A compiled constraint."""

from __future__ import annotations

import operator
import os
import warnings
import weakref
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from guiderail.compile.cache import shared_cache
from guiderail.compile.compiled import Compiled
from guiderail.compile.saving import storage
from guiderail.compile.spec import Spec
from guiderail.errors import ConstraintError, GuiderailError
from guiderail.fsm.automaton import Automaton, arena, queries
from guiderail.fsm.native import checked_entry, entry
from guiderail.fsm.native.access import LOST
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.limits import Limits

# A state is (automaton, its number there), so it keeps alive the tables that it needs.
State = Any

_BAD_ARGUMENTS = TypeError, ValueError, AttributeError, OverflowError

_good_out: object = ()  # the last buffer that passed the check of its type, which costs as much as a mask


class _Dead:
    def __repr__(self) -> str:
        return "DEAD"

    def __reduce__(self) -> str:
        return "DEAD"


DEAD: State = _Dead()


class Machine:
    """Says which tokens may come next. Made by `Compiler.compile` or `load`; safe to share between threads.

    States are immutable: keep one to fork or roll back. The methods are pure functions of the tokens;
    budgets, boosts and guards take effect in a `Runtime`.
    """

    def __init__(self, compiled: Compiled) -> None:
        self.vocabulary = compiled.vocabulary
        self._compiled, self._identity = compiled, compiled.identity
        self._fill, self._checked_fill = entry(queries.fill), checked_entry(queries.fill)
        self._advance = entry(queries.advance)

    @property
    def start(self) -> State:
        """The state before any token."""
        automaton = self._compiled.automaton
        if automaton.is_spoilt():
            automaton = self._compiled.automaton_to_start()
        return automaton, automaton.start

    def fill_bitmask(self, state: State, out: NDArray[np.int32]) -> None:
        """Write the allowed tokens into ceil(size / 32) words: token t is bit t % 32 of word t // 32."""
        global _good_out
        try:
            automaton, number = state
            if automaton.owner is self._identity:
                if out is _good_out:
                    if self._fill(automaton.data, number, out) == 0:
                        return
                elif self._checked_fill(automaton.data, number, out) == 0:
                    _good_out = out
                    return
        except _BAD_ARGUMENTS:  # told apart below, at leisure
            pass
        automaton, number = self._locate(state)
        width = (self.vocabulary.size + 31) // 32
        if not isinstance(out, np.ndarray) or out.dtype not in (np.int32, np.uint32) or out.shape != (width,):
            given = f"{out.dtype}{list(out.shape)}" if isinstance(out, np.ndarray) else type(out).__name__
            raise ValueError(f"out must be a numpy int32[{width}] for this vocabulary, not {given}")
        row = np.empty(width, np.int32)
        result = automaton.resolve(self._fill, number, row)
        if result == arena.FAILED:
            _fail(automaton)
        if result < 0:
            raise ValueError(f"{state!r} is not a state of this machine")
        out[:] = row.view(out.dtype)
        if result == queries.NARROWED:
            warnings.warn("this mask passed Limits.step_work, so it lacks some allowed tokens", stacklevel=2)

    def advance(self, state: State, token: int) -> State:
        """The state after a token: DEAD if the token was not allowed."""
        try:
            automaton, number = state
            if automaton.owner is self._identity:
                after = self._advance(automaton.data, number, _index(token), 1)
                if after > 0:
                    return automaton, after
        except _BAD_ARGUMENTS:  # told apart below, at leisure
            pass
        automaton, number = self._locate(state)
        if not 0 <= _index(token) < self.vocabulary.size:
            raise ValueError(f"token {token} is outside the vocabulary of {self.vocabulary.size} tokens")
        if number == arena.START:  # nothing is lost by going on in a fresh automaton
            automaton = self._compiled.automaton_to_start()
            automaton.postpone_check()
        after = automaton.resolve(self._advance, number, _index(token), 0)
        if after == arena.FAILED:
            _fail(automaton)
        return (automaton, after) if after > arena.DEAD else DEAD

    def is_accepting(self, state: State) -> bool:
        """Whether the text so far is complete, which is exactly when EOS is in the mask."""
        automaton, number = self._locate(state)
        return automaton.is_accepting(number)

    def forced_tokens(self, state: State) -> list[int]:
        """Tokens that can be appended without asking the model; never EOS.

        They stop short of any token that the tokenizer might merge with what the model writes next.
        """
        automaton, number = self._locate(state)
        return automaton.forced_tokens(number)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically, that this and every later release can load."""
        storage.save(self._compiled, path)

    @staticmethod
    def load(
        path: str | os.PathLike[str], vocabulary: Vocabulary, *, limits: Limits | None = None
    ) -> Machine:
        """Raises ArtifactError if the file is damaged, foreign, too new, or for another vocabulary.

        It shares the masks of the newest `Compiler` with this very `Vocabulary` object and equal `limits`, if
        there is one. A machine that needed wider limits needs them here too. A file from another release has
        its spec compiled again.
        """
        return machine_of(storage.load(path, vocabulary, limits or Limits()))

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_again, (self._compiled.spec, self.vocabulary, self._compiled.limits)

    def __deepcopy__(self, memo: Any) -> Machine:
        return self

    def _locate(self, state: Any) -> tuple[Automaton, int]:
        if state is DEAD:
            return self._compiled.automaton, arena.DEAD
        if type(state) is tuple and len(state) == 2 and getattr(state[0], "owner", None) is self._identity:
            return state[0], _index(state[1])
        raise ValueError(f"{state!r} is not a state of this machine")


def _fail(automaton: Automaton) -> NoReturn:
    if automaton.lexicon.is_lost.value:
        raise MemoryError(LOST)
    if automaton.is_spoilt():
        raise GuiderailError("an earlier step of this machine was interrupted; start the text again")
    raise ConstraintError("this step takes more work than Limits.step_work allows")


def compiled_of(machine: Machine) -> Compiled:
    """What a machine wraps, for the rest of the package."""
    return machine._compiled


def machine_of(compiled: Compiled) -> Machine:
    """The same machine each time, for as long as anyone holds it."""
    machine = compiled.wrapper() if compiled.wrapper else None
    if machine is None:
        machine = Machine(compiled)
        compiled.wrapper = weakref.ref(machine)
    return machine


def compile_again(spec: Spec, vocabulary: Vocabulary, limits: Limits) -> Machine:
    """Pickles name this function."""
    return machine_of(shared_cache(vocabulary, limits).compile(spec))


_index = operator.index
