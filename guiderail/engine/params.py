"""How to generate: the options of one request, checked when they are made. Needs no torch."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

from guiderail.compile.machine import Machine
from guiderail.compile.params import GuidedDecodingParams


class Unchosen(int):
    """A default that can be told from the same number given by the user."""


_Unchosen = Unchosen  # its name in the pickles of 0.1.0


@dataclass(kw_only=True, slots=True)
class SamplingParams:
    """The options of `LLM.generate` and `LLM.chat`, with vLLM's names and defaults.

    `max_tokens` is 16 when left out, or under a constraint what the model's context leaves; `None`
    always means the latter. `structured_outputs` is another name for `guided_decoding`, and
    `logits_processor` for `logits_processors`. Fields may be set later: each call checks them again.
    """

    n: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    max_tokens: int | None = Unchosen(16)  # a constraint lifts it
    min_tokens: int = 0
    stop: str | Sequence[str] | None = None
    stop_token_ids: Sequence[int] | None = None
    ignore_eos: bool = False
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] | None = None
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    skip_special_tokens: bool = True
    guided_decoding: GuidedDecodingParams | Machine | None = None
    logits_processors: Any = None
    finish_within_max_tokens: bool | Literal["careful"] = True
    structured_outputs: GuidedDecodingParams | Machine | None = None
    logits_processor: Any = None
    heal_prompt: bool = False

    def __post_init__(self) -> None:
        self._check_sampling()
        self._check_ending()
        for name in ("logprobs", "prompt_logprobs"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), minimum=-1)
        if self.guided_decoding is not None and self.structured_outputs is not None:
            raise ValueError("give guided_decoding or its alias structured_outputs, not both")
        if self.logits_processors is not None and self.logits_processor is not None:
            raise ValueError("give logits_processors or its alias logits_processor, not both")
        _check_constraint(constraint_of(self))

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """A pickle from an earlier release lacks the later fields."""
        for name, value in {"heal_prompt": False, **state[1]}.items():
            setattr(self, name, value)

    def _check_sampling(self) -> None:
        check_integer("n", self.n, minimum=1)
        check_integer("top_k", self.top_k, minimum=-1)
        if self.seed is not None:
            check_integer("seed", self.seed)
        _check_number("temperature", self.temperature, 0)
        _check_number("top_p", self.top_p, 0, 1)
        _check_number("min_p", self.min_p, 0, 1)
        _check_number("repetition_penalty", self.repetition_penalty, 0)
        _check_number("presence_penalty", self.presence_penalty, -2, 2)
        _check_number("frequency_penalty", self.frequency_penalty, -2, 2)
        for name in ("top_p", "repetition_penalty"):
            if getattr(self, name) == 0:
                raise ValueError(f"{name} must be above 0")
        if self.logit_bias is not None:
            if not isinstance(self.logit_bias, Mapping):
                raise TypeError(f"logit_bias must map token ids to numbers, not be {self.logit_bias!r}")
            # OpenAI's requests spell the ids as strings.
            self.logit_bias = {
                int(token) if isinstance(token, str) and token.isdecimal() else token: bias
                for token, bias in self.logit_bias.items()
            }
            for token, bias in self.logit_bias.items():
                check_integer("a key of logit_bias", token, minimum=0)
                if bias != -math.inf:
                    _check_number(f"logit_bias[{token}]", bias)

    def _check_ending(self) -> None:
        check_integer("min_tokens", self.min_tokens, minimum=0)
        if self.max_tokens is not None:
            check_integer("max_tokens", self.max_tokens, minimum=1)
        if (limit := token_limit_of(self)) is not None and self.min_tokens > limit:
            raise ValueError(f"min_tokens={self.min_tokens} is above max_tokens={self.max_tokens}")
        if isinstance(finish := self.finish_within_max_tokens, str) and finish != "careful":
            raise ValueError(f"finish_within_max_tokens must be True, False or 'careful', not {finish!r}")
        self.stop = _as_list(self.stop)
        for text in self.stop:
            if not isinstance(text, str) or not text:
                raise ValueError(f"stop must hold strings that are not empty, not {text!r}")
        self.stop_token_ids = _as_list(self.stop_token_ids)
        for token in self.stop_token_ids:
            check_integer("an id in stop_token_ids", token, minimum=0)


def constraint_of(params: SamplingParams) -> GuidedDecodingParams | Machine | None:
    return params.structured_outputs if params.guided_decoding is None else params.guided_decoding


def processors_of(params: SamplingParams) -> list[Any]:
    return _as_list(params.logits_processors) + _as_list(params.logits_processor)


def token_limit_of(params: SamplingParams) -> int | None:
    """None means as many tokens as the model's context leaves."""
    is_lifted = isinstance(params.max_tokens, Unchosen) and constraint_of(params) is not None
    return None if is_lifted else params.max_tokens


@dataclass(slots=True)
class BeamSearchParams:
    """The options of `LLM.beam_search`.

    Finished beams are ranked by their log-probability over `length ** length_penalty`.
    """

    beam_width: int
    max_tokens: int
    length_penalty: float = 1.0
    ignore_eos: bool = False
    guided_decoding: GuidedDecodingParams | Machine | None = None
    logits_processors: Any = None

    def __post_init__(self) -> None:
        check_integer("beam_width", self.beam_width, minimum=1)
        check_integer("max_tokens", self.max_tokens, minimum=1)
        _check_number("length_penalty", self.length_penalty)
        _check_constraint(self.guided_decoding)


@dataclass(frozen=True)
class LoRARequest:
    """A LoRA adapter that peft saved in the folder, or hub repository, `lora_path`."""

    lora_name: str
    lora_int_id: int
    lora_path: str | os.PathLike[str]

    def __post_init__(self) -> None:
        check_integer("lora_int_id", self.lora_int_id, minimum=1)
        if not os.fspath(self.lora_path):
            raise ValueError("lora_path is empty")


def check_integer(name: str, value: Any, minimum: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if minimum is not None and value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")


def _check_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    if not low <= float(value) <= high:
        bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{name} must be {bounds}, not {value}")


def _check_constraint(value: Any) -> None:
    if value is not None and not isinstance(value, GuidedDecodingParams | Machine):
        given = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise TypeError(
            f"a constraint must be a guiderail.GuidedDecodingParams or Machine, not {given}; write "
            "GuidedDecodingParams.from_type(type), or GuidedDecodingParams(json=schema) or (regex=pattern)"
        )


def _as_list(value: Any) -> list[Any]:
    """None, one item or several, as a new list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
