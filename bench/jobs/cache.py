"""Finished jobs, on disk. A file is a SHA-256 checksum, a line of provenance and an npz archive."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.errors import RunError
from bench.files import Arrays, from_npz, to_npz, write_whole
from bench.identity import digest
from bench.jobs.job import Job

CHECKSUM_BYTES = 32
HEX = "[0-9a-f]"


@dataclass(frozen=True)
class Cache:
    folder: Path
    provenance: str = "{}"
    """JSON on one line, which is stored with all that is written."""

    def address(self, job: Job) -> str:
        """The job's key, bound to the results of the unrepeatable jobs that it rests on."""
        if not job.unrepeatable_needs:
            return job.key
        return digest(job.key, [self._checksum(need) for need in job.unrepeatable_needs.values()])

    def has(self, job: Job | str) -> bool:
        """False also for a truncated or altered file, which is then computed again."""
        return self._payload(job) is not None

    def read(self, job: Job | str) -> Arrays:
        """The result of a job, or what is at an address."""
        return from_npz(self._required(job).partition(b"\n")[2])

    def provenance_of(self, job: Job) -> dict[str, Any]:
        """That of the run which computed the job; empty if its file is gone or damaged."""
        with suppress(FileNotFoundError, ValueError), self._path(self.address(job)).open("rb") as f:
            f.seek(CHECKSUM_BYTES)
            return json.loads(f.readline())
        return {}

    @property
    def own_provenance(self) -> dict[str, Any]:
        return json.loads(self.provenance)

    def write(self, address: str, arrays: Arrays) -> None:
        payload = self.provenance.encode() + b"\n" + to_npz(arrays)
        try:
            write_whole(self._path(address), _checksum(address, payload) + payload)
        except OSError as error:
            raise RunError(
                f"Cannot write to the cache in {self.folder} ({error.strerror}). Make room, then "
                "run the same command again: finished work is kept."
            ) from error

    def files(self) -> list[Path]:
        """What this or an earlier release wrote for jobs, and nothing else."""
        names = HEX * 64, f".{HEX * 32}.partial"
        return [path for name in names for path in self.folder.glob(f"units/{HEX * 2}/{name}")]

    def _path(self, address: str) -> Path:
        return self.folder / "units" / address[:2] / address

    def _checksum(self, job: Job) -> str:
        try:
            with self._path(self.address(job)).open("rb") as file:
                return file.read(CHECKSUM_BYTES).hex()
        except FileNotFoundError:
            return ""

    def _payload(self, job: Job | str) -> bytes | None:
        address = job if isinstance(job, str) else self.address(job)
        try:
            content = self._path(address).read_bytes()
        except FileNotFoundError:
            return None
        checksum, payload = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
        return payload if checksum == _checksum(address, payload) else None

    def _required(self, job: Job | str) -> bytes:
        if (payload := self._payload(job)) is None:
            raise RunError("The cache changed during the run. Run the same command again.")
        return payload


def _checksum(address: str, payload: bytes) -> bytes:
    return hashlib.sha256(address.encode() + payload).digest()
