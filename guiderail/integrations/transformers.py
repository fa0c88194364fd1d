"""Constraints and processors for transformers' `model.generate`.

transformers shows a logits processor only the tokens so far. Beams trade rows between calls, assisted
decoding goes back to earlier lengths, and nothing announces a new `generate`. So a row's state is
found from its tokens: it is a fork of the slot of the row that it extends, advanced by one token.
"""

from __future__ import annotations

import inspect
import math
import os
import threading
from collections import deque
from collections.abc import Iterable
from functools import lru_cache, wraps
from itertools import dropwhile, takewhile
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor

from guiderail.compile.compiler import Compiler
from guiderail.compile.machine import Machine, compiled_of
from guiderail.compile.params import GuidedDecodingParams, parser_of
from guiderail.compile.pointers import values_ending_after
from guiderail.compile.processors import Processor
from guiderail.errors import ConstraintError
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime import Runtime
from guiderail.runtime.backends import warm_up

__all__ = ["LogitsProcessor"]

_GENERATE = inspect.unwrap(transformers.GenerationMixin.generate).__code__
_GENERATE_BATCH = transformers.GenerationMixin.generate_batch
_APPENDING = ("greedy_search", "sample")
_REWIND = 64  # lengths whose slots are kept; going further back replays the output from its start


