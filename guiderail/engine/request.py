"""A prompt with its options, checked and compiled, so that nothing can be refused once decoding starts."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any

from guiderail.compile.compiler import Compiler
from guiderail.compile.machine import Machine, compiled_of
from guiderail.compile.processors import Processor
from guiderail.compile.processors.descriptions import HealedToken
from guiderail.engine.callables import UserProcessor
from guiderail.engine.params import LoRARequest, SamplingParams, constraint_of, processors_of, token_limit_of
from guiderail.engine.prompts import Embedding, Prompt, read_prompt, read_token_ids
from guiderail.engine.text import Speller
from guiderail.errors import ConstraintError
from guiderail.runtime import Runtime


@dataclass(frozen=True, eq=False)
class Request:
    id: int
    prompt: Prompt
    params: SamplingParams
    max_tokens: int
    end_token_ids: frozenset[int]  # sampling one of these ends an output
    machine: Machine | None
    callables: list[UserProcessor]
    lora: LoRARequest | None
    arrival_time: float
    healed: bytes  # the text of a token that was taken back from the prompt; the output begins with it

    @property
    def skips_special(self) -> bool:
        """A constraint admits only the special tokens that it names, and they are part of its text."""
        is_guided = self.machine is not None and compiled_of(self.machine).spec.guided is not None
        return self.params.skip_special_tokens and not is_guided

    @property
    def budget(self) -> int | None:
        """The number of tokens within which the constraint is to be complete."""
        return self.max_tokens if self.params.finish_within_max_tokens else None

    @property
    def is_careful(self) -> bool:
        return self.params.finish_within_max_tokens == "careful"

    def add_to(self, runtime: Runtime) -> int | None:
        """A slot for one output, or None if no constraint or processor applies."""
        if self.machine is None:
            return None
        params = self.params
        return runtime.add(
            self.machine,
            self.prompt.token_ids,
            self.budget,
            min_tokens=self.max_tokens if params.ignore_eos else min(params.min_tokens, self.max_tokens),
            careful=self.is_careful,
        )


class Frontend:
    """Makes the requests to one model, whichever engine runs it."""

    def __init__(self, tokenizer: Any, compiler: Compiler, context: int, embedding: Embedding) -> None:
        self.tokenizer, self.compiler, self.vocabulary = tokenizer, compiler, compiler.vocabulary
        self.speller = Speller(self.vocabulary)
        self.context, self._embedding = context, embedding
        self._num_ids = 0

    def prepare(self, given_prompt: Any, params: SamplingParams, lora: LoRARequest | None) -> Request:
        arrival_time = time.time()
        if lora is not None and not isinstance(lora, LoRARequest):
            raise TypeError(f"lora_request must be a guiderail.LoRARequest, not {lora!r}")
        prompt = read_prompt(given_prompt, self.tokenizer, self.vocabulary.size, self._embedding)
        tokens_left = self.context - len(prompt)
        if tokens_left < 1:
            raise ValueError(
                f"the prompt has {len(prompt)} tokens, which leaves no room in a context of {self.context}"
            )
        if prompt.embeds is not None and params.prompt_logprobs is not None:
            raise ValueError("prompt_logprobs needs the prompt's tokens, which prompt_embeds does not have")
        constraint, given_processors, limit = (
            constraint_of(params),
            processors_of(params),
            token_limit_of(params),
        )
        if isinstance(constraint, Machine):
            params = replace(
                params,
                stop_token_ids=[*compiled_of(constraint).spec.stop_token_ids, *(params.stop_token_ids or ())],
            )
        stop_token_ids = read_token_ids("stop_token_ids", params.stop_token_ids, self.vocabulary.size)
        read_token_ids("logit_bias", params.logit_bias or (), self.vocabulary.size)

        processors = [item for item in given_processors if isinstance(item, Processor)]
        healed = self._text_to_heal(prompt, stop_token_ids) if params.heal_prompt else b""
        if healed:
            processors.append(HealedToken(prompt.token_ids[-1], None))
            prompt, tokens_left = replace(prompt, token_ids=prompt.token_ids[:-1]), tokens_left + 1
        machine = None
        if constraint is not None or processors:
            machine = self.compiler.compile(constraint, processors, stop_token_ids)
            if healed and not compiled_of(machine).has_guarantee:  # free text is cut off, healed or not
                params = replace(params, finish_within_max_tokens=False)
        # A machine holds an ignored EOS back until nothing else may follow, and then it does end the output.
        eos = () if params.ignore_eos and machine is None else self.vocabulary.eos_token_ids
        request = Request(
            id=self._num_ids,
            prompt=prompt,
            params=params,
            max_tokens=int(min(limit or tokens_left, tokens_left)),
            end_token_ids=frozenset([*eos, *stop_token_ids]),
            machine=machine,
            callables=[UserProcessor(item) for item in given_processors if not isinstance(item, Processor)],
            lora=lora,
            arrival_time=arrival_time,
            healed=healed,
        )
        self._num_ids += params.n  # output i is known to users' processors as id + i
        try:
            if machine is not None:
                compiled_of(machine).finishing(request.is_careful).check_budget(request.budget)
        except ConstraintError as error:
            if request.max_tokens != limit:
                error.args = (
                    f"the prompt leaves {tokens_left} tokens of a context of {self.context}: {error}",
                )
            raise
        return request

    def _text_to_heal(self, prompt: Prompt, stop_token_ids: list[int]) -> bytes:
        """The text of the prompt's last token, unless that is all of the prompt or no part of a word."""
        if prompt.embeds is not None:
            raise ValueError("heal_prompt needs the prompt's tokens, which prompt_embeds does not have")
        *kept, last = prompt.token_ids
        return self.speller.spell(last) if kept and last not in stop_token_ids else b""
