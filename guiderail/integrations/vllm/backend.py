"""The engine core: taking requests in, sending bitmasks to the workers, and hearing their reports."""

from __future__ import annotations

import copy
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
from vllm.exceptions import VLLMValidationError
from vllm.platforms import current_platform
from vllm.v1.engine import FinishReason
from vllm.v1.request import RequestStatus
from vllm.v1.structured_output.request import StructuredOutputRequest

from guiderail.compile.compiled import Compiled
from guiderail.integrations.vllm.grammar import Grammar
from guiderail.integrations.vllm.host import REASONING, REQUEST_ID, Host, Ticket, host_for
from guiderail.integrations.vllm.masking import Masker
from guiderail.integrations.vllm.preparing import preparer_of
from guiderail.integrations.vllm.reasoning import waits_for_reasoning
from guiderail.integrations.vllm.reports import BudgetedBitmasks, Report, ReportedOutput
from guiderail.runtime.bitmasks import Bitmasks
from guiderail.runtime.slots import SlotTable


class Core:
    """What the engine core keeps for a model."""

    def __init__(self, host: Host, manager: Any, vllm_config: Any) -> None:
        self.preparer, self.slots = preparer_of(host), SlotTable()
        self.slots.logs_limits = False
        rows_per_request = 1 + vllm_config.num_speculative_tokens
        rows = vllm_config.scheduler_config.max_num_seqs * rows_per_request
        self.bitmasks = Bitmasks(self.slots, np.full((rows, (host.vocabulary.size + 31) // 32), -1, np.int32))
        self.masker = Masker(manager, self.bitmasks, rows_per_request)
        # This runner takes bitmasks, but none of the wrappers by which a worker reports.
        self.is_worker_silent = current_platform.uses_standalone_cpu_model_runner()

    def attach(self, request: Any, ticket: Ticket, compiled: Compiled) -> Grammar:
        slot = self.slots.add(compiled.automaton_to_start())
        request.guiderail_grammar = grammar = Grammar(slot, ticket, request, self.bitmasks)
        return grammar

    def attach_when_compiled(
        self, request: Any, ticket: Ticket, compiling: Future[Compiled]
    ) -> Future[Grammar]:
        attached: Future[Grammar] = Future()

        def finish(_: object) -> None:
            try:
                attached.set_result(self.attach(request, ticket, compiling.result()))
            except Exception as error:
                attached.set_exception(error)

        compiling.add_done_callback(finish)
        return attached


def start_engine_core(original: Callable[..., None], manager: Any, vllm_config: Any) -> None:
    original(manager, vllm_config)
    host = host_for(vllm_config)
    manager.guiderail = host and Core(host, manager, vllm_config)


def attach_grammar(original: Callable[..., Any], engine: Any, incoming: Any) -> Any:
    """Runs beside the steps, in the thread that takes requests in; an error fails that request alone."""
    ticket = Ticket.of(incoming.sampling_params)
    if ticket is None:
        if getattr(incoming.sampling_params, "structured_outputs", None) is not None:
            raise VLLMValidationError("guiderail is on in the engine core, but not in the front end")
        return original(engine, incoming)
    manager = engine.structured_output_manager
    core: Core = manager.guiderail
    params = incoming.sampling_params = copy.copy(incoming.sampling_params)  # with n > 1 they may be shared
    params.extra_args = {**params.extra_args, REQUEST_ID: incoming.request_id}
    if ticket.in_reasoning:
        incoming.reasoning_ended = True
    if waits_for_reasoning(engine.vllm_config) and not incoming.reasoning_ended:
        is_certain = incoming.reasoning_ended is not None
        params.extra_args[REASONING] = incoming.reasoning_parser_kwargs or {}, is_certain
    result = request, _ = original(engine, incoming)

    # Where each rank has a scheduler of its own, they must all start a request in the same step.
    compiling = core.preparer.start(ticket.order) if manager._use_async_grammar_compilation else None
    if compiling is None:
        grammar = core.attach(request, ticket, core.preparer.get(ticket.order))
        if not ticket.takes_logits:
            request.structured_output_request.grammar = grammar
        return result
    if ticket.takes_logits:  # the scheduler holds back only a request for bitmasks; see `stop_waiting`
        request.structured_output_request = StructuredOutputRequest(params=None)
        request.status = RequestStatus.WAITING_FOR_STRUCTURED_OUTPUT_GRAMMAR
    request.structured_output_request.grammar = core.attach_when_compiled(request, ticket, compiling)
    return result


def stop_waiting(original: Callable[..., bool], scheduler: Any, request: Any) -> bool:
    """A request on the logits route passes for one on the other only until its machine is compiled."""
    may_start, structured = original(scheduler, request), request.structured_output_request
    if may_start and structured is not None and structured.params is None:
        request.structured_output_request = None
    return may_start


def send_bitmasks(original: Callable[..., Any], scheduler: Any, scheduler_output: Any) -> Any:
    output, core = original(scheduler, scheduler_output), scheduler.structured_output_manager.guiderail
    if output is None or not (rows := core.masker.tight_rows):
        return output
    if core.is_worker_silent:  # so any token that the budget took away may have been the model's choice
        _pass_on(scheduler, [Report(row.request_id, row.depth, "budget") for row in rows])
        return output
    return BudgetedBitmasks(output.structured_output_request_ids, output.grammar_bitmask, rows)


def take_reports(original: Callable[..., Any], scheduler: Any, scheduler_output: Any, output: Any) -> Any:
    if isinstance(output, ReportedOutput):
        _pass_on(scheduler, output.reports)
    return original(scheduler, scheduler_output, output)


def _pass_on(scheduler: Any, reports: list[Report]) -> None:
    for request_id, depth, event in reports:
        request = scheduler.requests.get(request_id)
        if request is None or (request.num_stale_output_tokens > 0 and request.drop_stale_output):
            continue  # the scheduler throws this token away
        request.guiderail_grammar.hear(depth, event)
        if event in ("budget", "clock"):  # now, since the front end may end the output at a stop string
            request.guiderail_grammar.steering.post(request)


def finish_reason(original: Callable[[Any], Any], request: Any) -> Any:
    reason, grammar = original(request), getattr(request, "guiderail_grammar", None)
    if grammar is None or reason not in (FinishReason.STOP, FinishReason.LENGTH):
        return reason
    if reason == FinishReason.LENGTH:
        grammar.steering._replace(is_cut_off=True).post(request)
    if (reason := grammar.finish_reason(reason)) != FinishReason.STOP:
        request.stop_reason = None
    return reason
