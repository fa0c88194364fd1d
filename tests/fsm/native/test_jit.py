"""Kernels are cached between processes, wherever the package lies."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from guiderail.fsm.native import kernel

# So that the processes import this tree, even if another is installed.
PYTHONPATH = os.pathsep.join([str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH", "")])

CALLEE = """
from guiderail.fsm.native import kernel
from sample.limits import OFFSET

@kernel
def scale(x: int) -> int:
    return {factor} * x + OFFSET
"""
LARGE_CALLEE = CALLEE.replace(
    "    return",
    "    if x == 1000:\n        raise ValueError('too many')\n" + "    x = x ^ 1\n" * 120 + "    return",
)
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
def stderr():
    """What each process of `run` wrote there."""
    return []


@pytest.fixture
def run(tmp_path, stderr):
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample/caller.py").write_text(CALLER)
    (tmp_path / "sample/limits.py").write_text("OFFSET = 0")

    def run(factor, index=999, before="pass", callee=CALLEE, **environment):
        (tmp_path / "sample/callee.py").write_text(callee.format(factor=factor))
        command = [sys.executable, "-B", "-c", f"from sample import caller; {before}; caller.run({index})"]
        environment = os.environ | {"PYTHONPATH": PYTHONPATH} | environment
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        stderr.append(done.stderr)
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


def test_a_large_callee_is_compiled_once_and_outlives_a_change_to_its_caller(run, tmp_path):
    settings = {"callee": LARGE_CALLEE, "NUMBA_CACHE_DIR": ""}
    assert [run(2, **settings) for _ in range(2)] == [["1998", "0"], ["1998", "1"]]
    (unit,) = tmp_path.glob("sample/__pycache__/sample.callee.scale.*")
    written = unit.stat().st_ino
    (tmp_path / "sample/caller.py").write_text(CALLER.replace("scale(i)", "scale(i) + 1"))
    assert run(2, **settings) == ["1999", "0"]
    assert unit.stat().st_ino == written
    unit.unlink()
    assert run(2, **settings) == ["1999", "1"]
    assert run(3, **settings) == ["2998", "0"]


def test_an_error_in_a_large_callee_reaches_python(run, tmp_path):
    (tmp_path / "sample/caller.py").write_text(CALLER.replace("1000", "1001"))
    assert all("ValueError: too many" in run(2, callee=LARGE_CALLEE) for _ in range(2))


def test_a_folder_that_cannot_be_written_is_still_read(run, tmp_path):
    refuse = "import tempfile; tempfile.TemporaryFile = lambda dir: open(dir, 'w')"  # root ignores modes
    assert run(2, NUMBA_CACHE_DIR="") == ["1998", "0"]
    assert run(2, before=refuse, NUMBA_CACHE_DIR="") == ["1998", "1"]


def test_a_chosen_folder_holds_the_kernels_of_several_cpus(run, tmp_path):
    folder = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    hits = [run(2, **folder, **cpu)[1] for cpu in [{}, {"NUMBA_CPU_NAME": "generic"}] * 2]
    assert hits == ["0", "0", "1", "1"]
    assert not list(tmp_path.glob("sample/**/*.nbc"))


def test_a_process_says_once_that_it_compiles_and_only_if_it_does(run, stderr, tmp_path):
    assert [run(2, NUMBA_CACHE_DIR=str(tmp_path / "cache")) for _ in range(2)] == [
        ["1998", "0"],
        ["1998", "1"],
    ]
    (notice,) = stderr[0].splitlines()
    assert all(part in notice for part in ("compiling", "minute", str(tmp_path / "cache"), "guiderail warm"))
    assert stderr[1] == ""


@pytest.mark.parametrize("before", ["import sys; sys.stderr = None", "import sys; sys.stderr.close()"])
def test_kernels_compile_with_no_stderr(run, before):
    assert run(2, before=before) == ["1998", "0"]


def test_a_kernel_inside_a_function_is_refused():
    def inner() -> int:
        return 1

    with pytest.raises(TypeError, match="top of its module"):
        kernel(inner)
