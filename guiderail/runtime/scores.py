"""One row of logits, as processors' hooks see it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from guiderail.compile.processors.hooks import Tokens
from guiderail.runtime.backends.outcomes import Survey
from guiderail.runtime.jobs import Jobs


class RowScores:
    """Reads from the logits only what a hook asks for and the pass has not found."""

    __slots__ = ("_best", "_end_logit", "_index", "_logits", "_top_probability", "boost")

    def __init__(self, logits: torch.Tensor, index: int, jobs: Jobs) -> None:
        self._logits, self._index = logits, index
        self.boost = jobs.boost
        self.learn(Survey(-math.inf))

    def learn(self, survey: Survey) -> None:
        self._end_logit, self._best, self._top_probability = survey

    def ban(self, tokens: Tokens) -> None:
        if len(tokens.ids):
            self._logits[self._index, torch.from_numpy(tokens.ids)] = -math.inf
            self._top_probability = None

    def at(self, tokens: Sequence[int]) -> list[float]:
        return self._logits[self._index, list(tokens)].tolist()

    def best(self, tokens: Tokens | None = None) -> float:
        if tokens is not None:
            chosen = self._logits[self._index, torch.from_numpy(tokens.ids)]
            return float(chosen.amax()) if len(chosen) else -math.inf
        if self._best is None:
            self._best = float(self._logits[self._index].amax())
        return self._best

    def top_probability(self) -> float:
        if self._top_probability is None:
            return float(self._logits[self._index].softmax(0, dtype=torch.float32).amax())
        return self._top_probability

    def prefers_to_end(self) -> bool:
        return self._end_logit >= self.best()
