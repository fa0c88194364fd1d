"""The text of one output, as its tokens arrive from either engine."""

from __future__ import annotations

from encodings.utf_8 import IncrementalDecoder

from guiderail.engine.request import Request
from guiderail.engine.text import Speller, find_stops


class Transcript:
    """Takes tokens until one ends the output: an EOS, a stop token, or the last of a stop string."""

    def __init__(self, speller: Speller, request: Request) -> None:
        self._speller, self._request = speller, request
        self._skips_special = request.skips_special
        self._data = bytearray()
        self._start = len(request.healed)  # of the text in `_data`
        self._num_taken = self._start  # bytes that a stream has had
        self._decoder = IncrementalDecoder("replace")
        self.token_ids: list[int] = []
        self.has_stopped = False
        self.stop_reason: int | str | None = None

    def write(self, token: int) -> None:
        params = self._request.params
        self.token_ids.append(token)
        if token in self._request.end_token_ids:
            self.has_stopped = True
            self.stop_reason = token if token in (params.stop_token_ids or ()) else None
            return
        data = self._speller.spell(token, self._skips_special)
        self._data += data
        if params.stop and len(self.token_ids) > params.min_tokens:
            for start, stop in sorted(find_stops(self._data, len(data), params.stop)):
                if start >= self._start and self._may_end_at(start):
                    del self._data[start:]
                    self.has_stopped, self.stop_reason = True, stop
                    return

    @property
    def text(self) -> str:
        return self._data[self._start :].decode(errors="replace")

    def offset_of(self, index: int | None) -> int | None:
        """Where in `text` the token at this index begins: at the first character that it has a part in."""
        if index is None or index >= len(self.token_ids):
            return None
        spell, skips = self._speller.spell, self._skips_special
        size = sum(len(spell(token, skips)) for token in self.token_ids[:index])
        return len(IncrementalDecoder("replace").decode(self._data[self._start : size]))

    def take_final_text(self, *, is_over: bool = False) -> str:
        """The whole characters since the last call, less any that a stop string may yet take away."""
        end = len(self._data)
        if not is_over:
            end -= max(
                (_overlap(self._data, stop.encode()) for stop in self._request.params.stop or ()), default=0
            )
        data = self._data[self._num_taken : end]
        self._num_taken += len(data)
        return self._decoder.decode(data, is_over)

    def _may_end_at(self, size: int) -> bool:
        """A stop string is cut from the text, so it counts only where what comes before it is valid."""
        machine = self._request.machine
        return machine is None or self._speller.accepts_prefix(
            machine, self.token_ids, size, self._skips_special
        )


def _overlap(data: bytearray, stop: bytes) -> int:
    """The most bytes at the end of `data` that begin `stop` without completing it."""
    return next(size for size in reversed(range(len(stop))) if data.endswith(stop[:size]))
