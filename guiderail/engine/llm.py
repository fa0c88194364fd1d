"""`LLM`: offline generation in the shape of vLLM's API, on a transformers model in this process."""

from __future__ import annotations

import dataclasses
import os
import random
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import torch
from tqdm.auto import tqdm
from transformers import AutoTokenizer

from guiderail.engine.beams import search
from guiderail.engine.completion import Completion, request_output
from guiderail.engine.decoding import decode
from guiderail.engine.model import Model
from guiderail.engine.outputs import BeamSearchOutput, RequestOutput
from guiderail.engine.params import BeamSearchParams, LoRARequest, SamplingParams, check_integer
from guiderail.engine.prompts import list_prompts, render_chats
from guiderail.engine.request import Engine, Request
from guiderail.errors import ConstraintError

# vLLM's options that tune it or switch on what is always on here. None of them changes an output.
_WITHOUT_EFFECT = frozenset(
    {
        "block_size",
        "disable_log_stats",
        "enable_chunked_prefill",
        "enable_lora",
        "enable_prefix_caching",
        "enable_prompt_embeds",
        "enforce_eager",
        "gpu_memory_utilization",
        "max_cpu_loras",
        "max_logprobs",
        "max_lora_rank",
        "max_loras",
        "swap_space",
    }
)
_PARALLEL_SIZES = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")

_Progress = bool | Callable[..., Any]
_Adapters = LoRARequest | Sequence[LoRARequest | None] | None


