"""Stepping the sequences whose states are on the host: all of them on a CPU, and streamed ones on a GPU."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence as Values

import torch

from guiderail.runtime.backends.outcomes import Masker
from guiderail.runtime.jobs import Jobs
from guiderail.runtime.scores import RowScores
from guiderail.runtime.sequence import Cut, Decision, Sequence
from guiderail.runtime.slots import NO_INDEX, SlotTable
from guiderail.runtime.turns import Turn

Drafts = Values[Values[int]] | None  # per position in a batch
_Wave = list[tuple[Sequence, Turn, int]]  # sequences with hooks, each with the turn that a row is for


def first_rows(count: int, drafts: Drafts) -> Values[int]:
    """Where the rows of each position start, and then the number of rows."""
    if drafts is None:
        return range(count + 1)
    return list(itertools.accumulate([1 + len(tokens) for tokens in drafts], initial=0))


class Shaper:
    """Most sequences need nothing but the slot table's kernels. Python visits only the *attended* ones:
    those with hooks, and those for which the last `apply` noted a cut."""

    def __init__(self, table: SlotTable, masker: Masker, sequences: dict[int, Sequence]) -> None:
        self._table, self._masker, self._sequences = table, masker, sequences
        self._jobs = Jobs()
        self._attended: dict[int | None, Sequence] = {}

    def take(self, slot: int) -> None:
        """Step this slot from now on."""
        sequence = self._sequences[slot]
        if sequence.turn is not None or sequence.decisions:
            self._attended[slot] = sequence

    def leave(self, slot: int) -> None:
        self._attended.pop(slot, None)

    def apply(
        self, logits: torch.Tensor, slots: Values[int | None], indices: list[int], drafts: Drafts
    ) -> None:
        """Shape the rows of the positions that have an index in the table."""
        rows, wave, attended = first_rows(len(slots), drafts), [], self._attended
        for position in [i for i, slot in enumerate(slots) if slot in attended] if attended else ():
            if (sequence := attended.get(slots[position])) is None:  # named twice
                continue
            sequence.decisions, sequence.drafts = [], drafts[position] if drafts else ()
            if sequence.turn is None:
                del attended[slots[position]]
            else:
                wave.append((sequence, sequence.turn, rows[position]))
                indices[position] = NO_INDEX
        for row, has_banned in self._run(logits, wave, indices, drafts):
            position = bisect.bisect_right(rows, row) - 1
            self._note_cut(
                slots[position], drafts[position] if drafts else (), row - rows[position], has_banned
            )
        # What hooks do after a draft depends on what they decided before it, so each depth is a pass.
        for depth in itertools.count():
            wave = [
                (sequence, (sequence.decisions[-1].turn or turn).after(sequence.drafts[depth], turn), row + 1)
                for sequence, turn, row in wave
                if depth < len(sequence.drafts)
            ]
            if not wave:
                return
            self._run(logits, wave, (), None)

    def commit(self, slots: Values[int | None], tokens: Values[int]) -> None:
        """Follow the slot table over these tokens."""
        if attended := self._attended:
            for slot, token in zip(slots, tokens, strict=True):
                if slot in attended:
                    attended[slot].commit(int(token))

    def _run(
        self, logits: torch.Tensor, wave: _Wave, indices: Values[int], drafts: Drafts
    ) -> list[tuple[int, object]]:
        """One pass, and another for any phrases that guards begin. Return the cuts of rows without hooks."""
        jobs, guarded = self._jobs, []
        jobs.clear()
        for job, (sequence, committed, row) in enumerate(wave):
            turn, scores = committed.copy(), RowScores(logits, row, jobs)
            turn.run_hooks(scores)
            if turn.fixed.has_guard and not turn.phrase:
                guarded.append((job, turn, scores))
            # Before the mask, hooks have seen no logits. So it is a clock that begins a phrase here.
            cut = Cut(turn.length, True, is_by_clock=True) if turn.phrase and not committed.phrase else None
            sequence.decisions.append(Decision(turn, cut))
            jobs.add(turn, sequence.slot.index, row)
        jobs.load()
        self._table.plan(jobs, indices, drafts)
        if not jobs.count:
            return []
        outcomes, turns = self._masker.run(jobs, logits), jobs.turns
        cuts = outcomes.cuts()
        rows = jobs.rows().tolist() if cuts else []

        jobs.clear()
        for job, turn, scores in guarded:
            scores.learn(outcomes.survey(job))
            pairs = zip(turn.fixed.hooks, turn.memories, strict=True)
            turn.memories = tuple(
                [m if turn.phrase else hooks.after_mask(m, turn, scores) for hooks, m in pairs]
            )
            if turn.phrase:
                jobs.add(turn, wave[job][0].slot.index, wave[job][2])
        if jobs.turns:
            jobs.load()
            self._masker.run(jobs, logits)

        for job, has_banned in cuts:
            if job < len(wave) and not (turn := turns[job]).phrase:
                is_by_clock = turn.max_tokens < turn.fixed.max_tokens  # see `Turn.close`
                wave[job][0].decisions[-1] = Decision(turn, Cut(turn.length, has_banned, is_by_clock))
        return [(rows[job], has_banned) for job, has_banned in cuts if job >= len(wave)]

    def _note_cut(self, slot: int | None, drafts: Values[int], depth: int, has_banned: object) -> None:
        assert slot is not None
        sequence = self._attended[slot] = self._sequences[slot]
        sequence.decisions = [
            *sequence.decisions,
            *[Decision()] * (1 + len(drafts) - len(sequence.decisions)),
        ]
        sequence.decisions[depth] = Decision(cut=Cut(sequence.slot.progress().length + depth, has_banned))
        sequence.drafts = drafts
