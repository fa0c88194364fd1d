"""Constraints and processors for TensorRT-LLM, which this module does not import.

TensorRT-LLM pickles a processor to its workers, shows it each beam's prompt and output as one list, and
never says that a request has ended. So a request's first call gives its prompt's length, a beam's state is
found from its tokens, and the requests that have waited longest are dropped.
"""

from __future__ import annotations

import inspect
import math
import os
import pickle
import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import lru_cache, reduce
from importlib import import_module
from typing import Any, Literal

import torch

from guiderail.compile.compiler import Compiler
from guiderail.compile.machine import DEAD, Machine, compiled_of
from guiderail.compile.params import GuidedDecodingParams
from guiderail.compile.processors import Processor
from guiderail.errors import GuiderailError, VocabularyError
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime import Runtime
from guiderail.runtime.backends import warm_up
from guiderail.runtime.slots import Slot, SlotTable

__all__ = ["GrammarMatcher", "GrammarMatcherFactory", "LogitsProcessor", "install_guided_decoder"]

_MOST_REQUESTS = 4096  # with slots; a request that comes back after this many others is replayed
_MOST_PROMPT_LENGTHS = 65536  # a request that comes back after this many others is refused
_STALE = (
    "TensorRT-LLM's overlap scheduler shows logits processors their tokens one step late; "
    "create the LLM with disable_overlap_scheduler=True"
)
_GUIDE_KINDS = {
    "JSON": "json_object",
    "JSON_SCHEMA": "json",
    "REGEX": "regex",
    "EBNF_GRAMMAR": "grammar",
    "STRUCTURAL_TAG": "structural_tag",
}

_Beams = dict[tuple[int, ...], int]  # the slot of each output at a request's latest call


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
        source = _source_of(tokenizer)
        # A bad constraint or budget is refused here rather than in a worker.
        compiled = compiled_of(_compiler_for(source).compile(guided_decoding, processors))
        compiled.finishing(is_careful).check_budget(max_tokens)
        self.__setstate__((source, compiled.spec, max_tokens, is_careful))
        warm_up(compiled.vocabulary)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        source, spec, self._max_tokens, *later = self._arguments = arguments
        self._is_careful = any(later)  # a pickle of 0.1.0 does not say
        self._machine = _compiler_for(source).compile(*spec)
        self._runtime: Runtime | None = None  # made where the logits are
        self._requests: OrderedDict[int, _Beams] = OrderedDict()  # both in the order of their latest call
        self._prompt_lengths: OrderedDict[int, int] = OrderedDict()
        self._highest_forgotten = -1
        self._lock = threading.Lock()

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
        size = self._machine.vocabulary.size
        stream = (
            nullcontext() if stream_ptr is None else torch.cuda.stream(torch.cuda.ExternalStream(stream_ptr))
        )
        with self._lock, stream:
            runtime = self._runtime = self._runtime or Runtime(
                self._machine.vocabulary, logits.device, resident="background"
            )
            slots = self._slots_for(runtime, req_id, token_ids)
            if rows.shape[1] > size:
                rows[:, size:] = -math.inf
            runtime.apply(rows[:, :size], slots)

    def _slots_for(self, runtime: Runtime, req_id: int, token_ids: Sequence[Sequence[int]]) -> list[int]:
        start = self._prompt_length(req_id, len(token_ids[0]))
        outputs = [tuple(tokens[start:]) for tokens in token_ids]
        known = self._requests.get(req_id, {})
        # The same tokens twice are a chunk of a long prompt, or stale; only the executor knows which.
        if outputs[0] in known and _overlaps() is not False:
            raise GuiderailError(_STALE)
        beams: _Beams = {}
        for output in dict.fromkeys(outputs):
            if output and output[:-1] in known:  # with one beam, nothing else can need the parent's slot
                parent = output[:-1]
                beams[output] = known.pop(parent) if len(outputs) == 1 else runtime.fork(known[parent])
                runtime.advance([beams[output]], output[-1:])
            else:
                beams[output] = self._replay(runtime, token_ids[0][:start], output)
        _remove(runtime, self._requests.pop(req_id, {}))
        self._requests[req_id] = beams
        if len(self._requests) > _MOST_REQUESTS:
            _remove(runtime, self._requests.popitem(last=False)[1])
        return [beams[output] for output in outputs]

    def _prompt_length(self, req_id: int, length: int) -> int:
        if req_id not in self._prompt_lengths:
            if _overlaps():
                raise GuiderailError(_STALE)
            if req_id <= self._highest_forgotten:
                raise GuiderailError(f"request {req_id} waited so long that its prompt has been forgotten")
            self._prompt_lengths[req_id] = length
            if len(self._prompt_lengths) > _MOST_PROMPT_LENGTHS:
                forgotten, _ = self._prompt_lengths.popitem(last=False)
                self._highest_forgotten = max(self._highest_forgotten, forgotten)
        self._prompt_lengths.move_to_end(req_id)
        return self._prompt_lengths[req_id]

    def _replay(self, runtime: Runtime, prompt: Sequence[int], output: Sequence[int]) -> int:
        if reduce(self._machine.advance, output, self._machine.start) is DEAD:
            raise GuiderailError(
                "TensorRT-LLM sampled a token without calling the logits processor, and the constraint does "
                "not allow it; that happens with speculative decoding, and when a request is evicted"
            )
        slot = runtime.add(self._machine, prompt, self._max_tokens, careful=self._is_careful)
        runtime.advance([slot] * len(output), output)
        return slot


