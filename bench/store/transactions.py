"""Changing many files of `results/NAME/` as one step, under a lock.

New files are first written to `.pending/`. Then a list of the renames that put them in place is
written there, and from that moment the change counts. Whoever next opens the results finishes the
renames if the list is there, and else throws the files away.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from bench.errors import InputError
from bench.files import nearest_existing, write_whole

PENDING = ".pending"
RENAMES = "renames.json"


class Transaction:
    """Changes that are all made, or none. Make it and commit it while `locked`."""

    def __init__(self, results: Path) -> None:
        self.results = results
        self._outgoing: dict[Path, Path] = {}
        self._incoming: dict[Path, Path] = {}
        """Both lead from where a file is to where it will be."""

    def write(self, path: Path, content: bytes) -> None:
        """Give a file these contents. One that has them already is left alone."""
        is_staying = path.exists() and path not in self._outgoing
        if is_staying and path.read_bytes() == content:
            return
        staged = self.results / PENDING / f"new-{len(self._incoming)}"
        write_whole(staged, content)
        self._incoming[staged] = path

    def move(self, path: Path, target: Path) -> None:
        """Move a file to where there is none."""
        if path.exists():
            self._outgoing.setdefault(path, target)

    def remove(self, path: Path) -> None:
        self.move(path, self.results / PENDING / f"old-{len(self._outgoing)}")

    def commit(self) -> None:
        if not (self._outgoing or self._incoming):
            return
        renames = {"out": self._relative(self._outgoing), "in": self._relative(self._incoming)}
        write_whole(self.results / PENDING / RENAMES, json.dumps(renames))
        _finish(self.results)

    def _relative(self, renames: dict[Path, Path]) -> list[list[str]]:
        pairs = []
        for pair in renames.items():
            pairs.append([path.relative_to(self.results).as_posix() for path in pair])
        return pairs


@contextmanager
def locked(results: Path) -> Iterator[None]:
    """Keep other runs out of `results/NAME`, and finish any change that was cut short there."""
    folder = results / ".lock"
    if not (folder / ".gitignore").exists():
        write_whole(folder / ".gitignore", "*\n")
    with FileLock(folder.resolve() / "lock", is_singleton=True):
        _finish(results)
        yield


@contextmanager
def locked_if_in_use(results: Path) -> Iterator[None]:
    """Keep results whole while they are read. A folder that no run can change is left alone."""
    is_in_use = (results / ".lock").exists() and os.access(results / ".lock", os.W_OK)
    if is_in_use or (results / PENDING / RENAMES).exists():
        with locked(results):
            yield
    else:
        yield


def require_locks(results: Path) -> None:
    """Fail now, and not after the work, on a file system that has no locks."""
    with tempfile.TemporaryDirectory(dir=nearest_existing(results), prefix=".bench-") as folder:
        try:
            with FileLock(Path(folder) / "lock", timeout=5):
                pass
        except (OSError, NotImplementedError) as error:
            raise InputError(
                f"Files in {results} cannot be locked ({error}), so runs could not share them "
                "safely. Choose an --out on another file system."
            ) from error


def _finish(results: Path) -> None:
    """Make the renames that are listed and not yet made. It can itself be cut short."""
    pending = results / PENDING
    if (pending / RENAMES).exists():
        renames = json.loads((pending / RENAMES).read_bytes())
        for source, target in renames["out"]:
            if not _inside(results, target).exists():  # Or the source may be the new file.
                _rename(_inside(results, source), _inside(results, target))
        for source, target in renames["in"]:
            _rename(_inside(results, source), _inside(results, target))
        (pending / RENAMES).unlink()
    if pending.exists():
        shutil.rmtree(pending)


def _rename(source: Path, target: Path) -> None:
    if source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)


def _inside(results: Path, name: str) -> Path:
    """Return a listed path. Results are shared, so the list may name nothing outside them."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"{results / PENDING} is damaged. Move that folder away.")
    return results / name
