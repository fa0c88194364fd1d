"""Compiles kernels in several processes, which hand each other their units through the cache."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from graphlib import TopologicalSorter
from importlib import import_module
from typing import NamedTuple

from guiderail.fsm.native import cache, notice
from guiderail.fsm.native.jit import Kernel, kernels_named, load_unit


class _Job(NamedTuple):
    """A kernel that both Python and other kernels call is two jobs."""

    kernel: Kernel
    is_entry: bool


def compile_entries(entries: Sequence[Kernel], processes: int) -> Iterator[Kernel]:
    """Cache them all, and yield each that was missing. Raises OSError if a file cannot be written.

    A job starts when the units that it calls are cached, so that no two processes compile the same one.
    """
    order = _callees_first(entries)
    running: dict[Future[bool], _Job] = {}
    pool = ProcessPoolExecutor(processes, initializer=_start_worker)
    try:
        while order.is_active():
            for job in order.get_ready():
                function = job.kernel.function
                running[pool.submit(_compile, function.__module__, function.__name__, job.is_entry)] = job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                order.done(job := running.pop(future))
                if future.result():
                    yield job.kernel
    finally:
        pool.shutdown(cancel_futures=True)


def _callees_first(entries: Sequence[Kernel]) -> TopologicalSorter[_Job]:
    callees: dict[_Job, list[_Job]] = {}
    pending = [_Job(kernel, is_entry=True) for kernel in entries]
    while pending:
        if (job := pending.pop()) not in callees:
            callees[job] = [_Job(unit, is_entry=False) for unit in _units_called(job.kernel)]
            pending += callees[job]
    order = TopologicalSorter(callees)
    order.prepare()
    return order


def _units_called(kernel: Kernel) -> Iterator[Kernel]:
    for callee in kernels_named(kernel.function.__code__, kernel.function.__globals__):
        yield from [callee] if callee.is_unit else _units_called(callee)


def _start_worker() -> None:
    notice.withhold()
    gc.freeze()  # or a tenth of the time goes to collections that visit all that has been imported


def _compile(module: str, name: str, is_entry: bool) -> bool:
    """Whether this was an entry that had to be compiled."""
    kernel, failures = getattr(import_module(module), name), len(cache.failed_writes)
    if not is_entry:
        load_unit(kernel.symbol)
    is_new = is_entry and bool(kernel.dispatcher.stats.cache_misses)
    if cache.failed_writes[failures:]:
        raise cache.failed_writes[-1]
    return is_new
