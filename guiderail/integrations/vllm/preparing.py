"""Compiling in other threads, so that a new constraint holds up no request but its own."""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from guiderail.compile.compiled import Compiled
from guiderail.compile.machine import compiled_of
from guiderail.errors import collecting_warnings
from guiderail.integrations.vllm.host import Host, Order

# They share the GIL, so more would be no faster. Several let a small constraint pass a large one.
_THREADS = 4


class Compilation(NamedTuple):
    seconds: float
    warnings: list[str]


class Preparer:
    """Requests that come with the same new constraint wait for one compilation."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._threads = ThreadPoolExecutor(_THREADS, "guiderail-compile")
        self._lock = threading.Lock()
        self._under_way: dict[Order, Future[Compiled]] = {}
        # Both let go of a machine when the compiler's cache does.
        self._ready: WeakValueDictionary[Order, Compiled] = WeakValueDictionary()
        self._unreported: WeakKeyDictionary[Compiled, Compilation] = WeakKeyDictionary()

    def start(self, order: Order) -> Future[Compiled] | None:
        """None if `get` has nothing left to compile. Do not cancel the future: others may be waiting too."""
        with self._lock:
            if order in self._ready:
                return None
            if order not in self._under_way:
                self._under_way[order] = self._threads.submit(self._work, order)
            return self._under_way[order]

    def get(self, order: Order) -> Compiled:
        """In this thread."""
        started = time.perf_counter()
        with collecting_warnings() as warnings:
            machine = self.host.compile(order.spec, order.machine_name)
            compiled = compiled_of(machine).finishing(order.careful)
        with self._lock:
            if self._ready.get(order) is not compiled:
                self._ready[order] = compiled
                self._unreported[compiled] = Compilation(time.perf_counter() - started, warnings)
        return compiled

    def take_compilation(self, compiled: Compiled) -> Compilation | None:
        """What it took to make this machine, for the first caller who asks."""
        with self._lock:
            return self._unreported.pop(compiled, None)

    def _work(self, order: Order) -> Compiled:
        try:
            return self.get(order)
        finally:
            with self._lock:
                del self._under_way[order]


@lru_cache(maxsize=4)
def preparer_of(host: Host) -> Preparer:
    """The engine core's, which a worker in the same process shares."""
    return Preparer(host)
