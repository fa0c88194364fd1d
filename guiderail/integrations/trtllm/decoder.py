"""guiderail in the place of XGrammar, within TensorRT-LLM's guided decoder."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import torch

from guiderail.compile.compiled import Compiled
from guiderail.compile.compiler import Compiler
from guiderail.compile.machine import compiled_of
from guiderail.compile.params import GuidedDecodingParams
from guiderail.errors import GuiderailError, VocabularyError
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.integrations.trtllm.admission import check_requests, may_evict, searches_beams, speculates
from guiderail.runtime.slots import Slot, SlotTable

_DECODER = "tensorrt_llm._torch.pyexecutor.guided_decoder"
_GUIDE_KINDS = {
    "JSON": "json_object",
    "JSON_SCHEMA": "json",
    "REGEX": "regex",
    "EBNF_GRAMMAR": "grammar",
    "STRUCTURAL_TAG": "structural_tag",
}
_factories: list[weakref.ref[GrammarMatcherFactory]] = []  # the newest, which a new executor has made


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
        _factories[:] = [weakref.ref(self)]

    def create(
        self, guided_decoding_params: Any, stop_token_ids: Iterable[int] | None = None
    ) -> GrammarMatcher:
        compiled = self._compile_guide(guided_decoding_params, stop_token_ids or ())
        return GrammarMatcher(self._slots.add(compiled.automaton_to_start()))

    def _compile_guide(self, params: Any, stop_token_ids: Iterable[int]) -> Compiled:
        name = params.guide_type.name
        if name not in _GUIDE_KINDS:
            raise GuiderailError(f"the guide type {name} is not supported")
        guide: Any = {_GUIDE_KINDS[name]: True if name == "JSON" else params.guide}
        return compiled_of(self._compiler.compile(GuidedDecodingParams(**guide), (), stop_token_ids))


def install_guided_decoder() -> None:
    """Put guiderail behind `guided_decoding_backend="xgrammar"`. Every worker process must call it."""
    decoder: Any = import_module(_DECODER)
    if not hasattr(decoder, "XGrammarMatcherFactory"):
        version = getattr(import_module("tensorrt_llm"), "__version__", "of unknown version")
        raise GuiderailError(f"TensorRT-LLM {version} has no XGrammarMatcherFactory in {decoder.__name__}")
    if hasattr(decoder, "CapturableGuidedDecoder"):  # releases before this class had no such check either
        check_requests(_admit)
    decoder.XGrammarMatcherFactory = GrammarMatcherFactory


def _admit(executor: Any, request: Any) -> None:
    """Compile the guide now, so that `create` finds it in the cache and has nothing left to refuse."""
    has_copy = hasattr(request, "py_guided_decoding_params")
    params = request.py_guided_decoding_params if has_copy else request.guided_decoding_params
    if params is None or executor.llm_args.guided_decoding_backend == "llguidance":
        return
    if (reason := _why_unfit(executor, request)) is not None:
        raise GuiderailError(f"guiderail cannot guide this request: {reason}")
    # Only the last stage of a pipeline has a factory, and all stages must admit the same requests.
    if executor.dist.pp_size > 1 or (factory := _factory_of(executor)) is None:
        return
    # Some revisions pass `create` the tokens that end this request.
    stop_token_ids = getattr(import_module(_DECODER), "_grammar_stop_token_ids", lambda _: None)(request)
    try:
        factory._compile_guide(params, stop_token_ids or ())
    except GuiderailError as error:
        raise GuiderailError(f"guiderail: {error}") from error


def _factory_of(executor: Any) -> GrammarMatcherFactory | None:
    """Under one-model speculation the decoder is inside the model, and the executor has none."""
    if executor.guided_decoder is None:
        return _factories[0]() if _factories else None
    factory = executor.guided_decoder.grammar_matcher_factory
    return factory if isinstance(factory, GrammarMatcherFactory) else None


def _why_unfit(executor: Any, request: Any) -> str | None:
    if executor.llm_args.guided_decoding_backend is None:
        return "the LLM was created without guided_decoding_backend, so TensorRT-LLM would ignore the guide"
    if searches_beams(request):
        return "TensorRT-LLM's guided decoder has one mask for a request, and none for each beam"
    if may_evict(executor):
        return "TensorRT-LLM starts a guide anew after an eviction; use the GUARANTEED_NO_EVICT policy"
    if executor.dist.pp_size > 1 and speculates(executor):
        return "with speculation in a pipeline, TensorRT-LLM would go on unguided after an error"
    return None
