"""The four processors that can be resident on a device, each as the data of `Tabled` hooks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from guiderail.compile.processors import descriptions
from guiderail.compile.processors.hooks import Tokens
from guiderail.compile.processors.phrases import phrase_tokens, target_tokens
from guiderail.compile.processors.sentences import sentence_watcher
from guiderail.compile.processors.tabled import NO_WATCHER, Boost, FirstWords, Memory, Tabled
from guiderail.compile.processors.watchers import NO_TOKEN, Watcher, occurrence_watcher, prefix_watcher
from guiderail.fsm.lexicon import Lexicon


class GenLength(Tabled):
    """Boosts EOS, or else a target text until it has appeared.

    A target of several tokens is boosted along its way: once the text ends in the bytes of its first
    tokens, the next one gets the boost, at the end of a sentence or not.
    """

    def __init__(self, given: descriptions.GenLengthLogitsProcessor, lexicon: Lexicon, ends: Tokens) -> None:
        vocabulary, growth = lexicon.vocabulary, (given.boost_factor, given.p)
        sentence = self._watch(sentence_watcher()) if given.complete_sentences else NO_WATCHER
        text, target = given.boost_token_str or "", target_tokens(given, lexicon)
        if not target:
            self.boosts = (Boost(ends.ids, *growth, when=sentence),)
            return
        special = vocabulary.special_tokens.get(text, NO_TOKEN)
        has_appeared = self._watch(occurrence_watcher(text.encode(), special))
        prefixes, borders = prefix_watcher(vocabulary.decode(target[:-1]))
        progress = self._watch(prefixes)

        # For each state of that watcher, the longest run of whole tokens that the text then ends in.
        lengths = np.cumsum([0, *(len(vocabulary.tokens[token] or b"") for token in target[:-1])])
        following, written = dict(zip(lengths.tolist(), target, strict=True)), [0]
        for state in range(1, len(borders)):
            written.append(state if state in following else written[borders[state]])
        tokens, has_begun = (
            np.array([following[length] for length in written], np.int32),
            np.array(written) > 0,
        )
        for chosen, when in ((has_begun, NO_WATCHER), (~has_begun, sentence)):
            states = np.flatnonzero(chosen).astype(np.int32)
            self.boosts += (Boost(tokens[states], *growth, states, progress, when, has_appeared),)

    def _watch(self, watcher: Watcher) -> int:
        self.watchers += (watcher,)
        return len(self.watchers) - 1


class CiteFromPrompt(Tabled):
    def __init__(
        self, given: descriptions.CiteFromPromptLogitsProcessor, lexicon: Lexicon, ends: Tokens
    ) -> None:
        self._given, self._ends = given, ends
        self._is_text = np.fromiter(map(bool, lexicon.vocabulary.tokens), bool)
        self._is_text[ends.ids] = False

    def start(self, prompt: Sequence[int]) -> Memory:
        given, ids = self._given, np.asarray(prompt, np.int32)
        is_text = self._is_text[ids]
        cited = np.concatenate((ids[is_text], self._ends.ids)) if given.boost_eos else ids[is_text]
        boosts = [Boost(np.unique(cited), given.boost_factor)]
        if given.conditional_boost_factor:
            is_pair = is_text[:-1] & is_text[1:]
            pairs = np.unique((ids[:-1][is_pair].astype(np.int64) << 32) + ids[1:][is_pair])
            firsts, seconds = (pairs >> 32).astype(np.int32), pairs.astype(np.int32)
            boosts.append(Boost(seconds, given.conditional_boost_factor, keys=firsts))
        return Memory((), tuple(boosts))


class ForceLastPhrase(Tabled):
    """The machine holds EOS back until the phrase has come; the guard writes it."""

    has_guard = True

    def __init__(
        self, given: descriptions.ForceLastPhraseLogitsProcessor, lexicon: Lexicon, ends: Tokens
    ) -> None:
        text = given.phrase.encode()
        self.watchers = (occurrence_watcher(text),)
        self.phrase = phrase_tokens(given, given.phrase, lexicon)
        if text not in lexicon.vocabulary.decode(self.phrase):  # the machine waits for text
            self.phrase = phrase_tokens(given, given.phrase, lexicon, is_exact=True)


class MultipleChoice(Tabled):
    """The machine holds the choices; this boosts those that label a line of the prompt."""

    def __init__(
        self, given: descriptions.MultipleChoiceLogitsProcessor, lexicon: Lexicon, ends: Tokens
    ) -> None:
        self._weight, self._texts = given.boost_first_words, lexicon.vocabulary.tokens
        self._labels = [
            (f"\n{choice}{given.delimiter}".encode(), phrase_tokens(given, choice, lexicon, is_exact=True)[0])
            for choice in (given.choices or () if given.boost_first_words else ())
        ]
        self.most_labels = len({token for _, token in self._labels})

    def start(self, prompt: Sequence[int]) -> Memory:
        texts = [self._texts[token] or b"" for token in (prompt if self._labels else ())]
        text, ends = b"".join(texts), np.cumsum([len(piece) for piece in texts])
        words: dict[int, list[int]] = {}  # labels such as "1" and "10" may share their first token
        position = 0
        for label, token in self._labels:
            if (start := text.find(label, position)) >= 0 and start + len(label) < len(text):
                position = start + len(label)
                words.setdefault(token, []).append(prompt[int(ends.searchsorted(position, "right"))])
        return Memory((), first_words=FirstWords(words, self._weight) if words else None)