class GrammarMatcher:
    """One request's state in TensorRT-LLM's guided decoder."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    def accept_token(self, token_id: int) -> bool:
        return self._slot.accept((token_id,)) == 1

    def rollback(self, num_tokens: int) -> None:
        self._slot.rollback(num_tokens)

    def fill_next_token_bitmask(self, next_token_bitmask: torch.Tensor, index: int) -> None:
        self._slot.fill_bitmask(next_token_bitmask.numpy()[index])

    def is_terminated(self) -> bool:
        return self._slot.has_ended()


class GrammarMatcherFactory:
    """Takes the arguments of TensorRT-LLM's `XGrammarMatcherFactory`, and stands in for it."""

    def __init__(
        self, guided_decoding_config: Any, vocab_size_padded: int, max_num_draft_tokens: int = 0
    ) -> None:
        from tokenizers import Tokenizer

        if guided_decoding_config.tokenizer_str is None:
            raise VocabularyError("TensorRT-LLM passed no tokenizer_str: the model needs a tokenizer.json")
        tokenizer = Tokenizer.from_str(guided_decoding_config.tokenizer_str)
        ends = guided_decoding_config.stop_token_ids
        self._compiler = Compiler(Vocabulary.from_tokenizer(tokenizer, vocab_size_padded, ends))
        self._slots = SlotTable()

    def create(
        self, guided_decoding_params: Any, stop_token_ids: Iterable[int] | None = None
    ) -> GrammarMatcher:
        name = guided_decoding_params.guide_type.name
        if name not in _GUIDE_KINDS:
            raise GuiderailError(f"the guide type {name} is not supported")
        guide: Any = {_GUIDE_KINDS[name]: True if name == "JSON" else guided_decoding_params.guide}
        machine = self._compiler.compile(GuidedDecodingParams(**guide), (), stop_token_ids or ())
        return GrammarMatcher(self._slots.add(compiled_of(machine).automaton_to_start()))


def install_guided_decoder() -> None:
    """Put guiderail behind `guided_decoding_backend="xgrammar"`. Every worker process must call it."""
    decoder: Any = import_module("tensorrt_llm._torch.pyexecutor.guided_decoder")
    if not hasattr(decoder, "XGrammarMatcherFactory"):
        version = getattr(import_module("tensorrt_llm"), "__version__", "of unknown version")
        raise GuiderailError(f"TensorRT-LLM {version} has no XGrammarMatcherFactory in {decoder.__name__}")
    decoder.XGrammarMatcherFactory = GrammarMatcherFactory


def _remove(runtime: Runtime, beams: _Beams) -> None:
    for slot in beams.values():
        runtime.remove(slot)


def _overlaps() -> bool | None:
    """Whether the executor that is calling overlaps its steps; None if there is none on the stack."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name.startswith("_executor_loop"):
            return frame.f_code.co_name.endswith("overlap") or not getattr(
                frame.f_locals.get("self"), "disable_overlap_scheduler", False
            )
        frame = frame.f_back
    return None


def _source_of(tokenizer: Any) -> str | bytes:
    """What a worker needs to get the vocabulary: a name if that gives the same tokens, else the tokens."""
    if isinstance(tokenizer, str | os.PathLike):
        name = os.fspath(tokenizer)
        return os.path.abspath(name) if os.path.isdir(name) else name
    if type(tokenizer).__module__.startswith("tensorrt_llm"):
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    return _read_source(tokenizer, len(tokenizer))


@lru_cache(maxsize=4)
def _read_source(tokenizer: Any, num_tokens: int) -> str | bytes:
    """`num_tokens` notices added tokens."""
    own = Vocabulary.from_tokenizer(tokenizer)
    if name := getattr(tokenizer, "name_or_path", None):
        with suppress(VocabularyError):
            named = _compiler_for(_source_of(name)).vocabulary
            is_same = named.tokens[: own.size] == own.tokens and not any(named.tokens[own.size :])
            if is_same and set(own.eos_token_ids) <= set(named.eos_token_ids):
                return _source_of(name)
    return zlib.compress(pickle.dumps(Vocabulary(own.tokens, own.eos_token_ids, own.special_tokens)))


@lru_cache(maxsize=4)
def _compiler_for(source: str | bytes) -> Compiler:
    """Each request brings its own copy of a processor to a worker; they share this."""
    if isinstance(source, str):
        return Compiler(Vocabulary.from_pretrained(source))
    return Compiler(pickle.loads(zlib.decompress(source)))
