"""What every backend does for the sequences on the host: one pass over some rows, and what it found."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import torch

from guiderail.runtime.jobs import Jobs


class Survey(NamedTuple):
    """What guards ask about a row. None where the pass did not work it out."""

    end_logit: float  # before the mask
    best: float | None = None
    top_probability: float | None = None


class Outcomes(Protocol):
    def survey(self, job: int) -> Survey: ...

    def cuts(self) -> list[tuple[int, object]]:
        """The jobs whose budget may have banned the top token, each with a value that is true if it did."""


class Masker(Protocol):
    def run(self, jobs: Jobs, logits: torch.Tensor) -> Outcomes:
        """Carry out at least one job."""

    def apply_bitmasks(self, logits: torch.Tensor, bitmasks: torch.Tensor) -> None:
        """For a host that edits bitmasks before they are applied: ban what each row of int32 leaves out.

        Both tensors are on one device. As in `run`, a row is not left all banned. Bits past the last logit
        mean nothing, and may be cleared.
        """


def checked_bitmasks(logits: torch.Tensor, bitmasks: torch.Tensor) -> torch.Tensor:
    """The same without gaps. Kernels read them by address, so a misfit must not get that far."""
    wanted = (len(logits), (logits.shape[1] + 31) // 32), torch.int32, logits.device
    if (found := (tuple(bitmasks.shape), bitmasks.dtype, bitmasks.device)) != wanted:
        raise ValueError(f"these logits take bitmasks of {wanted}, not {found}")
    return bitmasks.contiguous()


class DeviceOutcomes:
    """Stays on the device until a value is needed, and is then read once for all rows."""

    WIDTH = 4  # whether the budget banned the top token, then the survey

    def __init__(self, table: torch.Tensor, tight: Sequence[int]) -> None:
        self.table, self._tight = table, tight

    @cached_property
    def values(self) -> list[list[float]]:
        return self.table.tolist()

    def survey(self, job: int) -> Survey:
        return Survey(*self.values[job][1:])

    def cuts(self) -> list[tuple[int, object]]:
        return [(job, Unread(self, job)) for job in self._tight]


class Unread(NamedTuple):
    outcomes: DeviceOutcomes
    job: int

    def __bool__(self) -> bool:
        return self.outcomes.values[self.job][0] != 0
