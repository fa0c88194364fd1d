"""One row of logits, as processors' rules see it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from guiderail.compile.processors.steering import Tokens
from guiderail.runtime.passes import Pass


class RowScores:
    """Reads nothing from the device unless a rule asks."""

    __slots__ = ("_best", "_index", "_logits", "boost", "end_logit")

    def __init__(self, logits: torch.Tensor, index: int, masking: Pass) -> None:
        self._logits, self._index = logits, index
        self._best: float | None = None
        self.boost = masking.boost
        self.end_logit = -math.inf  # before the mask; known once the pass has run

    def ban(self, tokens: Tokens) -> None:
        self._logits[self._index, torch.from_numpy(tokens.ids)] = -math.inf

    def at(self, tokens: Sequence[int]) -> list[float]:
        return self._logits[self._index, list(tokens)].tolist()  # type: ignore[no-any-return]

    def best(self, tokens: Tokens | None = None) -> float:
        if tokens is not None:
            chosen = self._logits[self._index, torch.from_numpy(tokens.ids)]
            return float(chosen.amax()) if len(chosen) else -math.inf
        if self._best is None:
            self._best = float(self._logits[self._index].amax())
        return self._best

    def top_probability(self) -> float:
        return float(self._logits[self._index].softmax(0, dtype=torch.float32).amax())

    def prefers_to_end(self) -> bool:
        return self.end_logit >= self.best()
