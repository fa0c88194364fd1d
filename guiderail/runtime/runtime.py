"""The batch interface that engines and hosts drive."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, NoReturn, TypeGuard

import torch

from guiderail.compile.machine import Machine, compiled_of
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime.backends import open_backend, usable_device
from guiderail.runtime.budget import is_lost
from guiderail.runtime.drafts import LEAST_CHANCE, Drafter, draft_with_hooks
from guiderail.runtime.sequence import Sequence
from guiderail.runtime.shaping import Shaper, first_rows
from guiderail.runtime.slots import NO_INDEX, NO_SLOT, SlotTable
from guiderail.runtime.verdicts import Verdicts


class Runtime:
    """Keeps the state of many sequences, each in a slot, and shapes their logits. One thread at a time.

    Only `advance` commits anything: `apply` may be called again, or its result thrown away.

    With the Triton backend a slot can be *resident*: its state lives on the device, and its steps neither
    read from the device nor wait for it. That takes tables for its machine. With `resident=True`, `add`
    builds them; with "background", a thread does, and the slot is stepped on the host until they are ready.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        device: str | torch.device = "cpu",
        *,
        resident: bool | Literal["background"] = True,
        backend: Literal["auto", "numba", "torch", "triton"] = "auto",
    ) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"Runtime takes a Vocabulary, not {type(vocabulary).__name__}")
        if isinstance(resident, str) and resident != "background":
            raise ValueError(f"resident must be True, False or 'background', not {resident!r}")
        self.vocabulary = vocabulary
        self.device = usable_device(device)
        if self.device.type == "cuda" and self.device.index is None:
            self.device = torch.device("cuda", torch.cuda.current_device())
        self._table = SlotTable(for_bitmasks=False)
        self._drafter = Drafter(self._table, may_never_draft=True)
        self._advanced: set[int | None] = set()  # the slots whose latest tokens the drafter has not read
        self._sequences: dict[int, Sequence] = {}
        self._indices: dict[int | None, int] = {None: NO_INDEX}  # in the table
        self._next_slot = 0  # numbers are never reused, so a stale slot is an error and not another's
        self.backend, masker, self._residents = open_backend(backend, vocabulary, self.device, resident)
        self._shaper = Shaper(self._table, masker, self._sequences)

    def add(
        self,
        machine: Machine,
        prompt_token_ids: Iterable[int] = (),
        max_tokens: int | None = None,
        *,
        min_tokens: int = 0,
        careful: bool = False,
    ) -> int:
        """Start a sequence and return its slot.

        With `max_tokens`, which counts EOS, the output is complete within that many tokens. EOS is held
        back for the first `min_tokens`, unless nothing else is allowed.

        If `careful`, `max_tokens` only ends free text, ends lists and leaves out optional keys. It leaves
        every other value to the model, so the output may be incomplete when the caller stops it.
        """
        if not isinstance(machine, Machine):
            raise TypeError(f"add takes a Machine, from Compiler.compile, not {type(machine).__name__}")
        if machine.vocabulary is not self.vocabulary and machine.vocabulary.tokens != self.vocabulary.tokens:
            raise ValueError("the machine was compiled for another vocabulary than this runtime's")
        compiled = compiled_of(machine).finishing(careful)
        limit = compiled.check_budget(max_tokens)
        prompt = self._token_ids("prompt_token_ids", prompt_token_ids) if compiled.hooks else ()
        sequence = Sequence(self._table, compiled, prompt, limit, operator.index(min_tokens))
        slot = (
            self._next_slot if self._residents is None else self._residents.admit(self._next_slot, sequence)
        )
        return self._keep(slot, sequence)

    def apply(
        self,
        logits: torch.Tensor,
        slots: Iterable[int | None],
        draft_tokens: Iterable[Iterable[int]] | None = None,
    ) -> None:
        """Boost and mask `logits` in place. Row i is for `slots[i]`; None (-1 in a tensor) leaves it alone.

        With `draft_tokens`, a list per slot, each slot has one more row per draft token: the logits after
        that token. No row is left all -inf: if `logits` ban all that is allowed, that is set to 0.
        """
        if (residents := self._residents) is not None:
            for promoted in residents.promote():
                self._shaper.leave(promoted)
            if draft_tokens is None and self._stays_on_device(slots):
                residents.apply(self._checked_logits(logits, len(slots)), slots)
                return
        numbers, indices = self._look_up(slots)
        drafts = None
        if draft_tokens is not None:
            drafts = [self._token_ids("each slot's draft_tokens", own) for own in _listed(draft_tokens)]
            if len(drafts) != len(numbers):
                raise ValueError(f"draft_tokens has {len(drafts)} lists for {len(numbers)} slots")
        rows = first_rows(len(numbers), drafts)
        logits = self._checked_logits(logits, rows[-1])
        if residents is not None:
            for slot, tokens in zip(numbers, drafts or (), strict=False):
                if tokens and slot is not None:  # drafts come from the host, which steps it from now on
                    residents.evict(slot)
                    self._shaper.take(slot)
            resident, indices = residents.split(numbers, indices)
            if resident:
                by_row = dict(zip(rows, resident, strict=False)) if drafts else None
                residents.apply(
                    logits, [by_row.get(row, NO_SLOT) for row in range(rows[-1])] if by_row else resident
                )
        if max(indices, default=NO_INDEX) != NO_INDEX:
            self._shaper.apply(logits, numbers, indices, drafts)

    def advance(self, slots: Iterable[int | None], token_ids: Iterable[int]) -> None:
        """Commit one token per slot. After one that was not allowed, a slot allows only EOS."""
        residents = self._residents
        if residents is not None and self._stays_on_device(slots) and self._is_on_device(token_ids):
            _check_count(len(token_ids), len(slots))
            residents.advance(slots, token_ids)
            return
        numbers, indices = self._look_up(slots)
        self._advanced.update(numbers)
        resident, others = ([], indices) if residents is None else residents.split(numbers, indices)
        are_all_resident = resident and max(others) == NO_INDEX
        if (
            residents is not None
            and are_all_resident
            and self._is_on_device(token_ids)
            and _are_distinct(resident)
        ):
            _check_count(len(token_ids), len(resident))
            residents.advance(resident, token_ids)
            return
        tokens = list(_listed(token_ids))
        _check_count(len(tokens), len(numbers))
        if residents is not None and resident:
            tokens = self._checked_tokens(numbers, tokens)
            residents.advance_listed(resident, tokens)
        if not self._table.advance(others, tokens):
            tokens = self._checked_tokens(numbers, tokens)
            self._table.advance(others, tokens)
        self._shaper.commit(numbers, tokens)

    def fork(self, slot: int) -> int:
        """A new slot with the same history, and with what the last `apply` decided."""
        slot, residents = self._slot_number(slot), self._residents
        parent = self._sequences[slot]
        number, twin = (
            (self._next_slot, parent.fork())
            if residents is None
            else residents.fork(self._next_slot, slot, parent)
        )
        return self._keep(number, twin)

    def rollback(self, slot: int, num_tokens: int) -> None:
        """Take back a slot's last tokens."""
        sequence, slot = self._caught_up(slot), operator.index(slot)
        if not 0 <= operator.index(num_tokens) <= (length := sequence.slot.progress().length):
            raise ValueError(f"cannot roll back {num_tokens} tokens: slot {slot} has {length}")
        if num_tokens:
            sequence.rollback(operator.index(num_tokens))
            if self._residents is not None:
                self._residents.replay(slot)

    def remove(self, slot: int) -> None:
        slot = self._slot_number(slot)
        if self._residents is not None:
            self._residents.remove(slot)
        self._shaper.leave(slot)
        self._drafter.learn([self._sequences[slot].slot])
        self._advanced.discard(slot)
        del self._sequences[slot], self._indices[slot]

    def is_resident(self, slot: int) -> bool:
        """Whether the slot's state lives on the device, so that its steps can be part of a CUDA graph."""
        slot, residents = self._slot_number(slot), self._residents
        if residents is not None and residents.promote([slot]):
            self._shaper.leave(slot)
        return residents is not None and slot in residents.device_slots

    def forced_tokens(self, slot: int) -> list[int]:
        """Tokens that can be advanced over now without asking the model; never EOS."""
        return self._ready_to_continue(slot).forced_tokens()

    def draft_tokens(
        self, slot: int, most: int = 8, *, least_chance: float = LEAST_CHANCE, repeats: bool = True
    ) -> list[int]:
        """Likely next tokens, all allowed in that order, for `apply(..., draft_tokens=)`; never EOS.

        They are the constraint's own text, chosen as this runtime's slots have chosen before; and with
        `repeats`, free text that this slot itself has written before. A token is offered if the chance that
        it and those before it are right is at least `least_chance`.
        """
        try:
            most, is_chance = operator.index(most), 0 <= least_chance <= 1
        except TypeError:
            raise TypeError(
                f"most must be an integer and least_chance a number, not {most!r} and {least_chance!r}"
            ) from None
        if most < 0:
            raise ValueError(f"most must be 0 or more, not {most}")
        if not is_chance:
            raise ValueError(f"least_chance must be between 0 and 1, not {least_chance}")
        sequence = self._ready_to_continue(slot)
        if self._advanced and len(self._sequences) > 1:  # the drafter reads this one in any case
            advanced = sorted(each for each in self._advanced if each is not None)
            self._drafter.learn([self._sequences[each].slot for each in advanced])
            self._advanced.clear()
        wanted = most, float(least_chance), bool(repeats)
        if sequence.turn is None:
            return self._drafter.draft(sequence.slot, *wanted)
        return draft_with_hooks(self._drafter, sequence.slot, sequence.turn, *wanted)

    def is_accepting(self, slot: int) -> bool:
        """Whether the slot's text is complete."""
        own = self._caught_up(slot, needs_decisions=False).slot
        return not is_lost(own.automaton) and own.automaton.is_accepting(own.progress().state)

    def was_cut_short(self, slot: int) -> bool:
        """Whether `max_tokens` has shaped the output: it banned the top token of some committed step."""
        return any(not cut.is_by_clock and cut.has_banned for cut in self._caught_up(slot).cuts)

    def steered_at(self, slot: int) -> int | None:
        """The index of the slot's first token at which `max_tokens` or a clock overruled the model."""
        return next((cut.length for cut in self._caught_up(slot).cuts if cut.has_banned), None)

    def overruled(self, slots: Iterable[int | None]) -> Verdicts:
        """The rows of the last `apply` in which a budget, a clock or `Limits.step_work` overruled the model.

        Unlike `steered_at`, this never waits for the device. The caller is taken to report limits itself,
        so they are no longer logged.
        """
        (numbers, indices), verdicts, table = self._look_up(slots), Verdicts(), self._table
        table.logs_limits = False
        if self._residents is not None:
            resident, indices = self._residents.split(numbers, indices)
            if resident:
                places = range(len(resident))
                verdicts.add_if(self._residents.cuts(resident), [(i, (i, 0, "budget")) for i in places])
        on_host = [
            (position, self._sequences[slot])
            for position, slot in enumerate(numbers)
            if slot is not None and indices[position] != NO_INDEX
        ]
        verdicts.add_decisions(on_host)
        for position, sequence in on_host if table.has_hit_limit else ():
            if sequence.slot.hit_limit():
                verdicts.add((position, 0, "limit"))
        return verdicts

    def hit_limit(self, slot: int) -> bool:
        """Whether a step of the slot passed `Limits.step_work`, or found its tables spoilt.

        Its mask was then narrowed. Or the step failed: the slot allows only EOS, and is not accepting.
        Drafts that were not taken, and steps that were rolled back, do not count.
        """
        return self._sequences[self._slot_number(slot)].slot.hit_limit()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Runtime cannot be copied or pickled; fork its slots instead")

    def _keep(self, slot: int, sequence: Sequence) -> int:
        self._sequences[slot], self._indices[slot], self._next_slot = sequence, sequence.slot.index, slot + 1
        if self._residents is None or slot not in self._residents.device_slots:
            self._shaper.take(slot)
        return slot

    def _caught_up(self, slot: int, *, needs_decisions: bool = True) -> Sequence:
        """The slot's sequence, with the device's tokens and, if asked, with its cuts and phrases."""
        slot = self._slot_number(slot)
        if self._residents is not None:
            self._residents.catch_up(slot, needs_decisions)
        return self._sequences[slot]

    def _ready_to_continue(self, slot: int) -> Sequence:
        """`_caught_up`, with the device's decisions only if they may have begun a phrase."""
        turn = self._sequences[self._slot_number(slot)].turn
        return self._caught_up(slot, needs_decisions=turn is not None and turn.fixed.has_guard)

    def _slot_number(self, slot: int) -> int:
        if type(slot) is int and slot in self._sequences:
            return slot
        with suppress(TypeError):
            if operator.index(slot) in self._sequences:
                return operator.index(slot)
        raise ValueError(f"there is no slot {slot!r} in this runtime")

    def _look_up(self, slots: Iterable[int | None]) -> tuple[list[int | None], list[int]]:
        """The slots as a list, and their indices in the table."""
        numbers = list(_listed(slots))
        if isinstance(slots, torch.Tensor) and NO_SLOT in numbers:
            numbers = [None if slot == NO_SLOT else slot for slot in numbers]
        try:
            return numbers, list(map(self._indices.__getitem__, numbers))
        except (KeyError, TypeError):  # a mistake, or an integer of a type that hashes otherwise
            return self._look_up([slot if slot is None else self._slot_number(slot) for slot in numbers])

    def _is_on_device(self, values: object) -> TypeGuard[torch.Tensor]:
        """Whether a kernel can read these where they are."""
        return (
            isinstance(values, torch.Tensor)
            and values.ndim == 1
            and values.dtype in (torch.int32, torch.int64)
            and values.device == self.device
        )

    def _stays_on_device(self, slots: object) -> TypeGuard[torch.Tensor]:
        """Whether the host need not, or cannot, look at which slots these are."""
        assert self._residents is not None
        return self._is_on_device(slots) and (
            len(self._residents.device_slots) == len(self._sequences) or self._residents.is_capturing
        )

    def _checked_tokens(self, slots: list[int | None], tokens: list[Any]) -> list[int]:
        """The token of a row without a slot may be anything."""
        if None in slots:
            tokens = [0 if slot is None else token for slot, token in zip(slots, tokens, strict=True)]
        return self._token_ids("token_ids", tokens)

    def _token_ids(self, name: str, token_ids: Iterable[int]) -> list[int]:
        try:
            tokens = list(map(operator.index, _listed(token_ids)))
        except TypeError:
            raise TypeError(f"{name} must be a flat list or tensor of integers") from None
        if tokens and not (min(tokens) >= 0 and max(tokens) < self.vocabulary.size):
            token = next(token for token in tokens if not 0 <= token < self.vocabulary.size)
            raise ValueError(f"{name} has {token}, outside the vocabulary of {self.vocabulary.size} tokens")
        return tokens

    def _checked_logits(self, logits: torch.Tensor, rows: int) -> torch.Tensor:
        if not isinstance(logits, torch.Tensor) or not logits.is_floating_point():
            raise TypeError(
                f"logits must be a torch tensor of floats, not {getattr(logits, 'dtype', type(logits))}"
            )
        if logits.shape != (rows, self.vocabulary.size):
            raise ValueError(
                f"logits must be [{rows}, {self.vocabulary.size}] (a row per slot and draft token, "
                f"as wide as the vocabulary), not {list(logits.shape)}"
            )
        if logits.device != self.device and (logits.is_cuda or logits.device.type != self.device.type):
            raise ValueError(f"the logits are on {logits.device}, but this runtime is for {self.device}")
        return logits.detach() if logits.requires_grad else logits


def _are_distinct(slots: list[int]) -> bool:
    return len({NO_SLOT, *slots}) - 1 == len(slots) - slots.count(NO_SLOT)


def _check_count(tokens: int, slots: int) -> None:
    if tokens != slots:
        raise ValueError(f"there are {tokens} token_ids for {slots} slots")


def _listed(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values
