"""The batch interface that engines and hosts drive."""

from __future__ import annotations

import itertools
import operator
import time
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from guiderail.compile.machine import Machine
from guiderail.errors import ConstraintError
from guiderail.fsm.masks import NO_BUDGET
from guiderail.fsm.native import Owner
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime.orders import NOT_FORCED, Batch
from guiderail.runtime.passes import Pass, load_kernels
from guiderail.runtime.scores import RowScores
from guiderail.runtime.sequence import Slot, Step, Terms


class Runtime:
    """Keeps the state of many sequences, each in a slot, and shapes their logits. One thread at a time.

    Only `advance` commits anything: `apply` may be called again, or its result thrown away.
    """

    def __init__(self, vocabulary: Vocabulary, device: str | torch.device = "cpu") -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"Runtime takes a Vocabulary, not {type(vocabulary).__name__}")
        self.vocabulary = vocabulary
        self.device = torch.device(device)
        self._slots: dict[int, Slot] = {}
        self._numbers = itertools.count()  # never reused, so a stale slot is an error and not another's
        self._batch = Owner(Batch)
        load_kernels()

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
        terms = Terms(machine, limit, operator.index(min_tokens), time.monotonic())
        return self._keep(Slot(Step(terms, machine.start, tuple(rule.start(prompt) for rule in machine._rules))))

    def apply(
        self, logits: torch.Tensor, slots: Iterable[int | None], draft_tokens: Iterable[Iterable[int]] | None = None
    ) -> None:
        """Boost and mask `logits` in place. Row i is for `slots[i]`; a slot of None leaves its row alone.

        With `draft_tokens`, a list per slot, each slot has one more row per draft token: the logits after
        that token. No row is left all -inf: if `logits` ban all that is allowed, that is set to 0.
        """
        sequences = [None if slot is None else self._slot(slot) for slot in _listed(slots)]
        drafts: list[Sequence[int]] = [()] * len(sequences)
        if draft_tokens is not None:
            drafts = [self._token_ids("draft_tokens", tokens) for tokens in _listed(draft_tokens)]
            if len(drafts) != len(sequences):
                raise ValueError(f"draft_tokens has {len(drafts)} lists for {len(sequences)} slots")
        rows = list(itertools.accumulate([1 + len(tokens) for tokens in drafts], initial=0))
        self._check_logits(logits, rows[-1])
        wave = []
        for sequence, tokens, row in zip(sequences, drafts, rows, strict=False):
            if sequence is not None:
                sequence.undecided, sequence.drafts = [], tokens
                wave.append((sequence, sequence.step, row))
        depth = 0
        while wave:  # a draft's row depends on what was decided in the row before
            self._shape(logits.detach() if logits.requires_grad else logits, wave)
            wave = [
                (sequence, sequence.undecided[-1].after(sequence.drafts[depth], step), row + 1)
                for sequence, step, row in wave
                if depth < len(sequence.drafts)
            ]
            depth += 1

    def advance(self, slots: Iterable[int | None], token_ids: Iterable[int]) -> None:
        """Commit one token per slot. After one that was not allowed, a slot allows only EOS."""
        sequences = [None if slot is None else self._slot(slot) for slot in _listed(slots)]
        tokens = self._token_ids("token_ids", token_ids)
        if len(tokens) != len(sequences):
            raise ValueError(f"there are {len(tokens)} token_ids for {len(sequences)} slots")
        for sequence, token in zip(sequences, tokens, strict=True):
            if sequence is not None:
                sequence.advance(token)

    def fork(self, slot: int) -> int:
        """A new slot with the same history, and with what the last `apply` decided."""
        return self._keep(self._slot(slot).fork())

    def rollback(self, slot: int, num_tokens: int) -> None:
        """Take back a slot's last tokens."""
        step = self._slot(slot).step
        if not 0 <= operator.index(num_tokens) <= step.length:
            raise ValueError(f"cannot roll back {num_tokens} tokens: slot {slot} has {step.length}")
        for _ in range(num_tokens):
            assert step.previous is not None
            step = step.previous
        if num_tokens:
            self._slots[operator.index(slot)] = Slot(step)

    def remove(self, slot: int) -> None:
        self._slot(slot)
        del self._slots[operator.index(slot)]

    def forced_tokens(self, slot: int) -> list[int]:
        """Tokens that can be advanced over now without asking the model; never EOS."""
        step = self._slot(slot).step
        tokens = list(step.phrase) or step.terms.machine.forced_tokens(step.state)
        ends = step.position()[0].end_tokens
        return list(itertools.takewhile(lambda token: token not in ends, tokens[: step.fitting(tokens)]))

    def is_accepting(self, slot: int) -> bool:
        """Whether the slot's text is complete."""
        step = self._slot(slot).step
        return step.terms.machine.is_accepting(step.state)

    def was_cut_short(self, slot: int) -> bool:
        """Whether `max_tokens` has shaped the output: it banned the top token of some committed step."""
        return self._slot(slot).step.is_cut_short

    def _shape(self, logits: torch.Tensor, wave: list[tuple[Slot, Step, int]]) -> None:
        """Boost and mask one row per sequence, then let the rules judge what is left."""
        masking, steered = Pass(), []
        for index, (sequence, step, row) in enumerate(wave):
            if rules := step.terms.machine._rules:
                step, scores = step.copy(), RowScores(logits, row, masking)
                step.memories = tuple([r.prepare(m, step, scores) for r, m in zip(rules, step.memories, strict=True)])
                steered.append((index, step, scores))
            sequence.undecided.append(step)
            _order(masking, step, row)
        outcomes = masking.run(self._batch, logits)

        forcing = Pass()
        for index, step, scores in steered:
            if not step.phrase:
                scores.end_logit = outcomes[2 * index]
                rules = zip(step.terms.machine._rules, step.memories, strict=True)
                step.memories = tuple([m if step.phrase else r.judge(m, step, scores) for r, m in rules])
                if step.phrase:
                    _order(forcing, step, wave[index][2])
        forcing.run(self._batch, logits)

        for sequence, _, _ in itertools.compress(wave, outcomes[1::2]):
            step = sequence.undecided[-1]
            if step.limit == step.terms.max_tokens and not step.phrase:
                step = sequence.undecided[-1] = step.copy()
                step.is_cut_short = True

    def _keep(self, sequence: Slot) -> int:
        slot = next(self._numbers)
        self._slots[slot] = sequence
        return slot

    def _slot(self, slot: int) -> Slot:
        try:
            return self._slots[operator.index(slot)]
        except (KeyError, TypeError):
            raise ValueError(f"there is no slot {slot!r} in this runtime") from None

    def _token_ids(self, name: str, token_ids: Iterable[int]) -> list[int]:
        try:
            tokens = list(map(operator.index, _listed(token_ids)))
        except TypeError:
            raise TypeError(f"{name} must be a flat list or tensor of integers") from None
        if tokens and not (min(tokens) >= 0 and max(tokens) < self.vocabulary.size):
            token = next(token for token in tokens if not 0 <= token < self.vocabulary.size)
            raise ValueError(f"{name} has {token}, outside the vocabulary of {self.vocabulary.size} tokens")
        return tokens

    def _check_logits(self, logits: torch.Tensor, rows: int) -> None:
        if not isinstance(logits, torch.Tensor) or not logits.is_floating_point():
            raise TypeError(f"logits must be a torch tensor of floats, not {getattr(logits, 'dtype', type(logits))}")
        if logits.shape != (rows, self.vocabulary.size):
            raise ValueError(
                f"logits must be [{rows}, {self.vocabulary.size}] (a row per slot and draft token, "
                f"as wide as the vocabulary), not {list(logits.shape)}"
            )
        if logits.device.type != self.device.type:
            raise ValueError(f"the logits are on {logits.device}, but this runtime is for {self.device}")


def _order(masking: Pass, step: Step, row: int) -> None:
    automaton, state = step.position()
    forced = step.phrase[0] if step.phrase else NOT_FORCED
    masking.order(automaton, state, row, step.budget(), forced, step.length < step.terms.min_tokens)


def _listed(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values
