"""From a guessed text to tokens, as the tokenizer would split it."""

from __future__ import annotations

import itertools
import re
from array import array

from guiderail.fsm.automaton import queries, tokenize
from guiderail.fsm.lexicon import Lexicon
from guiderail.fsm.native import entry
from guiderail.fsm.native.tables import MISSING
from guiderail.limits import MOST_DRAFT_SPLITS
from guiderail.runtime.drafts.learner import BY_ID

# Where the tokenizers of today's models cut a text before they merge: words with the mark before them, short
# runs of digits, runs of marks with the line breaks after them, and whitespace less the blank before a word.
_LETTER, _MARK = rb"[A-Za-z\x80-\xff]", rb"[^\sA-Za-z0-9\x80-\xff]"
_PIECE = re.compile(
    rb"(?:[ \t]|%b)?%b+|[0-9]{1,3}| ?%b+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s" % (_MARK, _LETTER, _MARK)
)
_SAMPLED_TOKENS = 64


class Splitter:
    """Without the tokenizer's own `encode`, a vocabulary that was made by byte-pair encoding is split by
    merging in the order of its ids. Any other is split into longest matches."""

    def __init__(self) -> None:
        self._is_made_of_pairs: bool | None = None
        self._texts: dict[tuple[bytes, int], list[int]] = {}
        self._pieces: dict[bytes, list[int]] = {}

    def split(self, lexicon: Lexicon, symbols: bytes, likely: int) -> list[int]:
        """The tokens that end within the first `likely` of these 32-bit symbols. Do not change the list."""
        if (tokens := self._texts.get((symbols, likely))) is None:
            if len(self._texts) + len(self._pieces) >= MOST_DRAFT_SPLITS:
                self._texts.clear()
                self._pieces.clear()
            tokens = self._texts[symbols, likely] = self._split(lexicon, array("i", symbols).tolist(), likely)
        return tokens

    def _split(self, lexicon: Lexicon, symbols: list[int], likely: int) -> list[int]:
        tokens: list[int] = []
        texts, end = lexicon.vocabulary.tokens, 0
        named = [i for i, symbol in enumerate(symbols) if symbol >= BY_ID] if max(symbols) >= BY_ID else []
        for stop in (*named, len(symbols)):
            for token in self._encode(lexicon, bytes(symbols[end:stop])) if stop > end else ():
                if (end := end + len(texts[token] or b"")) > likely:
                    return tokens
                tokens.append(token)
            if end < stop or stop >= likely:  # the first, if some byte has no token
                break
            tokens.append(symbols[stop] - BY_ID)
            end += 1
        return tokens

    def _encode(self, lexicon: Lexicon, text: bytes) -> list[int]:
        if self._is_made_of_pairs is None:
            self._is_made_of_pairs = lexicon.vocabulary.encode is None and _is_made_of_pairs(lexicon)
        if not self._is_made_of_pairs:
            return tokenize(lexicon, text)
        tokens = []
        for piece in _PIECE.findall(text):
            if piece not in self._pieces:
                self._pieces[piece] = _merged(lexicon, piece)
            tokens += self._pieces[piece]
        return tokens


def _token_of(lexicon: Lexicon, text: bytes) -> int:
    token = entry(queries.longest_token)(lexicon.data, text)
    return token if token != MISSING and lexicon.vocabulary.tokens[token] == text else MISSING


def _merged(lexicon: Lexicon, piece: bytes, *, from_bytes: bool = False) -> list[int]:
    """Join the two neighbours that make the lowest id, for as long as any make a token."""
    if not from_bytes and (whole := _token_of(lexicon, piece)) != MISSING:
        return [whole]
    parts = [piece[i : i + 1] for i in range(len(piece))]
    joined = [_token_of(lexicon, left + right) for left, right in itertools.pairwise(parts)]
    while (lowest := min((token for token in joined if token != MISSING), default=MISSING)) != MISSING:
        at = joined.index(lowest)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
        del joined[at]
        for near in range(max(at - 1, 0), min(at + 1, len(joined))):
            joined[near] = _token_of(lexicon, parts[near] + parts[near + 1])
    return [_token_of(lexicon, part) for part in parts]


def _is_made_of_pairs(lexicon: Lexicon) -> bool:
    """Whether merging arrives at nearly all of a sample of its longer tokens, and can spell any text."""
    tokens = lexicon.vocabulary.tokens
    sample = [text for text in tokens[:: 1 + len(tokens) // _SAMPLED_TOKENS] if text and len(text) > 2]
    merged = sum(len(_merged(lexicon, text, from_bytes=True)) == 1 for text in sample)
    has_bytes = all(_token_of(lexicon, bytes([byte])) != MISSING for byte in range(256))
    return has_bytes and merged >= max(0.9 * len(sample), _SAMPLED_TOKENS // 4)
