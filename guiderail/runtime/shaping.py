"""Shaping the logits of sequences whose states are on the host."""

from __future__ import annotations

import torch

from guiderail.runtime.passes import Masker, Pass
from guiderail.runtime.scores import RowScores
from guiderail.runtime.sequence import Slot, Step

Wave = list[tuple[Slot, Step, int]]  # each sequence with the step that a row is for, and that row


def shape(masker: Masker, logits: torch.Tensor, wave: Wave) -> None:
    """Each sequence's row, and then those of its drafts, which depend on what was decided before them."""
    depth = 0
    while wave:
        _shape_wave(masker, logits, wave)
        wave = [
            (sequence, sequence.undecided[-1].after(sequence.drafts[depth], step), row + 1)
            for sequence, step, row in wave
            if depth < len(sequence.drafts)
        ]
        depth += 1


def _shape_wave(masker: Masker, logits: torch.Tensor, wave: Wave) -> None:
    """Boost and mask one row per sequence, then let the rules judge what is left."""
    masking, judged = Pass(), []
    for index, (sequence, step, row) in enumerate(wave):
        if rules := step.terms.machine._rules:
            step, scores = step.copy(), RowScores(logits, row, masking)
            step.memories = tuple(
                [r.prepare(m, step, scores) for r, m in zip(rules, step.memories, strict=True)]
            )
            if step.terms.is_judged and not step.phrase:
                judged.append((index, step, scores))
        sequence.undecided.append(step)
        masking.order(step, row)
    outcomes = masker.run(masking, logits)

    forcing = Pass()
    for index, step, scores in judged:
        scores.learn(outcomes.guards(index))
        memories = zip(step.terms.machine._rules, step.memories, strict=True)
        step.memories = tuple([m if step.phrase else r.judge(m, step, scores) for r, m in memories])
        if step.phrase:
            forcing.order(step, wave[index][2])
    if forcing.automata:
        masker.run(forcing, logits)

    for index, cut in outcomes.cuts():
        undecided = wave[index][0].undecided
        if undecided[-1].limit == undecided[-1].terms.max_tokens and not undecided[-1].phrase:
            step = undecided[-1] = undecided[-1].copy()
            step.cuts = (True,) if cut is True else (*step.cuts, cut)
