"""`LLM`: offline generation in the shape of vLLM's API."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, TypeVar

import torch

from guiderail.compile.machine import Machine
from guiderail.compile.params import GuidedDecodingParams
from guiderail.engine.backends import Engine
from guiderail.engine.backends.embedded import EmbeddedEngine
from guiderail.engine.backends.vllm import VllmEngine
from guiderail.engine.choosing import Choice, OptionTree
from guiderail.engine.outputs import BeamSearchOutput, RequestOutput
from guiderail.engine.params import BeamSearchParams, LoRARequest, SamplingParams, Unchosen, check_integer
from guiderail.engine.progress import Progress, progress_bar
from guiderail.engine.prompts import list_prompts, list_prompts_or_chats, render_chats, shaped_like
from guiderail.engine.request import Request
from guiderail.engine.streaming import Stream
from guiderail.engine.tools import describe_tools
from guiderail.errors import ConstraintError, GuiderailError

_ENGINES = {"transformers": EmbeddedEngine, "vllm": VllmEngine}
# vLLM keeps defaults of its own.
_MAX_NUM_SEQS, _MAX_NUM_BATCHED_TOKENS, _MAX_DRAFT_TOKENS = Unchosen(64), Unchosen(4096), Unchosen(8)
# TensorRT-LLM's options: those that go by another name here, and those that only choose among its parts.
_TRTLLM_NAMES = {
    "max_batch_size": "max_num_seqs",
    "max_num_tokens": "max_num_batched_tokens",
    "max_seq_len": "max_model_len",
}
_TRTLLM_SWITCHES = ("backend", "disable_overlap_scheduler", "guided_decoding_backend")
_Adapters = LoRARequest | Sequence[LoRARequest | None] | None
_Result = TypeVar("_Result")


class LLM:
    """A model from the Hugging Face hub or a folder, on a GPU if there is one; or a loaded one, where it is.

    At most `max_num_seqs` outputs are written at once, and prompts are read together up to
    `max_num_batched_tokens`. `seed` fixes the outputs of requests that have no seed of their own.
    Under a constraint, a model call also checks up to `max_draft_tokens` likely next tokens of each output,
    which saves calls and changes no output. Calls from several threads take turns. Further options go to
    transformers' `from_pretrained`, or with `engine="vllm"` to vLLM.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | torch.nn.Module,
        *,
        engine: str = "transformers",
        dtype: str | torch.dtype = "auto",
        device: str | torch.device | None = None,
        seed: int | None = None,
        trust_remote_code: bool = False,
        tokenizer: Any = None,
        revision: str | None = None,
        download_dir: str | None = None,
        max_model_len: int | None = None,
        max_num_seqs: int = _MAX_NUM_SEQS,
        max_num_batched_tokens: int = _MAX_NUM_BATCHED_TOKENS,
        max_draft_tokens: int = _MAX_DRAFT_TOKENS,
        **host_options: Any,
    ) -> None:
        if engine not in _ENGINES:
            raise ValueError(f"engine must be 'transformers' or 'vllm', not {engine!r}")
        check_integer("max_draft_tokens", max_draft_tokens, minimum=0)
        options = {
            "dtype": dtype,
            "device": device,
            "seed": seed,
            "trust_remote_code": trust_remote_code,
            "tokenizer": None if tokenizer == "" else _plain(tokenizer),
            "revision": revision,
            "download_dir": download_dir,
            "max_model_len": max_model_len,
            "max_num_seqs": max_num_seqs,
            "max_num_batched_tokens": max_num_batched_tokens,
            "max_draft_tokens": max_draft_tokens,
        }
        for name, value in host_options.items():
            if name in _TRTLLM_NAMES and not isinstance(options[_TRTLLM_NAMES[name]], Unchosen | None):
                raise TypeError(f"give {_TRTLLM_NAMES[name]} or its alias {name}, not both")
            if name not in _TRTLLM_SWITCHES:
                options[_TRTLLM_NAMES.get(name, name)] = value
        self._running: Engine | None = _ENGINES[engine](_plain(model), **options)
        self.tokenizer: Any = self._engine.frontend.tokenizer
        self._lock = threading.RLock()

    def __enter__(self) -> LLM:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def shutdown(self) -> None:
        """Let go of the model. Its memory is freed once no stream needs it."""
        with self._lock:
            self._running = None

    @property
    def _engine(self) -> Engine:
        if self._running is None:
            raise GuiderailError("this LLM has been shut down")
        return self._running

    def get_tokenizer(self) -> Any:
        return self.tokenizer

    def generate(
        self,
        prompts: Any = None,
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        *,
        use_tqdm: Progress = True,
        lora_request: _Adapters = None,
        priority: Sequence[int] | None = None,
        prompt_token_ids: Any = None,
    ) -> list[RequestOutput]:
        """Continue one prompt or many, and return their results in the same order.

        A prompt is text, token ids, or a dict with `prompt`, `prompt_token_ids` or `prompt_embeds`.
        `sampling_params`, `lora_request` and `priority` are one for all or one per prompt; a lower
        priority starts first. Every request is checked and compiled before any runs.

        A lone prompt gives a list of one, which also answers for its item: `generate("Hi").outputs`.
        """
        prompts = list_prompts(prompts, prompt_token_ids)
        priorities = _per_prompt("priority", 0 if priority is None else priority, len(prompts))
        for value in priorities:
            check_integer("priority", value)
        with self._lock:
            requests = self._prepare(prompts, sampling_params, lora_request)
            return shaped_like(prompts, self._engine.generate(requests, priorities, use_tqdm))

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]] | Sequence[Sequence[Mapping[str, Any]]],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        *,
        use_tqdm: Progress = True,
        lora_request: _Adapters = None,
        priority: Sequence[int] | None = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Iterable[Any] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """`generate` for one conversation or many, written out by the model's chat template.

        `tools`, in any form that `call_tools` takes, are described in the prompt. They constrain nothing.
        """
        template_options = {
            "chat_template": chat_template,
            "add_generation_prompt": add_generation_prompt and not continue_final_message,
            "continue_final_message": continue_final_message,
            "tools": describe_tools(tools),
            **(chat_template_kwargs or {}),
        }
        prompts = render_chats(messages, self.tokenizer, **template_options)
        return self.generate(
            prompts, sampling_params, use_tqdm=use_tqdm, lora_request=lora_request, priority=priority
        )

    def stream(
        self,
        prompt: Any,
        sampling_params: SamplingParams | None = None,
        *,
        lora_request: LoRARequest | None = None,
        tools: Iterable[Any] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> Stream:
        """The text that `generate` would give for one prompt or conversation, in pieces as it is written.

        The request is checked and compiled at once. A piece is whole characters, and is never taken back.
        """
        params = _checked_copy(sampling_params)
        if params.n != 1:
            raise ValueError(f"stream writes one output, so n must be 1, not {params.n}")
        with self._lock:
            prompts = self._list_prompts_or_chats(prompt, chat_template_kwargs, tools)
            if len(prompts) != 1:
                raise ValueError(f"stream takes one prompt, not {len(prompts)}")
            (request,) = self._prepare(prompts, params, lora_request)
            return Stream(self._engine.stream(request), self._lock)

    def beam_search(
        self,
        prompts: Any,
        params: BeamSearchParams,
        *,
        use_tqdm: Progress = False,
        lora_request: _Adapters = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[BeamSearchOutput]:
        """The likeliest continuations of each prompt or conversation that the constraint allows."""
        if not isinstance(params, BeamSearchParams):
            raise TypeError(f"beam_search takes a guiderail.BeamSearchParams, not {type(params).__name__}")
        params = dataclasses.replace(params)
        shared = SamplingParams(
            max_tokens=params.max_tokens,
            ignore_eos=params.ignore_eos,
            guided_decoding=params.guided_decoding,
            logits_processors=params.logits_processors,
        )
        with self._lock:
            prompts = self._list_prompts_or_chats(prompts, chat_template_kwargs)
            requests = self._prepare(prompts, shared, lora_request)
            return _collect(prompts, self._engine.beam_search(requests, params), use_tqdm)

    def choose(
        self,
        prompts: Any,
        options: Iterable[str],
        *,
        use_tqdm: Progress = True,
        lora_request: _Adapters = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[Choice]:
        """For each prompt or conversation, the option that the model would likeliest write next.

        An option's weight is the probability of all its tokens, summed over a leading space or none and a
        capital first letter or none, less that of longer options which start with those tokens.
        """
        with self._lock:
            prompts = self._list_prompts_or_chats(prompts, chat_template_kwargs)
            encode = self._engine.frontend.vocabulary.encode
            assert encode is not None  # the vocabulary was read from a tokenizer
            spellings = OptionTree(options, encode)
            requests = self._prepare(prompts, SamplingParams(max_tokens=spellings.depth), lora_request)
            for index, request in enumerate(requests):
                if request.max_tokens < spellings.depth:
                    raise ValueError(
                        f"prompt {index} leaves {request.max_tokens} tokens of a context of "
                        f"{self._engine.frontend.context}, and the longest option takes {spellings.depth}"
                    )
            return _collect(
                prompts, map(spellings.choose, self._engine.score(requests, spellings.tree)), use_tqdm
            )

    def _list_prompts_or_chats(
        self, given: Any, template_options: Mapping[str, Any] | None, tools: Iterable[Any] | None = None
    ) -> list[Any]:
        described = {} if tools is None else {"tools": describe_tools(tools)}
        return list_prompts_or_chats(given, self.tokenizer, {**described, **(template_options or {})})

    def _prepare(self, prompts: list[Any], sampling_params: Any, lora_request: _Adapters) -> list[Request]:
        all_params = _per_prompt("sampling_params", sampling_params, len(prompts))
        loras = _per_prompt("lora_request", lora_request, len(prompts))
        requests = []
        for index, (prompt, params, lora) in enumerate(zip(prompts, all_params, loras, strict=True)):
            try:
                requests.append(self._engine.frontend.prepare(prompt, _checked_copy(params), lora))
                self._engine.admit(requests[-1])
            except (TypeError, ValueError) as error:
                if len(prompts) > 1 and type(error) in (TypeError, ValueError, ConstraintError):
                    error.args = (f"prompt {index}: {error}",)
                raise
        return requests


def _plain(source: Any) -> Any:
    return os.fspath(source) if isinstance(source, os.PathLike) else source


def _collect(prompts: list[Any], results: Iterator[_Result], use_tqdm: Progress) -> list[_Result]:
    """Run the model for each prompt's result."""
    collected = []
    with closing(progress_bar(use_tqdm, len(prompts))) as progress, torch.inference_mode():
        for result in results:
            collected.append(result)
            progress.update(1)
    return shaped_like(prompts, collected)


def _checked_copy(params: Any) -> SamplingParams:
    if params is None:
        return SamplingParams()
    if not isinstance(params, SamplingParams):
        is_constraint = isinstance(params, GuidedDecodingParams | Machine)
        raise TypeError(
            f"sampling_params must be a guiderail.SamplingParams, not {type(params).__name__}"
            + ("; write SamplingParams(guided_decoding=constraint)" if is_constraint else "")
        )
    return dataclasses.replace(params)


def _per_prompt(name: str, given: Any, count: int) -> list[Any]:
    if not isinstance(given, Iterable) or isinstance(given, str | Mapping):
        return [given] * count
    values = list(given)
    if len(values) != count:
        raise ValueError(f"there are {count} prompts, but {name} has {len(values)} entries")
    return values
