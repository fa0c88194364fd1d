"""Beam search, in which each beam has its own slot of the runtime. An engine supplies the logits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from guiderail.compile.machine import compiled_of
from guiderail.engine.outputs import BeamSearchOutput, BeamSearchSequence
from guiderail.engine.params import BeamSearchParams
from guiderail.engine.request import Request
from guiderail.engine.splits import Followers, own_followers, own_length
from guiderail.engine.text import Speller
from guiderail.runtime import Runtime


@dataclass
class _Beam:
    token_ids: list[int]
    text: bytes
    logprob: float  # the model's own
    score: float  # with the boosts; a mask removes tokens but does not renormalise the rest
    slot: int | None


class Search:
    """The beams of one prompt. Without a constraint it takes the same steps as transformers' search."""

    def __init__(
        self, runtime: Runtime, speller: Speller, request: Request, params: BeamSearchParams
    ) -> None:
        self._runtime, self._speller = runtime, speller
        self.request = request
        self._params = params
        self.callables = [item.for_new_sequence() for item in request.callables]
        machine = request.machine
        self._constraint = machine if machine is not None and compiled_of(machine).has_guarantee else None
        self._followers = None if self._constraint is None else own_followers(self._constraint)
        self._length = 0
        self._finished: list[BeamSearchSequence] = []
        self.beams: list[_Beam] = []

    def start(self) -> None:
        self.beams = [_Beam([], b"", 0.0, 0.0, self.request.add_to(self._runtime))]

    def close(self) -> None:
        for beam in self.beams:
            if beam.slot is not None:
                self._runtime.remove(beam.slot)
        self.beams = []

    def output(self) -> BeamSearchOutput:
        return BeamSearchOutput(self._finished, finished=True)

    def step(self, logprobs: Tensor, scores: Tensor) -> list[int]:
        """Replace the beams by their best continuations, and return the parent of each."""
        width, request = self._params.beam_width, self.request
        self._length += 1
        children, parents = [], []
        for rank, (parent, token, score) in enumerate(self._candidates(scores)):
            has_ended = token in request.end_token_ids or self._length == request.max_tokens
            if has_ended and rank >= width:
                continue
            child = self._extend(self.beams[parent], token, float(logprobs[parent, token]), score)
            if has_ended:
                self._finish(child)
                continue
            children.append(child)
            parents.append(parent)
            if len(children) == width:
                break
        self.close()
        self.beams = children
        to_beat = self._finished[-1].score if len(self._finished) == width else -math.inf
        if children and self._normalize(children[0].score, self._length) <= to_beat:
            self.close()
            return []
        return parents

    def _candidates(self, scores: Tensor) -> Iterator[tuple[int, int, float]]:
        """Parent, token and score of the best continuations, best first.

        Under a machine each text is offered once. Where its texts can be listed, no two beams even lead to
        the same one, so a search as wide as the list finds them all.
        """
        if self._followers is not None:
            scores = self._keep_own_splits(scores, self._followers)
        totals = scores + torch.tensor([beam.score for beam in self.beams], device=scores.device)[:, None]
        count = self._params.beam_width * (2 + len(self.request.end_token_ids))
        values, indices = totals.flatten().topk(min(count, totals.numel()))
        seen = set()
        for score, index in zip(values.tolist(), indices.tolist(), strict=True):
            if score == -math.inf:
                return
            parent, token = divmod(index, scores.shape[1])
            beam, is_end = self.beams[parent], token in self.request.end_token_ids
            added = b"" if is_end else self._speller.spell(token, skip_special=False)
            key = (beam.text + added, is_end) if self._followers is None else (parent, added)
            if self.request.machine is None or key not in seen:
                seen.add(key)
                yield parent, token, score

    def _keep_own_splits(self, scores: Tensor, followers: Followers) -> Tensor:
        """A beam whose own tokens a processor or the limit has banned goes on by its best token alone."""
        kept = torch.full_like(scores, -math.inf)
        for beam, row, own in zip(self.beams, scores, kept, strict=True):
            tokens = list(followers.get(tuple(beam.token_ids), ()))
            if not (row[tokens] > -math.inf).any():
                tokens = [int(row.argmax())]
            own[tokens] = row[tokens]
        return kept

    def _extend(self, beam: _Beam, token: int, logprob: float, score: float) -> _Beam:
        runtime, slot = self._runtime, None
        if beam.slot is not None:
            slot = runtime.fork(beam.slot)
            runtime.advance([slot], [token])
        text = beam.text + self._speller.spell(token, skip_special=False)
        return _Beam([*beam.token_ids, token], text, beam.logprob + logprob, score, slot)

    def _finish(self, beam: _Beam) -> None:
        runtime = self._runtime
        has_stopped = beam.token_ids[-1] in self.request.end_token_ids
        written = beam.token_ids[:-1] if has_stopped else beam.token_ids
        length = self._length
        if self._constraint is not None:  # or more pieces would make for a better score
            length += own_length(self._constraint, written) - len(written)
        if beam.slot is not None:
            has_stopped = has_stopped and not (
                runtime.was_cut_short(beam.slot) or runtime.hit_limit(beam.slot)
            )
            runtime.remove(beam.slot)
        sequence = BeamSearchSequence(
            text=self._speller.text(written, self.request.skips_special),
            token_ids=beam.token_ids,
            cumulative_logprob=beam.logprob,
            score=self._normalize(beam.score, length),
            finish_reason="stop" if has_stopped else "length",
        )
        ranked = sorted([*self._finished, sequence], key=lambda sequence: -sequence.score)
        if self.request.machine is not None:
            best: dict[str, BeamSearchSequence] = {}
            for sequence in ranked:
                best.setdefault(sequence.text, sequence)
            ranked = list(best.values())
        self._finished = ranked[: self._params.beam_width]

    def _normalize(self, score: float, length: int) -> float:
        return score / math.pow(length, self._params.length_penalty)


def score_beams(runtime: Runtime, group: list[Search], logprobs: Tensor) -> Tensor:
    scores = logprobs.clone()
    rows = [(member, beam) for member in group for beam in member.beams]
    for (member, beam), own in zip(rows, scores, strict=True):
        for processor in member.callables:
            processor.apply(member.request.id, member.request.prompt.token_ids, beam.token_ids, own)
    if any(beam.slot is not None for _, beam in rows):
        runtime.apply(scores, [beam.slot for _, beam in rows])
    return scores
