"""The three processors whose hooks run on the host, since they read a clock or count the model's doubts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from guiderail.compile.processors import descriptions
from guiderail.compile.processors.hooks import Hooks, Scores, Tokens, Turn
from guiderail.compile.processors.phrases import Cue, phrase_tokens, target_tokens
from guiderail.compile.processors.sentences import ends_sentence, sentence_watcher
from guiderail.fsm.lexicon import Lexicon


class MaxTime(Hooks):
    """Ends the text, or writes a target unless it has appeared. The memory says whether it has."""

    def __init__(self, given: descriptions.MaxTimeLogitsProcessor, lexicon: Lexicon, ends: Tokens) -> None:
        self._given, self._target = given, target_tokens(given, lexicon)
        self._cue = Cue(given.boost_token_str or "", lexicon.vocabulary) if self._target else None
        self.lookback = len(self._cue.data) if self._cue else 0
        if given.complete_sentences:
            sentence_watcher()  # built now rather than in a step

    def before_mask(self, has_appeared: bool, turn: Turn, scores: Scores) -> bool:
        is_due = not has_appeared and turn.elapsed() >= self._given.max_time
        if is_due and (not self._given.complete_sentences or ends_sentence(turn.tail)):
            if self._target:
                return turn.force(self._target)
            turn.close()
        return has_appeared

    def after_token(self, has_appeared: bool, turn: Turn) -> bool:
        return has_appeared or (self._cue is not None and self._cue.has_come(turn))


class _Triggers(NamedTuple):
    left: int
    since: float  # when the clock last started
    unwritten: int = 0  # tokens of this rule's own phrase that are still to come


class TriggerPhrase(Hooks):
    has_guard = True

    def __init__(
        self, given: descriptions.TriggerPhraseLogitsProcessor, lexicon: Lexicon, ends: Tokens
    ) -> None:
        self._given, self._phrase = given, phrase_tokens(given, given.phrase, lexicon)
        self._cue = (
            Cue(given.trigger_token_phrase, lexicon.vocabulary) if given.trigger_token_phrase else None
        )
        self.lookback = len(self._cue.data) if self._cue else 0

    def start(self, prompt: Sequence[int]) -> _Triggers:
        return _Triggers(self._given.trigger_count, 0.0)

    def before_mask(self, triggers: _Triggers, turn: Turn, scores: Scores) -> _Triggers:
        seconds = self._given.trigger_time
        if triggers.left and seconds is not None and turn.elapsed() - triggers.since >= seconds:
            return self._fire(triggers, turn)
        return triggers

    def after_mask(self, triggers: _Triggers, turn: Turn, scores: Scores) -> _Triggers:
        if not triggers.left or self._cue is None or self._given.trigger_after:
            return triggers
        completing = self._cue.completing(turn)
        if scores.best(completing) >= scores.best():
            return self._fire(triggers, turn)
        scores.ban(completing)  # or sampling could slip the trigger past the phrase that replaces it
        return triggers

    def after_token(self, triggers: _Triggers, turn: Turn) -> _Triggers:
        if triggers.unwritten:
            triggers = _Triggers(triggers.left, turn.elapsed(), (triggers.unwritten - 1) * turn.was_forced)
        if turn.was_forced:
            return triggers
        if triggers.left and self._cue is not None and self._given.trigger_after and self._cue.has_come(turn):
            return self._fire(triggers, turn)
        return triggers

    def _fire(self, triggers: _Triggers, turn: Turn) -> _Triggers:
        if not turn.force(self._phrase):
            return triggers
        return _Triggers(triggers.left - 1, turn.elapsed(), len(self._phrase))


class PreventHallucination(Hooks):
    """The memory counts unsure steps in a row; it is -1 for the free step after the phrase."""

    has_guard = True

    def __init__(
        self, given: descriptions.PreventHallucinationLogitsProcessor, lexicon: Lexicon, ends: Tokens
    ) -> None:
        self._given, self._phrase = given, phrase_tokens(given, given.phrase, lexicon)

    def start(self, prompt: Sequence[int]) -> int:
        return 0

    def after_mask(self, unsure: int, turn: Turn, scores: Scores) -> int:
        if unsure < 0 or scores.top_probability() >= self._given.minp:
            return 0
        return -1 if unsure >= self._given.tolerate and turn.force(self._phrase) else unsure + 1
