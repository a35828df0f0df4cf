"""Finished units of work, on disk. A file is a SHA-256 checksum followed by an npz archive."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from bench.errors import RunError
from bench.files import Arrays, from_npz, to_npz, write_whole

FOLDERS = ("units", "downloads")
"""All that the benchmark keeps in the cache folder, and all that clearing it removes."""


@dataclass(frozen=True)
class Cache:
    folder: Path

    def has(self, key: str) -> bool:
        """False also for a truncated or altered file, which is then computed again."""
        return self._payload(key) is not None

    def read(self, key: str) -> Arrays:
        payload = self._payload(key)
        if payload is None:
            raise RunError("The cache changed during the run. Run the same command again.")
        return from_npz(payload)

    def write(self, key: str, arrays: Arrays) -> None:
        payload = to_npz(arrays)
        try:
            write_whole(self._path(key), _checksum(key, payload) + payload)
        except OSError as error:
            raise RunError(
                f"Cannot write to the cache in {self.folder} ({error.strerror}). Make room, then "
                "run the same command again: finished work is kept."
            ) from error

    def _path(self, key: str) -> Path:
        return self.folder / "units" / key[:2] / key

    def _payload(self, key: str) -> bytes | None:
        try:
            content = self._path(key).read_bytes()
        except FileNotFoundError:
            return None
        checksum, payload = content[:32], content[32:]
        return payload if checksum == _checksum(key, payload) else None


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()
