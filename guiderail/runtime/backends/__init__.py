"""The kernels that write the logits: numba on a CPU, Triton on a CUDA device, and plain torch anywhere."""

from __future__ import annotations

import warnings
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from torch import backends, cuda
from torch import device as Device

from guiderail.fsm.vocabulary import Vocabulary
from guiderail.runtime.backends.cpu import CpuMasker
from guiderail.runtime.backends.outcomes import Masker
from guiderail.runtime.backends.torch import TorchMasker

if TYPE_CHECKING:
    from guiderail.runtime.backends.triton.residents import Residents


class Backend(NamedTuple):
    name: str
    masker: Masker
    residents: Residents | None = None


def usable_device(name: str | Device) -> Device:
    device = Device(name)
    if device.type == "cuda" and not cuda.is_available():
        cause = "finds no CUDA device" if backends.cuda.is_built() else "was built without CUDA"
        raise ValueError(f"device={str(name)!r} cannot be used: this torch {cause}")
    return device


def open_backend(name: str, vocabulary: Vocabulary, device: Device, resident: bool | str) -> Backend:
    """All its kernels are compiled by the time that this returns."""
    if name == "auto":
        has_triton = device.type == "cuda" and find_spec("triton") is not None
        name = "triton" if has_triton else "numba" if device.type == "cpu" else "torch"
    if name == "numba":
        if device.type != "cpu":
            raise ValueError(f"backend='numba' runs on a CPU, not on {device}")
        return Backend(name, CpuMasker())
    if name == "triton" and _can_run_triton(device):
        from guiderail.runtime.backends.triton.opening import shared_by_runtimes
        from guiderail.runtime.backends.triton.residents import Residents

        pool, masker = shared_by_runtimes(vocabulary, device)
        return Backend(name, masker, Residents(pool, resident == "background") if resident else None)
    if name not in ("torch", "triton"):
        raise ValueError(f"backend must be 'auto', 'numba', 'torch' or 'triton', not {name!r}")
    return Backend("torch", TorchMasker())


def warm_up(vocabulary: Vocabulary) -> None:
    """For an adapter that learns its device from the first logits: if this process is using a GPU, compile
    the kernels for it now."""
    if cuda.is_initialized():
        open_backend("auto", vocabulary, Device("cuda", cuda.current_device()), "background")


def _can_run_triton(device: Device) -> bool:
    if find_spec("triton") is None:
        raise ValueError("backend='triton' needs Triton: pip install 'guiderail[gpu]'")
    if device.type != "cuda":
        from triton import knobs

        if device.type != "cpu" or not knobs.runtime.interpret:
            raise ValueError(
                f"backend='triton' runs on CUDA, or with TRITON_INTERPRET=1 on a CPU; not on {device}"
            )
    return _try_triton(device)


@cache
def _try_triton(device: Device) -> bool:
    """Triton needs a C compiler, Python's headers and a writable cache, and the errors for each differ."""
    try:
        from guiderail.runtime.backends.triton.opening import compile_kernels

        compile_kernels(device)
    except Exception as error:
        warnings.warn(
            f"Triton cannot run on {device} ({type(error).__name__}: {error}), so guiderail masks with plain "
            "torch, which is slower and keeps no slot resident",
            RuntimeWarning,
            stacklevel=5,
        )
        return False
    return True