class LLM:
    """A model from the Hugging Face hub or a folder, on a GPU if there is one.

    At most `max_num_seqs` outputs are written at once, and prompts are read together up to
    `max_num_batched_tokens`. `seed` fixes the outputs of requests that have no seed of their own.
    Calls from several threads take turns. With `engine="vllm"`, the options are vLLM's.
    """

    def __new__(cls, *arguments: Any, engine: str = "transformers", **options: Any) -> LLM:
        if engine == "vllm" and cls is LLM:
            from guiderail.engine.hosted import VllmLLM

            return super().__new__(VllmLLM)
        return super().__new__(cls)

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        engine: str = "transformers",
        dtype: str | torch.dtype = "auto",
        device: str | torch.device | None = None,
        seed: int | None = None,
        trust_remote_code: bool = False,
        tokenizer: str | os.PathLike[str] | None = None,
        revision: str | None = None,
        download_dir: str | None = None,
        max_model_len: int | None = None,
        max_num_seqs: int = 64,
        max_num_batched_tokens: int = 4096,
        **host_options: Any,
    ) -> None:
        _check_host(engine, host_options)
        check_integer("max_num_seqs", max_num_seqs, minimum=1)
        check_integer("max_num_batched_tokens", max_num_batched_tokens, minimum=1)
        if max_model_len is not None:
            check_integer("max_model_len", max_model_len, minimum=2)
        hub = {"trust_remote_code": trust_remote_code, "cache_dir": download_dir}
        loaded = Model(os.fspath(model), dtype=dtype, device=device, revision=revision, **hub)
        if max_model_len and loaded.context and max_model_len > loaded.context:
            raise ValueError(f"max_model_len is {max_model_len}, but the model's context is {loaded.context}")
        self.tokenizer: Any = AutoTokenizer.from_pretrained(
            os.fspath(tokenizer or model), revision=None if tokenizer else revision, **hub
        )
        context = max_model_len or loaded.default_context
        self._engine = Engine(loaded, self.tokenizer, context, max_num_seqs, max_num_batched_tokens)
        self._seeds = random.Random(seed)
        self._lock = threading.RLock()

    def get_tokenizer(self) -> Any:
        return self.tokenizer

    def generate(
        self,
        prompts: Any = None,
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        *,
        use_tqdm: _Progress = True,
        lora_request: _Adapters = None,
        priority: Sequence[int] | None = None,
        prompt_token_ids: Any = None,
    ) -> list[RequestOutput]:
        """Continue one prompt or many, and return their results in the same order.

        A prompt is text, or a dict with `prompt`, `prompt_token_ids` or `prompt_embeds`.
        `sampling_params`, `lora_request` and `priority` are one for all or one per prompt; a lower
        priority starts first. Every request is checked and compiled before any runs.
        """
        prompts = list_prompts(prompts, prompt_token_ids)
        priorities = _per_prompt("priority", 0 if priority is None else priority, len(prompts))
        for value in priorities:
            check_integer("priority", value)
        with self._lock:
            groups = [
                self._completions(request)
                for request in self._prepare(prompts, sampling_params, lora_request)
            ]
            order = sorted(range(len(groups)), key=priorities.__getitem__)
            queue = [completion for index in order for completion in groups[index]]
            unfinished = {group[0].request: len(group) for group in groups}
            progress = _progress_bar(use_tqdm, len(groups))

            def on_done(completion: Completion) -> None:
                unfinished[completion.request] -= 1
                if not unfinished[completion.request]:
                    progress.update(1)

            with closing(progress), torch.inference_mode():
                decode(self._engine, queue, on_done)
        return [request_output(group) for group in groups]

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]] | Sequence[Sequence[Mapping[str, Any]]],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        *,
        use_tqdm: _Progress = True,
        lora_request: _Adapters = None,
        priority: Sequence[int] | None = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """`generate` for one conversation or many, written out by the model's chat template."""
        template_options = {
            "chat_template": chat_template,
            "add_generation_prompt": add_generation_prompt and not continue_final_message,
            "continue_final_message": continue_final_message,
            "tools": tools,
            **(chat_template_kwargs or {}),
        }
        prompts = render_chats(messages, self.tokenizer, **template_options)
        return self.generate(
            prompts, sampling_params, use_tqdm=use_tqdm, lora_request=lora_request, priority=priority
        )

    def beam_search(
        self,
        prompts: Any,
        params: BeamSearchParams,
        *,
        use_tqdm: _Progress = False,
        lora_request: _Adapters = None,
    ) -> list[BeamSearchOutput]:
        """The likeliest continuations of each prompt, among those that the constraint allows."""
        if not isinstance(params, BeamSearchParams):
            raise TypeError(f"beam_search takes a guiderail.BeamSearchParams, not {type(params).__name__}")
        params = dataclasses.replace(params)
        shared = SamplingParams(
            max_tokens=params.max_tokens,
            ignore_eos=params.ignore_eos,
            guided_decoding=params.guided_decoding,
            logits_processors=params.logits_processors,
        )
        outputs = []
        with self._lock:
            requests = self._prepare(list_prompts(prompts), shared, lora_request)
            with closing(_progress_bar(use_tqdm, len(requests))) as progress, torch.inference_mode():
                for output in self._search(requests, params):
                    outputs.append(output)
                    progress.update(1)
        return outputs

    def _search(self, requests: list[Request], params: BeamSearchParams) -> Iterator[BeamSearchOutput]:
        return search(self._engine, requests, params)

    def _prepare(self, prompts: list[Any], sampling_params: Any, lora_request: _Adapters) -> list[Request]:
        all_params = _per_prompt("sampling_params", sampling_params, len(prompts))
        loras = _per_prompt("lora_request", lora_request, len(prompts))
        requests = []
        for index, (prompt, params, lora) in enumerate(zip(prompts, all_params, loras, strict=True)):
            try:
                requests.append(self._engine.prepare(prompt, _checked_copy(params), lora))
            except (TypeError, ValueError) as error:
                if len(prompts) > 1 and type(error) in (TypeError, ValueError, ConstraintError):
                    error.args = (f"prompt {index}: {error}",)
                raise
        return requests

    def _completions(self, request: Request) -> list[Completion]:
        seed = self._seeds.getrandbits(64) if request.params.seed is None else int(request.params.seed)
        return [Completion(self._engine, request, index, seed) for index in range(request.params.n)]


def _check_host(engine: str, options: dict[str, Any]) -> None:
    if engine == "vllm":
        raise TypeError("a subclass of LLM cannot take engine='vllm'")
    if engine != "transformers":
        raise ValueError(f"engine must be 'transformers' or 'vllm', not {engine!r}")
    for name, value in options.items():
        if name not in _WITHOUT_EFFECT and not (name in _PARALLEL_SIZES and value == 1):
            raise TypeError(f"the transformers engine does not support {name}={value!r}")


def _checked_copy(params: Any) -> SamplingParams:
    if params is None:
        return SamplingParams()
    if not isinstance(params, SamplingParams):
        raise TypeError(f"sampling_params must be a guiderail.SamplingParams, not {type(params).__name__}")
    return dataclasses.replace(params)


def _per_prompt(name: str, given: Any, count: int) -> list[Any]:
    if not isinstance(given, Iterable) or isinstance(given, str | Mapping):
        return [given] * count
    values = list(given)
    if len(values) != count:
        raise ValueError(f"there are {count} prompts, but {name} has {len(values)} entries")
    return values


def _progress_bar(use_tqdm: _Progress, total: int) -> Any:
    options: dict[str, Any] = {"total": total, "desc": "Processed prompts", "dynamic_ncols": True}
    return use_tqdm(**options) if callable(use_tqdm) else tqdm(disable=not use_tqdm, **options)
