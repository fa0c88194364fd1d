"""`guiderail warm`: compile all the kernels now, so that no later process has to."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

import guiderail
from guiderail.cli.constraint import Refusal
from guiderail.cli.entries import find_entries
from guiderail.cli.warming import compile_entries
from guiderail.fsm.native import cache, notice
from guiderail.fsm.native.jit import Kernel
from guiderail.fsm.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch

_MOST_JOBS = 8  # by default; each takes about 400 MB, and more would wait for each other's units


@click.command()
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    default=min(os.cpu_count() or 1, _MOST_JOBS),
    help=f"Processes that compile. The default is one for each core, up to {_MOST_JOBS}.",
)
def warm(jobs: int) -> None:
    """Compile and cache every kernel that this computer can use.

    Run it after installing, or while building a container image. NUMBA_CACHE_DIR chooses the folder.
    """
    notice.withhold()
    _say("Compiling the kernels that are not cached yet. On one core, all of them take about a minute.")
    _warm_entries(find_entries(guiderail), cache.folders(__name__), jobs)
    for device in _triton_devices():
        _warm_triton(device)


def _warm_entries(entries: list[Kernel], folders: cache.Folders, jobs: int) -> None:
    """A folder that is only readable will do if it already holds them all, as in a finished image."""
    compiled = 0
    try:
        for compiled, kernel in enumerate(compile_entries(entries, jobs) if folders.writable else (), 1):
            _say(f"[{compiled}/{len(entries)}] {kernel.function.__module__}.{kernel.function.__name__}")
    except OSError as error:
        raise Refusal(f"cannot cache the kernels in {folders.writable}: {error}") from None
    for kernel in entries:
        if kernel.dispatcher.stats.cache_misses and folders.writable is None:
            raise Refusal(
                "cannot cache the kernels: set NUMBA_CACHE_DIR to a folder that can be written. "
                f"These cannot: {', '.join(map(str, folders.searched))}"
            )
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
