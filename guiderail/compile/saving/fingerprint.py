"""What a saved machine records of its vocabulary, and whether a machine fits another."""

from __future__ import annotations

import hashlib
from itertools import zip_longest
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from guiderail.compile.fields import count, list_of, pair, record, text
from guiderail.errors import ArtifactError
from guiderail.fsm.vocabulary import Vocabulary


class Fingerprint(NamedTuple):
    size: int
    sha256: str  # of each token's length in 4 bytes, lowest first, and then of all their bytes
    eos_token_ids: tuple[int, ...]  # sorted
    special_tokens: tuple[tuple[str, int], ...]  # sorted

    def difference(self, given: Fingerprint) -> str | None:
        """The plainest way in which another vocabulary differs from this one."""
        if given.size != self.size:
            return f"it has {self.size} tokens, padding included, and this one has {given.size}"
        if given.eos_token_ids != self.eos_token_ids:
            return f"its EOS ids are {list(self.eos_token_ids)}, and this one's {list(given.eos_token_ids)}"
        if given.sha256 != self.sha256:
            return "its tokens spell other texts"
        if apart := set(given.special_tokens) ^ set(self.special_tokens):
            name, token = min(apart)
            return f"only one of the two has the special token {name!r} at id {token}"
        return None


_known: WeakKeyDictionary[Vocabulary, Fingerprint] = WeakKeyDictionary()
_alike: WeakKeyDictionary[Vocabulary, WeakSet[Vocabulary]] = WeakKeyDictionary()


def fingerprint(vocabulary: Vocabulary) -> Fingerprint:
    if (found := _known.get(vocabulary)) is None:
        texts = [token or b"" for token in vocabulary.tokens]
        lengths = np.fromiter(map(len, texts), "<u4")
        found = _known[vocabulary] = Fingerprint(
            vocabulary.size,
            hashlib.sha256(lengths.tobytes() + b"".join(texts)).hexdigest(),
            tuple(sorted(vocabulary.eos_token_ids)),
            tuple(sorted((name, int(token)) for name, token in vocabulary.special_tokens.items())),
        )
    return found


def decode_fingerprint(value: Any) -> Fingerprint:
    readers = {
        "size": count,
        "sha256": text,
        "eos_token_ids": list_of(count),
        "special_tokens": list_of(pair(text, count)),
    }
    found = Fingerprint(**record(value, readers))
    ids = [*found.eos_token_ids, *(token for _, token in found.special_tokens)]
    if not found.eos_token_ids or max(ids) >= found.size:
        raise ValueError("it lacks an EOS id, or has an id beyond its size")
    return found


def check_same_tokens(theirs: Vocabulary, ours: Vocabulary) -> None:
    """Refuse a machine made for another tokenizer. Hosts of one tokenizer differ in padding and EOS ids."""
    if theirs is ours or ours in _alike.get(theirs, ()):
        return
    ends = {*theirs.eos_token_ids, *ours.eos_token_ids}
    for token, (first, second) in enumerate(zip_longest(theirs.tokens, ours.tokens)):
        if first != second and token not in ends:
            raise ArtifactError(
                f"the machine was made for another vocabulary: its token {token} is {_spelling(first)}, "
                f"and this one's is {_spelling(second)}"
            )
    for name, token in theirs.special_tokens.items():
        if ours.special_tokens.get(name) != token:
            raise ArtifactError(
                f"the machine was made for another vocabulary: only its token {token} is named {name!r}"
            )
    _alike.setdefault(theirs, WeakSet()).add(ours)


def _spelling(token: bytes | None) -> str:
    return "special or unused" if token is None else repr(token)
