"""Changing the results of one env: whole or not at all, and without destroying a finished one."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from bench.errors import InputError
from bench.store.current import is_overtaken
from bench.store.folders import (
    RECORDS,
    REPLACED,
    TRACE,
    GameFolder,
    Rows,
    StoredRow,
    file_name,
    find_row,
    read_record,
    record_files,
    record_name,
)
from bench.store.merging import losses, merged
from bench.store.records import Conditions, Record
from bench.store.sameness import differences
from bench.store.tables import PACKED
from bench.store.transactions import Transaction, locked, locked_if_in_use

TABLES = "*.seed-*.csv"
OUR_FILES = (
    RECORDS,
    TABLES,
    TABLES + PACKED,
    "*.gallery.npz",
    "*.truth.npz",
    "*.real.npz",
    "*.log",
    TRACE,
)


def now() -> str:
    """Return the time as records hold it, so that a later one sorts later."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def stored_spelling(results: Path, env: str) -> str:
    """Return an env's name as stored results spell it. Case does not tell envs apart."""
    stored = [path.name for path in sorted(results.glob("[!.]*/"))]
    if env in stored:
        return env
    return next((name for name in stored if name.casefold() == env.casefold()), env)


@dataclass
class EnvStore:
    """The results of one env, as one run may change them."""

    results: Path
    env: str
    overwrite: bool = False
    named: Collection[str] = ()
    """The run's envs, which are all that `overwrite` may touch."""
    started: str = field(default_factory=now)
    """When the run began."""
    replaced: list[str] = field(default_factory=list)
    """What has been moved to `replaced_folder`, in words."""

    @property
    def folder(self) -> GameFolder:
        return GameFolder(self.results / self.env)

    @cached_property
    def replaced_folder(self) -> Path:
        return self.results / REPLACED / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid4().hex[:4]}"

    def log(self, label: str) -> Path:
        """Return the file that holds the tracebacks of a row's failures."""
        return self.folder.path / file_name(label, "log")

    def check(self, conditions: Conditions) -> None:
        """Refuse now what `save` would refuse after the work."""
        with locked_if_in_use(self.results):
            self._unlike_folders(conditions)

    def rows(self) -> Rows:
        """Return the rows that a run would add to."""
        with locked_if_in_use(self.results):
            return {} if self.overwrite else self.folder.rows()

    def save(
        self,
        conditions: Conditions,
        trace: str,
        new: list[StoredRow],
        logs: dict[str, str],
        measured: Collection[str] | None = None,
    ) -> None:
        """Store a run's rows with their test set, and the tracebacks of those that failed.

        `measured` names the run's metrics, if the rows have others that were copied from elsewhere.
        """
        with locked(self.results):
            change = Transaction(self.results)
            unlike = self._unlike_folders(conditions)
            for folder in unlike:
                self._put_away(change, folder, _our_files(folder), f"all of {folder.path.name}")
            stored = {} if self.folder in unlike else self.folder.rows()
            others = self._records_but(unlike)
            time = _time_after(others)
            new = [row.dated(time, only=measured) for row in new]
            rows = merged(self._kept(stored, new), new, self.started)

            for label, old in stored.items():
                row = find_row(rows, label)
                if row and _is_unchanged(old, row, others):
                    rows[label] = old
                else:
                    self._make_way(change, old, row)
            change.write(self.folder.path / TRACE, trace.encode())
            for label, row in rows.items():
                if row is not stored.get(label):
                    self._write(change, row)
            for row in new:
                label = row.record.explainer
                if label in logs:
                    change.write(self.log(label), logs[label].encode())
                else:
                    change.remove(self.log(label))
            if self.replaced:
                change.write(self.results / REPLACED / ".gitignore", b"*\n")
            change.commit()

    def _kept(self, stored: Rows, new: list[StoredRow]) -> Rows:
        """Return the rows to add to. Even `overwrite` spares a row whose explainer has failed."""
        if not self.overwrite:
            return stored
        spared = {}
        for row in new:
            if not row.is_finished and (old := find_row(stored, row.record.explainer)):
                spared[old.record.explainer] = old
        return spared

    def _records_but(self, left_out: list[GameFolder]) -> list[Record]:
        records = []
        for folder in map(GameFolder, sorted(self.results.glob("[!.]*/"))):
            if folder not in left_out:
                records += folder.records()
        return records

    def _unlike_folders(self, new: Conditions) -> list[GameFolder]:
        """Return the envs that must go before `new` can join. Refuse if they may not be touched."""
        unlike = []
        refusals = []
        for path in sorted(self.results.glob("[!.]*/")):
            folder = GameFolder(path)
            may_go = self.overwrite and path.name in self.named
            if may_go and not _is_readable(folder):
                unlike.append(folder)
            elif unlike_in := self._differences(folder, new):
                unlike.append(folder)
                if not may_go:
                    refusals.append(f"{path} holds results with another {unlike_in}")
        if refusals:
            cure = "name those games in --env too" if self.overwrite else "add --overwrite"
            raise InputError(
                f"{'; '.join(refusals)}. Choose another --name, or {cure} to replace them."
            )
        return unlike

    def _differences(self, folder: GameFolder, new: Conditions) -> str:
        for record in folder.records():
            old = record.identity.conditions
            if unlike := differences(old, new, same_env=folder.path.name == self.env):
                return " and ".join(unlike)
        return ""

    def _write(self, change: Transaction, row: StoredRow) -> None:
        for name, content in row.files().items():
            change.write(self.folder.path / name, content)
            change.remove(self.folder.path / (name + PACKED))

    def _make_way(self, change: Transaction, old: StoredRow, new: StoredRow | None) -> None:
        """Keep a row's files aside if any of its results is lost, and else remove the unwanted."""
        old_names = old.file_names()
        unwanted = old_names - (new.file_names() if new else set())
        if lost := losses(old, new):
            paths = [*self._paths(old_names), *self._copies_of(unwanted)]
            self._put_away(change, self.folder, paths, lost)
        else:
            for path in self._paths(unwanted):
                change.remove(path)
            for path in self._copies_of(unwanted):
                change.move(path, self.replaced_folder / self.env / path.name)

    def _paths(self, names: Iterable[str]) -> list[Path]:
        paths = []
        for name in sorted(names):
            paths += [self.folder.path / name, self.folder.path / (name + PACKED)]
        return paths

    def _copies_of(self, names: set[str]) -> list[Path]:
        """Return the stray copies of some records, which would be orphans without them."""
        if not names:
            return []
        paths = [path for path in record_files(self.folder.path) if path.name not in names]
        return [path for path in paths if record_name(read_record(path)) in names]

    def _put_away(
        self, change: Transaction, folder: GameFolder, paths: list[Path], what: str
    ) -> None:
        target = self.replaced_folder / folder.path.name
        trace = folder.path / TRACE
        if trace.exists() and trace not in paths:
            change.write(target / TRACE, trace.read_bytes())
        for path in paths:
            change.move(path, target / path.name)
        self.replaced.append(what)


def _time_after(records: list[Record]) -> str:
    """Return the time now, or one just after the records' if another machine's clock is ahead."""
    time = now()
    latest = max((record.time for record in records), default="")
    if latest < time:
        return time
    just_after = datetime.fromisoformat(latest) + timedelta(microseconds=1)
    return just_after.isoformat(timespec="microseconds")


def _is_unchanged(old: StoredRow, new: StoredRow, others: list[Record]) -> bool:
    """Tell whether a row differs only in times that change nothing, and so need not be written."""
    if new is old:
        return True
    before, after = old.dated(""), new.dated("")
    if [result.record for result in before.results] != [result.record for result in after.results]:
        return False
    if before.files() != after.files():
        return False
    return not (old.is_finished and any(is_overtaken(r.record, others) for r in old.results))


def _our_files(folder: GameFolder) -> list[Path]:
    paths = []
    for pattern in OUR_FILES:
        paths += sorted(folder.path.glob(pattern))
    return paths


def _is_readable(folder: GameFolder) -> bool:
    with suppress(InputError):
        return bool(folder.rows()) or not record_files(folder.path)
    return False
