"""Beam search on the embedded model, where each beam has its own row of the KV cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch

from guiderail.engine.backends.embedded.batch import Batch, Chunk
from guiderail.engine.backends.embedded.worker import Worker
from guiderail.engine.beams import Search, score_beams
from guiderail.engine.outputs import BeamSearchOutput
from guiderail.engine.params import BeamSearchParams
from guiderail.engine.request import Request


def search(
    worker: Worker, requests: Sequence[Request], params: BeamSearchParams
) -> Iterator[BeamSearchOutput]:
    """Each request's result in order. As many are searched at once as fit in the batch."""
    for group in worker.groups(requests, worker.max_rows // params.beam_width):
        searches = [Search(worker.runtime, worker.speller, request, params) for request in group]
        yield from _search_together(worker, searches)


def _search_together(worker: Worker, group: list[Search]) -> list[BeamSearchOutput]:
    batch = Batch(worker.model, [worker.model.adapter_for(member.request.lora) for member in group])
    prompts = [member.request.prompt for member in group]
    chunks = [Chunk(prompt.token_ids, embeds=prompt.embeds) for prompt in prompts]
    try:
        for member in group:
            member.start()
        while chunks:
            logprobs = torch.cat(batch.feed(chunks)).float().log_softmax(1)
            scores = score_beams(worker.runtime, group, logprobs)
            first, rows = 0, []
            for member in group:
                if member.beams:
                    own = slice(first, first + len(member.beams))
                    rows += [first + parent for parent in member.step(logprobs[own], scores[own])]
                    first = own.stop
            batch.select(rows)
            chunks = [Chunk(beam.token_ids[-1:]) for member in group for beam in member.beams]
    finally:
        for member in group:
            member.close()
    return [member.output() for member in group]
