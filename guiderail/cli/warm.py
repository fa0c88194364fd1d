"""`guiderail warm`: compile all the kernels now, so that no later process has to."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

import guiderail
from guiderail.cli.constraint import Refusal
from guiderail.cli.entries import find_entries
from guiderail.fsm.native import cache, notice
from guiderail.fsm.native.jit import Kernel
from guiderail.fsm.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch


@click.command()
def warm() -> None:
    """Compile and cache every kernel that this computer can use.

    Run it after installing, or while building a container image. NUMBA_CACHE_DIR chooses the folder.
    """
    notice.withhold()
    _say("Compiling the kernels that are not cached yet. All of them take about a minute.")
    _warm_entries(find_entries(guiderail), cache.folders(__name__))
    for device in _triton_devices():
        _warm_triton(device)


def _warm_entries(entries: list[Kernel], folders: cache.Folders) -> None:
    """A folder that is only readable will do if it already holds them all, as in a finished image."""
    compiled, failures = 0, len(cache.failed_writes)
    for count, kernel in enumerate(entries, 1):
        is_new = bool(kernel.dispatcher.stats.cache_misses)
        if cache.failed_writes[failures:]:
            raise Refusal(f"cannot cache the kernels in {folders.writable}: {cache.failed_writes[-1]}")
        if is_new and folders.writable is None:
            raise Refusal(
                "cannot cache the kernels: set NUMBA_CACHE_DIR to a folder that can be written. "
                f"These cannot: {', '.join(map(str, folders.searched))}"
            )
        if is_new:
            compiled += 1
            _say(f"[{count}/{len(entries)}] {kernel.function.__module__}.{kernel.function.__name__}")
    if not compiled:
        _say(f"All {len(entries)} kernels were already cached.")
        return
    for folder in folders.searched[:-1]:
        _say(f"Passed over {folder}, which cannot be written.")
    _say(f"Compiled {compiled} of {len(entries)} kernels into {folders.writable}.")


def _triton_devices() -> list[torch.device]:
    """One GPU of each kind, since Triton compiles for a compute capability."""
    import torch

    if find_spec("triton") is None or not torch.cuda.is_available():
        return []
    kinds = {torch.cuda.get_device_capability(index): index for index in range(torch.cuda.device_count())}
    return [torch.device("cuda", index) for index in kinds.values()]


def _warm_triton(device: torch.device) -> None:
    """If Triton cannot run, opening the backend warns of why, and the one used instead is already warm."""
    from triton import knobs

    from guiderail.runtime.backends import open_backend

    _say(f"Compiling Triton's kernels for {device}.")
    if open_backend("triton", Vocabulary([None], [0]), device, resident=True).name == "triton":
        _say(f"They are cached in {knobs.cache.dir}.")


def _say(message: str) -> None:
    click.echo(message, err=True)
