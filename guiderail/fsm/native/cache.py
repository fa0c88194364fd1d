"""Keeps compiled kernels on disk, one file each, for as long as their source is unchanged.

numba's own cache does not fit. It watches only one source file, though a kernel's code includes that of
its callees, and it does not read a folder that it cannot write, such as one in a container image.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import re
import sys
import tempfile
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numba
from numba import config
from numba.core import serialize
from numba.core.registry import cpu_target
from numba.misc.appdirs import AppDirs

_IMPORT = re.compile(r"^(?:from|import) ([\w.]+)(?: import ([\w, ]+|\([^)]*\)))?", re.MULTILINE)

failed_writes: list[OSError] = []  # one for each kernel that a writable folder did not take


@cache
def source_stamp(module: str) -> bytes:
    """A digest of a module and all it imports from its package."""
    source = Path(sys.modules[module].__file__ or "").read_text("utf-8")
    digest = hashlib.sha256(source.encode())
    for origin, names in _IMPORT.findall(source):
        if origin.startswith(module.partition(".")[0] + "."):
            for name in re.findall(r"(\w+)(?: as \w+)?", names) or [""]:
                digest.update(_import_stamp(origin, name))
    return digest.digest()


def _import_stamp(origin: str, name: str) -> bytes:
    """What `from origin import name` can put into a kernel.

    An integer brings only its value, so that editing one constant of limits.py compiles again only the
    kernels that depend on it. Anything else brings the source of a module.
    """
    if type(value := getattr(sys.modules.get(origin), name, None)) is int:
        return b"%d," % value
    return source_stamp(f"{origin}.{name}" if f"{origin}.{name}" in sys.modules else origin)


class Folders(NamedTuple):
    searched: tuple[Path, ...]
    writable: Path | None  # the last of those, or None if none can be written


def folders(module: str) -> Folders:
    """Where the kernels of this module's package are kept.

    The choices are numba's: NUMBA_CACHE_DIR, the package itself, and the user's cache folder. The first that
    can be written ends the search, and those before it are only read.
    """
    file = Path(os.path.abspath(sys.modules[module].__file__ or ""))
    depth = module.count(".") + (file.stem == "__init__")
    return _folders(file.parents[max(depth - 1, 0)], config.CACHE_DIR)


@cache
def _folders(package: Path, chosen: str) -> Folders:
    name = f"{package.name}_{hashlib.sha256(os.fsencode(package)).hexdigest()[:16]}"
    choices = [Path(os.path.abspath(chosen), name)] if chosen else []
    choices += [package / "__pycache__", Path(AppDirs("numba", appauthor=False).user_cache_dir, name)]
    for count, folder in enumerate(choices, 1):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return Folders(tuple(choices[:count]), folder)
    return Folders(tuple(choices), None)


@cache
def _target() -> str:
    """A digest of all that shapes the code besides its source. One folder can serve several CPUs."""
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    settings = bool(config.BOUNDSCHECK), int(config.OPT)
    cpu = cpu_target.target_context.codegen().magic_tuple()
    return hashlib.sha256(repr((versions, settings, cpu)).encode()).hexdigest()[:16]


class CacheFile:
    """The source's stamp and then a pickle, which is not opened if stale: it may name a lost struct."""

    def __init__(self, module: str, name: str) -> None:
        self._name = f"{module}.{name}.{_target()}.nbc"
        try:
            self._stamp, self.folders = source_stamp(module), folders(module)
        except OSError:  # the source is not a file, so nothing could tell that it has changed
            self._stamp, self.folders = b"", Folders((), None)

    def read(self) -> Any:
        """What was written, or None. A file that was cut short, as by a power cut, counts as missing."""
        for folder in self.folders.searched:
            with suppress(OSError, EOFError, pickle.UnpicklingError), open(folder / self._name, "rb") as file:
                if file.read(len(self._stamp)) == self._stamp:
                    return pickle.load(file)
        return None

    def write(self, value: Any) -> None:
        """Other processes see the whole file or none. A full disk costs the next one time, nothing more."""
        if (folder := self.folders.writable) is None:
            return
        draft = folder / f"{self._name}.{uuid.uuid4().hex}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(self._stamp + serialize.dumps(value))
            draft.replace(folder / self._name)
        except OSError as error:
            failed_writes.append(error)
            with suppress(OSError):
                draft.unlink()
