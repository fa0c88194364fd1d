"""Saving and loading. The spec is what lasts; the snapshot and the tables only save time."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from guiderail.compile.cache import cache_for_loading
from guiderail.compile.compiled import Compiled
from guiderail.compile.lowering import lower_spec
from guiderail.compile.origin import Origin, lowering_limits
from guiderail.compile.saving import container
from guiderail.compile.saving.atomic import write_atomically
from guiderail.compile.saving.container import TABLES, Arrays, Head, damaged
from guiderail.compile.saving.fingerprint import Fingerprint, fingerprint
from guiderail.compile.saving.manifest import (
    MANIFEST,
    Build,
    Manifest,
    decode_manifest,
    encode_manifest,
    named_tokens,
)
from guiderail.compile.saving.version import build_version
from guiderail.compile.spec import Spec
from guiderail.compile.tabulation import tables_of
from guiderail.errors import ArtifactError, GuiderailError, collecting_warnings
from guiderail.fsm.automaton.program import Program
from guiderail.fsm.lexicon import Lexicon
from guiderail.fsm.snapshots.snapshot import Snapshot
from guiderail.fsm.snapshots.writing import take_snapshot
from guiderail.fsm.tables.tables import Tables
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.fsm.vocabulary.vocabulary import checked_ids
from guiderail.limits import MOST_EAGER_TABLE_BYTES, Limits

_SNAPSHOT = "snapshot/"
_log = logging.getLogger("guiderail")

Path = str | os.PathLike[str]


class Contents(NamedTuple):
    """A file that is whole and well formed. Nothing in `snapshot` or `tables` has been checked."""

    spec: Spec
    vocabulary: Fingerprint
    build: Build
    snapshot: Arrays
    tables: Arrays


def save(compiled: Compiled, path: Path) -> None:
    spec, vocabulary, limits = compiled.spec, compiled.vocabulary, compiled.limits
    # In a new lexicon, so that the bytes do not depend on what was compiled before.
    program = Program(Lexicon(vocabulary, limits))
    with collecting_warnings() as warnings:
        first = lower_spec(spec, program)
    snapshot = take_snapshot(program, first)
    built = tables_of(compiled)
    tables, streamed = ({}, built) if isinstance(built, str) else (built.arrays(), None)
    facts = compiled.least_max_tokens, streamed, named_tokens(compiled), lowering_limits(limits)
    manifest = Manifest(spec, fingerprint(vocabulary), Build(build_version(), *facts, tuple(warnings)))
    arrays = {MANIFEST: encode_manifest(manifest)}
    arrays |= {_SNAPSHOT + name: array for name, array in (snapshot._asdict() if snapshot else {}).items()}
    arrays |= {TABLES + name: table for name, table in tables.items()}
    write_atomically(path, container.pack(arrays))


def load(path: Path, vocabulary: Vocabulary, limits: Limits, *, may_stall: bool = True) -> Compiled:
    """A stored program with lazy nodes is lowered within the first step that gets to one.

    Without `may_stall`, such a machine is compiled now instead.
    """
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(f"Machine.load takes a Vocabulary, not {type(vocabulary).__name__}")
    with _naming(path):
        with open(os.fspath(path), "rb") as opened:
            file = container.seekable(opened)
            head = container.read_head(file)
            can_wait = file is opened and head.table_bytes > MOST_EAGER_TABLE_BYTES
            tables = None if can_wait else container.read_tables(file, head)
        spec, saved_for, build = manifest = decode_manifest(head, vocabulary)
        if difference := saved_for.difference(fingerprint(vocabulary)):
            raise ArtifactError(
                f"the machine was saved for another vocabulary: {difference}. "
                "Load it with Vocabulary.from_pretrained of its own model, or compile it again"
            )
        try:
            checked_ids("stop_token_ids", spec.stop_token_ids, vocabulary.size)
            cache = cache_for_loading(vocabulary, limits)
            if build.version != build_version() or build.limits != lowering_limits(limits):
                return cache.compile(spec)
            known = build.streamed or (None if tables is None else _checked_tables(tables, manifest))
            read_tables = (
                (lambda: known) if known else partial(_late_tables, os.path.abspath(path), head, manifest)
            )
            snapshot = _snapshot(head, may_stall)
            compiled = cache.compile(
                spec, Origin(head.identity, spec, build.limits, build.warnings, snapshot, read_tables)
            )
        except ArtifactError:
            raise
        except GuiderailError as error:
            raise ArtifactError(f"its spec cannot be compiled: {error}") from None
    compiled.tables = compiled.tables or known
    return compiled


def read(path: Path) -> Contents:
    with open(os.fspath(path), "rb") as opened, _naming(path):
        file = container.seekable(opened)
        head = container.read_head(file)
        arrays = head.arrays | container.read_tables(file, head)
        return Contents(*decode_manifest(head), _under(_SNAPSHOT, arrays), _under(TABLES, arrays))


def _snapshot(head: Head, may_stall: bool) -> Snapshot | None:
    if not (arrays := _under(_SNAPSHOT, head.arrays)):
        return None
    try:
        snapshot = Snapshot.from_arrays(arrays)
    except ValueError as error:
        raise damaged(f"snapshot: {error}") from None
    return snapshot if may_stall or not snapshot.lazy_nodes() else None


def _late_tables(path: str, head: Head, manifest: Manifest) -> Tables | None:
    """None if the file has since been removed or replaced."""
    with _naming(path):
        try:
            with open(path, "rb") as file:
                if container.starts_with(file, head):
                    return _checked_tables(container.read_tables(file, head), manifest)
        except OSError:
            pass
    _log.info("%s is no longer the file that was loaded, so the machine's GPU tables are built again", path)
    return None


def _checked_tables(arrays: Arrays, manifest: Manifest) -> Tables:
    spec, vocabulary, _ = manifest
    try:
        tables = Tables.from_arrays(_under(TABLES, arrays), vocabulary.size)
    except ValueError as error:
        raise damaged(f"tables: {error}") from None
    if set(tables.end_tokens.tolist()) != {*vocabulary.eos_token_ids, *spec.stop_token_ids}:
        raise damaged("tables: end_tokens are not those of the spec")
    return tables


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ArtifactError as error:
        raise ArtifactError(f"{os.fspath(path)}: {error}") from None
