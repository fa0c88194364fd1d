"""A prompt with its options, checked and compiled, so that nothing can be refused once decoding starts."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any

from guiderail.compile.compiler import Compiler
from guiderail.compile.machine import Machine
from guiderail.compile.processors import Processor
from guiderail.engine.callables import UserProcessor
from guiderail.engine.model import Model
from guiderail.engine.params import LoRARequest, SamplingParams
from guiderail.engine.prompts import Prompt, read_prompt, read_token_ids
from guiderail.engine.text import Speller
from guiderail.errors import ConstraintError
from guiderail.fsm.vocabulary import Vocabulary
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
    adapter: str
    arrival_time: float

    @property
    def skips_special(self) -> bool:
        """A constraint admits only the special tokens that it names, and they are part of its text."""
        is_guided = self.machine is not None and self.machine._spec.guided is not None
        return self.params.skip_special_tokens and not is_guided

    def add_to(self, runtime: Runtime) -> int | None:
        """A slot for one output, or None if no constraint or processor applies."""
        if self.machine is None:
            return None
        params = self.params
        return runtime.add(
            self.machine,
            self.prompt.token_ids,
            self.max_tokens if params.finish_within_max_tokens else None,
            min_tokens=self.max_tokens if params.ignore_eos else min(params.min_tokens, self.max_tokens),
        )


class Engine:
    """What all the requests to one model share."""

    def __init__(self, model: Model, tokenizer: Any, context: int, max_rows: int, max_prefill: int) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.context = context
        self.max_rows = max_rows
        self.max_prefill = max_prefill  # prompt tokens in one model call, padding included
        eos = dict.fromkeys([*model.eos_token_ids, tokenizer.eos_token_id])
        self.vocabulary = Vocabulary.from_tokenizer(
            tokenizer, size=model.width, eos_token_ids=[token for token in eos if token is not None]
        )
        self.speller = Speller(self.vocabulary)
        self.compiler = Compiler(self.vocabulary)
        self.runtime = Runtime(self.vocabulary, device=str(model.device), resident=False)
        self._num_ids = 0

    def prepare(self, given_prompt: Any, params: SamplingParams, lora: LoRARequest | None) -> Request:
        arrival_time = time.time()
        prompt = read_prompt(given_prompt, self.tokenizer, self.model)
        room = self.context - len(prompt)
        if room < 1:
            raise ValueError(
                f"the prompt has {len(prompt)} tokens, which leaves no room in a context of {self.context}"
            )
        if prompt.embeds is not None and params.prompt_logprobs is not None:
            raise ValueError("prompt_logprobs needs the prompt's tokens, which prompt_embeds does not have")
        if isinstance(given := params._constraint, Machine):
            params = replace(
                params, stop_token_ids=[*given._spec.stop_token_ids, *(params.stop_token_ids or ())]
            )
        stop_token_ids = read_token_ids("stop_token_ids", params.stop_token_ids, self.model.width)
        read_token_ids("logit_bias", params.logit_bias or (), self.model.width)

        processors = [item for item in params._processors if isinstance(item, Processor)]
        machine = None
        if params._constraint is not None or processors:
            machine = self.compiler.compile(params._constraint, processors, stop_token_ids)
        # A machine holds an ignored EOS back until nothing else may follow, and then it does end the output.
        eos = () if params.ignore_eos and machine is None else self.vocabulary.eos_token_ids
        request = Request(
            id=self._num_ids,
            prompt=prompt,
            params=params,
            max_tokens=int(min(params._token_limit or room, room)),
            end_token_ids=frozenset([*eos, *stop_token_ids]),
            machine=machine,
            callables=[UserProcessor(item) for item in params._processors if not isinstance(item, Processor)],
            lora=lora,
            adapter=self.model.adapter_for(lora),
            arrival_time=arrival_time,
        )
        self._num_ids += params.n  # output i is known to users' processors as id + i
        # Try the budget now, but take the real slot only when the output starts, and its clocks with it.
        try:
            slot = request.add_to(self.runtime)
        except ConstraintError as error:
            if request.max_tokens != params._token_limit:
                error.args = (f"the prompt leaves {room} tokens of a context of {self.context}: {error}",)
            raise
        if slot is not None:
            self.runtime.remove(slot)
        return request
