"""From text to tokens, split as the tokenizer would split it in the middle of a longer text.

A pickled `Vocabulary` holds its encoder. So the path of this module, the names defined here and the
attributes of `ExactEncoder` are a stored format, and must stay as they are.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from guiderail.errors import VocabularyError

Encode = Callable[[str], list[int]]


def encode_with_pipeline(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer.encode(text, add_special_tokens=False).ids)


def encode_with_sentencepiece(processor: Any, renumbered: list[int], text: str) -> list[int]:
    # A newline goes first, to take the space that SentencePiece puts before every text.
    indices = processor.encode("\n" + text)[len(processor.encode("\n")) :]
    return [renumbered[index] for index in indices]


def no_tokens(text: str) -> list[int]:
    """For a tokenizer without merges, whose texts `ExactEncoder` then spells by itself."""
    return []


class ExactEncoder:
    """An encoder whose tokens spell exactly the text.

    It gives the tokenizer's own tokens if they do. If they do not, as when the tokenizer normalises the
    text, it gives the fewest tokens that do. `added` tokens are matched first, and never split.
    """

    def __init__(self, tokens: list[bytes | None], added: list[int], encode: Encode) -> None:
        self._tokens = tokens
        self._encode = encode
        self._added = {(tokens[token] or b"").decode(errors="replace"): token for token in added}
        longest_first = sorted(self._added, key=len, reverse=True)
        self._added_pattern = f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})"

    def __call__(self, text: str) -> list[int]:
        ids = []
        for index, part in enumerate(re.split(self._added_pattern, text)):
            ids += [self._added[part]] if index % 2 else self._encode_plain(part)
        return ids

    def _encode_plain(self, text: str) -> list[int]:
        data, tokens = text.encode(), self._tokens
        ids = self._encode(text)
        spellings = [tokens[token] if 0 <= token < len(tokens) else None for token in ids]
        if None not in spellings and b"".join(filter(None, spellings)) == data:
            return ids
        return self._fewest(data)

    @cached_property
    def _by_spelling(self) -> dict[bytes, int]:
        # The last of equal tokens wins, since byte fallbacks come before the pieces that they repeat.
        return {data: token for token, data in enumerate(self._tokens) if data}

    def _fewest(self, data: bytes) -> list[int]:
        by_spelling = self._by_spelling
        longest = max(map(len, by_spelling), default=0)
        best = {0: (0, 0)}  # for each prefix that can be spelled: its tokens, and where the last one starts
        for end in range(1, len(data) + 1):
            starts = range(max(0, end - longest), end)
            ways = [(best[at][0] + 1, at) for at in starts if at in best and data[at:end] in by_spelling]
            if ways:
                best[end] = min(ways)
        end = len(data)
        if end not in best:
            rest = data[max(best) :].decode(errors="replace")
            raise VocabularyError(f"the tokenizer has no tokens that spell {rest[:20]!r}")
        ids = []
        while end:
            start = best[end][1]
            ids.append(by_spelling[data[start:end]])
            end = start
        return ids[::-1]
