"""`LLM(engine="vllm")`: requests are checked and compiled as on the embedded engine, and vLLM runs them.

They take the plugin's logits route, on which vLLM's log-probabilities are the model's own and a constraint
covers the whole output, as on the embedded engine.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from guiderail.compile.machine import compiled_of
from guiderail.engine.backends import refuse_encoder_decoder
from guiderail.engine.beams import Search, score_beams
from guiderail.engine.choosing import Scores, Tree
from guiderail.engine.outputs import (
    BeamSearchOutput,
    CompletionOutput,
    FinishReason,
    Logprob,
    RequestMetrics,
    RequestOutput,
    under_machine,
)
from guiderail.engine.params import BeamSearchParams, Unchosen
from guiderail.engine.progress import Progress
from guiderail.engine.prompts import Embedding
from guiderail.engine.request import Frontend, Request
from guiderail.engine.transcript import Transcript
from guiderail.errors import GuiderailError
from guiderail.integrations.serving.options import Options
from guiderail.integrations.vllm import register, settings
from guiderail.runtime import Runtime

_DEFAULTS = {
    "disable_log_stats": False,  # the times in RequestMetrics
    "max_logprobs": -1,  # beam search under a mask
    "scheduling_policy": "priority",
}
_SAME_NAMES = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "logit_bias", "prompt_logprobs", "stop_token_ids"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty", "ignore_eos", "skip_special_tokens"),
)
_QUEUED_BATCHES = 8  # of requests for one token, so that vLLM rarely runs a batch that is not full
_Job = tuple[Request, list[int], Any]  # with the tokens to put after its prompt, and vLLM's parameters


class VllmEngine:
    """The options go to `vllm.LLM`."""

    def __init__(self, model: Any, *, device: Any, max_draft_tokens: int, **options: Any) -> None:
        for name, value in (("model", model), ("tokenizer", options["tokenizer"])):
            if not isinstance(value, str | None):
                raise TypeError(
                    f"vLLM loads its own {name}; give a name or a folder, not a {type(value).__name__}"
                )
        # vLLM's speculation is experimental and changes how every request runs, so it is off unless chosen.
        if not isinstance(max_draft_tokens, Unchosen):
            if options.get("speculative_config") is not None:
                raise TypeError("give max_draft_tokens or vLLM's speculative_config, not both")
            if max_draft_tokens:
                options["speculative_config"] = settings.speculative_config(max_draft_tokens)
        try:
            import vllm
        except ModuleNotFoundError as error:
            raise GuiderailError(
                "engine='vllm' needs vLLM; install guiderail with its `vllm` extra"
            ) from error
        from vllm.platforms import current_platform

        if device is not None and str(device) != current_platform.device_type:
            raise ValueError(
                f"vLLM runs on {current_platform.device_type} here, and cannot be given device={device!r}"
            )
        settings.switch_on()
        register()
        given = {name: value for name, value in options.items() if not isinstance(value, Unchosen | None)}
        if "speculative_config" in given:
            given.setdefault("per_request_spec_decode_metrics", "summary")  # the counts in RequestMetrics
        self._vllm, self._llm = vllm, vllm.LLM(model, **_DEFAULTS | given)
        config, host = self._llm.model_config, self._llm.llm_engine.input_processor.guiderail_host
        refuse_encoder_decoder(model, config.is_encoder_decoder)
        if host is None:
            raise GuiderailError("engine='vllm' needs a model that generates text, and its tokenizer")
        embedding = Embedding(config.get_hidden_size(), config.dtype, torch.device("cpu"))
        # With the plugin's own compiler, so that the plugin finds each machine compiled.
        self.frontend = Frontend(self._llm.get_tokenizer(), host.compiler, config.max_model_len, embedding)
        self._max_rows = self._llm.llm_engine.vllm_config.scheduler_config.max_num_seqs
        self._beams = Runtime(host.vocabulary)  # on the CPU, where vLLM returns their log-probabilities
        # The latest result of each open stream, by vLLM's request id. Any call that steps vLLM may bring one.
        self._streams: dict[str, Any] = {}

    def admit(self, request: Request) -> None:
        for item in request.callables:
            raise TypeError(
                f"the logits processor {item.name} is not one of guiderail's, and engine='vllm' "
                "cannot run it; use engine='transformers'"
            )

    def generate(
        self, requests: list[Request], priorities: list[int], progress: Progress
    ) -> list[RequestOutput]:
        work: list[_Job] = [(request, [], self._sampling_params(request)) for request in requests]
        results = self._run(work, use_tqdm=progress, priority=priorities)
        return [self._request_output(*pair) for pair in zip(requests, results, strict=True)]

    def stream(self, request: Request) -> Generator[str, None, CompletionOutput]:
        engine, name = self._llm.llm_engine, str(next(self._llm.request_counter))
        with _own_errors():
            (prompt,) = self._llm.renderer.render_cmpl([_prompt(request, [])])
            engine.add_request(name, prompt, self._sampling_params(request), lora_request=_adapter(request))
        self._streams[name], transcript = None, Transcript(self.frontend.speller, request)
        try:
            while (result := self._streams[name]) is None or not result.finished:
                self._without_streams(engine.step())
                if (result := self._streams[name]) is not None:
                    _catch_up(transcript, result.outputs[0])
                yield transcript.take_final_text()
            _catch_up(transcript, result.outputs[0])
            output = self._output(request, result.outputs[0], 0)
        finally:
            del self._streams[name]
            engine.abort_request([name])
        yield transcript.take_final_text(is_over=True)
        return output

    def beam_search(self, requests: list[Request], params: BeamSearchParams) -> Iterator[BeamSearchOutput]:
        """vLLM scores one token at a time, from its prefix cache, and the search itself runs here."""
        _need_tokens("beam search", requests)
        size = max(1, self._max_rows // params.beam_width)
        for first in range(0, len(requests), size):
            group = [
                Search(self._beams, self.frontend.speller, request, params)
                for request in requests[first : first + size]
            ]
            try:
                for member in group:
                    member.start()
                while live := [member for member in group if member.beams]:
                    logprobs, sizes = (
                        self._next_logprobs(live, params),
                        [len(member.beams) for member in live],
                    )
                    scores = score_beams(self._beams, live, logprobs)
                    for member, *own in zip(live, logprobs.split(sizes), scores.split(sizes), strict=True):
                        member.step(*own)
            finally:
                for member in group:
                    member.close()
            yield from (member.output() for member in group)

    def score(self, requests: list[Request], tree: Tree) -> Iterator[Scores]:
        """Each path is a request for one token, which finds the prompt in vLLM's prefix cache."""
        from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS

        _need_tokens("choose", requests)
        questions = [
            (path, tokens[first : first + MAX_LOGPROB_TOKEN_IDS])
            for path, tokens in tree.items()
            for first in range(0, len(tokens), MAX_LOGPROB_TOKEN_IDS)
        ]
        size = max(1, _QUEUED_BATCHES * self._max_rows // len(questions))
        for first in range(0, len(requests), size):
            group = requests[first : first + size]
            work = [
                (request, list(path), self._one_step(logprob_token_ids=tokens))
                for request in group
                for path, tokens in questions
            ]
            results = iter(self._run(work, use_tqdm=False))
            for _ in group:
                scores: Scores = {}
                for path, tokens in questions:
                    (row,) = next(results).outputs[0].logprobs
                    scores.setdefault(path, []).extend(row[token].logprob for token in tokens)
                yield scores

    def _one_step(self, **wanted: Any) -> Any:
        return self._vllm.SamplingParams(max_tokens=1, temperature=0, detokenize=False, **wanted)

    def _next_logprobs(self, group: list[Search], params: BeamSearchParams) -> torch.Tensor:
        """A row per beam. Masks and boosts can favour any token, so under a machine the row is whole."""
        work = []
        for member in group:
            count = min(
                params.beam_width * (2 + len(member.request.end_token_ids)), self.frontend.vocabulary.size
            )
            one_step = self._one_step(
                logprobs=count if member.request.machine is None else -1, flat_logprobs=True
            )
            work += [(member.request, beam.token_ids, one_step) for beam in member.beams]
        rows = torch.full((len(work), self.frontend.vocabulary.size), -math.inf)
        for row, result in zip(rows, self._run(work, use_tqdm=False), strict=True):
            flat = result.outputs[0].logprobs
            row[torch.tensor(flat.token_ids[:])] = torch.tensor(flat.logprobs[:])
        return rows

    def _run(self, work: Sequence[_Job], **options: Any) -> list[Any]:
        if not work:
            return []
        prompts = [_prompt(request, tokens) for request, tokens, _ in work]
        all_params, adapters = (
            [params for _, _, params in work],
            [_adapter(request) for request, _, _ in work],
        )
        with _own_errors():
            return self._without_streams(
                self._llm.generate(prompts, all_params, lora_request=adapters, **options)
            )

    def _without_streams(self, results: list[Any]) -> list[Any]:
        """Hand each stream its result, and return the others."""
        self._streams |= {item.request_id: item for item in results if item.request_id in self._streams}
        return [item for item in results if item.request_id not in self._streams]

    def _sampling_params(self, request: Request) -> Any:
        params, machine, extra = request.params, request.machine, None
        if machine is not None:
            guided, processors, stop_token_ids = compiled_of(machine).spec
            options = Options(
                processors,
                finish_within_max_tokens=params.finish_within_max_tokens,
                guided_decoding=guided,
                takes_logits=True,
                in_reasoning=True,
            )
            extra = {settings.ARGUMENT: options}
        given = {name: getattr(params, name) for name in _SAME_NAMES}
        if machine is not None:
            given["stop_token_ids"] = list(dict.fromkeys([*given["stop_token_ids"], *stop_token_ids]))
        # vLLM would stop inside a constraint or a healed prompt, so there the output is written whole.
        cuts_afterwards = request.healed or (machine is not None and compiled_of(machine).has_guarantee)
        return self._vllm.SamplingParams(
            **given,
            n=1 if params.temperature < 1e-5 else params.n,  # vLLM refuses to write one text n times
            max_tokens=request.max_tokens,
            min_tokens=min(params.min_tokens, request.max_tokens),
            logprobs=params.logprobs or 0,
            stop=[] if cuts_afterwards else params.stop,
            extra_args=extra,
            skip_clone=True,
        )

    def _request_output(self, request: Request, result: Any) -> RequestOutput:
        written = sorted(result.outputs, key=lambda output: output.index)
        written = [written[index % len(written)] for index in range(request.params.n)]
        outputs = [self._output(request, output, index) for index, output in enumerate(written)]
        calls, drafts, accepted = map(sum, zip(*map(_call_counts, written), strict=True))
        count, stats, now = sum(len(output.token_ids) for output in outputs), result.metrics, time.time()
        times = [request.arrival_time, now, now]
        if stats is not None:  # the engine core reads the monotonic clock
            stamps = (stats.scheduled_ts, stats.first_token_ts, stats.last_token_ts)
            times = [stamp + now - time.monotonic() for stamp in stamps]
        prompt_logprobs = result.prompt_logprobs and [None, *map(self._logprobs, result.prompt_logprobs[1:])]
        return RequestOutput(
            request_id=str(request.id),
            prompt=request.prompt.text,
            prompt_token_ids=request.prompt.token_ids,
            prompt_logprobs=prompt_logprobs,
            outputs=outputs,
            finished=True,
            metrics=RequestMetrics(
                request.arrival_time, times[0], times[1], times[2], count, 0, calls, drafts, accepted
            ),
            lora_request=request.lora,
        )

    def _output(self, request: Request, output: Any, index: int) -> CompletionOutput:
        if output.finish_reason not in ("stop", "length"):
            raise GuiderailError(
                f"vLLM ended request {request.id} with {output.finish_reason!r}; see its log"
            )
        transcript = Transcript(self.frontend.speller, request)
        _catch_up(transcript, output)
        token_ids, stop = transcript.token_ids, transcript.stop_reason
        steered_at = transcript.offset_of(getattr(output, "guiderail_steered_at", None))
        # What the limit did after a stop string has been cut away with the rest.
        is_clean = isinstance(stop, str) and steered_at is None
        finish_reason: FinishReason = "stop" if is_clean else output.finish_reason
        logprobs = list(map(self._logprobs, output.logprobs[: len(token_ids)]))
        ours = CompletionOutput(
            index=index,
            text=transcript.text,
            token_ids=token_ids,
            cumulative_logprob=math.fsum(
                row[token].logprob for row, token in zip(logprobs, token_ids, strict=True)
            ),
            logprobs=None if request.params.logprobs is None else logprobs,
            finish_reason=finish_reason,
            stop_reason=stop if finish_reason == "stop" else None,
            lora_request=request.lora,
            steered_at=steered_at,
        )
        return under_machine(ours, request.machine)

    def _logprobs(self, row: Any) -> dict[int, Logprob]:
        spell = self.frontend.speller.text
        return {token: Logprob(item.logprob, item.rank, spell([token], False)) for token, item in row.items()}


def _prompt(request: Request, tokens: list[int]) -> dict[str, Any]:
    if request.prompt.embeds is not None:
        return {"prompt_embeds": request.prompt.embeds}
    return {"prompt_token_ids": request.prompt.token_ids + tokens}


def _adapter(request: Request) -> Any:
    from vllm.lora.request import LoRARequest

    lora = request.lora
    return lora and LoRARequest(lora.lora_name, lora.lora_int_id, os.fspath(lora.lora_path))


@contextmanager
def _own_errors() -> Iterator[None]:
    """Raise vLLM's refusal of a request as the embedded engine would."""
    from vllm.exceptions import VLLMValidationError

    try:
        yield
    except VLLMValidationError as error:
        raise (
            error.__cause__ if isinstance(error.__cause__, GuiderailError) else ValueError(error)
        ) from None


def _catch_up(transcript: Transcript, output: Any) -> None:
    """Write the tokens that the transcript lacks. vLLM may have gone on past a stop string."""
    for token in output.token_ids[len(transcript.token_ids) :]:
        if not transcript.has_stopped:
            transcript.write(token)


def _call_counts(output: Any) -> tuple[int, int, int]:
    """The model calls of one output, the drafts that they read, and the drafts that were accepted."""
    counts = output.spec_decode_metrics
    if counts is None:
        return len(output.token_ids), 0, 0
    accepted = sum(size * steps for size, steps in enumerate(counts.histogram))
    # The last call may accept drafts past the output's end, but the first and each with drafts did happen.
    calls = max(len(output.token_ids) - accepted, 1 + sum(counts.histogram))
    return calls, counts.num_verified_tokens, len(output.token_ids) - calls


def _need_tokens(what: str, requests: list[Request]) -> None:
    if any(request.prompt.embeds is not None for request in requests):
        raise ValueError(f"{what} with engine='vllm' needs the prompt's tokens, not prompt_embeds")
