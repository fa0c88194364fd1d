"""The workers: a `Runtime` behind vLLM's logits-processor interface.

Without speculation a request grows by one token a step, the host knows every length, and the new tokens
are the step's `input_ids`. So the runtime is handed vLLM's own device tensors, and nothing is read back.
"""

from __future__ import annotations

import logging
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Any

import torch
from torch import Tensor
from vllm.v1.worker.gpu.sample import logits_processor

from guiderail.compile.machine import compiled_of
from guiderail.integrations.vllm.host import REQUEST_ID, Ticket, host_for
from guiderail.integrations.vllm.seams import wrap
from guiderail.runtime import Runtime

_log = logging.getLogger("vllm.guiderail")
_instances: weakref.WeakSet[LogitsProcessor] = weakref.WeakSet()


@dataclass(eq=False)
class _Sequence:
    """It outlives a preemption, since its tokens alone would not show what its guards decided."""

    ticket: Ticket
    min_tokens: int
    index: int = -1  # vLLM's slot
    slot: int | None = None  # the runtime's, from the first step that samples
    length: int = 0  # of the prompt and of the output that the slot has taken
    drafts: Sequence[int] = ()  # those of the last step
    has_failed: bool = False


class LogitsProcessor(logits_processor.LogitsProcessor):  # type: ignore[misc]
    """An exception in a step would kill the server. A request that raises one is made to end instead,
    and the engine core, which checks the tokens of each finished request, reports it."""

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        wrap(
            "vllm.v1.worker.gpu.model_runner:GPUModelRunner.finish_requests", "self scheduler_output", _finish
        )
        self._states = req_states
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
        _instances.add(self)

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._by_index.pop(req_idx, None)
        ticket = Ticket.of(sampling_params)
        if ticket is None or not ticket.takes_logits:
            return False
        request_id = sampling_params.extra_args[REQUEST_ID]
        if self._moves_between_ranks:  # what this rank last saw may have been overtaken on another
            self._remove(request_id)
        sequence = self._by_id.setdefault(request_id, _Sequence(ticket, sampling_params.min_tokens))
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
            sequences, drafts = self._follow_drafts(ctx)
        else:
            sequences = self._follow(indices, ctx)
        self._shape(logits, sequences, drafts)
        return logits

    def _follow(self, indices: list[int], ctx: Any) -> list[_Sequence | None]:
        """Bring each request up to date, and return the one for each row that will be sampled."""
        lengths = ctx.seq_lens_upper_bound_np.tolist()[: len(indices)]
        sequences = [self._sampling(index, length) for index, length in zip(indices, lengths, strict=True)]
        growing: list[_Sequence | None] = [None] * len(sequences)
        for row, sequence in enumerate(sequences):
            if sequence is None or sequence.has_failed:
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
            _log.exception("guiderail is replaying a batch, one request at a time")
            for sequence in filter(None, growing):
                with _guard(sequence):
                    self._release(sequence)
                    self._catch_up(sequence, sequence.length)
        return sequences

    def _follow_drafts(self, ctx: Any) -> tuple[list[_Sequence | None], list[Sequence[int]]]:
        """Only the device knows how many drafts were accepted, so this reads from it, once."""
        columns = [ctx.expanded_idx_mapping, ctx.pos, ctx.input_ids]
        rows = torch.stack([column.long() for column in columns], 1).tolist()
        sequences: list[_Sequence | None] = []
        drafts: list[Sequence[int]] = []
        for index, group in groupby(rows, lambda row: row[0]):
            (_, position, token), *rest = group
            sequence, own = self._sampling(index, position + 1), []
            if sequence is not None and not sequence.has_failed:
                with _guard(sequence):
                    accepted = position - sequence.length
                    if sequence.slot is not None and 0 <= accepted <= len(sequence.drafts):
                        self._advance(sequence, [*sequence.drafts[:accepted], token])
                    self._catch_up(sequence, position + 1)
                # A placeholder is -1. It is always rejected, so the rows from there on are never sampled.
                own = sequence.drafts = list(takewhile(lambda draft: draft >= 0, (row[2] for row in rest)))
            sequences += [sequence, *[None] * (len(rest) - len(own))]
            drafts += [own, *[()] * (len(rest) - len(own))]
        return sequences, drafts

    def _sampling(self, index: int, length: int) -> _Sequence | None:
        """None for another's request, and for a chunk of a prompt, whose row is thrown away."""
        sequence = self._by_index.get(index)
        return sequence if sequence is not None and length >= self._states.prefill_len.np[index] else None

    def _catch_up(self, sequence: _Sequence, length: int) -> None:
        """Start a request or resume it, from vLLM's record of its tokens."""
        history = self._states.all_token_ids.gpu[sequence.index]
        if sequence.slot is None:
            ticket, sequence.length = sequence.ticket, int(self._states.prompt_len.np[sequence.index])
            machine = self._host.compile(ticket.spec, ticket.machine_name)
            prompt = history[: sequence.length].tolist() if compiled_of(machine).hooks else ()
            # An image's placeholder may lie outside the vocabulary.
            prompt = [token for token in prompt if 0 <= token < machine.vocabulary.size]
            sequence.slot = self._runtime.add(
                machine, prompt, ticket.max_tokens, min_tokens=sequence.min_tokens
            )
        if length < sequence.length:
            self._runtime.rollback(sequence.slot, sequence.length - length)
            sequence.length = length
        elif length > sequence.length:
            self._advance(sequence, history[sequence.length : length].tolist())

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
            _log.exception("guiderail is retrying a step, one request at a time")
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
        _log.exception("guiderail is failing a request")
        sequence.has_failed = True


def _finish(original: Callable[[Any, Any], None], runner: Any, scheduler_output: Any) -> None:
    """The interface has no call for a request's end."""
    original(runner, scheduler_output)
    for processor in _instances if scheduler_output.finished_req_ids else ():
        for request_id in scheduler_output.finished_req_ids:
            processor._remove(request_id)
