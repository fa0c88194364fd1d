"""Says on stderr that kernels are compiling, so that the wait is not taken for a hang."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path

_is_due = True


def announce(folder: Path | None) -> None:
    """Once in a process. It is not logged, since a host's logging may well drop a library's messages."""
    if not _is_due or sys.stderr is None:
        return
    withhold()
    if folder:
        kept = f"They are then cached in {folder}. `guiderail warm` does this ahead of time."
    else:
        kept = "No folder can be written to cache them: set NUMBA_CACHE_DIR, and run `guiderail warm`."
    with suppress(OSError, ValueError):  # stderr is closed
        sys.stderr.write(f"guiderail: compiling kernels, which takes about a minute. {kept}\n")
        sys.stderr.flush()


def withhold() -> None:
    """For a caller that reports the progress itself."""
    global _is_due
    _is_due = False
