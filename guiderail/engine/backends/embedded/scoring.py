"""The log-probabilities of a tree of tokens after each of some prompts, which are read once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from guiderail.engine.backends.embedded.batch import Batch, Chunk
from guiderail.engine.backends.embedded.worker import Worker
from guiderail.engine.choosing import Path, Scores, Tree
from guiderail.engine.request import Request

_POSITIONS = (
    256  # of a tree in one model call, over all rows; each has a row of logits as wide as the vocabulary
)


def score(worker: Worker, requests: Sequence[Request], tree: Tree) -> Iterator[Scores]:
    """Each request's scores in order. As many prompts are read at once as fit in the batch."""
    depth, longest = max(map(len, tree)), max((len(request.prompt) for request in requests), default=0)
    at_once = worker.model.takes_trees(longest + depth)
    most = max(1, (_POSITIONS if at_once else worker.max_rows) // len(tree))
    for group in worker.groups(requests, min(most, worker.max_rows)):
        batch = Batch(worker.model, [worker.model.adapter_for(request.lora) for request in group])
        logits = batch.feed(
            [Chunk(request.prompt.token_ids, embeds=request.prompt.embeds) for request in group]
        )
        all_scores: list[Scores] = [{} for _ in group]
        _record(all_scores, tree, [()], torch.stack(logits))
        for paths in _subtrees(tree, _POSITIONS if at_once else worker.max_rows):
            if at_once:
                _record(all_scores, tree, paths, batch.peek(paths))
            else:
                for level, own in _level_by_level(batch.copy(), len(group), paths):
                    _record(all_scores, tree, level, own)
        yield from all_scores


def _subtrees(tree: Tree, size: int) -> Iterator[list[Path]]:
    """The paths other than the empty one, `size` at a time, each time behind those that lead to the first."""
    paths = list(tree)
    for start in range(1, len(paths), size):
        first = paths[start]
        yield [first[:length] for length in range(1, len(first))] + paths[start : start + size]


def _level_by_level(batch: Batch, num_prompts: int, paths: list[Path]) -> Iterator[tuple[list[Path], Tensor]]:
    """For a model that cannot take a tree in one row: a row for each path, as in a beam search."""
    above: list[Path] = [()]
    while level := [path for path in paths if len(path) == len(above[0]) + 1]:
        parents = [above.index(path[:-1]) for path in level]
        batch.select([prompt * len(above) + parent for prompt in range(num_prompts) for parent in parents])
        logits = batch.feed([Chunk([path[-1]]) for path in level] * num_prompts)
        yield level, torch.cat(logits).unflatten(0, (num_prompts, -1))
        above = level


def _record(all_scores: list[Scores], tree: Tree, paths: list[Path], logits: Tensor) -> None:
    """Keep what the tree needs of the logits `[prompts, paths, width]`."""
    places = [place for place, path in enumerate(paths) for _ in tree[path]]
    tokens = [token for path in paths for token in tree[path]]
    for scores, own in zip(all_scores, logits, strict=True):
        values = iter(own.float().log_softmax(1)[places, tokens].tolist())
        scores.update({path: [next(values) for _ in tree[path]] for path in paths})
