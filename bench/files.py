"""Checking folders before the work, writing files whole, and reading archives of arrays."""

import io
import math
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from bench.errors import InputError

Arrays = dict[str, np.ndarray]
DAMAGED_ARCHIVE = (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)
"""What reading a file that is no archive of plain arrays can raise."""


def write_whole(path: Path, content: bytes | str) -> None:
    """Write a file under a temporary name and then rename it, so that it is never cut short."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    except OSError as error:  # A full disk's error names no file.
        raise OSError(error.errno, error.strerror, str(path.parent)) from error
    finally:
        partial.unlink(missing_ok=True)


def nearest_existing(path: Path) -> Path:
    """Return the path itself if it exists, or else the nearest of its parents that does."""
    return next(place for place in (path, *path.absolute().parents) if place.exists())


def require_writable(folder: Path, flag: str) -> None:
    """Fail now, and not after the work, if a folder cannot be written to. It creates nothing."""
    try:
        tempfile.TemporaryFile(dir=nearest_existing(folder)).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder} ({error.strerror}). Choose another place with {flag}."
        ) from error


def to_npz(arrays: Mapping[str, Any], save: Callable[..., None] = np.savez_compressed) -> bytes:
    buffer = io.BytesIO()
    save(buffer, **arrays)
    return buffer.getvalue()


def from_npz(content: bytes) -> Arrays:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)


def array_headers(path: Path) -> dict[str, tuple[tuple[int, ...], int]]:
    """Return the shape and the bytes that an .npz declares for each array, and inflate none."""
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
