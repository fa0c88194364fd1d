"""The decode loop: a bounded batch that outputs leave as they finish and join as room appears."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Sequence

import torch
from torch import Tensor

from guiderail.engine.backends.embedded.batch import Batch, Chunk
from guiderail.engine.backends.embedded.completion import Completion
from guiderail.engine.backends.embedded.lookahead import best_width
from guiderail.engine.backends.embedded.sampling import draw, token_logprobs
from guiderail.engine.backends.embedded.worker import Worker


def decode(worker: Worker, completions: Sequence[Completion]) -> Generator[list[Completion], None, None]:
    """Write every completion to its end, starting them in order. Yields those that each model call ends."""
    waiting = deque(completions)
    running: list[Completion] = []  # the rows of `batch`
    batch = Batch(worker.model, [])
    try:
        while waiting or running:
            newcomers = _admit(worker, waiting, len(running))
            if newcomers:
                arrivals, logits = _prefill(worker, newcomers)
                _write(worker, arrivals, newcomers, logits)
                newcomers, done = _drop_done(arrivals, newcomers)
                if not running:
                    batch = arrivals
                elif newcomers:
                    batch.merge(arrivals)
                running += newcomers
            else:
                width = _plan(worker, running, [row.backlog for row in running])
                _write(worker, batch, running, batch.feed([row.next_chunk(width) for row in running]))
                running, done = _drop_done(batch, running)
            yield done
    finally:
        for completion in completions:
            if completion.slot is not None:
                completion.close()


def _admit(worker: Worker, waiting: deque[Completion], num_running: int) -> list[Completion]:
    """Start as many from the head of the queue as fit in the batch and in one call of the model."""
    is_movable = worker.model.has_movable_cache
    if num_running and not is_movable:
        return []
    newcomers: list[Completion] = []
    longest = num_prompts = 0
    while waiting and num_running + len(newcomers) < worker.max_rows:
        request = waiting[0].request
        if not newcomers or request is not newcomers[-1].request:
            longest, num_prompts = max(longest, len(request.prompt)), num_prompts + 1
            if newcomers and longest * num_prompts > worker.max_prefill:
                break
        newcomers.append(waiting.popleft())
        newcomers[-1].start()
    return newcomers


def _prefill(worker: Worker, newcomers: list[Completion]) -> tuple[Batch, list[Tensor]]:
    """Read the prompts. The outputs of one request share the work, and then each gets a row."""
    chunks: list[Chunk] = []
    adapters, rows = [], []
    previous = None
    # Forced tokens are read with the prompt, however many there are. Only the drafts are a choice.
    drafts = _plan(worker, newcomers, [1] * len(newcomers)) - 1
    for completion in newcomers:
        chunk = completion.next_chunk(completion.backlog + drafts)
        if completion.request is not previous or chunk.token_ids != chunks[-1].token_ids:
            chunks.append(chunk)
            adapters.append(worker.model.adapter_for(completion.request.lora))
        previous = completion.request
        rows.append(len(chunks) - 1)
    batch = Batch(worker.model, adapters)
    logits = batch.feed(chunks)
    batch.select(rows)
    return batch, [logits[row] for row in rows]


def _plan(worker: Worker, rows: list[Completion], backlogs: list[int]) -> int:
    """Draft for each row, and return how many tokens a row may feed in the next call."""
    if not worker.model.has_movable_cache:
        return 1
    chances = [[1.0] * backlog + row.draft() for row, backlog in zip(rows, backlogs, strict=True)]
    return best_width(chances, worker.model.device)


def _write(worker: Worker, batch: Batch, rows: list[Completion], logits: list[Tensor]) -> None:
    """Write all the tokens that one call has given the logits for, a round for each draft that was right."""
    for row, own in zip(rows, logits, strict=True):
        row.read(own)
    going_on = rows
    while due := {row: last for row in going_on if (last := row.next_logits()) is not None}:
        _sample(worker, due)
        going_on = list(due)
    batch.take_back([row.end_call() for row in rows])


def _sample(worker: Worker, due: dict[Completion, Tensor]) -> None:
    raw = torch.stack(list(due.values()))
    scores = raw.to(torch.float32, copy=True)
    for row, own in zip(due, scores, strict=True):
        row.adjust(own)
    slots = [row.slot for row in due]
    worker.runtime.apply(scores, slots)
    picks = [
        own.argmax() if row.is_greedy else draw(own, row.request.params, row.generator)
        for row, own in zip(due, scores, strict=True)
    ]
    tokens: list[int] = torch.stack(picks).tolist()
    worker.runtime.advance(slots, tokens)
    for row, token, own, logprob in zip(due, tokens, raw, token_logprobs(raw, tokens), strict=True):
        row.write_sampled(token, own, logprob)


def _drop_done(batch: Batch, rows: list[Completion]) -> tuple[list[Completion], list[Completion]]:
    """The rows that stay, and those that leave."""
    batch.select([index for index, row in enumerate(rows) if not row.is_done])
    done = [row for row in rows if row.is_done]
    for row in done:
        row.close()
    return [row for row in rows if not row.is_done], done
