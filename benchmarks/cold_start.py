"""What compiling the kernels costs a new installation, and what loading them costs each later process.

    python -m benchmarks.cold_start [--beside FOLDER]

Each measurement is a process of its own, in seconds of processor time after its imports. First use makes a
compiler and a runtime, compiles a schema and takes one step; the first save follows in the same process.
`guiderail warm` uses several processes, so its seconds are those of the clock. FOLDER holds another
`guiderail` package to compare with.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

USE_AND_SAVE = """
import sys, time, torch
from guiderail import Compiler, GuidedDecodingParams, Runtime, Vocabulary

began = time.process_time()
vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), None], [256])
schema = {"type": "object", "properties": {"name": {"type": "string", "pattern": "a", "maxLength": 20}}}
machine, runtime = Compiler(vocabulary).compile(GuidedDecodingParams(json=schema)), Runtime(vocabulary)
slot = runtime.add(machine, max_tokens=32)
runtime.apply(torch.zeros(1, vocabulary.size), [slot])
runtime.advance([slot], [ord("{")])
used = time.process_time()
machine.save(sys.argv[1])
print(used - began, time.process_time() - used)
"""
WARM = """
import time, torch
from guiderail.cli import main

began = time.perf_counter()
main(["warm"], standalone_mode=False)
print(time.perf_counter() - began)
"""


def run(code, root, cache):
    """The seconds that the code prints. It imports the package in `root`, since that is where it starts."""
    command, variables = [sys.executable, "-c", code, f"{cache}/machine"], {"NUMBA_CACHE_DIR": cache}
    done = subprocess.run(command, cwd=root, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return [float(seconds) for seconds in done.stdout.split()]


def measure(root):
    with tempfile.TemporaryDirectory() as cache:
        (use, save), (cached, _) = (run(USE_AND_SAVE, root, cache) for _ in range(2))
    seconds = {"first use": use, "first save": save, "both": use + save, "first use, cached": cached}
    if (root / "guiderail/cli/warm.py").exists():
        with tempfile.TemporaryDirectory() as cache:
            (seconds["guiderail warm"],) = run(WARM, root, cache)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--beside", type=Path, metavar="FOLDER")
    beside = parser.parse_args().beside
    if beside and not (beside / "guiderail").is_dir():
        parser.error(f"{beside} holds no guiderail package")
    columns = {"this tree": measure(Path(__file__).parents[1])}
    if beside:
        columns["beside"] = measure(beside)
    print(f"{'seconds':20}" + "".join(f"{name:>12}" for name in columns))
    for row in columns["this tree"]:
        cells = (f"{column[row]:.1f}" if row in column else "-" for column in columns.values())
        print(f"{row:20}" + "".join(f"{cell:>12}" for cell in cells))


if __name__ == "__main__":
    main()
