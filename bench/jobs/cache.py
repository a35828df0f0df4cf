"""Finished jobs, on disk.

A file is a SHA-256 checksum, a line of provenance, and an npz archive under Zstandard.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from bench.errors import RunError
from bench.files import Arrays, from_npz, to_npz, write_whole
from bench.identity import digest
from bench.jobs.job import TAG, Job

CHECKSUM_BYTES = 32
HEX = "[0-9a-f]"
PATIENCE_SECONDS = 75
"""How long to wait for a finished job's file. NFS remembers for a minute that one was missing."""


@dataclass(frozen=True)
class Cache:
    """A folder of results, each under an address that says all that it depends on."""

    folder: Path
    provenance: str = "{}"
    """JSON on one line, which is stored with all that is written."""

    def address(self, job: Job) -> str:
        """Return the job's key, bound to the results of the unrepeatable jobs that it rests on."""
        if not job.unrepeatable_needs:
            return job.key
        checksums = [self._checksum(need) for need in job.unrepeatable_needs.values()]
        return job.tagged(digest(job.key, checksums))

    def checkpoint_of(self, job: Job) -> str:
        """Return the address at which a long job keeps its unfinished work."""
        return job.tagged(digest("checkpoint", self.address(job)))

    def has(self, job: Job | str) -> bool:
        """Tell whether a result is there. A truncated or altered file does not count."""
        if isinstance(job, Job) and not self._has_foundations(job):
            return False
        return self.read_bytes(self._address(job)) is not None

    def read(self, job: Job | str) -> Arrays:
        """Return the result of a finished job, or what is at an address."""
        address = self._address(job)
        payload = _wait_for(lambda: self.read_bytes(address))
        return from_npz(zstandard.decompress(payload.partition(b"\n")[2]))

    def write(self, address: str, arrays: Arrays) -> None:
        archive = zstandard.compress(to_npz(arrays, np.savez), level=1)
        self.write_bytes(address, self.provenance.encode() + b"\n" + archive)

    def read_bytes(self, address: str) -> bytes | None:
        """Return what is at an address, or None if it is missing or damaged."""
        try:
            content = self.path(address).read_bytes()
        except FileNotFoundError:
            return None
        checksum = content[:CHECKSUM_BYTES]
        payload = content[CHECKSUM_BYTES:]
        return payload if checksum == _checksum(address, payload) else None

    def write_bytes(self, address: str, payload: bytes) -> None:
        try:
            write_whole(self.path(address), _checksum(address, payload) + payload)
        except OSError as error:
            raise RunError(
                f"Cannot write to the cache in {self.folder} ({error.strerror}). Make room, then "
                "run the same command again: finished work is kept."
            ) from error

    def read_note(self, address: str) -> Any:
        """Return the JSON value that `write_note` left at an address, or None."""
        if not self.has(address):
            return None
        self.mark_used([address])
        return json.loads(self.read(address)["note"].item())

    def write_note(self, address: str, value: Any) -> None:
        self.write(address, {"note": np.array(json.dumps(value))})

    def provenance_of(self, job: Job) -> dict[str, Any]:
        """Return that of the run which computed a job, or {} if its file is gone or damaged."""
        path = self.path(self.address(job))
        with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
            file.seek(CHECKSUM_BYTES)
            return json.loads(file.readline())
        return {}

    @property
    def own_provenance(self) -> dict[str, Any]:
        return json.loads(self.provenance)

    def mark_used(self, jobs: Iterable[Job | str]) -> None:
        """Set the time of each result's last access to now, which is what pruning goes by."""
        for job in jobs:
            if isinstance(job, str) or self._has_foundations(job):
                with suppress(OSError):  # It is not there, or it is another user's.
                    path = self.path(self._address(job))
                    os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))

    def discard(self, tags: Collection[str]) -> None:
        """Delete all work that has one of these tags, whichever run it was done for."""
        for path in self.files():
            if path.name[:TAG] in tags or path.name[TAG : 2 * TAG] in tags:
                path.unlink(missing_ok=True)

    def path(self, address: str) -> Path:
        return self.folder / "units" / address[:2] / address

    def files(self) -> list[Path]:
        """Return what this or an earlier release wrote for jobs, and nothing else."""
        whole = self.folder.glob(f"units/{HEX * 2}/{HEX * 64}")
        cut_short = self.folder.glob(f"units/{HEX * 2}/.{HEX * 32}.partial")
        return [*whole, *cut_short]

    def unused_files(self, days: float) -> list[Path]:
        """Return those of `files` that no run has written or used for so many days."""
        cutoff = time.time() - days * 24 * 3600
        return [path for path in self.files() if _last_use(path) < cutoff]

    def _address(self, job: Job | str) -> str:
        return job if isinstance(job, str) else self.address(job)

    def _has_foundations(self, job: Job) -> bool:
        """Tell whether the results that the job's address is bound to are there."""
        for need in job.unrepeatable_needs.values():
            if not (self._has_foundations(need) and self.path(self.address(need)).exists()):
                return False
        return True

    def _checksum(self, job: Job) -> str:
        path = self.path(self.address(job))

        def first_bytes() -> bytes | None:
            with suppress(FileNotFoundError), path.open("rb") as file:
                return file.read(CHECKSUM_BYTES)
            return None

        return _wait_for(first_bytes).hex()


def _wait_for(read: Callable[[], bytes | None]) -> bytes:
    """Read what a job has written, which another machine may be slow to see."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (content := read()) is None:
        if time.monotonic() > deadline:
            raise RunError("The cache changed during the run. Run the same command again.")
        time.sleep(0.2)
    return content


def _last_use(path: Path) -> float:
    status = path.stat()
    return max(status.st_atime, status.st_mtime)


def _checksum(address: str, payload: bytes) -> bytes:
    """The salt makes a file in another release's format count as missing."""
    return hashlib.sha256(b"zstd" + address.encode() + payload).digest()
