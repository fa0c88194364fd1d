"""Kernels are cached between processes, wherever the package lies."""

import os
import subprocess
import sys

import pytest

CALLEE = """
from guiderail.fsm.native import kernel

@kernel
def scale(x: int) -> int:
    return {factor} * x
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

    def run(factor, index=999, before="pass", **environment):
        (tmp_path / "sample/callee.py").write_text(CALLEE.format(factor=factor))
        command = [sys.executable, "-B", "-c", f"from sample import caller; {before}; caller.run({index})"]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )
        return done.stdout.split() or done.stderr

    return run


def test_the_cache_serves_a_second_process_until_a_callee_changes(run):
    assert run(2) == ["1998", "0"]
    assert run(2) == ["1998", "1"]
    assert run(3) == ["2997", "0"]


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
