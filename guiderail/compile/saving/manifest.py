"""The manifest: the part of a file that every later release must understand."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from guiderail.compile.compiled import Compiled
from guiderail.compile.fields import Reader, count, list_of, optional, pair, record, text
from guiderail.compile.params import source_of
from guiderail.compile.saving.container import Head, damaged
from guiderail.compile.saving.fingerprint import Fingerprint, decode_fingerprint, fingerprint
from guiderail.compile.saving.spec_json import decode_spec, encode_spec
from guiderail.compile.spec import Spec
from guiderail.fsm.vocabulary import Vocabulary

MANIFEST = "manifest"

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_BRACKETED = re.compile(r"(?=(<[^>\n]{0,200}>))")


class Build(NamedTuple):
    """What the release that saved the file made of the spec."""

    version: str
    least_max_tokens: int
    streamed: str | None  # why there are no tables
    named_tokens: tuple[tuple[str, int], ...]  # so that the spec can be read without its vocabulary
    # Format 1 has neither of these.
    limits: tuple[int, ...] = ()  # see `origin.lowering_limits`
    warnings: tuple[str, ...] = ()


class Manifest(NamedTuple):
    spec: Spec
    vocabulary: Fingerprint
    build: Build


_FIRST_BUILD: dict[str, Reader] = {
    "version": text,
    "least_max_tokens": count,
    "streamed": optional(text),
    "named_tokens": list_of(pair(text, count)),
}
_BUILDS = {1: _FIRST_BUILD, 2: {**_FIRST_BUILD, "limits": list_of(count), "warnings": list_of(text)}}
_as_json: WeakKeyDictionary[Vocabulary, Any] = WeakKeyDictionary()


def encode_manifest(manifest: Manifest) -> NDArray[np.uint8]:
    spec, vocabulary, build = manifest
    fields = {"spec": encode_spec(spec), "vocabulary": vocabulary._asdict(), "build": build._asdict()}
    return np.frombuffer(
        json.dumps(fields, sort_keys=True, separators=(",", ":"), allow_nan=False).encode(), np.uint8
    )


def decode_manifest(head: Head, likely: Vocabulary | None = None) -> Manifest:
    """Hundreds of special tokens take long to read one by one, so they are first compared with `likely`'s."""
    if MANIFEST not in head.arrays:
        raise damaged("it has no manifest")

    def read_vocabulary(value: Any) -> Fingerprint:
        if likely is not None and value == _json_of(likely):
            return fingerprint(likely)
        return decode_fingerprint(value)

    def read_build(value: Any) -> Build:
        return Build(**record(value, _BUILDS[head.format]))

    readers = {"spec": decode_spec, "vocabulary": read_vocabulary, "build": read_build}
    try:
        return Manifest(**record(json.loads(head.arrays[MANIFEST].tobytes().decode()), readers))
    except (ValueError, RecursionError) as error:
        raise damaged(f"manifest: {error}") from None


def _json_of(vocabulary: Vocabulary) -> Any:
    if (found := _as_json.get(vocabulary)) is None:
        found = _as_json[vocabulary] = json.loads(json.dumps(fingerprint(vocabulary)._asdict()))
    return found


def named_tokens(compiled: Compiled) -> tuple[tuple[str, int], ...]:
    """Every ordinary token whose text stands in the spec as a token's name would."""
    kind, source = source_of(compiled.spec.guided) if compiled.spec.guided else ("", "")
    if kind not in ("grammar", "structural_tag"):
        return ()
    strings = [source] if kind == "grammar" else [*map(json.loads, _JSON_STRING.findall(source))]
    names = {name.encode(errors="replace") for item in strings for name in (item, *_BRACKETED.findall(item))}
    tokens = enumerate(compiled.vocabulary.tokens)
    return tuple((data.decode(), token) for token, data in tokens if data and data in names)
