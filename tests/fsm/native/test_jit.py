"""Kernels are cached between processes, wherever the package lies."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# So that the processes import this tree, even if another is installed.
PYTHONPATH = os.pathsep.join([str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH", "")])

CALLEE = """
from guiderail.fsm.native import kernel
from sample.limits import OFFSET

@kernel
def scale(x: int) -> int:
    return {factor} * x + OFFSET
"""
CALLER = """
from guiderail.fsm.native import Int32, Owner, Struct, Vec, checked_entry, kernel
from sample.callee import scale

class Numbers(Struct):
    values: Vec[Int32]

@kernel
def fill(numbers: Numbers, count: int, index: int) -> int:
    for i in range(count):
        numbers.values.append(scale(i))
    return numbers.values[index]

def run(index):
    owner = Owner(Numbers)
    print(checked_entry(fill)(owner.data, 1000, index), len(checked_entry(fill).stats.cache_hits))
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample/caller.py").write_text(CALLER)
    (tmp_path / "sample/limits.py").write_text("OFFSET = 0")

    def run(factor, index=999, before="pass", **environment):
        (tmp_path / "sample/callee.py").write_text(CALLEE.format(factor=factor))
        command = [sys.executable, "-B", "-c", f"from sample import caller; {before}; caller.run({index})"]
        environment = os.environ | {"PYTHONPATH": PYTHONPATH} | environment
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return done.stdout.split() or done.stderr

    return run


def test_the_cache_serves_a_second_process_until_a_callee_changes(run):
    assert run(2) == ["1998", "0"]
    assert run(2) == ["1998", "1"]
    assert run(3) == ["2997", "0"]


def test_a_kernel_depends_on_the_value_of_an_integer_and_not_on_its_module(run, tmp_path):
    assert run(2) == ["1998", "0"]
    (tmp_path / "sample/limits.py").write_text("OFFSET = 0\nOTHER = 5")
    assert run(2) == ["1998", "1"]
    (tmp_path / "sample/limits.py").write_text("OFFSET = 1")
    assert run(2) == ["1999", "0"]


def test_a_cache_that_names_a_struct_since_renamed_is_only_stale(run, tmp_path):
    assert run(2) == ["1998", "0"]
    (tmp_path / "sample/caller.py").write_text(CALLER.replace("Numbers", "Values"))
    assert run(2) == ["1998", "0"]
    assert run(2) == ["1998", "1"]


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_of_the_cache_that_was_cut_short_is_compiled_again(run, tmp_path, share):
    assert run(2, NUMBA_CACHE_DIR="") == ["1998", "0"]
    (path,) = tmp_path.glob("sample/__pycache__/*.nbc")
    os.truncate(path, int(share * path.stat().st_size))
    assert [run(2, NUMBA_CACHE_DIR="") for _ in range(2)] == [["1998", "0"], ["1998", "1"]]


def test_files_replaced_under_a_running_process_do_not_poison_the_cache(run):
    upgrade = f"open('sample/callee.py', 'w').write({CALLEE.format(factor=3)!r})"
    assert run(2, before=upgrade) == ["1998", "0"]
    assert run(3) == ["2997", "0"]


def test_kernels_run_where_nothing_can_be_written(run, tmp_path):
    (tmp_path / "sample/__pycache__").write_text("a file, so that not even root can make the folder")
    assert run(2, XDG_CACHE_HOME=str(tmp_path / "cache"), NUMBA_CACHE_DIR="") == ["1998", "0"]
    assert run(2, XDG_CACHE_HOME=str(tmp_path / "cache"), NUMBA_CACHE_DIR="") == ["1998", "1"]
    assert run(2, XDG_CACHE_HOME=str(tmp_path / "sample/__pycache__"), NUMBA_CACHE_DIR="") == ["1998", "0"]


def test_bounds_checks_cover_vectors(run):
    assert "IndexError: index out of bounds in Vec[int32]" in run(2, index=1000, NUMBA_BOUNDSCHECK="1")
