"""Reads schemas and grammars from files as editors and shells save them, and finds lines in them."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from guiderail.errors import ConstraintError

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_GAP = re.compile(r"[\s,:]*")

# Finds the line of the value at a path of keys and indices, or of its nearest ancestor.
FindLine = Callable[[list[str]], int]


@dataclass(frozen=True)
class SpecFile:
    name: str
    text: str  # what the compiler gets: JSON even where the file holds YAML
    find_line: FindLine | None = None  # None for a grammar

    def locate(self, error: ConstraintError) -> str:
        """The message of an error that the compiler found in `text`, after the file and the line."""
        if self.find_line and error.pointer and not error.document:
            path = [step.replace("~1", "/").replace("~0", "~") for step in error.pointer.split("/")[1:]]
            return f"{self.name}:{max(self.find_line(path), self.find_line([*map(unquote, path)]))}: {error}"
        if self.find_line is None and error.line is not None:
            return f"{self.name}:{error.line}:{error.column}: {error.cause}"
        return f"{self.name}: {error}"


def read_grammar(name: str) -> SpecFile:
    return SpecFile(name, _read_text(name))


def read_lines(name: str) -> list[str]:
    """The lines that are not blank."""
    return [line for line in _read_text(name).split("\n") if line.strip()]


def read_document(name: str) -> SpecFile:
    """Read JSON or YAML. The suffix tells which, and failing that the first character."""
    text = _read_text(name)
    suffix = Path(name).suffix.lower()
    is_json = suffix == ".json" or (suffix not in (".yaml", ".yml") and text.lstrip()[0] in "{[/")
    try:
        if is_json:
            _check_json(name, text)
            return SpecFile(name, text, lambda path: _line_in_json(text, path))
        from guiderail.cli.yaml_files import read_yaml

        return SpecFile(name, *read_yaml(name, text))
    except RecursionError:
        raise ConstraintError(f"{name}: the document is nested too deeply, or contains itself") from None


def decode(name: str, data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Nothing else is guessed at."""
    encoding = next((encoding for mark, encoding in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    encoding = encoding or json.detect_encoding(data).removesuffix("-sig")  # by where the zero bytes lie
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = len((data[: error.start].decode(encoding) + ".").splitlines())
        cause = f"byte 0x{data[error.start]:02X} is not valid {encoding.upper()}; save the file as UTF-8"
        raise ConstraintError(f"{name}:{line}: {cause}") from None


def _read_text(name: str) -> str:
    try:
        data = Path(name).read_bytes()
    except OSError as error:
        raise ConstraintError(f"{name}: {error.strerror}") from None
    text = re.sub(
        r"\r+\n?|\n", lambda match: "\n" * (match[0].count("\n") or len(match[0])), decode(name, data)
    )
    text = text.removesuffix("\x1a")  # the end-of-file mark that Windows' `copy` appends
    if not text.strip():
        raise ConstraintError(f"{name}:1: the file is empty")
    return text


def _check_json(name: str, text: str) -> None:
    """Refuse broken JSON, and a repeated key, since all but the last would silently go unenforced."""
    repeats = []

    def note_repeats(pairs: list[tuple[str, Any]]) -> None:
        repeats.append(len(pairs) - len(dict(pairs)))

    try:
        json.loads(text, object_pairs_hook=note_repeats, parse_int=str)
    except json.JSONDecodeError as error:
        raise ConstraintError(f"{name}:{error.lineno}:{error.colno}: {_json_fault(error)}") from None
    containers = [_skip_gap(text, 0)] if any(repeats) else []
    for container in containers:
        seen = set()
        for key, start, value in _members(text, container):
            if key in seen:
                raise ConstraintError(f"{name}:{_line_at(text, start)}: the key {key!r} appears twice")
            seen.add(key)
            containers.append(value)


def _json_fault(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove this one, or write the file as YAML"
    if rest.startswith(("}", "]")) and before.endswith(","):
        return f"JSON allows no comma before {rest[0]!r}"
    if rest.startswith(("'", "“", "”", "‘")):
        return f'JSON strings are in straight double quotes ("), not {rest[0]}'
    if error.msg.startswith("Invalid \\"):
        return "a backslash in a JSON string must be doubled, unless it starts an escape such as \\n"
    found = repr(rest.partition("\n")[0][:20] or "\n") if rest else "the end of the file"
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"not valid JSON: {cause[0].lower()}{cause[1:]}, at {found}"


def _members(text: str, container: int) -> Iterator[tuple[str, int, int]]:
    """The key or index of each member of the valid JSON value at `container`, its start, and its value's."""
    if text[container] not in "{[":
        return
    skip = json.JSONDecoder(parse_int=str).raw_decode
    start, index = _skip_gap(text, container + 1), 0
    while text[start] not in "}]":
        key, end = skip(text, start) if text[container] == "{" else (str(index), start)
        value = _skip_gap(text, end)
        yield key, start, value
        start, index = _skip_gap(text, skip(text, value)[1]), index + 1


def _line_in_json(text: str, path: list[str]) -> int:
    start = value = _skip_gap(text, 0)
    for step in path:
        member = next((places for key, *places in _members(text, value) if key == step), None)
        if member is None:
            break
        start, value = member
    return _line_at(text, start)


def _skip_gap(text: str, position: int) -> int:
    match = _GAP.match(text, position)
    return match.end() if match else position


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
