"""Changing `results/<name>/`: under a lock, and without destroying a finished result."""

from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from bench.errors import InputError
from bench.files import write_whole
from bench.store.folders import (
    PACKED,
    RECORDS,
    TRACE,
    GameFolder,
    StoredRow,
    file_name,
    record_files,
)
from bench.store.merging import Rows, find_row, loses, merged
from bench.store.records import Conditions

TABLES = "*.seed-*.csv"
OUR_FILES = (RECORDS, TABLES, TABLES + PACKED, "*.gallery.npz", "*.truth.npz", "*.log", TRACE)


def locked(results: Path) -> FileLock:
    """Keeps other runs out of `results/<name>`."""
    return FileLock(_untracked(results / ".lock") / "lock")


@dataclass
class GameStore:
    """The results of one `env`, as one run may change them."""

    results: Path
    env: str
    overwrite: bool = False
    named: Collection[str] = ()
    """The run's envs, which are all that `overwrite` may touch."""
    replaced: list[str] = field(default_factory=list)
    """What has been moved to `attic`, in words."""

    @property
    def folder(self) -> GameFolder:
        return GameFolder(self.results / self.env)

    @cached_property
    def attic(self) -> Path:
        return self.results / ".replaced" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid4().hex[:4]}"

    def log(self, label: str) -> Path:
        """Holds the tracebacks of a row's failures."""
        return self.folder.path / file_name(label, "log")

    def check(self, conditions: Conditions) -> None:
        """Refuse, before the work, what `save` would refuse after it."""
        lock: AbstractContextManager = nullcontext()
        if (self.results / ".lock").exists():
            lock = locked(self.results)
        with lock:
            self._unlike_games(conditions)
            if not self.overwrite:
                self.folder.rows()

    def save(
        self,
        conditions: Conditions,
        trace: str,
        new: list[StoredRow],
        logs: dict[str, str],
        published: Rows | None = None,
    ) -> None:
        """Store a run's rows, on top of the `published` ones if there are any."""
        with locked(self.results):
            for folder in self._unlike_games(conditions):
                self._put_away(folder, _our_files(folder), f"all of {folder.path.name}")
            stored = self.folder.rows()
            rows = self._merged(stored, new, published)
            for label, old in stored.items():
                if (row := find_row(rows, label)) is not old:
                    self._make_way(old, row)
            _write(self.folder.path / TRACE, trace.encode())
            for label, row in rows.items():
                for name, content in row.files().items() if row is not stored.get(label) else ():
                    _write(self.folder.path / name, content)
                    (self.folder.path / (name + PACKED)).unlink(missing_ok=True)
            for row in new:
                self.log(row.record.explainer).unlink(missing_ok=True)
            for label, text in logs.items():
                write_whole(self.log(label), text)

    def _merged(self, stored: Rows, new: list[StoredRow], published: Rows | None) -> Rows:
        if published is not None:
            new = list(merged(published, new, trusted=True).values())
        if self.overwrite:
            failed = [row.record.explainer for row in new if not row.is_finished]
            spared = filter(None, (find_row(stored, label) for label in failed))
            stored = {row.record.explainer: row for row in spared}
        return merged(stored, new, trusted=published is not None)

    def _unlike_games(self, new: Conditions) -> list[GameFolder]:
        """Those that must go before `new` can join. It raises if this run may not touch them."""
        unlike, refusals = [], []
        for path in sorted(self.results.glob("[!.]*/")):
            folder, may_go = GameFolder(path), self.overwrite and path.name in self.named
            if may_go and not _is_readable(folder):
                unlike.append(folder)
            elif differences := self._differences(folder, new):
                unlike.append(folder)
                if not may_go:
                    refusals.append(f"{path} holds results with another {differences}")
        if refusals:
            cure = "name those games in --env too" if self.overwrite else "add --overwrite"
            raise InputError(
                f"{'; '.join(refusals)}. Choose another --name, or {cure} to replace them."
            )
        return unlike

    def _differences(self, folder: GameFolder, new: Conditions) -> str:
        for record in folder.records():
            old = record.identity.conditions
            if differences := old.differences(new, same_game=folder.path.name == self.env):
                return " and ".join(differences)
        return ""

    def _make_way(self, old: StoredRow, new: StoredRow | None) -> None:
        names = [name + ending for name in reversed(old.files()) for ending in ("", PACKED)]
        paths = [path for name in names if (path := self.folder.path / name).exists()]
        if loses(old, new):
            self._put_away(self.folder, paths, old.record.explainer)
            return
        wanted = new.files() if new else {}
        for path in paths:
            if path.name.removesuffix(PACKED) not in wanted:
                path.unlink()

    def _put_away(self, folder: GameFolder, paths: Iterable[Path], what: str) -> None:
        _untracked(self.attic.parent)
        (target := self.attic / folder.path.name).mkdir(parents=True, exist_ok=True)
        if (folder.path / TRACE).exists():
            write_whole(target / TRACE, (folder.path / TRACE).read_bytes())
        for path in paths:
            path.replace(target / path.name)
        self.replaced.append(what)


def _our_files(folder: GameFolder) -> list[Path]:
    return [path for pattern in OUR_FILES for path in sorted(folder.path.glob(pattern))]


def _is_readable(folder: GameFolder) -> bool:
    with suppress(InputError):
        return bool(folder.rows()) or not record_files(folder.path)
    return False


def _write(path: Path, content: bytes) -> None:
    if not (path.exists() and path.read_bytes() == content):
        write_whole(path, content)


def _untracked(folder: Path) -> Path:
    _write(folder / ".gitignore", b"*\n")
    return folder
