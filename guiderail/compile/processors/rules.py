"""What each processor does at a step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.compile.processors import descriptions
from guiderail.compile.processors.phrases import Cue, phrase_tokens
from guiderail.compile.processors.sentences import ends_sentence
from guiderail.compile.processors.steering import Rule, Scores, Tokens, Turn
from guiderail.fsm.lexicon import Lexicon


class _Targeted(Rule):
    """Aims at EOS, or at a text until it has appeared. The memory says whether it has."""

    def __init__(
        self,
        given: descriptions.GenLengthLogitsProcessor | descriptions.MaxTimeLogitsProcessor,
        lexicon: Lexicon,
    ) -> None:
        text = given.boost_token_str
        self._needs_sentence_end = given.complete_sentences
        self._cue: Cue | None = None
        self._target: tuple[int, ...] = ()
        if (
            text is not None
            and lexicon.vocabulary.special_tokens.get(text) not in lexicon.vocabulary.eos_token_ids
        ):
            self._cue, self._target = Cue(text, lexicon.vocabulary), phrase_tokens(given, text, lexicon)
            self.lookback = len(self._cue.data)

    def observe(self, has_appeared: bool, turn: Turn) -> bool:
        return has_appeared or (self._cue is not None and self._cue.has_come(turn))

    def _is_good_moment(self, turn: Turn) -> bool:
        return not self._needs_sentence_end or ends_sentence(turn.tail)


class _GenLength(_Targeted):
    def __init__(self, given: descriptions.GenLengthLogitsProcessor, lexicon: Lexicon, ends: Tokens) -> None:
        super().__init__(given, lexicon)
        self._factor, self._power, self._ends = given.boost_factor, given.p, ends
        # A target of several tokens is boosted along its way: (the bytes so far, the token that follows).
        decode = lexicon.vocabulary.decode
        self._way = [(decode(self._target[:i]), Tokens([token])) for i, token in enumerate(self._target)][
            ::-1
        ]

    def prepare(self, has_appeared: bool, turn: Turn, scores: Scores) -> bool:
        if not has_appeared:
            begun, tokens = next(
                (step for step in self._way if turn.tail.endswith(step[0])), (b"", self._ends)
            )
            if begun or self._is_good_moment(turn):
                scores.boost(tokens, self._factor * (turn.length / 10) ** self._power)
        return has_appeared


class _MaxTime(_Targeted):
    def __init__(self, given: descriptions.MaxTimeLogitsProcessor, lexicon: Lexicon, ends: Tokens) -> None:
        super().__init__(given, lexicon)
        self._seconds = given.max_time

    def prepare(self, has_appeared: bool, turn: Turn, scores: Scores) -> bool:
        if not has_appeared and turn.elapsed() >= self._seconds and self._is_good_moment(turn):
            if self._target:
                return turn.force(self._target)
            turn.close()
        return has_appeared


class _Citable(NamedTuple):
    tokens: Tokens
    pairs: NDArray[np.int64]  # (a token << 32) + the one after it in the prompt, sorted
    followers: dict[int, Tokens]  # filled as needed


class _CiteFromPrompt(Rule):
    def __init__(
        self, given: descriptions.CiteFromPromptLogitsProcessor, lexicon: Lexicon, ends: Tokens
    ) -> None:
        self._given, self._ends = given, ends
        self._is_text = np.fromiter(map(bool, lexicon.vocabulary.tokens), bool)
        self._is_text[ends.ids] = False

    def start(self, prompt: Sequence[int]) -> _Citable:
        ids = np.asarray(prompt, np.int64)
        is_text = self._is_text[ids]
        tokens = np.concatenate((ids[is_text], self._ends.ids)) if self._given.boost_eos else ids[is_text]
        is_pair = is_text[:-1] & is_text[1:] & bool(self._given.conditional_boost_factor)
        return _Citable(Tokens(tokens), np.unique((ids[:-1][is_pair] << 32) + ids[1:][is_pair]), {})

    def prepare(self, prompt: _Citable, turn: Turn, scores: Scores) -> _Citable:
        scores.boost(prompt.tokens, self._given.boost_factor)
        if len(prompt.pairs) and turn.length > 0:
            if turn.token not in prompt.followers:
                low, high = prompt.pairs.searchsorted((turn.token << 32, turn.token + 1 << 32))
                prompt.followers[turn.token] = Tokens(prompt.pairs[low:high] & 0xFFFFFFFF)
            scores.boost(prompt.followers[turn.token], self._given.conditional_boost_factor)
        return prompt


class _ForceLastPhrase(Rule):
    """The machine holds EOS back until the phrase has come; this writes it. The memory says if it has."""

    def __init__(
        self, given: descriptions.ForceLastPhraseLogitsProcessor, lexicon: Lexicon, ends: Tokens
    ) -> None:
        self._cue = Cue(given.phrase, lexicon.vocabulary)
        self._phrase = phrase_tokens(given, given.phrase, lexicon)
        if self._cue.data not in lexicon.vocabulary.decode(self._phrase):  # the machine waits for text
            self._phrase = phrase_tokens(given, given.phrase, lexicon, is_exact=True)
        self.lookback = len(self._cue.data)

    def judge(self, has_come: bool, turn: Turn, scores: Scores) -> bool:
        if not has_come and scores.prefers_to_end():
            turn.force(self._phrase)
        return has_come

    def observe(self, has_come: bool, turn: Turn) -> bool:
        return has_come or self._cue.data in turn.tail


class _MultipleChoice(Rule):
    """The machine holds the choices; this boosts them. The memory pairs labels with their first words."""

    def __init__(
        self, given: descriptions.MultipleChoiceLogitsProcessor, lexicon: Lexicon, ends: Tokens
    ) -> None:
        self._given, self._texts = given, lexicon.vocabulary.tokens
        self._labels = [
            (f"\n{choice}{given.delimiter}".encode(), phrase_tokens(given, choice, lexicon, is_exact=True)[0])
            for choice in (given.choices or () if given.boost_first_words else ())
        ]

    def start(self, prompt: Sequence[int]) -> list[tuple[int, int]]:
        texts = [self._texts[token] or b"" for token in (prompt if self._labels else ())]
        text, ends = b"".join(texts), np.cumsum([len(piece) for piece in texts])
        found, position = [], 0
        for label, token in self._labels:
            if (start := text.find(label, position)) >= 0 and start + len(label) < len(text):
                position = start + len(label)
                found.append((token, prompt[int(ends.searchsorted(position, "right"))]))
        return found

    def prepare(self, found: list[tuple[int, int]], turn: Turn, scores: Scores) -> list[tuple[int, int]]:
        if found and turn.length == 0:
            liking: dict[int, float] = {}  # labels such as "1" and "10" may share their first token
            for (label, _), logit in zip(found, scores.at([word for _, word in found]), strict=True):
                if math.isfinite(logit):
                    liking[label] = max(logit, liking.get(label, logit))
            for label, logit in liking.items():  # against the mean, so that a shift of all logits is nothing
                mean = sum(liking.values()) / len(liking)
                scores.boost(Tokens([label]), self._given.boost_first_words * (logit - mean))
        return found


class _Triggers(NamedTuple):
    left: int
    since: float  # when the clock last started
    unwritten: int = 0  # tokens of this rule's own phrase that are still to come


class _TriggerPhrase(Rule):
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

    def prepare(self, triggers: _Triggers, turn: Turn, scores: Scores) -> _Triggers:
        seconds = self._given.trigger_time
        if triggers.left and seconds is not None and turn.elapsed() - triggers.since >= seconds:
            return self._fire(triggers, turn)
        return triggers

    def judge(self, triggers: _Triggers, turn: Turn, scores: Scores) -> _Triggers:
        if not triggers.left or self._cue is None or self._given.trigger_after:
            return triggers
        completing = self._cue.completing(turn)
        if scores.best(completing) >= scores.best():
            return self._fire(triggers, turn)
        scores.ban(completing)  # or sampling could slip the trigger past the phrase that replaces it
        return triggers

    def observe(self, triggers: _Triggers, turn: Turn) -> _Triggers:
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


class _PreventHallucination(Rule):
    """The memory counts unsure steps in a row; it is -1 for the free step after the phrase."""

    def __init__(
        self, given: descriptions.PreventHallucinationLogitsProcessor, lexicon: Lexicon, ends: Tokens
    ) -> None:
        self._given, self._phrase = given, phrase_tokens(given, given.phrase, lexicon)

    def start(self, prompt: Sequence[int]) -> int:
        return 0

    def judge(self, unsure: int, turn: Turn, scores: Scores) -> int:
        if unsure < 0 or scores.top_probability() >= self._given.minp:
            return 0
        return -1 if unsure >= self._given.tolerate and turn.force(self._phrase) else unsure + 1


_RULES = {
    descriptions.GenLengthLogitsProcessor: _GenLength,
    descriptions.MaxTimeLogitsProcessor: _MaxTime,
    descriptions.CiteFromPromptLogitsProcessor: _CiteFromPrompt,
    descriptions.ForceLastPhraseLogitsProcessor: _ForceLastPhrase,
    descriptions.MultipleChoiceLogitsProcessor: _MultipleChoice,
    descriptions.TriggerPhraseLogitsProcessor: _TriggerPhrase,
    descriptions.PreventHallucinationLogitsProcessor: _PreventHallucination,
}


def compile_rule(processor: descriptions.Processor, lexicon: Lexicon, end_tokens: Sequence[int]) -> Rule:
    make = next(rule for kind, rule in _RULES.items() if isinstance(processor, kind))
    return make(processor, lexicon, Tokens(end_tokens))  # type: ignore[no-any-return]
