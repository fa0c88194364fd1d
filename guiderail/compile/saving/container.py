"""The file: named arrays in safetensors' layout, with a format version and checksums.

GPU tables are most of a file, and a CPU has no use for them. So they come last and have a checksum of their
own, and all that comes before them, the *head*, can be read and checked alone. The arrays are laid out and
read here, since safetensors' library chooses their order itself and copies each one.
"""

from __future__ import annotations

import hashlib
import io
import json
import math
import re
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.errors import ArtifactError

FORMAT = 2
TABLES = "tables/"  # how the names of the arrays after the head begin

Arrays = dict[str, NDArray[Any]]

_LABEL = "guiderail-machine"
_PREFIX = 8  # bytes that give the header's length
_MOST_HEADER_BYTES = 1 << 20  # it lists a few dozen arrays
_METADATA, _CHECKSUM = "__metadata__", "checksum"
_CRC_BYTES, _SHA_BYTES = 4, 32
_TYPES = {
    name: np.dtype(kind) for name, kind in {"U8": "u1", "I32": "<i4", "I64": "<i8", "F32": "<f4"}.items()
}
_TYPE_NAMES = {kind: name for name, kind in _TYPES.items()}
_CHANGED = "its checksum does not match, so it was cut short or changed"


class Head(NamedTuple):
    """What is left to read of its file are the tables."""

    format: int
    arrays: Arrays
    identity: tuple[bytes, ...]  # its checksums and then all its bytes, so equal only for equal files
    table_entries: dict[str, Any]  # of the header
    table_start: int  # as in those entries
    table_bytes: int


def pack(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Within each part the widest types come first, so that every array is aligned once that part is read."""
    named = {_CHECKSUM: np.zeros(2 * _CRC_BYTES, np.uint8)}
    named |= sorted(arrays.items(), key=lambda item: (item[0].startswith(TABLES), -item[1].itemsize, item[0]))
    entries: dict[str, Any] = {_METADATA: {"format": f"{_LABEL}/{FORMAT}"}}
    end = 0
    for name, array in named.items():
        start, end = end, end + array.nbytes
        entries[name] = {
            "dtype": _TYPE_NAMES[array.dtype],
            "shape": array.shape,
            "data_offsets": (start, end),
        }
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _PREFIX)
    header = len(text).to_bytes(_PREFIX, "little") + text
    del named[_CHECKSUM]
    body = b"".join(array.tobytes() for name, array in named.items() if not name.startswith(TABLES))
    tables = b"".join(array.tobytes() for name, array in named.items() if name.startswith(TABLES))
    rest = _crc(tables) + body
    return header + _crc(header, rest) + rest + tables


def seekable(file: BinaryIO) -> BinaryIO:
    """The file, or all that a pipe holds."""
    return file if file.seekable() else io.BytesIO(file.read())


def read_head(file: BinaryIO) -> Head:
    """The header is judged first, so that a model's weights, given by mistake, are never read."""
    header = file.read(_PREFIX)
    if (length := int.from_bytes(header, "little")) <= _MOST_HEADER_BYTES:
        header += file.read(length)
    entries = _entries(header)
    if _format(entries.pop(_METADATA, None)) == 1:
        return _first_format(header, entries, file.read())
    if _span(entries.pop(_CHECKSUM, None)) != (0, 2 * _CRC_BYTES):
        raise damaged("it has no checksum")
    tables = {name: entries.pop(name) for name in list(entries) if name.startswith(TABLES)}
    end = max([2 * _CRC_BYTES, *(_span(entry)[1] for entry in entries.values())])
    last = max([end, *(_span(entry)[1] for entry in tables.values())])
    if file.seek(0, io.SEEK_END) != len(header) + last:
        raise damaged(_CHANGED)
    file.seek(len(header))
    body = file.read(end)
    if _crc(header, memoryview(body)[_CRC_BYTES:]) != body[:_CRC_BYTES]:
        raise damaged(_CHANGED)
    return Head(
        FORMAT, _arrays(entries, body, 0), (body[: 2 * _CRC_BYTES], header, body), tables, end, last - end
    )


def starts_with(file: BinaryIO, head: Head) -> bool:
    """Read the head of a file again, and say whether it is still the same."""
    return all(file.read(len(part)) == part for part in head.identity[1:])


def read_tables(file: BinaryIO, head: Head) -> Arrays:
    """From a file whose head has just been read."""
    if head.format == 1:
        return {}
    data = bytearray(head.table_bytes)  # torch takes only arrays that can be written
    if file.readinto(data) != len(data) or _crc(data) != head.identity[0][_CRC_BYTES:]:  # type: ignore[attr-defined]
        raise damaged(_CHANGED)
    return _arrays(head.table_entries, data, head.table_start)


def damaged(cause: object) -> ArtifactError:
    return ArtifactError(f"the file is damaged: {cause}")


def _crc(*parts: bytes | bytearray | memoryview) -> bytes:
    crc = 0
    for part in parts:
        crc = zlib.crc32(part, crc)
    return crc.to_bytes(_CRC_BYTES, "little")


def _entries(header: bytes) -> dict[str, Any]:
    if not header:
        raise ArtifactError("the file is empty")
    try:
        entries = json.loads(header[_PREFIX:].decode())
    except (ValueError, RecursionError):
        entries = None
    if isinstance(entries, dict):
        return entries
    if _LABEL.encode() in header:
        raise damaged("its header was cut short or changed")
    raise ArtifactError("the file is not a saved machine; `guiderail compile` and Machine.save make them")


def _format(metadata: Any) -> int:
    label = metadata.get("format") if isinstance(metadata, dict) else None
    match = re.fullmatch(_LABEL + r"/([1-9][0-9]{0,8})", label) if isinstance(label, str) else None
    if match is None:
        raise ArtifactError("the file holds other tensors, not a saved machine")
    if int(match[1]) > FORMAT:
        raise ArtifactError(
            f"the file has format {match[1]}, which is newer than this release's {FORMAT}; upgrade guiderail"
        )
    return int(match[1])


def _span(entry: Any) -> tuple[int, int]:
    """Where an array starts and ends, counted from the end of the header; (0, 0) if that is not given."""
    try:
        start, end = entry["data_offsets"]
    except (TypeError, KeyError, ValueError):
        return 0, 0
    return (start, end) if type(start) is type(end) is int and 0 <= start <= end else (0, 0)


def _arrays(entries: Mapping[str, Any], data: bytes | bytearray, offset: int) -> Arrays:
    """Views of `data`, which starts at this offset."""
    arrays = {}
    try:
        for name, entry in entries.items():
            (start, end), kind, shape = entry["data_offsets"], _TYPES[entry["dtype"]], entry["shape"]
            if start < offset or min(shape, default=0) < 0 or math.prod(shape) * kind.itemsize != end - start:
                raise ValueError(f"{name} does not fill its place")
            arrays[name] = np.ndarray(shape, kind, data, start - offset)
    except (TypeError, KeyError, ValueError, OverflowError) as error:
        raise damaged(f"its arrays cannot be read ({error})") from None
    return arrays


def _first_format(header: bytes, entries: dict[str, Any], data: bytes) -> Head:
    """Format 1 has one SHA-256 of the whole file, anywhere in it. So its head is all of it."""
    start, end = _span(entries.pop(_CHECKSUM, None))
    if end - start != _SHA_BYTES:
        raise damaged("it has no checksum")
    if hashlib.sha256(header + data[:start] + data[end:]).digest() != data[start:end]:
        raise damaged(_CHANGED)
    return Head(1, _arrays(entries, data, 0), (data[start:end],), {}, len(data), 0)
