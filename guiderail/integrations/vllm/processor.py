"""The workers: a `Runtime` behind vLLM's logits-processor interface.

Without speculation a request grows by one token a step, the host knows every length, and the new tokens
are the step's `input_ids`. So the runtime is handed vLLM's own device tensors, and nothing is read back.

A request that reasons has no slot until its answer starts. Only vLLM's parser can tell when that is, so until
then its tokens are read back, once a step.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor
from vllm.v1.worker.gpu.sample import logits_processor

from guiderail.compile.machine import Machine, compiled_of
from guiderail.errors import collecting_warnings
from guiderail.fsm.automaton.arena import DEAD
from guiderail.integrations.serving.seams import wrap
from guiderail.integrations.vllm.host import REASONING, REQUEST_ID, Ticket, host_for, log
from guiderail.integrations.vllm.reasoning import (
    Answer,
    Reasoning,
    begin_reasoning,
    import_parser,
    waits_for_reasoning,
)
from guiderail.integrations.vllm.reporting import Reporter
from guiderail.integrations.vllm.reports import Report
from guiderail.runtime import Runtime

_instances: weakref.WeakSet[LogitsProcessor] = weakref.WeakSet()


@dataclass(eq=False)
class _Sequence:
    """It outlives a preemption, since its tokens alone would not show what its guards decided."""

    request_id: str
    ticket: Ticket
    min_tokens: int
    may_reason: tuple[dict[str, Any], bool] | None  # see REASONING
    index: int = -1  # vLLM's slot
    slot: int | None = None  # the runtime's, from the first step that samples
    length: int = 0  # of the prompt and of the output that the slot has taken
    drafts: Sequence[int] = ()  # those of the last step
    depth: int = 0  # the rows of the last step that came before the slot's first
    has_failed: bool = False
    reasoning: Reasoning | None = None
    banned_ends: Sequence[int] = ()  # they would end the reasoning and begin an answer that is not allowed
    answer: Answer | None = None

    def may_be_reasoning(self, length: int) -> bool:
        """An end of the reasoning stands once a token follows it. Until then it may be a rejected draft."""
        return self.may_reason is not None and (self.answer is None or length <= self.answer.known_at)

    @property
    def is_reasoning(self) -> bool:
        return self.reasoning is not None and self.answer is None and not self.has_failed


class _FreeRow(NamedTuple):
    """A row of logits for a token of the reasoning."""

    row: int
    depth: int
    sequence: _Sequence


class LogitsProcessor(Reporter, logits_processor.LogitsProcessor):  # type: ignore[misc]
    """An exception in a step would kill the server. A request that raises one is made to end instead,
    and is reported to the engine core."""

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        wrap(
            "vllm.v1.worker.gpu.model_runner:GPUModelRunner.finish_requests", "self scheduler_output", _finish
        )
        Reporter.__init__(self)
        self._config, self._states = vllm_config, req_states
        self._moves_between_ranks = bool(vllm_config.parallel_config.enable_batch_sharded_sampling)
        self._speculates = vllm_config.speculative_config is not None
        self._by_id: dict[str, _Sequence] = {}
        self._by_index: dict[int, _Sequence] = {}
        if (host := host_for(vllm_config)) is not None:  # otherwise the front end issues no tickets
            self._host = host
            # Under speculation the host reads the drafts, so a slot would leave the device in its first step.
            self._runtime = Runtime(
                host.vocabulary, req_states.device, resident=False if self._speculates else "background"
            )
            if waits_for_reasoning(vllm_config):
                import_parser(vllm_config)
        _instances.add(self)

    @property
    def request_ids(self) -> Collection[str]:
        return self._by_id.keys()

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._by_index.pop(req_idx, None)
        ticket = Ticket.of(sampling_params)
        if ticket is None or not ticket.takes_logits:
            return False
        request_id, may_reason = (
            sampling_params.extra_args[REQUEST_ID],
            sampling_params.extra_args.get(REASONING),
        )
        if self._moves_between_ranks:  # what this rank last saw may have been overtaken on another
            self._remove(request_id)
        sequence = self._by_id.setdefault(
            request_id, _Sequence(request_id, ticket, sampling_params.min_tokens, may_reason)
        )
        self._vacate(sequence)
        sequence.index, sequence.drafts = req_idx, ()
        self._by_index[req_idx] = sequence
        return True

    def apply(self, logits: Tensor, ctx: Any) -> Tensor:
        indices = ctx.idx_mapping_np.tolist()
        if self._by_index.keys().isdisjoint(indices):
            return logits
        drafts = None
        if self._speculates:
            sequences, drafts, free_rows = self._follow_drafts(ctx)
        else:
            sequences, free_rows = self._follow(indices, ctx)
        self._let_reason(logits, free_rows)
        self._shape(logits, sequences, drafts)
        self._report(sequences)
        return logits

    def _follow(self, indices: list[int], ctx: Any) -> tuple[list[_Sequence | None], list[_FreeRow]]:
        """Bring each request up to date, and return the one for each row that will be sampled."""
        lengths = ctx.seq_lens_upper_bound_np.tolist()[: len(indices)]
        sequences = [self._sampling(index, length) for index, length in zip(indices, lengths, strict=True)]
        growing: list[_Sequence | None] = [None] * len(sequences)
        free_rows: list[_FreeRow] = []
        tokens: list[int] = []
        for row, sequence in enumerate(sequences):
            if sequence is None or sequence.has_failed:
                continue
            if sequence.may_be_reasoning(lengths[row]):
                tokens = tokens or ctx.input_ids.tolist()
                with _guard(sequence):
                    self._follow_reasoning(sequence, lengths[row], tokens[row])
                if sequence.is_reasoning:
                    free_rows.append(_FreeRow(row, 0, sequence))
                if sequence.is_reasoning or sequence.has_failed:
                    continue
            if sequence.slot is not None and lengths[row] == sequence.length + 1:
                growing[row], sequence.length = sequence, lengths[row]
            else:
                with _guard(sequence):
                    self._catch_up(sequence, lengths[row])
        try:
            if any(growing):
                self._runtime.advance(_slots(growing), ctx.input_ids)
        except Exception:  # some slots may have advanced and others not
            log.exception("guiderail is replaying a batch, one request at a time")
            for sequence in filter(None, growing):
                with _guard(sequence):
                    self._release(sequence)
                    self._catch_up(sequence, sequence.length)
        return sequences, free_rows

    def _follow_drafts(self, ctx: Any) -> tuple[list[_Sequence | None], list[Sequence[int]], list[_FreeRow]]:
        """Only the device knows how many drafts were accepted, so this reads from it, once.

        A request has one row more than drafts. Its slot takes a run of them, and each other row is listed
        as if it were another's request.
        """
        columns = [ctx.expanded_idx_mapping, ctx.pos, ctx.input_ids]
        rows = torch.stack([column.long() for column in columns], 1).tolist()
        sequences: list[_Sequence | None] = []
        drafts: list[Sequence[int]] = []
        free_rows: list[_FreeRow] = []
        first = 0
        for index, group in groupby(rows, lambda row: row[0]):
            (_, position, token), *rest = group
            sequence, before = self._sampling(index, position + 1), 0
            own: Sequence[int] = ()
            if sequence is not None and not sequence.has_failed:
                # A placeholder is -1. It is always rejected, so the rows from there on are never sampled.
                proposed = list(takewhile(lambda draft: draft >= 0, (row[2] for row in rest)))
                with _guard(sequence):
                    free = self._take_drafts(sequence, position + 1, token, proposed)
                    free_rows += [_FreeRow(first + depth, depth, sequence) for depth in range(free)]
                    before, own = sequence.depth, sequence.drafts
            after = len(rest) - before - len(own)
            sequences += [*[None] * before, sequence, *[None] * after]
            drafts += [*[()] * before, own, *[()] * after]
            first += 1 + len(rest)
        return sequences, drafts, free_rows

    def _take_drafts(self, sequence: _Sequence, length: int, token: int, proposed: list[int]) -> int:
        """Commit the accepted drafts and `token`, and keep the new ones. Return how many rows reason."""
        sequence.depth = 0
        if sequence.may_be_reasoning(length):
            self._follow_reasoning(sequence, length, token)
        if sequence.reasoning is None or not sequence.is_reasoning:
            accepted = length - 1 - sequence.length
            if sequence.slot is not None and 0 <= accepted <= len(sequence.drafts):
                self._advance(sequence, [*sequence.drafts[:accepted], token])
            self._catch_up(sequence, length)
            sequence.drafts = proposed
            return 0
        if (answer := sequence.reasoning.extend(proposed)) is None:
            sequence.drafts = ()
            return 1 + len(proposed)
        sequence.answer, sequence.depth = answer, answer.known_at - length
        self._start(sequence, length)
        self._advance(sequence, proposed[answer.start - length : sequence.depth])
        sequence.drafts = proposed[sequence.depth :]
        return sequence.depth

    def _follow_reasoning(self, sequence: _Sequence, length: int, token: int) -> None:
        """Look for the end of the reasoning among the first `length` tokens, of which `token` is the last."""
        self._release(sequence)
        history = self._states.all_token_ids.gpu[sequence.index]
        if sequence.reasoning is None:
            assert sequence.may_reason is not None
            prompt = history[: self._prompt_length(sequence)].tolist()
            sequence.reasoning = begin_reasoning(self._config, sequence.may_reason, prompt)
            if sequence.reasoning is None:
                sequence.may_reason = None
                return
            if ends := sequence.reasoning.implicit_ends:
                automaton = compiled_of(self._machine(sequence)).automaton_to_start()
                sequence.banned_ends = [
                    end for end in ends if automaton.advance(automaton.start, end) == DEAD
                ]
        sequence.reasoning.truncate(length - 1)
        known = len(sequence.reasoning)
        sequence.answer = sequence.reasoning.extend(
            [token] if known == length - 1 else history[known:length].tolist()
        )

    def _sampling(self, index: int, length: int) -> _Sequence | None:
        """None for another's request, and for a chunk of a prompt, whose row is thrown away."""
        sequence = self._by_index.get(index)
        return sequence if sequence is not None and length >= self._states.prefill_len.np[index] else None

    def _catch_up(self, sequence: _Sequence, length: int) -> None:
        """Start a request or resume it, from vLLM's record of its tokens."""
        history = self._states.all_token_ids.gpu[sequence.index]
        slot = self._start(sequence, length) if sequence.slot is None else sequence.slot
        if length < sequence.length:
            self._runtime.rollback(slot, sequence.length - length)
            sequence.length = length
        elif length > sequence.length:
            self._advance(sequence, history[sequence.length : length].tolist())

    def _start(self, sequence: _Sequence, length: int) -> int:
        """Give the answer a slot, with the tokens that the reasoning has left it."""
        machine, ticket, answer = self._machine(sequence), sequence.ticket, sequence.answer
        compiled, prompt_length = compiled_of(machine), self._prompt_length(sequence)
        prompt = (
            self._states.all_token_ids.gpu[sequence.index, :prompt_length].tolist() if compiled.hooks else ()
        )
        # An image's placeholder may lie outside the vocabulary.
        prompt = [token for token in prompt if 0 <= token < machine.vocabulary.size]
        sequence.length = prompt_length if answer is None else answer.start
        spent, max_tokens = sequence.length - prompt_length, ticket.max_tokens
        if max_tokens is not None:  # with too few left, the answer makes for its end, and vLLM cuts it off
            max_tokens = max(max_tokens - spent, 1 if ticket.order.careful else compiled.least_max_tokens)
        sequence.slot = self._runtime.add(
            machine, prompt, max_tokens, min_tokens=sequence.min_tokens - spent, careful=ticket.order.careful
        )
        if answer is not None and answer.start < answer.known_at:
            self.findings.reports.append(Report(sequence.request_id, answer.known_at - length, "implied"))
        return sequence.slot

    def _machine(self, sequence: _Sequence) -> Machine:
        spec, machine_name, careful = sequence.ticket.order
        with collecting_warnings():  # the front end has logged them
            machine = self._host.compile(spec, machine_name)
            compiled_of(machine).finishing(careful)
        return machine

    def _prompt_length(self, sequence: _Sequence) -> int:
        return int(self._states.prompt_len.np[sequence.index])

    def _advance(self, sequence: _Sequence, tokens: list[int]) -> None:
        self._runtime.advance([sequence.slot] * len(tokens), tokens)
        sequence.length += len(tokens)

    def _shape(
        self, logits: Tensor, sequences: list[_Sequence | None], drafts: list[Sequence[int]] | None
    ) -> None:
        is_shaped = False
        try:
            self._runtime.apply(logits, _slots(sequences), drafts)
            is_shaped = True
        except Exception:
            log.exception("guiderail is retrying a step, one request at a time")
        row = 0
        for place, sequence in enumerate(sequences):
            own = drafts[place] if drafts else ()
            first, row = row, row + 1 + len(own)
            if sequence is not None and not sequence.has_failed and not is_shaped:
                with _guard(sequence):
                    self._runtime.apply(logits[first:row], [sequence.slot], [own])
            if sequence is not None and sequence.has_failed:
                logits[first:row] = -math.inf
                logits[first:row, self._host.vocabulary.eos_token_ids[0]] = 0

    def _let_reason(self, logits: Tensor, free_rows: list[_FreeRow]) -> None:
        self.findings.reports += [Report(own.request_id, depth, "reasoning") for _, depth, own in free_rows]
        if banned := [(row, token) for row, _, own in free_rows for token in own.banned_ends]:
            rows, tokens = zip(*banned, strict=True)
            logits[rows, tokens] = -math.inf

    def _report(self, sequences: list[_Sequence | None]) -> None:
        rows = [("", 0) if own is None else (own.request_id, own.depth) for own in sequences]
        self.findings.verdicts.append((self._runtime.overruled(_slots(sequences)), rows))
        self.findings.reports += [
            Report(own.request_id, 0, "failure") for own in sequences if own is not None and own.has_failed
        ]

    def _vacate(self, sequence: _Sequence) -> None:
        if self._by_index.get(sequence.index) is sequence:
            del self._by_index[sequence.index]

    def _remove(self, request_id: str) -> None:
        if (sequence := self._by_id.pop(request_id, None)) is not None:
            self._vacate(sequence)
            self._release(sequence)

    def _release(self, sequence: _Sequence) -> None:
        slot, sequence.slot = sequence.slot, None
        if slot is not None:
            self._runtime.remove(slot)


def _slots(sequences: list[_Sequence | None]) -> list[int | None]:
    return [None if sequence is None or sequence.has_failed else sequence.slot for sequence in sequences]


@contextmanager
def _guard(sequence: _Sequence) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("guiderail is failing request %r", sequence.request_id)
        sequence.has_failed = True


def _finish(original: Callable[[Any, Any], None], runner: Any, scheduler_output: Any) -> None:
    """The interface has no call for a request's end."""
    original(runner, scheduler_output)
    for processor in _instances if scheduler_output.finished_req_ids else ():
        for request_id in scheduler_output.finished_req_ids:
            processor._remove(request_id)
