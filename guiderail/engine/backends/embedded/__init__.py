"""The engine that runs a transformers model in this process."""

from __future__ import annotations

import itertools
import random
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import torch

from guiderail.compile.compiler import Compiler
from guiderail.engine.backends.embedded.beams import search
from guiderail.engine.backends.embedded.completion import Completion, request_output
from guiderail.engine.backends.embedded.decoding import decode
from guiderail.engine.backends.embedded.loading import LOADING_OPTIONS, check_transformers, load_tokenizer
from guiderail.engine.backends.embedded.model import Model
from guiderail.engine.backends.embedded.scoring import score
from guiderail.engine.backends.embedded.worker import Worker
from guiderail.engine.choosing import Scores, Tree
from guiderail.engine.outputs import BeamSearchOutput, CompletionOutput, RequestOutput
from guiderail.engine.params import BeamSearchParams, check_integer
from guiderail.engine.progress import Progress, progress_bar
from guiderail.engine.prompts import Embedding
from guiderail.engine.request import Frontend, Request
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime import Runtime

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


class EmbeddedEngine:
    def __init__(
        self,
        model: Any,
        *,
        dtype: str | torch.dtype,
        device: str | torch.device | None,
        seed: int | None,
        trust_remote_code: bool,
        tokenizer: Any,
        revision: str | None,
        download_dir: str | None,
        max_model_len: int | None,
        max_num_seqs: int,
        max_num_batched_tokens: int,
        max_draft_tokens: int,
        **host_options: Any,
    ) -> None:
        check_transformers()
        given = {"trust_remote_code": trust_remote_code, "cache_dir": download_dir, "revision": revision}
        loading = given | {name: host_options.pop(name) for name in LOADING_OPTIONS & host_options.keys()}
        if not isinstance(model, str) and (unused := sorted(loading.keys() - given.keys())):
            raise TypeError(f"{unused[0]} is an option for loading a model, and this one is loaded")
        if dtype == "auto":
            dtype = host_options.pop("torch_dtype", dtype)  # transformers' older name
        for name, value in host_options.items():
            if name not in _WITHOUT_EFFECT and not (name in _PARALLEL_SIZES and value == 1):
                raise TypeError(f"the transformers engine does not support {name}={value!r}")
        check_integer("max_num_seqs", max_num_seqs, minimum=1)
        check_integer("max_num_batched_tokens", max_num_batched_tokens, minimum=1)
        if max_model_len is not None:
            check_integer("max_model_len", max_model_len, minimum=2)
        loaded = Model(model, dtype=dtype, device=device, **loading)
        if max_model_len and loaded.context and max_model_len > loaded.context:
            raise ValueError(f"max_model_len is {max_model_len}, but the model's context is {loaded.context}")
        reader = load_tokenizer(tokenizer, model, loading)
        eos = [token for token in (*loaded.eos_token_ids, reader.eos_token_id) if token is not None]
        vocabulary = Vocabulary.from_tokenizer(reader, size=loaded.width, eos_token_ids=dict.fromkeys(eos))
        weight, context = loaded.embedding.weight, max_model_len or loaded.default_context
        embedding = Embedding(weight.shape[1], weight.dtype, loaded.device)
        self.frontend = Frontend(reader, Compiler(vocabulary), context, embedding)
        runtime = Runtime(vocabulary, loaded.device, resident="background")
        self.worker = Worker(
            loaded, runtime, self.frontend.speller, max_num_seqs, max_num_batched_tokens, max_draft_tokens
        )
        self._seeds = random.Random(seed)

    def admit(self, request: Request) -> None:
        self.worker.model.adapter_for(request.lora)

    def generate(
        self, requests: list[Request], priorities: list[int], progress: Progress
    ) -> list[RequestOutput]:
        groups = [self._completions(request) for request in requests]
        order = sorted(range(len(groups)), key=priorities.__getitem__)
        unfinished = {request: request.params.n for request in requests}
        bar = progress_bar(progress, len(groups))

        steps = decode(self.worker, [completion for index in order for completion in groups[index]])
        with closing(bar), closing(steps), torch.inference_mode():
            for completion in itertools.chain.from_iterable(steps):
                unfinished[completion.request] -= 1
                if not unfinished[completion.request]:
                    bar.update(1)
        return [request_output(group) for group in groups]

    def stream(self, request: Request) -> Generator[str, None, CompletionOutput]:
        (completion,) = self._completions(request)
        with closing(decode(self.worker, [completion])) as steps:
            for _ in steps:
                yield completion.transcript.take_final_text()
        yield completion.transcript.take_final_text(is_over=True)
        return completion.output()

    def beam_search(self, requests: list[Request], params: BeamSearchParams) -> Iterator[BeamSearchOutput]:
        return search(self.worker, requests, params)

    def score(self, requests: list[Request], tree: Tree) -> Iterator[Scores]:
        return score(self.worker, requests, tree)

    def _completions(self, request: Request) -> list[Completion]:
        seed = self._seeds.getrandbits(64) if request.params.seed is None else int(request.params.seed)
        return [Completion(self.worker, request, index, seed) for index in range(request.params.n)]
