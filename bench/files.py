"""Writing files so that one which exists is complete, and reading archives of arrays."""

import io
import math
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from bench.errors import InputError

Arrays = dict[str, np.ndarray]
DAMAGED_ARCHIVE = (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)
"""What reading a file that is no archive of plain arrays can raise."""


def write_whole(path: Path, content: bytes | str) -> None:
    """Write under a temporary name, then rename."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_writable(folder: Path, flag: str) -> None:
    """Fail now, not after the work. Creates nothing."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder} ({error.strerror}). Choose another place with {flag}."
        ) from error


def to_npz(arrays: Mapping[str, Any]) -> bytes:
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def from_npz(content: bytes) -> Arrays:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)


def array_headers(path: Path) -> dict[str, tuple[tuple[int, ...], int]]:
    """The shape and the size in bytes that an .npz declares for each array. Inflates none."""
    headers = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                is_first_version = np.lib.format.read_magic(file) == (1, 0)
                if not is_first_version:  # Only records with thousands of fields need a later one.
                    raise ValueError(f"{member} is no plain array.")
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            headers[member.removesuffix(".npy")] = shape, math.prod(shape) * dtype.itemsize
    return headers
