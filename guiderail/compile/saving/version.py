"""Telling whether the work in a file is what this installation would do."""

from __future__ import annotations

import hashlib
import unicodedata
from functools import cache
from importlib import metadata
from pathlib import Path


@cache
def build_version() -> str:
    """A digest of the code that makes snapshots and tables.

    Their layout is not all that can change: a fix to a front end changes what they should hold, and so do
    the fixed limits, the Unicode classes of Python and of `regex`, and Lark's bundled terminals.
    """
    package, digest = Path(__file__).parents[2], hashlib.sha256()
    sources = [package / "limits.py", *(package / "compile").rglob("*.py"), *(package / "fsm").rglob("*.py")]
    for source in sorted(sources, key=Path.as_posix):
        digest.update(source.read_bytes().replace(b"\r\n", b"\n"))
    versions = unicodedata.unidata_version, _installed("regex"), _installed("lark")
    digest.update(" ".join(versions).encode())
    return digest.hexdigest()[:32]


def _installed(package: str) -> str:
    """Lark is imported only for its own grammars, so all else works where it is missing."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "none"
