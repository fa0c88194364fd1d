"""The file: named arrays in safetensors' layout, with a format version and a checksum."""

from __future__ import annotations

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from guiderail.errors import ArtifactError

FORMAT = 1

Arrays = dict[str, NDArray[Any]]

_LABEL = "guiderail-machine"
_PREFIX = 8  # bytes that give the header's length
_MOST_HEADER_BYTES = 1 << 20  # it lists a few dozen arrays
_CHECKSUM = "checksum"
_CHECKSUM_BYTES = 32


def pack(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    tensors[_CHECKSUM] = np.zeros(_CHECKSUM_BYTES, np.uint8)
    # One entry only: safetensors may write several in any order.
    data = safetensors.numpy.save(tensors, {"format": f"{_LABEL}/{FORMAT}"})
    before, _, after = _split_at_checksum(data)
    return before + hashlib.sha256(before + after).digest() + after


def unpack(file: BinaryIO) -> Arrays:
    """The header is judged first, so that a model's weights, given by mistake, are never read."""
    data = file.read(_PREFIX)
    if (length := int.from_bytes(data, "little")) <= _MOST_HEADER_BYTES:
        data += file.read(length)
    _check_format(_header(data)[0].get("__metadata__"))
    data += file.read()
    before, checksum, after = _split_at_checksum(data)
    if hashlib.sha256(before + after).digest() != checksum:
        raise damaged("its checksum does not match, so it was cut short or changed")
    try:
        arrays: Arrays = safetensors.numpy.load(data)
    except Exception as error:  # the library's own, and numpy's for a type or shape that it lacks
        raise damaged(f"its arrays cannot be read ({error})") from None
    del arrays[_CHECKSUM]
    return arrays


def damaged(cause: object) -> ArtifactError:
    return ArtifactError(f"the file is damaged: {cause}")


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Readers find the old file or the new one, whole, even after a crash. Links are followed."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device, which must not be replaced
        Path(path).write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".guiderail-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            try:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
                file.close()  # Windows renames no open file
                os.replace(draft, target)
            except BaseException:
                draft.unlink(missing_ok=True)
                raise
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _header(data: bytes) -> tuple[dict[str, Any], int]:
    """The header, and where the arrays start."""
    if not data:
        raise ArtifactError("the file is empty")
    end = _PREFIX + int.from_bytes(data[:_PREFIX], "little")
    try:
        header = json.loads(data[_PREFIX:end].decode())
    except (ValueError, RecursionError):
        header = None
    if isinstance(header, dict):
        return header, end
    if _LABEL.encode() in data:
        raise damaged("its header was cut short or changed")
    raise ArtifactError("the file is not a saved machine; `guiderail compile` and Machine.save make them")


def _check_format(metadata: Any) -> None:
    label = metadata.get("format") if isinstance(metadata, dict) else None
    match = re.fullmatch(_LABEL + r"/([1-9][0-9]{0,8})", label) if isinstance(label, str) else None
    if match is None:
        raise ArtifactError("the file holds other tensors, not a saved machine")
    if int(match[1]) > FORMAT:
        raise ArtifactError(
            f"the file has format {match[1]}, which is newer than this release's {FORMAT}; upgrade guiderail"
        )


def _split_at_checksum(data: bytes) -> tuple[bytes, bytes, bytes]:
    header, start = _header(data)
    match header.get(_CHECKSUM):
        case {"data_offsets": [int(low), int(high)]} if low >= 0 and high - low == _CHECKSUM_BYTES:
            return data[: start + low], data[start + low : start + high], data[start + high :]
    raise damaged("it has no checksum")
