"""One output, handed over piece by piece."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch

from guiderail.engine.outputs import CompletionOutput


class Stream(Iterator[str]):
    """Pieces of text, written as they are asked for. After the last, `output` is the whole output.

    The engine's lock is held for a step at a time, so the `LLM` can be used between pieces, and any thread
    may ask for the next. A stream that is closed or dropped frees what it held.
    """

    def __init__(
        self, steps: Generator[str, None, CompletionOutput], lock: AbstractContextManager[Any]
    ) -> None:
        self._steps, self._lock = steps, lock
        self.output: CompletionOutput | None = None

    def __next__(self) -> str:
        piece = ""
        while not piece:
            with self._lock, torch.inference_mode():
                try:
                    piece = next(self._steps)
                except StopIteration as end:
                    self.output = self.output or end.value
                    raise
        return piece

    def close(self) -> None:
        with self._lock, torch.inference_mode():
            self._steps.close()

    __del__ = close
