"""Beam search, in which each beam has its own slot of the runtime. An engine supplies the logits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from guiderail.compile.machine import State, compiled_of
from guiderail.engine.outputs import BeamSearchOutput, BeamSearchSequence
from guiderail.engine.params import BeamSearchParams
from guiderail.engine.request import Request
from guiderail.engine.splits import OwnSplits
from guiderail.engine.text import Speller
from guiderail.runtime import Runtime

_SPLITS_PER_TEXT = 64  # under a constraint, this many times more candidates are looked at
_Candidate = tuple[int, int, float]  # a parent beam, its next token, and their score


@dataclass
class _Beam:
    token_ids: list[int]
    text: bytes
    logprob: float  # the model's own
    score: float  # with the boosts; a mask removes tokens but does not renormalise the rest
    slot: int | None
    state: State  # of the constraint, if there is one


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
        self._splits = OwnSplits(machine) if machine and compiled_of(machine).has_guarantee else None
        self._length = 0
        self._finished: list[BeamSearchSequence] = []
        self.beams: list[_Beam] = []

    def start(self) -> None:
        self.beams = [
            _Beam([], b"", 0.0, 0.0, self.request.add_to(self._runtime), self._splits and self._splits.start)
        ]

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
        if children and self._normalize(max(child.score for child in children), self._length) <= to_beat:
            self.close()
            return []
        return parents

    def _candidates(self, scores: Tensor) -> Iterator[_Candidate]:
        """The continuations to offer, best first. Under a machine, each text is offered once."""
        count = self._params.beam_width * (2 + len(self.request.end_token_ids))
        if self._splits is not None:
            return self._own_splits(self._best(scores, count * _SPLITS_PER_TEXT), scores, self._splits)
        best = self._best(scores, count)
        return best if self.request.machine is None else self._distinct_texts(best)

    def _best(self, scores: Tensor, count: int) -> Iterator[_Candidate]:
        totals = scores + torch.tensor([beam.score for beam in self.beams], device=scores.device)[:, None]
        values, indices = totals.flatten().topk(min(count, totals.numel()))
        for score, index in zip(values.tolist(), indices.tolist(), strict=True):
            if score > -math.inf:
                yield (*divmod(index, scores.shape[1]), score)

    def _distinct_texts(self, candidates: Iterator[_Candidate]) -> Iterator[_Candidate]:
        seen = set()
        for parent, token, score in candidates:
            text = self.beams[parent].text + self._speller.spell(token, skip_special=False)
            if text not in seen:
                seen.add(text)
                yield parent, token, score

    def _own_splits(
        self, candidates: Iterator[_Candidate], scores: Tensor, splits: OwnSplits
    ) -> Iterator[_Candidate]:
        """Those that split a text as the tokenizer does, so that no two of them lead to the same text.

        A search as wide as a list of choices therefore finds them all. If a processor or the token limit
        leaves a beam no such way, it goes on by its best token.
        """
        has_no_choice = ((scores > -math.inf).sum(1) == 1).tolist()
        others: dict[int, _Candidate] = {}
        offered, ended = set(), set()
        for candidate in candidates:
            parent, token, _ = candidate
            beam, is_end = self.beams[parent], token in self.request.end_token_ids
            if is_end and parent in ended:
                continue
            if has_no_choice[parent] or splits.may_follow(beam.token_ids, beam.state, token):
                offered.add(parent)
                if is_end:
                    ended.add(parent)
                yield candidate
            else:
                others.setdefault(parent, candidate)
        yield from (candidate for parent, candidate in others.items() if parent not in offered)

    def _extend(self, beam: _Beam, token: int, logprob: float, score: float) -> _Beam:
        runtime, slot = self._runtime, None
        if beam.slot is not None:
            slot = runtime.fork(beam.slot)
            runtime.advance([slot], [token])
        text = beam.text + self._speller.spell(token, skip_special=False)
        state = self._splits and self._splits.advance(beam.state, token)
        return _Beam([*beam.token_ids, token], text, beam.logprob + logprob, score, slot, state)

    def _finish(self, beam: _Beam) -> None:
        runtime = self._runtime
        has_stopped = beam.token_ids[-1] in self.request.end_token_ids
        written = beam.token_ids[:-1] if has_stopped else beam.token_ids
        length = self._length
        if self._splits is not None:  # or more pieces would make for a better score
            length += self._splits.length(written) - len(written)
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
