"""Rows of text that share one KV cache and go through the model together."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache

from guiderail.engine.backends.embedded.model import Model


@dataclass
class Chunk:
    """What one row feeds the model in one call: `embeds`, if any, and then `token_ids`."""

    token_ids: list[int]
    num_logits: int = 1  # how many of the last positions' logits are wanted
    embeds: Tensor | None = None

    def __len__(self) -> int:
        return len(self.token_ids) + (0 if self.embeds is None else len(self.embeds))


class Batch:
    """When a call starts, row `i` fills the last `lengths[i]` columns of the cache, with no gaps.

    That is the layout of transformers' own left padding, so sliding windows count true distances.
    Later chunks of unequal length are padded on the right, which causal attention cannot see. That padding
    and any tokens taken back are a row's *spare* columns, and one shift before the next call removes both.
    Unequal chunks, `take_back` and `merge` need `Model.has_movable_cache`.
    """

    def __init__(self, model: Model, adapters: Sequence[str]) -> None:
        self._model = model
        self._adapters = list(adapters)
        self._lengths = [0] * len(adapters)
        self._spare = [0] * len(adapters)
        self._columns = 0
        # Made without a config, the cache keeps every column even for a sliding window.
        self._cache: Any = DynamicCache() if model.has_movable_cache else None

    def feed(self, chunks: Sequence[Chunk]) -> list[Tensor]:
        """Extend each row by its chunk in one model call. Returns each row's `[num_logits, width]`."""
        self._line_up()
        device = self._model.device
        sizes = [len(chunk) for chunk in chunks]
        span = max(sizes)
        starts = [0 if self._columns else span - size for size in sizes]
        ends = [start + size for start, size in zip(starts, sizes, strict=True)]
        wanted = [range(end - chunk.num_logits, end) for chunk, end in zip(chunks, ends, strict=True)]
        columns = sorted(set().union(*wanted))

        # Where each row's first token is, counted from the first new column.
        origins = [start - length for start, length in zip(starts, self._lengths, strict=True)]
        offsets = torch.arange(-self._columns, span, device=device) - _column(origins, device)
        self._lengths = [length + size for length, size in zip(self._lengths, sizes, strict=True)]
        positions = offsets[:, -span:].clamp(min=0).minimum(_column(self._lengths, device) - 1)
        logits, self._cache = self._model.forward(
            self._adapters,
            columns,
            positions,
            self._cache,
            attention_mask=(offsets >= 0).long(),
            **self._inputs(chunks, ends, span),
        )
        self._columns += span
        self._spare = [span - end for end in ends]
        firsts = [columns.index(row.start) for row in wanted]
        return [
            row[first : first + chunk.num_logits]
            for row, first, chunk in zip(logits, firsts, chunks, strict=True)
        ]

    def take_back(self, counts: Sequence[int]) -> None:
        """Forget this many of each row's last tokens."""
        for row, count in enumerate(counts):
            self._lengths[row] -= count
            self._spare[row] += count

    def peek(self, paths: Sequence[tuple[int, ...]]) -> Tensor:
        """The logits `[rows, paths, width]` after each row's text and each path. The rows stay as they are.

        The paths form a tree: each is one token, or an earlier path and one token. A path takes one column,
        which attends to the row's text and to the columns of its own tokens. Needs `Model.takes_trees`.
        """
        self._line_up()
        device, dtype = self._model.device, self._model.embedding.weight.dtype
        columns = {path: column for column, path in enumerate(paths)}
        sees_path = torch.eye(len(paths), dtype=torch.bool)
        for path, column in columns.items():
            if len(path) > 1:
                sees_path[column] |= sees_path[columns[path[:-1]]]
        lengths, shape = _column(self._lengths, device), (len(self._lengths), len(paths), -1)
        sees_text = torch.arange(-self._columns, 0, device=device) >= -lengths
        sees = torch.cat([sees_text[:, None].expand(shape), sees_path.to(device).expand(shape)], 2)
        mask = torch.zeros_like(sees, dtype=dtype).masked_fill_(~sees, torch.finfo(dtype).min)
        logits, self._cache = self._model.forward(
            self._adapters,
            list(columns.values()),
            lengths + torch.tensor([len(path) - 1 for path in paths], device=device),
            self._cache,
            attention_mask=mask[:, None],
            input_ids=torch.tensor([path[-1] for path in paths], device=device).expand(shape[:2]),
        )
        self._cache.crop(-len(paths))
        return logits

    def copy(self) -> Batch:
        return copy.deepcopy(self, {id(self._model): self._model})

    def select(self, rows: Sequence[int]) -> None:
        """Keep these rows, in this order; one may be named twice."""
        if list(rows) == list(range(len(self._lengths))):
            return
        self._adapters = [self._adapters[row] for row in rows]
        self._lengths = [self._lengths[row] for row in rows]
        self._spare = [self._spare[row] for row in rows]
        if not rows:
            self._cache = None
            return
        self._cache.reorder_cache(torch.tensor(rows, device=self._model.device))

    def merge(self, other: Batch) -> None:
        """Take over the rows of `other`, after this batch's own. Neither may be empty."""
        columns = max(self._columns, other._columns)
        self._resize(columns)
        other._resize(columns)
        for ours, theirs in zip(self._cache.layers, other._cache.layers, strict=True):
            ours.keys = torch.cat([ours.keys, theirs.keys])
            ours.values = torch.cat([ours.values, theirs.values])
        self._adapters += other._adapters
        self._lengths += other._lengths
        self._spare += other._spare

    def _inputs(self, chunks: Sequence[Chunk], ends: list[int], span: int) -> dict[str, Tensor]:
        rows = [
            [0] * (end - len(chunk.token_ids)) + chunk.token_ids + [0] * (span - end)
            for chunk, end in zip(chunks, ends, strict=True)
        ]
        token_ids = torch.tensor(rows, device=self._model.device)
        if all(chunk.embeds is None for chunk in chunks):
            return {"input_ids": token_ids}
        embeds = self._model.embedding(token_ids)
        for row, chunk, end in zip(embeds, chunks, ends, strict=True):
            if chunk.embeds is not None:
                row[end - len(chunk) : end - len(chunk.token_ids)] = chunk.embeds
        return {"inputs_embeds": embeds}

    def _line_up(self) -> None:
        """Move each row right over its spare columns, and drop the columns that no row needs."""
        columns, device = max(self._lengths), self._model.device
        if (columns == self._columns and not any(self._spare)) or not self._model.has_movable_cache:
            return
        starts = [self._columns - spare - columns for spare in self._spare]
        if len(set(starts)) == 1:  # as with one row, where a slice copies nothing
            kept = slice(starts[0], starts[0] + columns)
            for layer in self._cache.layers:
                layer.keys, layer.values = layer.keys[:, :, kept], layer.values[:, :, kept]
        else:
            sources = (_column(starts, device) + torch.arange(columns, device=device)).clamp(min=0)
            for layer in self._cache.layers:
                layer.keys = _gather_columns(layer.keys, sources)
                layer.values = _gather_columns(layer.values, sources)
        self._columns, self._spare = columns, [0] * len(starts)

    def _resize(self, columns: int) -> None:
        """Add columns of padding on the left."""
        if columns != self._columns:
            margins = (0, 0, columns - self._columns, 0)
            for layer in self._cache.layers:
                layer.keys = pad(layer.keys, margins)
                layer.values = pad(layer.values, margins)
            self._columns = columns


def _column(values: list[int], device: torch.device) -> Tensor:
    return torch.tensor(values, device=device)[:, None]


def _gather_columns(states: Tensor, sources: Tensor) -> Tensor:
    """Each row's columns `sources[row]`. `index_select` copies whole vectors, and `gather` single numbers."""
    rows, heads, columns, size = states.shape
    firsts = torch.arange(rows * heads, device=states.device).view(rows, heads, 1) * columns
    places = firsts + sources.to(states.device)[:, None]
    return states.reshape(-1, size).index_select(0, places.flatten()).view(rows, heads, -1, size)
