"""Saving and loading. The spec is what lasts; the tables only save the time of building them."""

from __future__ import annotations

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from guiderail.compile.cache import shared_cache
from guiderail.compile.compiled import Compiled
from guiderail.compile.fields import count, list_of, optional, pair, record, text
from guiderail.compile.params import source_of
from guiderail.compile.saving import container
from guiderail.compile.saving.container import Arrays, damaged
from guiderail.compile.saving.fingerprint import Fingerprint, decode_fingerprint, fingerprint
from guiderail.compile.saving.spec_json import decode_spec, encode_spec
from guiderail.compile.spec import Spec
from guiderail.compile.tabulation import tables_of
from guiderail.errors import ArtifactError, GuiderailError
from guiderail.fsm.tables.tables import Tables
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.fsm.vocabulary.vocabulary import checked_ids
from guiderail.limits import Limits

_MANIFEST = "manifest"
_TABLES = "tables/"
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_BRACKETED = re.compile(r"(?=(<[^>\n]{0,200}>))")


class Build(NamedTuple):
    """What the release that saved the file made of the spec."""

    version: str
    least_max_tokens: int
    streamed: str | None  # why there are no tables
    named_tokens: tuple[tuple[str, int], ...]  # so that the spec can be read without its vocabulary


class Contents(NamedTuple):
    """A file that is whole and well formed. Nothing in `tables` has been checked."""

    spec: Spec
    vocabulary: Fingerprint
    build: Build
    tables: Arrays


def save(compiled: Compiled, path: str | os.PathLike[str]) -> None:
    built = tables_of(compiled)
    tables, streamed = ({}, built) if isinstance(built, str) else (built.arrays(), None)
    build = Build(build_version(), compiled.least_max_tokens, streamed, _named_tokens(compiled))
    manifest = {
        "spec": encode_spec(compiled.spec),
        "vocabulary": fingerprint(compiled.vocabulary)._asdict(),
        "build": build._asdict(),
    }
    arrays = {_TABLES + name: table for name, table in tables.items()}
    arrays[_MANIFEST] = np.frombuffer(_canonical_json(manifest), np.uint8)
    container.write_atomically(path, container.pack(arrays))


def load(path: str | os.PathLike[str], vocabulary: Vocabulary, limits: Limits) -> Compiled:
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(f"Machine.load takes a Vocabulary, not {type(vocabulary).__name__}")
    contents = read(path)
    with _naming(path):
        if difference := contents.vocabulary.difference(fingerprint(vocabulary)):
            raise ArtifactError(
                f"the machine was saved for another vocabulary: {difference}. "
                "Load it with Vocabulary.from_pretrained of its own model, or compile it again"
            )
        try:
            checked_ids("stop_token_ids", contents.spec.stop_token_ids, vocabulary.size)
            compiled = shared_cache(vocabulary, limits).compile(contents.spec)
        except GuiderailError as error:
            raise ArtifactError(f"its spec cannot be compiled: {error}") from None
        if contents.build.version == build_version():
            compiled.tables = contents.build.streamed or _checked_tables(contents.tables, compiled)
    return compiled


def read(path: str | os.PathLike[str]) -> Contents:
    with open(os.fspath(path), "rb") as file, _naming(path):
        arrays = container.unpack(file)
        if _MANIFEST not in arrays:
            raise damaged("it has no manifest")
        readers = {"spec": decode_spec, "vocabulary": decode_fingerprint, "build": _decode_build}
        try:
            fields = record(json.loads(arrays[_MANIFEST].tobytes().decode()), readers)
        except (ValueError, RecursionError) as error:
            raise damaged(f"manifest: {error}") from None
    tables = {name.removeprefix(_TABLES): table for name, table in arrays.items() if name.startswith(_TABLES)}
    return Contents(**fields, tables=tables)


@cache
def build_version() -> str:
    """A digest of the code that makes tables.

    Their layout is not all that can change: a fix to a front end changes what they should hold, and so do
    the Unicode classes of Python and of `regex`, and Lark's bundled terminals.
    """
    package, digest = Path(__file__).parents[2], hashlib.sha256()
    for folder in ("compile", "fsm"):
        for source in sorted((package / folder).rglob("*.py"), key=Path.as_posix):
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


def _checked_tables(arrays: Arrays, compiled: Compiled) -> Tables:
    try:
        tables = Tables.from_arrays(arrays, compiled.vocabulary.size)
    except ValueError as error:
        raise damaged(f"tables: {error}") from None
    if set(tables.end_tokens.tolist()) != set(compiled.automaton.end_tokens):
        raise damaged("tables: end_tokens are not those of the spec")
    return tables


def _named_tokens(compiled: Compiled) -> tuple[tuple[str, int], ...]:
    """Every ordinary token whose text stands in the spec as a token's name would."""
    kind, source = source_of(compiled.spec.guided) if compiled.spec.guided else ("", "")
    if kind not in ("grammar", "structural_tag"):
        return ()
    strings = [source] if kind == "grammar" else [*map(json.loads, _JSON_STRING.findall(source))]
    names = {name.encode(errors="replace") for item in strings for name in (item, *_BRACKETED.findall(item))}
    tokens = enumerate(compiled.vocabulary.tokens)
    return tuple((data.decode(), token) for token, data in tokens if data and data in names)


def _canonical_json(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def _decode_build(value: Any) -> Build:
    readers = {
        "version": text,
        "least_max_tokens": count,
        "streamed": optional(text),
        "named_tokens": list_of(pair(text, count)),
    }
    return Build(**record(value, readers))


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ArtifactError as error:
        raise ArtifactError(f"{os.fspath(path)}: {error}") from None
