"""The workers: drafts from each request's machine, for vLLM's rejection sampler to verify.

A draft only proposes. The masks and processors of either route still decide, so nothing that goes wrong
here can change an output. The speculator therefore follows the requests of both routes on a slot table of
its own, from the tokens that were sampled, and a request whose drafts raise an error just gets no more.
"""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.distributed import get_tp_group
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

from guiderail.compile.compiled import Compiled
from guiderail.errors import GuiderailError
from guiderail.integrations.vllm.host import REASONING, Ticket, host_for, log, why_unfit
from guiderail.integrations.vllm.preparing import preparer_of
from guiderail.integrations.vllm.reasoning import (
    Reasoning,
    begin_reasoning,
    import_parser,
    waits_for_reasoning,
)
from guiderail.runtime.drafts import LEAST_CHANCE, Drafter
from guiderail.runtime.slots import Slot, SlotTable

_WHEN_FREE = 0.05  # the least chance of a draft that costs the model nothing


@dataclass(eq=False)
class _Follower:
    """One request. It outlives a preemption, so that its choices are learnt only once."""

    request_id: str
    ticket: Ticket
    prompt_length: int
    may_reason: tuple[dict[str, Any], bool] | None  # see REASONING
    compiling: Future[Compiled] | None
    length: int  # of the prompt and of the output that it has seen
    reasoning: Reasoning | None = None
    slot: Slot | None = None  # from the start of the answer
    has_stopped: bool = False


class Speculator(BaseSpeculator):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        if (host := host_for(vllm_config)) is None:
            raise GuiderailError(f"guiderail cannot draft: {why_unfit(vllm_config)}")
        self._config, self._states, self._preparer = vllm_config, req_states, preparer_of(host)
        self._table = SlotTable()
        self._table.logs_limits = False
        self._drafter = Drafter(self._table)
        self._followers: dict[str, _Follower] = {}
        self._filler, self._most = host.vocabulary.eos_token_ids[0], vllm_config.num_speculative_tokens
        # With async scheduling the model reads a full row of drafts anyway, so a poor guess beats filler.
        self._least_chance = _WHEN_FREE if vllm_config.scheduler_config.async_scheduling else LEAST_CHANCE
        # A step samples at most one token more than its drafts. These are their offsets from the end.
        self._offsets = torch.arange(-self._most - 1, 0, device=device)
        if waits_for_reasoning(vllm_config):
            import_parser(vllm_config)

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        """It runs no model, and so has no graphs."""

    def capture(self) -> None:
        """As above."""

    def add_request(self, req_index: int, new_req_data: Any) -> None:
        request_id, params = new_req_data.req_id, new_req_data.sampling_params
        known = self._followers.get(request_id)
        # A preemption may have dropped the last tokens that were sampled.
        if known is not None and known.length <= len(new_req_data.prefill_token_ids):
            return
        if (ticket := Ticket.of(params)) is not None:
            compiling = self._preparer.start(ticket.order) if get_tp_group().is_first_rank else None
            length, may_reason = new_req_data.prompt_len, params.extra_args.get(REASONING)
            self._followers[request_id] = _Follower(request_id, ticket, length, may_reason, compiling, length)

    def on_requests_finished(self, finished_req_ids: Iterable[str]) -> None:
        for request_id in finished_req_ids:
            follower = self._followers.pop(request_id, None)
            if follower is not None and follower.slot is not None:
                try:
                    self._drafter.learn([follower.slot])
                except Exception:
                    _give_up(follower)

    def propose(
        self,
        input_batch: Any,
        *unused: Any,
        dummy_run: bool = False,
        num_speculative_tokens: int | None = None,
        **also_unused: Any,
    ) -> Tensor:
        """If the batch has a request of ours, this waits for the device, once."""
        followers = [self._followers.get(request_id) for request_id in input_batch.req_ids]
        drafts = self._offsets.new_full((input_batch.num_reqs, self._most), self._filler)
        if dummy_run or not any(followers):
            return drafts
        input_batch.has_structured_output_reqs = True  # or vLLM would not show the scheduler any drafts
        # Every rank must run the same drafts, and their threads do not finish compiling in the same step.
        if (ranks := get_tp_group()).is_first_rank:
            most = self._most if num_speculative_tokens is None else num_speculative_tokens
            rows = self._draft(followers, input_batch, most)
            drafts.copy_(torch.tensor([row + [self._filler] * (self._most - len(row)) for row in rows]))
        ranks.broadcast(drafts)
        return drafts

    def _draft(self, followers: list[_Follower | None], batch: Any, most: int) -> list[list[int]]:
        indices, histories = batch.idx_mapping.long(), self._states.all_token_ids.gpu
        lengths = self._states.total_len.gpu[indices, None]
        latest = histories[indices[:, None], (lengths + self._offsets).clamp(min=0)]
        rows: list[list[int]] = []
        for follower, index, (length, *tokens) in zip(
            followers, batch.idx_mapping_np.tolist(), torch.cat([lengths, latest], 1).tolist(), strict=True
        ):
            rows.append([])
            if follower is None or follower.has_stopped:
                continue
            if follower.compiling is not None and not follower.compiling.done():
                continue
            try:
                if (count := length - follower.length) > len(tokens):  # it was resumed, or compiled late
                    tokens = histories[index, follower.length : length].tolist()
                self._follow(follower, tokens[len(tokens) - count :], histories[index])
                if follower.slot is not None and not follower.has_stopped:
                    rows[-1] = self._drafter.draft(follower.slot, most, self._least_chance)
            except Exception:
                _give_up(follower)
        return rows

    def _follow(self, follower: _Follower, tokens: list[int], history: Tensor) -> None:
        start, follower.length = follower.length, follower.length + len(tokens)
        if follower.may_reason is not None:
            prompt = history[: follower.prompt_length].tolist()
            follower.reasoning, follower.may_reason = (
                begin_reasoning(self._config, follower.may_reason, prompt),
                None,
            )
        if follower.reasoning is not None:
            if (answer := follower.reasoning.extend(tokens)) is None:
                return
            tokens, start, follower.reasoning = tokens[answer.start - start :], answer.start, None
        if follower.slot is None:
            follower.slot = self._table.add(self._preparer.get(follower.ticket.order).automaton_to_start())
            if follower.ticket.max_tokens is not None:
                follower.slot.set_max_tokens(follower.ticket.max_tokens - (start - follower.prompt_length))
        follower.has_stopped = follower.slot.accept(tokens) < len(tokens)


def _give_up(follower: _Follower) -> None:
    log.exception("guiderail is drafting no more for request %r", follower.request_id)
    follower.has_stopped, follower.slot = True, None
