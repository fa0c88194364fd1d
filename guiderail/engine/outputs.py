"""What generation returns, in the shapes of vLLM's offline API. Needs no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from guiderail.engine.params import LoRARequest

FinishReason = Literal["stop", "length"]


@dataclass
class Logprob:
    """One token at one position, as the model rated it before any mask, penalty or temperature."""

    logprob: float
    rank: int
    decoded_token: str


@dataclass
class CompletionOutput:
    """One of a request's `n` outputs. A final EOS or stop token is in `token_ids` but not in `text`."""

    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float
    logprobs: list[dict[int, Logprob]] | None
    finish_reason: FinishReason
    stop_reason: int | str | None
    lora_request: LoRARequest | None


@dataclass
class RequestMetrics:
    """Times are `time.time()` values; counts are summed over the request's outputs.

    An output that takes part in a call of the model counts one in `model_calls`, so plain decoding has
    as many as `generated_tokens`. `forced_tokens` were written without waiting for the model.
    """

    arrival_time: float
    first_scheduled_time: float
    first_token_time: float
    finished_time: float
    generated_tokens: int
    forced_tokens: int
    model_calls: int

    @property
    def time_in_queue(self) -> float:
        return self.first_scheduled_time - self.arrival_time


@dataclass
class RequestOutput:
    """The result for one prompt. `prompt` is None unless it was given as text."""

    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: list[dict[int, Logprob] | None] | None
    outputs: list[CompletionOutput]
    finished: bool
    metrics: RequestMetrics
    lora_request: LoRARequest | None


@dataclass
class BeamSearchSequence:
    """One finished beam, without its prompt. `score` ranks it: boosts and the length penalty are in it."""

    text: str
    token_ids: list[int]
    cumulative_logprob: float
    score: float
    finish_reason: FinishReason


@dataclass
class BeamSearchOutput:
    """The best beams for one prompt, best first."""

    sequences: list[BeamSearchSequence]
    finished: bool
