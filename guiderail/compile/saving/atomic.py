"""Replacing a file in one step."""

from __future__ import annotations

import os
import secrets
import shutil
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Readers find the old file or the new one, whole, even after a crash. Links are followed."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device, which must not be replaced
        Path(path).write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".guiderail-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            try:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
                file.close()  # Windows renames no open file
                os.replace(draft, target)
            except BaseException:
                draft.unlink(missing_ok=True)
                raise
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
