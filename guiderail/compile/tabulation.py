"""Building a machine's tables for a GPU, at once or in a thread.

A thread that held the GIL while it built would slow every other: a model gives the GIL up in each of its
thousand operations, and would wait 5 ms to get it back each time. So the builder's kernels run without
the GIL, which they may do only on memory that no step uses. A build therefore compiles the spec again, into
a lexicon that only builds use, one at a time.
"""

from __future__ import annotations

import atexit
import logging
import os
import threading
import weakref
from collections import deque
from functools import lru_cache

from guiderail.compile.compiled import Compiled
from guiderail.compile.lowering import build_automaton
from guiderail.compile.processors.tabled import why_not_tabled
from guiderail.fsm.lexicon import Lexicon
from guiderail.fsm.tables.build import build_tables, why_unsupported
from guiderail.fsm.tables.tables import Tables
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.limits import Limits

_log = logging.getLogger("guiderail")


def tables_of(compiled: Compiled) -> Tables | str:
    """The tables, or why the machine has none and is streamed. They are built now if they are not known."""
    return known_tables(compiled) or _builder.build(compiled)


def known_tables(compiled: Compiled) -> Tables | str | None:
    """What `tables_of` would return, or None if that would take a build."""
    if compiled.tables is None and compiled.origin and (stored := compiled.origin.tables_for(compiled.spec)):
        compiled.tables = stored
    if compiled.tables is None:
        reason = why_not_tabled(compiled.hooks, compiled.automaton) or why_unsupported(compiled.automaton)
        if reason is not None:
            compiled.tables = reason
    return compiled.tables


class BuildRequest:
    """Has a thread set `compiled.tables`. If this object is dropped before its turn, nothing is built."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled = compiled
        _builder.enqueue(self)


class _Workspace:
    """The lexicon that builds for one vocabulary share, so that each finds the reaches of the last."""

    def __init__(self, vocabulary: Vocabulary, limits: Limits) -> None:
        self._vocabulary, self._limits = vocabulary, limits
        self._lexicon: Lexicon | None = None
        self._most_bytes = 0

    def build(self, compiled: Compiled) -> Tables | str:
        lexicon, self._lexicon = self._lexicon, None  # one that an error interrupts is not used again
        if lexicon is None:
            lexicon = Lexicon(self._vocabulary, self._limits)
            self._most_bytes = lexicon.nbytes + self._limits.shared_bytes
        automaton = build_automaton(compiled.spec, lexicon, careful=compiled.is_careful)
        tables = build_tables(automaton, _builder.stop_at_exit)
        if lexicon.nbytes <= self._most_bytes:
            self._lexicon = lexicon
        return tables


_workspace_for = lru_cache(maxsize=2)(_Workspace)


class _Builder:
    """Runs one build at a time. Its thread lives only while there are requests."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._building, self._queueing = threading.Lock(), threading.Lock()
        self._requests: deque[weakref.ref[BuildRequest]] = deque()
        self._thread: threading.Thread | None = None
        self._is_exiting = False

    def build(self, compiled: Compiled) -> Tables | str:
        with self._building:
            if compiled.tables is None:
                compiled.tables = _workspace_for(compiled.vocabulary, compiled.limits).build(compiled)
            return compiled.tables

    def enqueue(self, request: BuildRequest) -> None:
        with self._queueing:
            self._requests.append(weakref.ref(request))
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="guiderail-tables", daemon=True)
                thread.start()
                self._thread = thread

    def stop_at_exit(self) -> None:
        if self._is_exiting and threading.current_thread() is self._thread:
            raise SystemExit  # which ends a thread silently

    def close(self) -> None:
        """The thread must be out of its kernel before the interpreter unloads that."""
        self._is_exiting = True
        if (thread := self._thread) is not None:
            thread.join()

    def _serve(self) -> None:
        while (compiled := self._take()) is not None:
            try:
                self.build(compiled)
            except Exception as error:
                _log.exception("a machine's tables could not be built, so it stays streamed")
                compiled.tables = f"building its tables raised {type(error).__name__}"

    def _take(self) -> Compiled | None:
        with self._queueing:
            while self._requests and not self._is_exiting:
                if (request := self._requests.popleft()()) is not None:
                    return request.compiled
            self._thread = None
            return None


_builder = _Builder()
atexit.register(_builder.close)
if hasattr(os, "register_at_fork"):  # a child has no builder thread, but may inherit its locks held
    os.register_at_fork(after_in_child=_builder.reset)
