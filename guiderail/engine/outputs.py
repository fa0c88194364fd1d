"""What generation returns, in the shapes of vLLM's offline API. Needs no torch."""

from __future__ import annotations

from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from guiderail.compile.machine import Machine, compiled_of
from guiderail.compile.params import parser_of
from guiderail.compile.parsing import Parser
from guiderail.compile.pointers import values_ending_after
from guiderail.engine.params import LoRARequest
from guiderail.errors import GuiderailError

FinishReason = Literal["stop", "length"]


@dataclass
class Logprob:
    """One token at one position, as the model rated it before any mask, penalty or temperature."""

    logprob: float
    rank: int
    decoded_token: str


@dataclass
class CompletionOutput:
    """One of a request's `n` outputs. A final EOS or stop token is in `token_ids` but not in `text`.

    `steered_at` is the offset in `text` at which a token limit or a clock first overruled the model. Under a
    JSON constraint, `steered_fields` has the JSON pointers of the values that end after it.
    """

    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float
    logprobs: list[dict[int, Logprob]] | None
    finish_reason: FinishReason
    stop_reason: int | str | None
    lora_request: LoRARequest | None
    steered_at: int | None = None
    steered_fields: list[str] = field(default_factory=list)
    _parser: InitVar[Parser | None] = None  # not a field, so that `asdict` gives plain data

    def __post_init__(self, _parser: Parser | None) -> None:
        self.__dict__["_parser"] = _parser

    @cached_property
    def parsed(self) -> Any:
        """The validated value under a type or a pydantic class, and the decoded JSON under any other schema.

        Raises GuiderailError if the token limit cut or steered the output, since it may then be false.
        """
        parser = self.__dict__.get("_parser")
        if parser is None:
            raise GuiderailError(
                "only an output under a JSON constraint has a parsed value, and not one with a thought or "
                "a tool call round its JSON; read `text`"
            )
        if self.finish_reason == "length":
            containers = {"", *(pointer.rpartition("/")[0] for pointer in self.steered_fields)}
            fields = ", ".join(pointer for pointer in self.steered_fields if pointer not in containers)
            raise GuiderailError(
                f"the output reached its token limit, so it may be false{f' at {fields}' if fields else ''}; "
                "raise max_tokens, or read `text`"
            )
        return parser(self.text)

    def __getstate__(self) -> dict[str, Any]:
        """The parsed value's class may not pickle."""
        return {name: value for name, value in self.__dict__.items() if name != "parsed"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({"steered_fields": [], **state})


def under_machine(output: CompletionOutput, machine: Machine | None) -> CompletionOutput:
    """`output` with all that its constraint adds: `parsed`, and `steered_fields` for its `steered_at`."""
    parser = parser_of(compiled_of(machine).spec.guided) if machine is not None else None
    if parser is None:
        return output
    steered = [] if output.steered_at is None else values_ending_after(output.text, output.steered_at)
    return replace(output, steered_fields=steered, _parser=parser)


@dataclass
class RequestMetrics:
    """Times are `time.time()` values; counts are summed over the request's outputs.

    An output that takes part in a call of the model counts one in `model_calls`, so plain decoding has
    as many as `generated_tokens`. `forced_tokens` were written without waiting for the model. Of the
    `draft_tokens` that the model read in case they came next, `accepted_draft_tokens` did.
    """

    arrival_time: float
    first_scheduled_time: float
    first_token_time: float
    finished_time: float
    generated_tokens: int
    forced_tokens: int
    model_calls: int
    draft_tokens: int = 0
    accepted_draft_tokens: int = 0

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
