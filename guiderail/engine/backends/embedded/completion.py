"""One output while it is being written."""

from __future__ import annotations

import itertools
import math
import time

from torch import Tensor

from guiderail.engine.backends.embedded.batch import Chunk
from guiderail.engine.backends.embedded.lookahead import Guesses
from guiderail.engine.backends.embedded.sampling import make_generator, penalize, token_logprobs, top_logprobs
from guiderail.engine.backends.embedded.worker import Worker
from guiderail.engine.outputs import (
    CompletionOutput,
    FinishReason,
    Logprob,
    RequestMetrics,
    RequestOutput,
    under_machine,
)
from guiderail.engine.request import Request
from guiderail.engine.transcript import Transcript


class Completion:
    """The tokens of one output, and how far the model has followed them.

    Forced tokens are written ahead of the model, which reads them later, several in a call. Reading
    token `i` yields the logits that score token `i + 1`, or from which it is sampled.

    Drafts are read and never written. Each token is sampled as it would be without them; if it equals the
    draft, the model has read it already, and the logits for the token after it are at hand. So a draft cannot
    change an output, and processors, clocks and the random stream see the same steps.
    """

    def __init__(self, worker: Worker, request: Request, index: int, seed: int) -> None:
        self._worker = worker
        self.request = request
        self.index = index
        self.is_greedy = request.params.temperature < 1e-5
        self.generator = make_generator(seed, index, worker.model.device)
        self.slot: int | None = None
        self.transcript = Transcript(worker.speller, request)
        self.token_ids = self.transcript.token_ids
        self.finish_reason: FinishReason | None = None
        self._steered_token: int | None = None
        self._callables = [item.for_new_sequence() for item in request.callables]
        self._num_read = 0
        self._guesses = Guesses()
        self._unconfirmed: list[int] = []  # the drafts that the model has read after those `_num_read` tokens
        self._logits: Tensor | None = None  # of the last call, from the first token that has no score
        self._token_logprobs: list[float] = []
        self._logprobs: list[dict[int, Logprob]] = []
        self._prompt_logprobs: list[dict[int, Logprob] | None] | None = None
        self._model_calls = self._forced_tokens = self._draft_tokens = self._accepted_tokens = 0
        self._start_time = self._first_token_time = self._end_time = 0.0

    def start(self) -> None:
        self._start_time = time.time()
        self.slot = self.request.add_to(self._worker.runtime)
        self.write_forced()

    def close(self) -> None:
        self._end_time = time.time()
        if self.slot is not None:
            self._worker.runtime.remove(self.slot)
            self.slot = None

    @property
    def backlog(self) -> int:
        """The tokens that the model has yet to read. It never needs the last of a finished output."""
        return len(self.token_ids) - self._num_read - (self.finish_reason is not None)

    @property
    def is_done(self) -> bool:
        return self.finish_reason is not None and len(self._token_logprobs) == len(self.token_ids)

    def draft(self) -> list[float]:
        """Get drafts of what follows the written tokens. Returns the chance that each is of use."""
        request, tokens = self.request, []
        # The model never needs to read an output's last token.
        most = min(self._worker.max_drafts, request.max_tokens - len(self.token_ids) - 1)
        if self.slot is not None and self.finish_reason is None and most > 0:
            drafts = self._worker.runtime.draft_tokens(self.slot, most)
            tokens = list(itertools.takewhile(lambda token: token not in request.end_token_ids, drafts))
        self._guesses.renew(self.token_ids, tokens)
        return self._guesses.chances()

    def next_chunk(self, limit: int) -> Chunk:
        """Hand over up to `limit` tokens: the backlog and then the drafts. The first has the prompt too."""
        written = self.token_ids[self._num_read : self._num_read + min(self.backlog, limit)]
        self._unconfirmed = self._guesses.tokens[: limit - len(written)]
        tokens = written + self._unconfirmed
        count = len(tokens)
        self._num_read += len(written)
        self._draft_tokens += len(self._unconfirmed)
        self._model_calls += 1
        if self._model_calls > 1:
            return Chunk(tokens, count)
        prompt = self.request.prompt
        from_prompt = 1 if self.request.params.prompt_logprobs is None else len(prompt)
        return Chunk(prompt.token_ids + tokens, from_prompt + count, prompt.embeds)

    def read(self, logits: Tensor) -> None:
        """Take the logits of the last chunk."""
        count, prompt = self.request.params.prompt_logprobs, self.request.prompt.token_ids
        if self._model_calls == 1 and count is not None:
            if self.index == 0:
                self._prompt_logprobs = [None]
                self._prompt_logprobs += top_logprobs(
                    logits[: len(prompt) - 1], prompt[1:], count, self._worker.speller
                )
            logits = logits[len(prompt) - 1 :]
        self._logits = logits

    def next_logits(self) -> Tensor | None:
        """Follow the written tokens through the last call. Returns the next one's logits, if it has them."""
        assert self._logits is not None
        for token in self.token_ids[self._num_read :]:
            if self._unconfirmed[:1] != [token]:
                break
            del self._unconfirmed[0]
            self._num_read += 1
            self._accepted_tokens += 1
        first = len(self._token_logprobs)
        logits = self._logits[: self._num_read + 1 - first]  # the others follow a draft that is unconfirmed
        forced = self.token_ids[first : first + len(logits)]
        if forced:
            self._score(logits[: len(forced)], forced, token_logprobs(logits[: len(forced)], forced))
        self._logits = self._logits[len(forced) + 1 :]
        return logits[-1] if len(logits) > len(forced) and self.finish_reason is None else None

    def end_call(self) -> int:
        """Returns the number of drafts that the model read in vain."""
        self._logits = None
        return len(self._unconfirmed)

    def adjust(self, logits: Tensor) -> None:
        """Everything that acts on the logits before the mask does, and so cannot lift it."""
        request, params = self.request, self.request.params
        penalize(logits, params, request.prompt.token_ids, self.token_ids)
        for processor in self._callables:
            processor.apply(request.id + self.index, request.prompt.token_ids, self.token_ids, logits)
        if self.slot is not None:
            return
        if (self._callables or params.logit_bias) and logits.max() == -math.inf:
            raise ValueError("logit_bias and the logits processors left no token to choose")
        if len(self.token_ids) < params.min_tokens and request.end_token_ids:
            ends = list(request.end_token_ids)
            held_back = logits[ends]
            logits[ends] = -math.inf
            if logits.max() == -math.inf:
                logits[ends] = held_back

    def write_sampled(self, token: int, logits: Tensor, logprob: float) -> None:
        """Append a token that was drawn from the model's `logits`, and on which the slot has advanced."""
        self._score(logits[None], [token], [logprob])
        self._write(token)
        self.write_forced()

    def write_forced(self) -> None:
        # A user's callable may count its calls, so it is shown every step.
        if self.slot is None or self._callables:
            return
        runtime, count = self._worker.runtime, len(self.token_ids)
        for token in runtime.forced_tokens(self.slot) if self.finish_reason is None else ():
            self._write(token)
            if self.finish_reason is not None:
                break
        if written := self.token_ids[count:]:
            runtime.advance([self.slot] * len(written), written)
            self._forced_tokens += len(written)

    def _score(self, logits: Tensor, token_ids: list[int], logprobs: list[float]) -> None:
        self._token_logprobs += logprobs
        count = self.request.params.logprobs
        if count is not None:
            self._logprobs += top_logprobs(logits, token_ids, count, self._worker.speller)

    def _write(self, token: int) -> None:
        self._first_token_time = self._first_token_time or time.time()
        self.transcript.write(token)
        if not self.transcript.has_stopped and len(self.token_ids) < self.request.max_tokens:
            return
        runtime, was_limited = self._worker.runtime, not self.transcript.has_stopped
        if self.slot is not None:
            was_limited |= runtime.was_cut_short(self.slot) or runtime.hit_limit(self.slot)
            self._steered_token = runtime.steered_at(self.slot)
        self.finish_reason = "length" if was_limited else "stop"

    def output(self) -> CompletionOutput:
        assert self.finish_reason is not None
        output = CompletionOutput(
            index=self.index,
            text=self.transcript.text,
            token_ids=self.token_ids,
            cumulative_logprob=math.fsum(self._token_logprobs),
            logprobs=None if self.request.params.logprobs is None else self._logprobs,
            finish_reason=self.finish_reason,
            stop_reason=self.transcript.stop_reason if self.finish_reason == "stop" else None,
            lora_request=self.request.lora,
            steered_at=self.transcript.offset_of(self._steered_token),
        )
        return under_machine(output, self.request.machine)


def request_output(completions: list[Completion]) -> RequestOutput:
    """The result of a request, from its finished completions in order."""
    request = completions[0].request
    return RequestOutput(
        request_id=str(request.id),
        prompt=request.prompt.text,
        prompt_token_ids=request.prompt.token_ids,
        prompt_logprobs=completions[0]._prompt_logprobs,
        outputs=[completion.output() for completion in completions],
        finished=True,
        metrics=RequestMetrics(
            arrival_time=request.arrival_time,
            first_scheduled_time=min(completion._start_time for completion in completions),
            first_token_time=min(completion._first_token_time for completion in completions),
            finished_time=max(completion._end_time for completion in completions),
            generated_tokens=sum(len(completion.token_ids) for completion in completions),
            forced_tokens=sum(completion._forced_tokens for completion in completions),
            model_calls=sum(completion._model_calls for completion in completions),
            draft_tokens=sum(completion._draft_tokens for completion in completions),
            accepted_draft_tokens=sum(completion._accepted_tokens for completion in completions),
        ),
        lora_request=request.lora,
    )