class LogitsProcessor(transformers.LogitsProcessor):
    """Pass it as `model.generate(..., logits_processor=[processor])`.

    With `max_tokens`, which counts the EOS token, the output is complete within that many new tokens,
    which may falsify its last values: `steered_at` and `steered_fields` tell. With
    `finish_within_max_tokens="careful"`, the limit only ends free text and lists and leaves out optional
    keys, so `generate` may cut the output off.

    One object serves any number of `generate` calls, in turn or from several threads.
    """

    supports_continuous_batching = False

    def __init__(
        self,
        tokenizer: Any,
        guided_decoding: GuidedDecodingParams | Machine | None = None,
        processors: Processor | Iterable[Processor] = (),
        max_tokens: int | None = None,
        *,
        finish_within_max_tokens: bool | Literal["careful"] = True,
    ) -> None:
        if not hasattr(tokenizer, "pad_token_id"):
            raise TypeError(f"the first argument must be a loaded tokenizer, not {type(tokenizer).__name__}")
        if finish_within_max_tokens not in (True, False, "careful"):
            raise ValueError(
                f"finish_within_max_tokens must be True, False or 'careful', not {finish_within_max_tokens!r}"
            )
        self._compiler = _compiler_for(tokenizer, len(tokenizer))
        self._vocabulary = self._compiler.vocabulary
        self._tokenizer = tokenizer
        self._guided_decoding = guided_decoding
        self._processors = (processors,) if isinstance(processors, Processor) else tuple(processors)
        self._max_tokens = max_tokens if finish_within_max_tokens else None
        self._is_careful = finish_within_max_tokens == "careful"
        self._thread = threading.local()
        # A bad constraint or budget is refused here rather than in the middle of `generate`.
        compiled_of(self._compile(())).finishing(self._is_careful).check_budget(self._max_tokens)
        warm_up(self._vocabulary)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        call = _enclosing_call()
        if call.is_foreign_draft or call.forces_bos_after(input_ids):
            return scores
        generation: _Generation | None = getattr(self._thread, "generation", None)
        if generation is None or not generation.is_continued_by(call, input_ids):
            generation = self._thread.generation = self._start(call, input_ids, scores.device)
        slots = generation.slots_for(input_ids)

        size, width = self._vocabulary.size, scores.shape[1]
        logits = _with_width(scores, size)
        generation.apply(logits, slots)
        return logits if width == size else _with_width(logits, width)

    def steered_at(self, output: Any) -> list[int | None]:
        """For each row, the offset in its new text at which the limit or a clock first overruled the model.

        `output` is what this thread's last `generate` returned.
        """
        return [offset for _, offset in self._read(output)]

    def steered_fields(self, output: Any) -> list[list[str]]:
        """For each row under a JSON constraint, the pointers of the values that end after `steered_at`."""
        is_json = parser_of(compiled_of(self._compile(())).spec.guided) is not None
        return [
            values_ending_after(text, offset) if is_json and offset is not None else []
            for text, offset in self._read(output)
        ]

    def reset(self) -> None:
        """Take the next input as a prompt. Only a decode loop of your own needs this, not `generate`."""
        self._thread.generation = None

    def _read(self, output: Any) -> list[tuple[str, int | None]]:
        """Each row's new text and the offset in it. A character that was begun by then comes after it."""
        generation: _Generation | None = getattr(self._thread, "generation", None)
        if generation is None:
            raise ValueError("this processor has not run in this thread; ask it where generate was called")
        rows = torch.as_tensor(getattr(output, "sequences", output))
        found: list[tuple[str, int | None]] = []
        for tokens, index in generation.outputs(torch.atleast_2d(rows)):
            text, before = self._tokenizer.batch_decode([tokens, tokens[:index]], skip_special_tokens=True)
            offset = len(os.path.commonprefix([text, before]))  # noqa: RUF071
            found.append((text, None if index is None else offset))
        return found

    def _compile(self, stop_token_ids: Iterable[int]) -> Machine:
        # Some configs name an EOS that the tokenizer lacks, and that the model therefore never writes.
        known = [token for token in stop_token_ids if 0 <= token < self._vocabulary.size]
        return self._compiler.compile(self._guided_decoding, self._processors, known)

    def _check_budget(self, machine: Machine, max_new_tokens: int | None) -> None:
        try:
            compiled_of(machine).finishing(self._is_careful).check_budget(max_new_tokens)
        except ConstraintError as error:
            raise ConstraintError(f"{error}. That limit is generate's: raise its max_new_tokens") from None

    def _start(self, call: _Call, input_ids: Tensor, device: torch.device) -> _Generation:
        eos, max_tokens, padding = [], self._max_tokens, {self._tokenizer.pad_token_id}
        if call.config is not None:
            if call.config.eos_token_id is not None:
                eos = torch.as_tensor(call.config.eos_token_id).flatten().tolist()
            if max_tokens is not None or self._is_careful:
                room = call.config.max_length - input_ids.shape[1]  # by now it reflects `max_new_tokens`
                max_tokens = min(max_tokens or room, room)
            padding.add(call.config.pad_token_id)
            if unheeded := sorted(set(compiled_of(self._compile(())).spec.stop_token_ids) - set(eos)):
                raise ValueError(f"the machine stops at ids {unheeded}; add them to generate's eos_token_id")
        machine = self._compile(eos)
        if max_tokens != self._max_tokens:
            self._check_budget(machine, max_tokens)
        prompts = [list(dropwhile(padding.__contains__, row)) for row in input_ids.tolist()]
        if call.encoder_input is not None and call.encoder_input.dtype in (torch.int32, torch.int64):
            size = self._vocabulary.size  # given `encoder_outputs`, generate makes up ids of -100
            sources = call.encoder_input.repeat_interleave(
                len(prompts) // len(call.encoder_input), 0
            ).tolist()
            for prompt, source in zip(prompts, sources, strict=True):
                prompt[:0] = [token for token in source if 0 <= token < size and token not in padding]
        runtime = Runtime(self._vocabulary, device, resident="background")
        return _Generation(call, runtime, machine, max_tokens, self._is_careful, input_ids, prompts)


class _Call(NamedTuple):
    """The running call of `generate`. Its config is a fresh copy, and so tells it from any other call."""

    config: Any = None  # None in a decode loop of the user's own
    is_foreign_draft: bool = False  # an assistant with another tokenizer is drafting
    only_appends: bool = False  # each call adds a token to every row: greedy search, or sampling
    encoder_input: Tensor | None = None  # of an encoder-decoder model: tokens, embeddings or sound

    def forces_bos_after(self, input_ids: Tensor) -> bool:
        """Whether the next token is a forced BOS or language tag, which we take for the prompt's last."""
        return input_ids.shape[1] == 1 and getattr(self.config, "forced_bos_token_id", None) is not None


def _generate_frames() -> list[dict[str, Any]]:
    """The local variables of each running `generate`, from the innermost."""
    found = []
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code is _GENERATE:
            found.append(frame.f_locals)
        frame = frame.f_back
    return found


