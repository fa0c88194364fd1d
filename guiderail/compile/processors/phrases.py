"""Pieces of text that hooks write or wait for, as tokens."""

from __future__ import annotations

from guiderail.compile.processors.descriptions import (
    GenLengthLogitsProcessor,
    MaxTimeLogitsProcessor,
    Processor,
    tokenized_by,
)
from guiderail.compile.processors.hooks import Tokens, Turn
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton import tokenize
from guiderail.fsm.lexicon import Lexicon
from guiderail.fsm.vocabulary import Vocabulary


def phrase_tokens(
    processor: Processor, text: str, lexicon: Lexicon, *, is_exact: bool = False
) -> tuple[int, ...]:
    """The tokens that write a text: those of the processor's tokenizer, if they spell it in this vocabulary.

    Unless `is_exact`, they may add a leading space, as SentencePiece does, and may be special tokens.
    """
    vocabulary, data = lexicon.vocabulary, text.encode()
    names = {} if is_exact else {token: name.encode() for name, token in vocabulary.special_tokens.items()}
    if text in vocabulary.special_tokens and not is_exact:
        return (vocabulary.special_tokens[text],)
    tokens = dict(tokenized_by(processor)).get(text, ())
    if all(0 <= token < vocabulary.size for token in tokens):
        spelled = b"".join(vocabulary.tokens[token] or names.get(token, b"\xff") for token in tokens)
        if spelled == data or (spelled == b" " + data and not is_exact):
            return tokens
    tokens = tuple(tokenize(lexicon, data))
    if vocabulary.decode(tokens) != data:
        raise ConstraintError(f"{type(processor).__name__}: this vocabulary's tokens cannot spell {text!r}")
    return tokens


def target_tokens(
    given: GenLengthLogitsProcessor | MaxTimeLogitsProcessor, lexicon: Lexicon
) -> tuple[int, ...]:
    """The tokens of `boost_token_str`; none if there is no such text, or it is the name of EOS."""
    text, vocabulary = given.boost_token_str, lexicon.vocabulary
    if text is None or vocabulary.special_tokens.get(text) in vocabulary.eos_token_ids:
        return ()
    return phrase_tokens(given, text, lexicon)


class Cue:
    """A text to watch for, however it is split into tokens. A special token's name stands for it too."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self.data = text.encode()
        self._texts = vocabulary.tokens
        self._special = vocabulary.special_tokens.get(text)
        self._completing: dict[int, Tokens] = {}

    def has_come(self, turn: Turn) -> bool:
        """Whether the last token completed it."""
        reach = len(turn.text)
        return turn.token == self._special or (
            reach > 0 and self.data in turn.tail[1 - reach - len(self.data) :]
        )

    def completing(self, turn: Turn) -> Tokens:
        """The tokens that would complete it now."""
        data, tail = self.data, turn.tail
        begun = next(length for length in reversed(range(len(data))) if tail.endswith(data[:length]))
        if begun not in self._completing:
            start = data[:begun]
            ids = [token for token, text in enumerate(self._texts) if text and data in start + text]
            self._completing[begun] = Tokens(ids if self._special is None else [*ids, self._special])
        return self._completing[begun]
