"""Finds every kernel that Python may call, from the source, so that there is no list to keep up.

Python can only call a kernel that it mentions. So the entries are among the kernels that are mentioned
outside other kernels, whether in `entry(fill)` or in a tuple that is looped over later.
"""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import CodeType, ModuleType

from guiderail.fsm import native
from guiderail.fsm.native.jit import Kernel, kernels_named


def find_entries(package: ModuleType) -> list[Kernel]:
    found: dict[Kernel, None] = {}
    for module, code in _modules_with_kernels(package):
        for part in _python_parts(code, module):
            found |= dict.fromkeys(kernels_named(part, vars(module)))
    return list(found)


def _modules_with_kernels(package: ModuleType) -> Iterator[tuple[ModuleType, CodeType]]:
    """Those that declare or call one. The rest are not imported, since some would import a whole server."""
    (folder,) = map(Path, package.__path__)
    for path in sorted(folder.rglob("*.py")):
        source = path.read_text("utf-8")
        if f"from {native.__name__}" not in source:
            continue
        name = ".".join(path.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__")
        try:
            module = import_module(name)
        except ModuleNotFoundError as error:
            if (error.name or name).partition(".")[0] == package.__name__:
                raise
            continue  # it needs something optional, such as Triton, so nothing here can call its kernels
        yield module, compile(source, path, "exec", dont_inherit=True)


def _python_parts(code: CodeType, module: ModuleType) -> Iterator[CodeType]:
    """The code of a module and of all its classes and functions, except those that numba compiles.

    Those are the kernels, and the methods of vectors, whose decorator leaves None under their names.
    """
    pending = [code]
    while pending:
        yield (outer := pending.pop())
        for inner in outer.co_consts:
            if isinstance(inner, CodeType):
                declared = vars(module).get(inner.co_name, inner) if outer is code else inner
                if declared is not None and not isinstance(declared, Kernel):
                    pending.append(inner)