def _enclosing_call() -> _Call:
    """Look up the stack, because tokens cannot tell a next step from a new prompt that is one longer.

    An assistant model runs a `generate` of its own inside the user's, so the outermost one counts.
    """
    calls = [names for names in _generate_frames() if "prepared_logits_processor" in names]
    if not calls:
        return _Call()
    names = calls[-1]
    has_two_tokenizers = names.get("generation_mode_kwargs", {}).get("assistant_tokenizer") is not None
    return _Call(
        names["generation_config"],
        is_foreign_draft=has_two_tokenizers and len(calls) > 1,
        only_appends=names.get("generation_mode") in _APPENDING and not names.get("custom_generate"),
        encoder_input=names["inputs_tensor"] if names["self"].config.is_encoder_decoder else None,
    )


@wraps(_GENERATE_BATCH)
def _generate_batch(*arguments: Any, **options: Any) -> Any:
    """Refuse to run without a processor of ours that was asked for.

    `generate(cache_implementation="paged")` comes here without its `logits_processor`, which it never looks
    at. So the processor cannot object by itself, and the output would silently be unconstrained.
    """
    for names in (options, *_generate_frames()[:1]):
        if any(isinstance(each, LogitsProcessor) for each in names.get("logits_processor") or ()):
            raise ValueError(
                "continuous batching would drop guiderail's LogitsProcessor; "
                "call generate without cache_implementation='paged'"
            )
    return _GENERATE_BATCH(*arguments, **options)


transformers.GenerationMixin.generate_batch = _generate_batch  # type: ignore[method-assign]


