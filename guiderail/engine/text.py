"""From tokens to text, and the search for stop strings in it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from guiderail.compile.machine import Machine
from guiderail.errors import GuiderailError
from guiderail.fsm.vocabulary import Vocabulary


class Speller:
    """A text is its tokens' bytes joined, which is also what a constraint matches."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tokens = vocabulary.tokens
        self._names = {token: name.encode() for name, token in vocabulary.special_tokens.items()}

    def spell(self, token: int, skip_special: bool = True) -> bytes:
        return self._tokens[token] or (b"" if skip_special else self._names.get(token, b""))

    def text(self, token_ids: Iterable[int], skip_special: bool = True) -> str:
        return b"".join(self.spell(token, skip_special) for token in token_ids).decode(errors="replace")

    def accepts_prefix(
        self, machine: Machine, token_ids: Sequence[int], size: int, skip_special: bool
    ) -> bool:
        """Whether the first `size` bytes of the tokens' text are a complete output, even mid-token.

        False also if a step fails, since an error would end every other request of the batch too.
        """
        try:
            return self._accepts_prefix(machine, token_ids, size, skip_special)
        except (GuiderailError, MemoryError):
            return False

    def _accepts_prefix(
        self, machine: Machine, token_ids: Sequence[int], size: int, skip_special: bool
    ) -> bool:
        state = machine.start
        for token in token_ids:
            data = self.spell(token, skip_special)
            if len(data) > size:
                if not self._byte_tokens.keys() >= set(data[:size]):
                    return False
                for byte in data[:size]:
                    state = machine.advance(state, self._byte_tokens[byte])
                break
            state = machine.advance(state, token)
            size -= len(data)
        return machine.is_accepting(state)

    @cached_property
    def _byte_tokens(self) -> dict[int, int]:
        return {data[0]: token for token, data in enumerate(self._tokens) if data and len(data) == 1}


def find_stops(text: bytearray, num_new: int, stops: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each stop string that ends in the last `num_new` bytes, and where it starts."""
    for stop in stops:
        data = stop.encode()
        start = text.find(data, max(0, len(text) - num_new - len(data) + 1))
        while start >= 0:
            yield start, stop
            start = text.find(data, start + 1)
