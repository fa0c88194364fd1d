"""Whether tokens are the tokenizer's own split of an allowed text, for a beam search that ranks texts.

A mask admits every split. " green" can be written as " g", "re", "en", and " g" may well be likelier than
" blue", so a plain search gives up " blue" for a beam that can only end in a text that it has already.
" g" is a proper split of " g" itself. It takes a look ahead to see that no allowed text keeps it.
"""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from itertools import groupby, takewhile

import numpy as np

from guiderail.compile.machine import DEAD, Machine, State, compiled_of
from guiderail.compile.processors import MultipleChoiceLogitsProcessor
from guiderail.errors import GuiderailError
from guiderail.fsm.automaton import tokenize

_CONTEXT = 8  # last tokens whose text is split again; a tokenizer's choices do not reach further back
_LOOKAHEAD = 4  # tokens that must be able to follow
_WIDE = 256  # a mask with more tokens than this is free text, which can go on from anything
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class OwnSplits:
    """Exact for a list of choices. For any other constraint it looks a few tokens back and ahead."""

    def __init__(self, machine: Machine) -> None:
        compiled = compiled_of(machine)
        self._machine, self._tokens = machine, machine.vocabulary.tokens
        self._lexicon, self._ends = compiled.automaton.lexicon, compiled.automaton.end_tokens
        self._mask = np.empty((len(self._tokens) + 31) // 32, np.int32)
        guided, processors, _ = compiled.spec
        lists = [item.choices for item in processors if isinstance(item, MultipleChoiceLogitsProcessor)]
        choices = next(iter(lists), guided and guided.choice) or ()
        self._wholes = {self._split(choice.encode()) for choice in choices}
        self._starts = {whole[:size] for whole in self._wholes for size in range(len(whole) + 1)}
        self.start = machine.start

    def length(self, token_ids: Sequence[int]) -> int:
        """The number of tokens that the tokenizer gives the same text."""
        return sum(
            len(tuple(run) if is_special else self._split(self._machine.vocabulary.decode(run)))
            for is_special, run in groupby(token_ids, lambda token: self._tokens[token] is None)
        )

    def advance(self, state: State, token: int) -> State:
        """A step that is too costly must not fail the search, which may never take it."""
        try:
            return self._machine.advance(state, token)
        except GuiderailError:
            return DEAD

    def may_follow(self, token_ids: Sequence[int], state: State, token: int) -> bool:
        """Whether some allowed text is split into these tokens, which lead to `state`, and then `token`."""
        if not self._wholes:
            return self._leads_on(tuple(token_ids[-_CONTEXT:]), state, token, _LOOKAHEAD)
        return (
            tuple(token_ids) in self._wholes if token in self._ends else (*token_ids, token) in self._starts
        )

    def _leads_on(self, last: tuple[int, ...], state: State, token: int, depth: int) -> bool:
        if token in self._ends:
            return self._end_is_own(last)
        # Whitespace is split by what follows it: "\n\n" is often one token, but two before a letter.
        if not self._end_is_own((*last, token)) and not (self._is_space(token) and self._end_is_own(last)):
            return False
        if depth == 0:
            return True
        last, state = (*last[1 - _CONTEXT :], token), self.advance(state, token)
        try:
            self._machine.fill_bitmask(state, self._mask)
        except GuiderailError:
            return True
        allowed = np.unpackbits(self._mask.view(np.uint8), bitorder="little")
        return int(np.count_nonzero(allowed)) > _WIDE or any(
            self._leads_on(last, state, following, depth - 1)
            for following in np.flatnonzero(allowed)[::-1].tolist()  # long tokens first, as the likelier
        )

    def _end_is_own(self, last: tuple[int, ...]) -> bool:
        """Whether the tokenizer ends this text with the last token, and with those that waited for it."""
        last = tuple(takewhile(self._tokens.__getitem__, reversed(last)))[::-1]  # since any special token
        if not last or self._ends_inside_character(last):
            return True
        count = 1
        while count < min(len(last), _CONTEXT // 2) and (
            self._is_space(last[-count - 1]) or self._ends_inside_character(last[:-count])
        ):
            count += 1
        text = self._machine.vocabulary.decode(last).lstrip(_CONTINUATION_BYTES)
        return self._split(text)[-count:] == last[-count:]

    def _split(self, text: bytes) -> tuple[int, ...]:
        return tuple(tokenize(self._lexicon, text))

    def _is_space(self, token: int) -> bool:
        return (self._tokens[token] or b"").isspace()

    def _ends_inside_character(self, token_ids: Sequence[int]) -> bool:
        text = self._machine.vocabulary.decode(token_ids)
        return codecs.utf_8_decode(text, "ignore", False)[1] < len(text)
