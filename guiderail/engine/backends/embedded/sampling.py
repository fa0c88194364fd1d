"""The arithmetic between a row of logits and a token. Each row is worked alone, whatever its batch."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from guiderail.engine.outputs import Logprob
from guiderail.engine.params import SamplingParams
from guiderail.engine.text import Speller

_ROWS_AT_ONCE = 128  # a long prompt's log-probabilities are not all held in float32 at once
_LIKELY_NUCLEUS = 256  # top_p sorts the whole row only if this many tokens fall short


def make_generator(seed: int, index: int, device: torch.device) -> torch.Generator:
    """The random stream of one output of a request, unrelated to that of any other seed or index."""
    (state,) = np.random.SeedSequence([seed % 2**64, index]).generate_state(1, np.uint64)
    return torch.Generator(device).manual_seed(int(state))


def penalize(logits: Tensor, params: SamplingParams, prompt: list[int], output: list[int]) -> None:
    """Apply `logit_bias` and the three penalties in place, in vLLM's order and with its formulae."""
    device = logits.device
    if params.logit_bias:
        logits[list(params.logit_bias)] += torch.tensor(list(params.logit_bias.values()), device=device)
    if params.repetition_penalty != 1:
        seen = torch.tensor(list({*prompt, *output}), dtype=torch.long, device=device)
        values, penalty = logits[seen], params.repetition_penalty
        logits[seen] = torch.where(values > 0, values / penalty, values * penalty)
    if output and (params.frequency_penalty or params.presence_penalty):
        seen, counts = torch.tensor(output, device=device).unique(return_counts=True)
        logits[seen] -= params.frequency_penalty * counts + params.presence_penalty


def draw(logits: Tensor, params: SamplingParams, generator: torch.Generator) -> Tensor:
    """Sample one token id, as a tensor so that a batch needs only one read from the device."""
    logits = (logits - logits.max()) / params.temperature
    if params.min_p:
        logits.masked_fill_(logits < math.log(params.min_p), -math.inf)
    if 0 < params.top_k < len(logits):
        logits.masked_fill_(logits < logits.topk(params.top_k).values[-1], -math.inf)
    probabilities = logits.softmax(0)
    if params.top_p < 1:
        probabilities.masked_fill_(probabilities < _least_in_nucleus(probabilities, params.top_p), 0)
    # A race of exponential clocks. Each token has its own noise, so the rounding that differs between
    # batch shapes changes the winner only in a near tie; one draw against a running sum is far touchier.
    uniform = torch.rand(len(logits), generator=generator, device=logits.device)
    clocks = uniform.clamp_(min=torch.finfo(uniform.dtype).tiny).log_().neg_()
    return probabilities.div_(clocks).argmax()


def _least_in_nucleus(probabilities: Tensor, top_p: float) -> Tensor:
    best = probabilities.topk(min(_LIKELY_NUCLEUS, len(probabilities))).values
    if best.sum() < top_p:
        best = probabilities.sort(descending=True).values
    return best[(best.cumsum(0)[:-1] < top_p).sum()]


def token_logprobs(logits: Tensor, token_ids: Sequence[int]) -> list[float]:
    """The log-probability of each token under the row of logits at the same place."""
    tokens = torch.tensor(token_ids, device=logits.device)[:, None]
    return logits.float().log_softmax(1).gather(1, tokens)[:, 0].tolist()


def top_logprobs(
    logits: Tensor, token_ids: Sequence[int], count: int, speller: Speller
) -> list[dict[int, Logprob]]:
    """For each row, its own token and then the `count` likeliest; all of them if `count` is -1."""

    def entry(token: int, logprob: float, rank: int) -> Logprob:
        return Logprob(logprob, rank, speller.text([token], skip_special=False))

    width = logits.shape[1]
    tables = []
    for first in range(0, len(token_ids), _ROWS_AT_ONCE):
        rows = logits[first : first + _ROWS_AT_ONCE].float().log_softmax(1)
        for row, token in zip(rows, token_ids[first : first + _ROWS_AT_ONCE], strict=True):
            table = {token: entry(token, float(row[token]), int((row > row[token]).sum()) + 1)}
            values, others = row.topk(width if count < 0 else min(count, width))
            for rank, (other, value) in enumerate(zip(others.tolist(), values.tolist(), strict=True), 1):
                table[other] = entry(other, value, rank)
            tables.append(table)
    return tables
