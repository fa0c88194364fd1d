"""The decode loop: a bounded batch that outputs leave as they finish and join as room appears."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Sequence

import torch
from torch import Tensor

from guiderail.engine.backends.embedded.batch import Batch, Chunk
from guiderail.engine.backends.embedded.completion import Completion
from guiderail.engine.backends.embedded.sampling import draw, token_logprobs
from guiderail.engine.backends.embedded.worker import Worker

_CHEAP_CALL = 32  # up to about this many positions, a call mostly waits for the weights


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
                _step(worker, newcomers, logits)
                newcomers, done = _drop_done(arrivals, newcomers)
                if not running:
                    batch = arrivals
                elif newcomers:
                    batch.merge(arrivals)
                running += newcomers
            else:
                limit = (
                    _chunk_limit([row.backlog for row in running]) if worker.model.has_movable_cache else 1
                )
                _step(worker, running, batch.feed([row.next_chunk(limit) for row in running]))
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
    for completion in newcomers:
        chunk = completion.next_chunk()
        if completion.request is not previous or chunk.token_ids != chunks[-1].token_ids:
            chunks.append(chunk)
            adapters.append(worker.model.adapter_for(completion.request.lora))
        previous = completion.request
        rows.append(len(chunks) - 1)
    batch = Batch(worker.model, adapters)
    logits = batch.feed(chunks)
    batch.select(rows)
    return batch, [logits[row] for row in rows]


def _chunk_limit(backlogs: list[int]) -> int:
    """How many tokens a row may feed in the next call.

    Every row pays for the longest chunk, so a long run of forced tokens in a large batch is read over
    several calls: the limit is the highest at which the call is cheap, or at least half real tokens.
    """
    for limit in range(max(backlogs), 1, -1):
        if limit * len(backlogs) <= max(_CHEAP_CALL, 2 * sum(min(size, limit) for size in backlogs)):
            return limit
    return 1


def _step(worker: Worker, rows: list[Completion], logits: list[Tensor]) -> None:
    """Sample a token for each row that the model has caught up with."""
    due = {row: last for row, own in zip(rows, logits, strict=True) if (last := row.read(own)) is not None}
    if not due:
        return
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
