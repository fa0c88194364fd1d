"""The batch interface that engines and hosts drive."""

from __future__ import annotations

import itertools
import operator
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeGuard

import torch

from guiderail.compile.machine import Machine
from guiderail.compile.processors.steering import Rule
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.masks import NO_BUDGET
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime.maskers import CpuMasker, TorchMasker
from guiderail.runtime.passes import Masker
from guiderail.runtime.sequence import Slot, Step, Terms
from guiderail.runtime.shaping import shape

if TYPE_CHECKING:
    from guiderail.runtime.gpu.resident import Residents

NO_SLOT = -1  # what None is in a tensor of slots


class Runtime:
    """Keeps the state of many sequences, each in a slot, and shapes their logits. One thread at a time.

    Only `advance` commits anything: `apply` may be called again, or its result thrown away.

    On a CUDA device with Triton, a slot is *resident* if its machine can be and `resident` is true: its
    state lives on the device, and its steps neither read from the device nor wait for it.
    """

    def __init__(
        self, vocabulary: Vocabulary, device: str | torch.device = "cpu", *, resident: bool = True
    ) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"Runtime takes a Vocabulary, not {type(vocabulary).__name__}")
        self.vocabulary = vocabulary
        self.device = torch.device(device)
        if self.device.type == "cuda" and self.device.index is None:
            self.device = torch.device("cuda", torch.cuda.current_device())
        self._slots: dict[int, Slot] = {}
        self._next_slot = 0  # numbers are never reused, so a stale slot is an error and not another's
        self._masker: Masker
        self._residents: Residents | None = None
        kernels = _kernels_for(self.device)
        if kernels == "triton":
            from guiderail.runtime.gpu.queue import Queue
            from guiderail.runtime.gpu.resident import Residents
            from guiderail.runtime.gpu.streamed import StreamedMasker

            queue = Queue(self.device)
            self._masker = StreamedMasker(queue)
            self._residents = Residents(vocabulary, queue) if resident else None
        else:
            self._masker = CpuMasker() if kernels == "numba" else TorchMasker()

    def add(
        self,
        machine: Machine,
        prompt_token_ids: Iterable[int] = (),
        max_tokens: int | None = None,
        *,
        min_tokens: int = 0,
    ) -> int:
        """Start a sequence and return its slot.

        With `max_tokens`, which counts EOS, the output is complete within that many tokens. EOS is held
        back for the first `min_tokens`, unless nothing else is allowed.
        """
        if not isinstance(machine, Machine):
            raise TypeError(f"add takes a Machine, from Compiler.compile, not {type(machine).__name__}")
        if machine.vocabulary is not self.vocabulary and machine.vocabulary.tokens != self.vocabulary.tokens:
            raise ValueError("the machine was compiled for another vocabulary than this runtime's")
        limit = NO_BUDGET
        if max_tokens is not None:
            automaton, start = machine._locate(machine.start)
            needed = automaton.tokens_to_finish(start) + 1
            if operator.index(max_tokens) < needed:
                raise ConstraintError(
                    f"max_tokens={max_tokens} is too small to finish the constraint; "
                    f"{needed} would do, counting the EOS token"
                )
            if machine._has_guarantee:
                limit = min(operator.index(max_tokens), NO_BUDGET)
        prompt = self._token_ids("prompt_token_ids", prompt_token_ids) if machine._rules else ()
        is_judged = any(type(rule).judge is not Rule.judge for rule in machine._rules)
        terms = Terms(machine, limit, operator.index(min_tokens), time.monotonic(), is_judged)
        memories = tuple(rule.start(prompt) for rule in machine._rules)
        return self._keep(Slot(Step(terms, machine.start, memories)))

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
        residents = self._residents
        if residents is not None and draft_tokens is None and self._stays_on_device(slots):
            residents.apply(self._checked_logits(logits, len(slots)), slots)
            return
        numbers = self._slot_numbers(slots)
        drafts: list[Sequence[int]] = [()] * len(numbers)
        if draft_tokens is not None:
            drafts = [self._token_ids("draft_tokens", tokens) for tokens in _listed(draft_tokens)]
            if len(drafts) != len(numbers):
                raise ValueError(f"draft_tokens has {len(drafts)} lists for {len(numbers)} slots")
        rows = list(itertools.accumulate([1 + len(tokens) for tokens in drafts], initial=0))
        logits = self._checked_logits(logits, rows[-1])
        wave, seated = [], {}
        for slot, tokens, row in zip(numbers, drafts, rows, strict=False):
            if residents and slot in residents:
                if not tokens:
                    seated[row] = slot
                    continue
                residents.catch_up(slot)  # drafts come from the host, so it steps this sequence from now on
                residents.remove(slot)
            if slot != NO_SLOT:
                sequence = self._slots[slot]
                sequence.undecided, sequence.drafts = [], tokens
                wave.append((sequence, sequence.step, row))
        if residents and seated:
            residents.apply(logits, [seated.get(row, NO_SLOT) for row in range(len(logits))])
        shape(self._masker, logits, wave)

    def advance(self, slots: Iterable[int | None], token_ids: Iterable[int]) -> None:
        """Commit one token per slot. After one that was not allowed, a slot allows only EOS."""
        residents = self._residents
        if residents is not None and self._stays_on_device(slots) and self._is_on_device(token_ids):
            _check_count(len(token_ids), len(slots))
            residents.advance(slots, token_ids)
            return
        numbers = self._slot_numbers(slots)
        if residents and self._is_on_device(token_ids):
            used = [slot for slot in numbers if slot != NO_SLOT]
            if all(slot in residents for slot in used) and len(set(used)) == len(used):
                _check_count(len(token_ids), len(numbers))
                residents.advance(numbers, token_ids)
                return
        given = list(_listed(token_ids))
        _check_count(len(given), len(numbers))
        if NO_SLOT in numbers:  # the token of a row without a slot may be anything
            given = [token for slot, token in zip(numbers, given, strict=True) if slot != NO_SLOT]
            numbers = [slot for slot in numbers if slot != NO_SLOT]
        seated: dict[int, list[int]] = {}
        for slot, token in zip(numbers, self._token_ids("token_ids", given), strict=True):
            if residents and slot in residents:
                seated.setdefault(slot, []).append(token)
            else:
                self._slots[slot].advance(token)
        if residents and seated:
            residents.extend(seated)

    def fork(self, slot: int) -> int:
        """A new slot with the same history, and with what the last `apply` decided."""
        return self._keep(self._current(slot).fork(), operator.index(slot))

    def rollback(self, slot: int, num_tokens: int) -> None:
        """Take back a slot's last tokens."""
        step, slot = self._current(slot).step, operator.index(slot)
        if not 0 <= operator.index(num_tokens) <= step.length:
            raise ValueError(f"cannot roll back {num_tokens} tokens: slot {slot} has {step.length}")
        for _ in range(num_tokens):
            assert step.previous is not None
            step = step.previous
        if num_tokens:
            self._slots[slot] = Slot(step)
            if self._residents and slot in self._residents:
                self._residents.replace(slot, self._slots[slot])

    def remove(self, slot: int) -> None:
        slot = self._slot_number(slot)
        if self._residents and slot in self._residents:
            self._residents.remove(slot)
        del self._slots[slot]

    def is_resident(self, slot: int) -> bool:
        """Whether the slot's state lives on the device, so that its steps can be part of a CUDA graph."""
        return self._slot_number(slot) in (self._residents or ())

    def forced_tokens(self, slot: int) -> list[int]:
        """Tokens that can be advanced over now without asking the model; never EOS."""
        step = self._current(slot).step
        tokens = list(step.phrase) or step.terms.machine.forced_tokens(step.state)
        ends = step.position()[0].end_tokens
        return list(itertools.takewhile(lambda token: token not in ends, tokens[: step.fitting(tokens)]))

    def is_accepting(self, slot: int) -> bool:
        """Whether the slot's text is complete."""
        step = self._current(slot).step
        return step.terms.machine.is_accepting(step.state)

    def was_cut_short(self, slot: int) -> bool:
        """Whether `max_tokens` has shaped the output: it banned the top token of some committed step."""
        return any(self._current(slot).step.cuts)

    def _keep(self, sequence: Slot, parent: int | None = None) -> int:
        slot, residents = self._next_slot, self._residents
        if residents is not None and (parent is None or parent in residents):
            slot = residents.admit(slot, sequence, parent)
        self._slots[slot], self._next_slot = sequence, slot + 1
        return slot

    def _current(self, slot: int) -> Slot:
        """The slot's sequence, with all that the device has done to it."""
        slot = self._slot_number(slot)
        if self._residents and slot in self._residents:
            self._residents.catch_up(slot)
        return self._slots[slot]

    def _slot_number(self, slot: int) -> int:
        with suppress(TypeError):
            if operator.index(slot) in self._slots:
                return operator.index(slot)
        raise ValueError(f"there is no slot {slot!r} in this runtime")

    def _slot_numbers(self, slots: Iterable[int | None]) -> list[int]:
        blank, known = NO_SLOT if isinstance(slots, torch.Tensor) else None, self._slots
        return [
            slot
            if type(slot) is int and slot in known
            else NO_SLOT
            if slot == blank
            else self._slot_number(slot)
            for slot in _listed(slots)
        ]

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
        is_unread = len(self._residents) == len(self._slots) or self._residents.is_capturing
        return is_unread and self._is_on_device(slots)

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


def _kernels_for(device: torch.device) -> str:
    if device.type == "cuda" and find_spec("triton") is not None:
        return "triton"
    return "numba" if device.type == "cpu" else "torch"


def _check_count(tokens: int, slots: int) -> None:
    if tokens != slots:
        raise ValueError(f"there are {tokens} token_ids for {slots} slots")


def _listed(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values
