"""A tokenizer's tokens as bytes."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

from guiderail.errors import VocabularyError
from guiderail.fsm.vocabulary import tokenizers
from guiderail.limits import MOST_TOKEN_BYTES


class Vocabulary:
    """The bytes of each token id, and which ids end a sequence. Immutable.

    `tokens` has None for a special token, which never appears inside constrained text, and is as long
    as a row of logits is wide. `encode`, which tokenizes a piece of text, keeps forced tokens on the
    tokenizer's own boundaries; without it they are longest matches.
    """

    __module__ = "guiderail"  # so that pickles name the public path, wherever this file lies

    def __init__(
        self,
        tokens: Sequence[bytes | None],
        eos_token_ids: Iterable[int],
        special_tokens: Mapping[str, int] | None = None,
        *,
        encode: Callable[[str], list[int]] | None = None,
    ) -> None:
        table = list(tokens)
        if not set(map(type, table)) <= {bytes, type(None)}:
            token = next(i for i, text in enumerate(table) if text is not None and type(text) is not bytes)
            raise VocabularyError(f"token {token} is {table[token]!r}; give bytes, or None if it is special")
        if max(map(len, filter(None, table)), default=0) > MOST_TOKEN_BYTES:
            raise VocabularyError(f"a token is longer than {MOST_TOKEN_BYTES} bytes")
        self.size = len(table)
        self.eos_token_ids = checked_ids("eos_token_ids", eos_token_ids, self.size)
        if not self.eos_token_ids:
            raise VocabularyError("eos_token_ids is empty, so no sequence could end")
        self.special_tokens = MappingProxyType(dict(special_tokens or {}))
        checked_ids("special_tokens", self.special_tokens.values(), self.size)
        for token in self.eos_token_ids:
            table[token] = None
        self.tokens: tuple[bytes | None, ...] = tuple(text or None for text in table)
        self.encode = encode

    @classmethod
    def from_tokenizer(
        cls, tokenizer: Any, size: int | None = None, eos_token_ids: Iterable[int] | None = None
    ) -> Vocabulary:
        """Read a Hugging Face tokenizer. `size` is the width of the logits, if they are padded."""
        return cls._from_table(tokenizers.read_tokenizer(tokenizer, size, eos_token_ids))

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: str | os.PathLike[str],
        *,
        trust_remote_code: bool = False,
        revision: str | None = None,
    ) -> Vocabulary:
        """Read a model's tokenizer, all its EOS ids and the width of its logits."""
        hub = {"trust_remote_code": trust_remote_code, "revision": revision}
        return cls._from_table(tokenizers.read_pretrained(name_or_folder, **hub))

    @classmethod
    def _from_table(cls, table: tokenizers.TokenTable) -> Vocabulary:
        return cls(table.tokens, table.eos_token_ids, table.special_tokens, encode=table.encode)

    def decode(self, token_ids: Iterable[int]) -> bytes:
        """The tokens' bytes joined. Special tokens give none."""
        tokens = self.tokens
        return b"".join(tokens[token] or b"" for token in token_ids)

    def __len__(self) -> int:
        return self.size

    def __reduce__(self) -> tuple[Any, ...]:
        make = partial(type(self), encode=self.encode)
        return make, (self.tokens, self.eos_token_ids, dict(self.special_tokens))

    def __repr__(self) -> str:
        return f"<Vocabulary of {self.size} tokens, EOS {list(self.eos_token_ids)}>"


def checked_ids(name: str, token_ids: Iterable[int], size: int) -> tuple[int, ...]:
    """The ids of the argument `name` without repeats, if they all lie in a vocabulary of this size."""
    try:
        ids = tuple(dict.fromkeys(map(operator.index, token_ids)))
    except TypeError:
        raise VocabularyError(f"{name} must be a list of token ids, not {token_ids!r}") from None
    for token in ids:
        if not 0 <= token < size:
            raise VocabularyError(f"{name} has id {token}, outside the vocabulary of {size} tokens")
    return ids