class _Generation:
    """The slots of one batch of prompts.

    `_levels[-1]` holds a slot for each row of `_latest`, and each level before it one for the same rows
    less a token. A level is forked and not advanced, so that it keeps what its guards last saw. Where
    `generate` never goes back, there is one level, which is advanced by the tokens where they lie.
    """

    def __init__(
        self,
        call: _Call,
        runtime: Runtime,
        machine: Machine,
        max_tokens: int | None,
        is_careful: bool,
        input_ids: Tensor,
        prompts: list[list[int]],
    ) -> None:
        self.runtime = runtime
        self._config, self._only_appends = call.config, call.only_appends
        self._keeps_rows = call.config is not None and (call.config.num_beams or 1) == 1
        self._machine = machine
        self._max_tokens, self._is_careful = max_tokens, is_careful
        self._groups = 1 if call.encoder_input is None else len(call.encoder_input)
        self._steered: set[bytes] = set()  # the keys of the rows whose next token was the first overruled
        self._prompts = prompts
        self._first = self._latest = input_ids.clone()
        self._levels: deque[list[int]] = deque()

    def is_continued_by(self, call: _Call, input_ids: Tensor) -> bool:
        if call.config is not None or self._config is not None:
            return call.config is self._config
        start, length = self._first.shape[1], input_ids.shape[1]
        return start < length <= self._latest.shape[1] + 1 and (
            self._find_rows(input_ids[:, :start], self._first) is not None
        )

    def apply(self, logits: Tensor, slots: list[int]) -> None:
        self.runtime.apply(logits, slots)
        if not self._only_appends:  # a beam that ends now is never shown again, and its slot is removed
            self._note_steering()

    def outputs(self, rows: Tensor) -> list[tuple[list[int], int | None]]:
        """Each row's new tokens before EOS, and the index of the first at which the model was overruled."""
        start, vocabulary = self._first.shape[1], self.runtime.vocabulary
        if len(rows) % self._groups or self._find_rows(rows[:, :start], self._first) is None:
            raise ValueError("give all that the last generate returned, with its prompts")
        self._note_steering()
        stops = {*vocabulary.eos_token_ids, *compiled_of(self._machine).spec.stop_token_ids}
        outputs = []
        for key in self._keys(rows):
            new = key[1 + start :].tolist()
            tokens = list(takewhile(lambda token: 0 <= token < vocabulary.size and token not in stops, new))
            steps = range(min(len(tokens) + 1, len(new)))
            steered = (index for index in steps if key[: 1 + start + index].tobytes() in self._steered)
            outputs.append((tokens, next(steered, None)))
        return outputs

    def slots_for(self, input_ids: Tensor) -> list[int]:
        if self._only_appends and self._levels and input_ids.shape[1] == self._latest.shape[1] + 1:
            self._advance(self._levels[-1], input_ids[:, -1])
            self._latest = input_ids
            return self._levels[-1]
        parents = self._find_parents(input_ids)
        if parents is None:
            self._keep_levels(0)
            slots = self._replay(input_ids)
        else:
            slots = [self.runtime.fork(self._levels[-1][parent]) for parent in parents]
            self._advance(slots, input_ids[:, -1])
            self._keep_levels(_REWIND if parents == list(range(len(self._latest))) else 0)
        self._levels.append(slots)
        # `generate` makes a new tensor at each step; a user's loop may write into one buffer.
        self._latest = input_ids.clone() if self._config is None else input_ids
        return slots

    def _find_parents(self, input_ids: Tensor) -> list[int] | None:
        """Go back to the level one token short of the input, and find each row there."""
        length = input_ids.shape[1] - 1
        steps_back = self._latest.shape[1] - length
        if not 0 <= steps_back < len(self._levels):
            return None
        if steps_back == 0 and self._keeps_rows:
            return list(range(len(input_ids)))
        for _ in range(steps_back):
            self._remove(self._levels.pop())
        return self._find_rows(input_ids[:, :length], self._latest[:, :length])

    def _replay(self, input_ids: Tensor) -> list[int]:
        start = self._first.shape[1]
        rows = self._find_rows(input_ids[:, :start], self._first)
        if rows is None:
            raise ValueError("the prompt changed in the middle of generate, so the output cannot be found")
        slots = [
            self.runtime.add(self._machine, self._prompts[row], self._max_tokens, careful=self._is_careful)
            for row in rows
        ]
        for tokens in input_ids[:, start:].T:
            self._advance(slots, tokens)
        return slots

    def _advance(self, slots: list[int], tokens: Tensor) -> None:
        """An id that the tokenizer lacks pads a finished row or fills a dead beam, so it counts as EOS."""
        size, eos = self.runtime.vocabulary.size, self.runtime.vocabulary.eos_token_ids[0]
        self.runtime.advance(slots, tokens.where((tokens >= 0) & (tokens < size), eos))

    def _note_steering(self) -> None:
        """The last `apply` counts once a token is committed, whichever it is, so ask forks that took EOS."""
        if self._max_tokens is None and not compiled_of(self._machine).hooks:
            return
        forks = [self.runtime.fork(slot) for slot in self._levels[-1]]
        self.runtime.advance(forks, [self.runtime.vocabulary.eos_token_ids[0]] * len(forks))
        for fork, key in zip(forks, self._keys(self._latest), strict=True):
            if (index := self.runtime.steered_at(fork)) is None:
                self._steered.discard(key.tobytes())  # it may be there for the logits of a draft model
            else:
                self._steered.add(key[: 1 + self._first.shape[1] + index].tobytes())
        self._remove(forks)

    def _keys(self, rows: Tensor) -> NDArray[np.int64]:
        """Each row after the index of its encoder's input, since a decoder's rows all start alike."""
        groups = np.arange(len(rows)) * self._groups // len(rows)
        return np.column_stack([groups, rows.cpu().numpy()]).astype(np.int64, copy=False)

    def _find_rows(self, rows: Tensor, known: Tensor) -> list[int] | None:
        """The place of each row among the known ones, or None if one is not there."""
        ours, theirs = self._keys(rows), self._keys(known)
        if np.array_equal(ours, theirs):
            return list(range(len(rows)))
        places = {row.tobytes(): place for place, row in enumerate(theirs)}
        found = [places.get(row.tobytes(), -1) for row in ours]
        return None if -1 in found else found

    def _keep_levels(self, count: int) -> None:
        while len(self._levels) > count:
            self._remove(self._levels.popleft())

    def _remove(self, slots: list[int]) -> None:
        for slot in slots:
            self.runtime.remove(slot)


def _with_width(logits: Tensor, width: int) -> Tensor:
    """A copy, cut or padded with -inf: a model's logits are often wider than its tokenizer."""
    logits = logits.detach()
    if logits.shape[1] >= width:
        return logits[:, :width].clone(memory_format=torch.contiguous_format)
    return torch.nn.functional.pad(logits, (0, width - logits.shape[1]), value=-math.inf)


@lru_cache(maxsize=4)
def _compiler_for(tokenizer: Any, num_tokens: int) -> Compiler:
    """Processors are often made per request, and share this. `num_tokens` notices added tokens."""
    return Compiler(Vocabulary.from_tokenizer(tokenizer))
