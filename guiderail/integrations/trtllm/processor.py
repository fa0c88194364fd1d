"""The logits processor.

TensorRT-LLM pickles a processor to its workers with each request. Its PyTorch executor shows each request
to `_admit` first, and the request's state then lives as long as the request. Its TensorRT backend does not,
and never says that a request has ended. There a request's first call gives its prompt's length, and the
requests that have waited longest are dropped.
"""

from __future__ import annotations

import math
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal
from weakref import WeakValueDictionary

import torch

from guiderail.compile.machine import Machine, compiled_of
from guiderail.compile.params import GuidedDecodingParams
from guiderail.compile.processors import Processor
from guiderail.errors import GuiderailError
from guiderail.integrations.trtllm.admission import check_requests, may_evict, searches_beams, speculates
from guiderail.integrations.trtllm.beams import Beams, Rows, SharedRuntime, shared_runtime
from guiderail.integrations.trtllm.vocabularies import compiler_for, narrowed_compiler, source_of_tokenizer
from guiderail.runtime.backends import warm_up

_MOST_REQUESTS = 4096  # with slots; a request that comes back after this many others is replayed
_MOST_PROMPT_LENGTHS = 65536  # a request that comes back after this many others is refused
_STALE = (
    "TensorRT-LLM's overlap scheduler shows logits processors their tokens one step late; "
    "create the LLM with disable_overlap_scheduler=True"
)
_MIXED_BEAMS = (
    "this TensorRT-LLM does not show a logits processor each beam's own tokens, so it cannot search beams "
    "under one; that takes a release with its pull request 20915"
)


@dataclass
class _Admission:
    """What the executor knew of a request, which keeps this."""

    prompt_length: int
    refusal: str | None
    beams: dict[LogitsProcessor, Beams] = field(default_factory=dict)


class _Admissions(threading.local):
    """By request id. An executor admits requests and calls their processors in one thread of its own."""

    def __init__(self) -> None:
        self.by_id: WeakValueDictionary[int, _Admission] = WeakValueDictionary()


_admissions = _Admissions()


