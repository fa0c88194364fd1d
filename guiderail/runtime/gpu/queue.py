"""Work for one device, in order, without waiting for it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike

from guiderail.errors import GuiderailError


class Queue:
    """Under Triton's interpreter the device is the CPU."""

    def __init__(self, device: torch.device) -> None:
        self._is_cuda = device.type == "cuda"
        self.device = device
        self._stream: torch.cuda.Stream | None = None

    @property
    def is_capturing(self) -> bool:
        return self._is_cuda and torch.cuda.is_current_stream_capturing()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Work on the current stream, after all earlier work, whose memory it may overwrite."""
        if not self._is_cuda:
            yield
            return
        with torch.cuda.device(self.device):
            if not self.is_capturing:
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

    def send(self, values: ArrayLike, dtype: torch.dtype = torch.int32) -> torch.Tensor:
        """A flat array on the device."""
        flat = np.asarray(values).reshape(-1)
        staged = self.staging(len(flat), dtype)
        staged.numpy()[:] = flat
        return staged.to(self.device, non_blocking=True)
