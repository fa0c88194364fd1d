"""`guiderail compile`: saved machines for any number of constraints."""

from __future__ import annotations

import os
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import click

from guiderail.cli.constraint import FILE_READERS, ConstrainedCommand, Refusal, flag_name, make_constraint
from guiderail.compile.compiler import Compiler
from guiderail.compile.machine import Machine
from guiderail.compile.params import KINDS
from guiderail.errors import ConstraintError
from guiderail.fsm.vocabulary import Vocabulary

_SUFFIX = ".machine"


class _Job(NamedTuple):
    kind: str
    value: Any  # as its flag gave it
    options: dict[str, Any]
    stem: str  # of its machine's name in a folder


class _ManyConstraints(ConstrainedCommand):
    """Its callback gets `jobs`. Their files are read one by one, so that a broken one stops no other."""

    listing_flags = ("--choice", *map(flag_name, FILE_READERS))

    def read_flags(self, ctx: click.Context, flags: dict[str, Any]) -> None:
        given = {kind: value for kind in KINDS if (value := flags.pop(kind))}
        if not given:
            raise click.UsageError(f"give at least one of {', '.join(map(flag_name, KINDS))}", ctx)
        jobs = ctx.params["jobs"] = []
        for kind, values in given.items():
            if kind in FILE_READERS:
                jobs += (_Job(kind, name, flags, Path(name).stem) for name in dict.fromkeys(values))
            elif kind == "regex":
                jobs += (_Job(kind, value, flags, f"regex-{i}") for i, value in enumerate(values, 1))
            else:
                jobs.append(_Job(kind, values, flags, kind))


@click.command("compile", cls=_ManyConstraints)
@click.option("--model", required=True, help="A model's name on the Hugging Face Hub, or its folder.")
@click.option("-o", "--output", required=True, metavar="PATH", help="A file, or for many specs a folder.")
@click.option("--revision", help="The model's branch, tag or commit.")
@click.option("--trust-remote-code", is_flag=True, help="Run Python code that comes with the tokenizer.")
def compile_specs(jobs: list[_Job], model: str, output: str, **hub: Any) -> None:
    """Save a machine for each constraint. Only the model's tokenizer is loaded.

    Flags may be mixed and repeated, and --json, --grammar and --structural-tag take many files.
    """
    from tqdm import tqdm

    targets = _targets(jobs, output)
    compiler, failures = Compiler(_load_vocabulary(model, hub)), 0
    is_quiet = len(jobs) == 1 or not sys.stderr.isatty()
    for target, job in tqdm(targets.items(), "Compiling", unit="spec", disable=is_quiet):
        with warnings.catch_warnings(record=True) as cautions:
            warnings.simplefilter("always", UserWarning)
            try:
                tqdm.write(_compile(compiler, job, target), sys.stdout)
            except (Refusal, ConstraintError) as refusal:
                if len(jobs) == 1:
                    raise
                failures += 1
                prefix = "" if job.kind in FILE_READERS else f"{job.stem}: "
                tqdm.write(f"Error: {prefix}{refusal}", sys.stderr)
        for message in dict.fromkeys(str(caution.message) for caution in cautions):
            tqdm.write(f"Warning: {_name(job)}: {message}", sys.stderr)
    if failures:
        raise Refusal(f"{failures} of {len(jobs)} specs failed; the other {len(jobs) - failures} are saved")


def load_machine(file: str, model: str, **hub: Any) -> Machine:
    vocabulary = _load_vocabulary(model, hub)
    try:
        return Machine.load(file, vocabulary)
    except OSError as error:
        raise Refusal(f"{file}: {error.strerror}") from None


def _load_vocabulary(model: str, hub: dict[str, Any]) -> Vocabulary:
    try:
        return Vocabulary.from_pretrained(model, **{name: value for name, value in hub.items() if value})
    except Exception as error:  # transformers and the hub client each raise their own
        raise Refusal(f"cannot load the tokenizer of {model!r}: {error}") from None


def _targets(jobs: list[_Job], output: str) -> dict[Path, _Job]:
    """Where each machine goes. Clashing names are refused here, before anything is written."""
    is_folder = len(jobs) > 1 or os.path.isdir(output) or output.endswith(("/", os.sep))
    if is_folder and os.path.exists(output) and not os.path.isdir(output):
        raise Refusal(f"{output} is a file, but {len(jobs)} machines need a folder")
    specs = {os.path.realpath(job.value) for job in jobs if job.kind in FILE_READERS}
    targets, by_stem = {}, dict[str, _Job]()
    for job in jobs:
        target = Path(output, job.stem + _SUFFIX) if is_folder else Path(output)
        if (other := by_stem.setdefault(job.stem.casefold(), job)) is not job:  # some disks ignore case
            raise Refusal(f"{_name(other)} and {_name(job)} would both be saved as {target}; rename one")
        if os.path.realpath(target) in specs:
            raise Refusal(f"{target} is a spec, which saving would overwrite")
        targets[target] = job
    return targets


def _compile(compiler: Compiler, job: _Job, target: Path) -> str:
    machine = make_constraint(job.kind, job.value, job.options).compile(compiler)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        machine.save(target)
    except OSError as error:
        raise Refusal(f"cannot write {target}: {error.strerror}") from None
    return f"saved {click.format_filename(target)}"


def _name(job: _Job) -> str:
    return str(job.value) if job.kind in FILE_READERS else job.stem