class LogitsProcessor:
    """Pass it as `SamplingParams(logits_processor=processor)`. One object serves any number of requests.

    `tokenizer` is the model's, or the model's name. With `max_tokens`, which counts the EOS token, the
    output is complete within that many tokens. With `finish_within_max_tokens="careful"`, the limit only ends
    free text and lists and leaves out optional keys, so TensorRT-LLM may cut the output off.
    """

    def __init__(
        self,
        tokenizer: Any,
        guided_decoding: GuidedDecodingParams | Machine | None = None,
        processors: Processor | Iterable[Processor] = (),
        max_tokens: int | None = None,
        *,
        finish_within_max_tokens: bool | Literal["careful"] = True,
    ) -> None:
        if finish_within_max_tokens not in (True, False, "careful"):
            raise ValueError(
                f"finish_within_max_tokens must be True, False or 'careful', not {finish_within_max_tokens!r}"
            )
        max_tokens = max_tokens if finish_within_max_tokens else None
        is_careful = finish_within_max_tokens == "careful"
        processors = (processors,) if isinstance(processors, Processor) else tuple(processors)
        source = source_of_tokenizer(tokenizer)
        # A bad constraint or budget is refused here rather than in a worker.
        compiled = compiled_of(compiler_for(source).compile(guided_decoding, processors))
        compiled.finishing(is_careful).check_budget(max_tokens)
        self.__setstate__((source, compiled.spec, max_tokens, is_careful))
        warm_up(compiled.vocabulary)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        source, spec, self._max_tokens, *later = self._arguments = arguments
        self._is_careful = any(later)  # a pickle of 0.1.0 does not say
        self._machine = compiler_for(source).compile(*spec)
        # Of requests that no executor has admitted, both in the order of their latest call.
        self._requests: OrderedDict[int, Beams] = OrderedDict()
        self._prompt_lengths: OrderedDict[int, int] = OrderedDict()
        self._highest_forgotten = -1
        if "tensorrt_llm" in sys.modules:  # a worker unpickles a request before its executor takes it in
            check_requests(_admit)

    def __call__(
        self,
        req_id: int,
        logits: torch.Tensor,
        token_ids: Sequence[Sequence[int]],
        stream_ptr: int | None,
        client_id: int | None,
    ) -> None:
        """Shape `logits` in place: a row for each beam's list in `token_ids`."""
        rows = logits.view(len(token_ids), logits.shape[-1])
        admission = _admissions.by_id.get(req_id) if stream_ptr is None else None
        if admission is not None and admission.refusal is not None:  # it was hidden within another callable
            raise GuiderailError(admission.refusal)
        if stream_ptr is not None and len(rows) > 1:  # the TensorRT backend
            raise GuiderailError(_MIXED_BEAMS)
        if rows.shape[1] < self._machine.vocabulary.size:
            compiler = narrowed_compiler(self._machine.vocabulary, rows.shape[1])
            self._machine = compiler.compile(*compiled_of(self._machine).spec)
        vocabulary = self._machine.vocabulary
        stream = (
            nullcontext() if stream_ptr is None else torch.cuda.stream(torch.cuda.ExternalStream(stream_ptr))
        )
        with stream, (shared := shared_runtime(vocabulary, logits.device)).turn() as runtime:
            if admission is None:
                beams = self._unadmitted_beams(shared, req_id, token_ids)
            elif self in admission.beams:
                beams = admission.beams[self]
            else:
                beams = admission.beams[self] = self._start(shared, token_ids, admission.prompt_length)
            slots = beams.follow(token_ids, has_dead_beams=admission is not None)
            if rows.shape[1] > vocabulary.size:
                rows[:, vocabulary.size :] = -math.inf
            runtime.apply(rows[:, : vocabulary.size], slots)

    def _start(self, shared: SharedRuntime, rows: Rows, prompt_length: int) -> Beams:
        machine, prompt = self._machine, rows[0][:prompt_length]
        slot = shared.runtime.add(machine, prompt, self._max_tokens, careful=self._is_careful)
        return Beams(shared, machine, slot, prompt_length)

    def _unadmitted_beams(self, shared: SharedRuntime, req_id: int, rows: Rows) -> Beams:
        length, beams = max(map(len, rows)), self._requests.get(req_id)
        prompt_length = self._prompt_length(req_id, length)
        if beams is not None and length == beams.length:
            raise GuiderailError(_STALE)
        if beams is None or length < beams.length:
            beams = self._requests[req_id] = self._start(shared, rows, prompt_length)
        self._requests.move_to_end(req_id)
        if len(self._requests) > _MOST_REQUESTS:
            self._requests.popitem(last=False)
        return beams

    def _prompt_length(self, req_id: int, length: int) -> int:
        if req_id not in self._prompt_lengths:
            if req_id <= self._highest_forgotten:
                raise GuiderailError(f"request {req_id} waited so long that its prompt has been forgotten")
            self._prompt_lengths[req_id] = length
            if len(self._prompt_lengths) > _MOST_PROMPT_LENGTHS:
                forgotten, _ = self._prompt_lengths.popitem(last=False)
                self._highest_forgotten = max(self._highest_forgotten, forgotten)
        self._prompt_lengths.move_to_end(req_id)
        return self._prompt_lengths[req_id]


def _admit(executor: Any, request: Any) -> None:
    if not (processors := request.py_logits_post_processors):
        return
    refusal = _why_unfit(executor, request)
    if refusal is not None and any(isinstance(processor, LogitsProcessor) for processor in processors):
        raise GuiderailError(f"guiderail: {refusal}")
    admission = request.guiderail_admission = _Admission(request.py_orig_prompt_len, refusal)
    _admissions.by_id[request.py_request_id] = admission


def _why_unfit(executor: Any, request: Any) -> str | None:
    if not executor.disable_overlap_scheduler:
        return _STALE
    if speculates(executor):
        return "TensorRT-LLM shows a logits processor no drafts; under speculation use the guided decoder"
    if may_evict(executor):
        return "TensorRT-LLM skips logits processors after an eviction; use the GUARANTEED_NO_EVICT policy"
    runner = getattr(executor.model_engine, "_runner", None)
    if searches_beams(request) and getattr(runner, "start_beam_histories_callable", None) is None:
        return _MIXED_BEAMS
    return None
