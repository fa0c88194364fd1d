"""Work for one device, in order, without waiting for it."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from guiderail.errors import GuiderailError


class Queue:
    """Under Triton's interpreter the device is the CPU."""

    def __init__(self, device: torch.device) -> None:
        self._is_cuda = device.type == "cuda"
        self.device = device
        self._lock = threading.RLock()
        self._stream: torch.cuda.Stream | None = None

    @property
    def is_capturing(self) -> bool:
        return self._is_cuda and torch.cuda.is_current_stream_capturing()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Work on the current stream, after all earlier work, whose memory it may overwrite.

        Runtimes in several threads share a queue, and take their turns one at a time.
        """
        with self._lock, torch.cuda.device(self.device) if self._is_cuda else nullcontext():
            if self._is_cuda and not self.is_capturing:
                stream = torch.cuda.current_stream()
                if self._stream is not None and stream != self._stream:
                    stream.wait_stream(self._stream)
                self._stream = stream
            yield

    def empty(self, *shape: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
        with torch.inference_mode(False):  # or it could be changed only in that mode
            return torch.empty(shape, dtype=dtype, device=self.device)

    def release(self, *tensors: torch.Tensor) -> None:
        """Call in a turn before dropping these, or torch waits only for the stream that made them."""
        if self._stream is not None:
            for tensor in tensors:
                tensor.record_stream(self._stream)

    def staging(self, count: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
        """Host memory to copy from. Torch reuses it only once the copy is done."""
        if self.is_capturing:
            raise GuiderailError(
                "a CUDA graph can hold only steps of resident slots, with slots and tokens as device tensors"
            )
        return torch.empty(count, dtype=dtype, device="cpu", pin_memory=self._is_cuda)

    def write(self, target: torch.Tensor, values: ArrayLike) -> None:
        staged = self.staging(len(target), target.dtype)
        staged.numpy()[:] = values
        target.copy_(staged, non_blocking=True)

    def send(
        self, values: Sequence[int] | NDArray[np.int32], dtype: torch.dtype = torch.int32
    ) -> torch.Tensor:
        """A flat array on the device."""
        self.write(sent := self.empty(len(values), dtype=dtype), values)
        return sent
