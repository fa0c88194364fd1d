"""One pass over some rows of logits: by the fused CPU kernel where it applies, else by torch."""

from __future__ import annotations

import math
from struct import pack

import numpy as np
import torch

from guiderail.compile.processors.steering import Tokens
from guiderail.fsm.arena import PENDING, Arena
from guiderail.fsm.automaton import Automaton
from guiderail.fsm.native import Owner, entry
from guiderail.runtime import cpu, floats, orders

_FORMATS = {torch.float32: floats.FLOAT32, torch.float16: floats.FLOAT16, torch.bfloat16: floats.BFLOAT16}
_ORDER_FIELDS = 9


def load_kernels() -> None:
    for kernel in (orders.take_orders, cpu.apply_orders):
        entry(kernel)


class Pass:
    """Collects an order for each row, with the boosts given since the last, and carries them out."""

    __slots__ = ("_automata", "_boosts", "_fields")

    def __init__(self) -> None:
        self._automata: list[Automaton] = []
        self._fields: list[int] = []
        self._boosts: list[tuple[Tokens, float, int]] = []  # with the order that each belongs to

    def boost(self, tokens: Tokens, weight: float) -> None:
        self._boosts.append((tokens, weight, len(self._automata)))

    def order(self, automaton: Automaton, state: int, row: int, budget: int, forced: int, holds_end: bool) -> None:
        self._automata.append(automaton)
        self._fields += (automaton.data, state, row, budget, forced, holds_end, len(self._boosts), 0, 0)  # type: ignore[arg-type]

    def run(self, batch: Owner[orders.Batch], logits: torch.Tensor) -> list[float]:
        """Two numbers per order: EOS's logit before the mask, and whether the budget banned the top token."""
        if not self._automata:
            return []
        self._find_masks(batch)
        form, (stride, step) = _FORMATS.get(logits.dtype), logits.stride()
        size = logits.shape[1]
        if form is None or not logits.is_cpu or step != 1 or (stride < size and len(logits) > 1):
            return self._run_torch(batch, logits)
        outcomes = np.empty(2 * len(self._automata))
        entry(cpu.apply_orders)(batch.data, logits.data_ptr(), stride * form.size, size, *form, outcomes)
        return outcomes.tolist()  # type: ignore[no-any-return]

    def _find_masks(self, batch: Owner[orders.Batch]) -> None:
        fields = pack(f"{len(self._fields)}q", *self._fields)
        boosts = b"".join([pack("qqd", tokens.address, len(tokens.ids), weight) for tokens, weight, _ in self._boosts])
        take = entry(orders.take_orders)
        while (waiting := take(batch.data, fields, boosts)) != orders.READY:

            def retry(arena: Arena, waiting: int = waiting) -> int:
                return PENDING if take(batch.data, fields, boosts) == waiting else 0

            self._automata[waiting].resolve(retry)

    @torch.no_grad()
    def _run_torch(self, batch: Owner[orders.Batch], logits: torch.Tensor) -> list[float]:
        count, size, device = len(self._automata), logits.shape[1], logits.device
        words = np.empty((2, count, (size + 31) // 32), np.int32)
        entry(orders.write_all_bits)(batch.data, words[0].reshape(-1), words[1].reshape(-1))
        shifts = torch.arange(32, dtype=torch.int32, device=device)
        whole, tight = (torch.from_numpy(words).to(device)[..., None] >> shifts & 1).bool().flatten(2)[..., :size]
        rows = torch.tensor(self._fields[2::_ORDER_FIELDS], device=device)
        scores, most = logits[rows], torch.finfo(logits.dtype).max
        for tokens, weight, index in self._boosts:
            ids = torch.from_numpy(tokens.ids).to(device, torch.int64)
            before = scores[index, ids]
            after = (before.float() + max(-1e38, min(weight, 1e38))).clamp(-most, most).to(logits.dtype)
            scores[index, ids] = torch.where(before > -math.inf, after, before)
        ends = torch.stack([scores[i, list(one.end_tokens)].max() for i, one in enumerate(self._automata)])
        best = scores.masked_fill(~whole, -math.inf).amax(1)
        scores.masked_fill_(~tight, -math.inf)
        is_cut = scores.amax(1) < best
        scores.masked_fill_(tight & ~(scores > -math.inf).any(1, keepdim=True), 0)
        logits[rows] = scores
        return torch.stack((ends.float(), is_cut.float()), 1).flatten().tolist()  # type: ignore[no-any-return]
