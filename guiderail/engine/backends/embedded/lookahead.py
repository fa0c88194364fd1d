"""How far a model call reads ahead: over forced tokens, which are certain, and over drafts, which are not.

Every row of a batch pays for the longest chunk, so a call is as wide as pays off for the batch as a whole.
Costs are estimated and not timed. A clock would make the shapes of the calls, and with them the model's
rounding, differ from one run of a script to the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, zip_longest

import torch

# In units of the arithmetic for one position. A call waits for the weights, however little it computes.
_ACCELERATOR_CALL = 256
_CPU_CALL = 36
# A CPU's matrix product costs about the same for one to three positions, and half as much again for four.
_CPU_FEW_POSITIONS, _CPU_SMALL_CALL = 3, 24
_ROW = 1  # a row's keys and values are copied once in every call, and once more to line up uneven rows
_PRIOR_HITS, _PRIOR_TRIES = 4, 5  # drafts are only offered where they are likely


class Guesses:
    """The drafts for one output, and how often they come true."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self._start = 0
        self._hits, self._tries = _PRIOR_HITS, _PRIOR_TRIES

    def renew(self, written: list[int], tokens: list[int]) -> None:
        """Take drafts of what follows `written`.

        The last ones are judged even if the model never read them, so a rate that is too low can recover.
        """
        for guessed, token in zip(self.tokens, written[self._start :], strict=False):
            self._tries += 1
            if guessed != token:
                break
            self._hits += 1
        self.tokens, self._start = tokens, len(written)

    def chances(self) -> list[float]:
        """For each draft, the chance that it and all before it are right."""
        return [(self._hits / self._tries) ** (depth + 1) for depth in range(len(self.tokens))]


def best_width(chances: Sequence[Sequence[float]], device: torch.device) -> int:
    """The most tokens that a row feeds in the next call.

    `chances` has, for each row and each token that it could feed, the chance that this token is of use. One
    that is of use saves what a token costs when each row feeds one.
    """
    rows = len(chances)
    worth = _cost(rows, 1, device) / rows
    useful = accumulate(map(sum, zip_longest(*chances, fillvalue=0.0)))
    profits = [worth * count - _cost(rows, width, device) for width, count in enumerate(useful, 1)]
    return 1 + profits.index(max(profits))


def _cost(rows: int, width: int, device: torch.device) -> float:
    positions, copies = rows * width, 2 if rows > 1 and width > 1 else 1
    if device.type != "cpu":
        call = _ACCELERATOR_CALL
    else:
        call = _CPU_SMALL_CALL if positions <= _CPU_FEW_POSITIONS else _CPU_CALL
    return call + positions + rows * copies * _ROW
