"""After `guiderail warm`, nothing compiles."""

import ast
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import guiderail
from guiderail.cli.entries import find_entries
from guiderail.cli.warming import _callees_first
from guiderail.fsm.native.cache import CacheFile
from tests.cli.test_commands import run

PACKAGE = Path(guiderail.__file__).parent

KERNELS = """
from guiderail.fsm.native import kernel

@kernel
def inner() -> int:
    return 1

@kernel
def listed() -> int:
    return inner()

@kernel
def called() -> int:
    return 2

LISTED = [listed]
"""
USER = """
from guiderail.fsm.native import entry
from warm_sample import kernels

class User:
    def method(self):
        return lambda: entry(kernels.called)()
"""
# The command, with only two small kernels to compile.
WARM_FEW = """
import sys
from guiderail.cli import main
from guiderail.fsm.native import owner
sys.modules["guiderail.cli.warm"].find_entries = lambda _: [owner._release, owner._footprint]
sys.modules["guiderail.cli.warm"]._triton_devices = list
{before}
main(["warm"])
"""
USE = """
import sys, torch
from guiderail import Compiler, GuidedDecodingParams, Machine, Runtime, Vocabulary
from guiderail.cli import main
from guiderail.fsm.native import jit

main(["warm"], standalone_mode=False)
jit.CacheFile = None  # so that any further kernel fails, even one that another test has cached

vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), None], [256])
schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": "a", "maxLength": 9}}}
for params in GuidedDecodingParams(json=schema), GuidedDecodingParams(grammar='start: "{" start? "}"'):
    Compiler(vocabulary).compile(params).save(sys.argv[1])
    for backend in "numba", "torch":
        runtime = Runtime(vocabulary, backend=backend)
        slot = runtime.add(Machine.load(sys.argv[1], vocabulary), max_tokens=20, careful=True)
        for dtype in torch.float16, torch.bfloat16, torch.float32, torch.float64:
            runtime.apply(torch.zeros(1, vocabulary.size, dtype=dtype), [slot])
        runtime.advance([slot], b"{")
        runtime.forced_tokens(slot), runtime.draft_tokens(slot), runtime.fork(slot)
"""


def python(code, *arguments, folder=PACKAGE.parent, **environment):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def test_no_use_needs_a_kernel_that_warm_left_out(tmp_path):
    done = python(USE, tmp_path / "machine")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_every_kernel_that_the_source_gives_to_entry_is_found():
    """By syntax rather than bytecode, and so also where a kernel is imported inside a function."""
    called, declared = set(), set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            match node:
                case ast.Call(
                    ast.Name("entry" | "checked_entry"), [ast.Name(name) | ast.Attribute(attr=name)]
                ):
                    called.add(name)
                case ast.FunctionDef(name, decorator_list=[ast.Name("kernel" | "inline" | "without_gil")]):
                    declared.add(name)
    assert len(called & declared) > 50  # the others that are called are variables
    assert called & declared <= {kernel.function.__name__ for kernel in find_entries(guiderail)}


def test_entries_are_the_kernels_that_python_mentions(tmp_path, monkeypatch):
    files = {
        "__init__": "",
        "kernels": KERNELS,
        "user": USER,
        "optional": "from guiderail.fsm.native import entry\nimport not_installed",
        "server": "raise SystemExit('this has no kernels, and must not be imported')",
    }
    (tmp_path / "warm_sample").mkdir()
    for name, source in files.items():
        (tmp_path / f"warm_sample/{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    found = find_entries(importlib.import_module("warm_sample"))
    assert [kernel.function.__name__ for kernel in found] == ["listed", "called"]


def test_a_kernel_waits_for_the_units_that_its_machine_code_calls():
    """Only those behind a vector's methods cannot be told from its source."""
    entries = find_entries(guiderail)
    order, done, waits = _callees_first(entries), set(), 0
    while order.is_active():
        jobs = order.get_ready()
        for kernel in (job.kernel for job in jobs if job.is_entry):
            assert kernel.dispatcher
            callees, _ = CacheFile(kernel.function.__module__, f"{kernel.function.__name__}.entry").read()
            assert {symbol for symbol in callees if ".fsm.native." not in symbol} <= done
            waits += len(callees)
        done |= {job.kernel.symbol for job in jobs if not job.is_entry}
        order.done(*jobs)
    assert waits > 50


def test_warm_shows_progress_and_then_has_nothing_to_do(tmp_path):
    first, second = (python(WARM_FEW.format(before=""), NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (first.returncode, first.stdout, second.returncode) == (0, "", 0)
    assert "[2/2] guiderail.fsm.native.owner._" in first.stderr  # either may finish last
    assert "/2] guiderail.fsm.native.owner._footprint" in first.stderr
    assert "/2] guiderail.fsm.native.owner._release" in first.stderr
    assert f"Compiled 2 of 2 kernels into {tmp_path}" in first.stderr
    assert "guiderail warm" not in first.stderr
    assert second.stderr.endswith("All 2 kernels were already cached.\n")


def test_warm_fails_where_no_folder_can_be_written(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "guiderail", ignore=shutil.ignore_patterns("__pycache__"))
    blocked = tmp_path / "guiderail/__pycache__"
    blocked.write_text("a file, so that not even root can make the folder")
    places = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(blocked))
    done = python(WARM_FEW.format(before=""), folder=tmp_path, **places)
    assert done.returncode == 2
    assert "set NUMBA_CACHE_DIR to a folder that can be written" in done.stderr
    assert str(blocked) in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on a file's size")
def test_warm_fails_where_the_files_do_not_fit(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    done = python(WARM_FEW.format(before=limit), NUMBA_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
    assert done.returncode == 2
    assert f"cannot cache the kernels in {tmp_path}" in done.stderr
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.triton
def test_warm_opens_triton_on_each_device(monkeypatch):
    module = sys.modules["guiderail.cli.warm"]
    monkeypatch.setattr(module, "find_entries", lambda _: [])
    if not torch.cuda.is_available():
        monkeypatch.setattr(module, "_triton_devices", lambda: [torch.device("cpu")])
    result = run("warm")
    assert result.exit_code == 0
    assert "They are cached in" in result.stderr


ANNOUNCE = """
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from guiderail.runtime.backends.triton.launching import announcing

@triton.jit
def store(address):
    tl.store(address, 1)

with announcing():
    triton.compile(triton.compiler.ASTSource(store, {"address": "*i32"}), GPUTarget("cuda", 90, 32))
"""


@pytest.mark.triton
def test_triton_gives_the_notice_only_when_it_compiles(tmp_path):
    (tmp_path / "script.py").write_text(ANNOUNCE)  # Triton reads a kernel's source from its file
    code = f"import runpy; runpy.run_path({str(tmp_path / 'script.py')!r})"
    first, second = (python(code, TRITON_CACHE_DIR=str(tmp_path), TRITON_INTERPRET="0") for _ in range(2))
    assert f"cached in {tmp_path}." in first.stderr
    assert (second.returncode, "guiderail" in second.stderr) == (0, False)
