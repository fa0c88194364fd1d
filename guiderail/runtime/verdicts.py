"""Where a step overruled the model, for a host that must hear of it without waiting for the device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

import torch

from guiderail.runtime.backends.outcomes import DeviceOutcomes, Unread
from guiderail.runtime.sequence import Sequence

Cause = Literal["budget", "clock", "limit"]  # the last is `Limits.step_work`
Verdict = tuple[int, int, Cause]  # the slot's position in the batch, and the drafts that precede the row


class Verdicts:
    """Those that a device holds are copied behind the work that is queued there. So iterate only once the
    device has come that far, which it has when a token that was sampled afterwards reaches the host."""

    def __init__(self) -> None:
        self._known: list[Verdict] = []
        self._copies: list[tuple[torch.Tensor, list[tuple[int, Verdict]]]] = []

    def add(self, verdict: Verdict) -> None:
        self._known.append(verdict)

    def add_if(self, flags: torch.Tensor, verdicts: Iterable[tuple[int, Verdict]]) -> None:
        """Each verdict comes with an index, and holds if `flags` is not 0 there."""
        self._copies.append((flags.to("cpu", non_blocking=flags.is_cuda), list(verdicts)))

    def add_decisions(self, sequences: Iterable[tuple[int, Sequence]]) -> None:
        """The cuts that the last `apply` found for these sequences, which the host steps."""
        unread: dict[DeviceOutcomes, list[tuple[int, Verdict]]] = defaultdict(list)
        for position, sequence in sequences:
            for depth, (_, cut) in enumerate(sequence.decisions):
                if cut is None:
                    continue
                verdict: Verdict = position, depth, "clock" if cut.is_by_clock else "budget"
                if isinstance(cut.has_banned, Unread):
                    unread[cut.has_banned.outcomes].append((cut.has_banned.job, verdict))
                elif cut.has_banned:
                    self.add(verdict)
        for outcomes, verdicts in unread.items():
            self.add_if(outcomes.table[:, 0], verdicts)

    def __iter__(self) -> Iterator[Verdict]:
        yield from self._known
        for flags, verdicts in self._copies:
            values = flags.tolist()
            yield from (verdict for index, verdict in verdicts if values[index])
