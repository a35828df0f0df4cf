"""The files of `results/<name>/<env>/`. docs/formats.md describes them."""

import json
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

import pandas as pd
from pydantic import ValidationError

from bench.errors import InputError
from bench.files import Arrays, from_npz, to_npz, write_whole
from bench.results.gallery import Gallery
from bench.results.records import Record

TRACE = "testset.json"
RESTORE = "Restore it, or run the benchmark again with --overwrite."


@dataclass(frozen=True)
class Result:
    """A record, with its per-state table unless the explainer did not run."""

    record: Record
    table: pd.DataFrame | None


@dataclass(frozen=True)
class GameFolder:
    path: Path

    def records(self) -> list[Record]:
        return [_read_record(path) for path in sorted(self.path.glob("*.seed-*.json"))]

    def result(self, record: Record) -> Result:
        if record.status != "ok":
            return Result(record, None)
        path = self._file(record, "csv")
        try:
            table = pd.read_csv(path, dtype=float)
            whole = len(table) == record.identity.conditions.states
            whole = whole and table[["episode", "action", "predicted"]].notna().all(axis=None)
        except (OSError, ValueError, KeyError):
            whole = False
        if not (whole and path.read_bytes().endswith(b"\n")):
            raise InputError(f"{path} is missing or damaged. {RESTORE}")
        return Result(record, table)

    def gallery(self, label: str) -> Gallery | None:
        path = self._gallery(label)
        try:
            return Gallery(**from_npz(path.read_bytes())) if path.exists() else None
        except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is damaged. {RESTORE}") from error

    def pictures(self, label: str, metric: str) -> Arrays | None:
        """What a metric stored for its own figure."""
        path = self.path / f"{quote(label, safe='')}.{metric}.npz"
        return from_npz(path.read_bytes()) if path.exists() else None

    def save(self, results: list[Result], gallery: Arrays | None) -> None:
        """Store one explainer's seeds.

        Other seeds and metrics of the very same explainer are kept. Those of another under this
        label, such as a plugin before an edit, are replaced.
        """
        new, kept = results[0].record, {}
        for old in self.records():
            if old.explainer.casefold() != new.explainer.casefold():
                continue
            if old.status == "ok" and new.status == "skipped":
                return
            same = (old.explainer, old.identity) == (new.explainer, new.identity)
            if same and old.status == new.status == "ok":
                kept[old.seed] = old
            else:
                self._remove(old)
        for result in results:
            if result.record.seed in kept:
                result = _merged(self.result(kept[result.record.seed]), result)
            if result.table is not None:
                text = result.table.to_csv(index=False, float_format="%.7g", lineterminator="\n")
                write_whole(self._file(result.record, "csv"), text)
            write_whole(
                self._file(result.record, "json"), result.record.model_dump_json(indent=1) + "\n"
            )
        if gallery and ("curves" in gallery or not self._gallery(new.explainer).exists()):
            write_whole(self._gallery(new.explainer), to_npz(gallery))

    def add(self, other: "GameFolder") -> None:
        """Store every row of `other`."""
        for label, records in groupby(other.records(), key=lambda record: record.explainer):
            gallery = other.gallery(label)
            arrays = {k: v for k, v in vars(gallery).items() if v is not None} if gallery else None
            self.save([other.result(record) for record in records], arrays)

    def clear(self) -> None:
        """Remove what runs stored here, and nothing that a user added."""
        for pattern in ("*.seed-*.json", "*.seed-*.csv", "*.gallery.npz", TRACE):
            for path in self.path.glob(pattern):
                path.unlink()

    def _remove(self, record: Record) -> None:
        paths = self._file(record, "json"), self._file(record, "csv")
        for path in (*paths, self._gallery(record.explainer)):
            path.unlink(missing_ok=True)

    def _file(self, record: Record, suffix: str) -> Path:
        seed = "any" if record.seed is None else record.seed
        return self.path / f"{quote(record.explainer, safe='')}.seed-{seed}.{suffix}"

    def _gallery(self, label: str) -> Path:
        return self.path / f"{quote(label, safe='')}.gallery.npz"


def game_folders(results: Path) -> Iterable[GameFolder]:
    """The games under `results/<name>` that have any record."""
    return map(GameFolder, sorted({path.parent for path in results.glob("*/*.seed-*.json")}))


def _merged(old: Result, new: Result) -> Result:
    """The new run's scores win, unless it only took the time: its fit may be another CPU's."""
    first, second = (old, new) if new.record.tables == ["timing"] else (new, old)
    assert first.table is not None and second.table is not None
    columns = list(dict.fromkeys([*first.table, *second.table]))
    origin = first.record.provenance
    if set(old.record.tables) - set(new.record.tables):
        commands = [*old.record.provenance.command.splitlines(), new.record.provenance.command]
        origin = origin.model_copy(update={"command": "\n".join(dict.fromkeys(commands))})
    update = {
        "provenance": origin,
        "tables": sorted({*old.record.tables, *new.record.tables}),
        "timing": new.record.timing or old.record.timing,
    }
    table = first.table.combine_first(second.table)[columns]
    return Result(new.record.model_copy(update=update), table)


def _read_record(path: Path) -> Record:
    try:
        return Record.model_validate(json.loads(path.read_bytes()))
    except ValueError as error:
        if isinstance(error, ValidationError) and error.errors()[0]["loc"] == ("format",):
            raise InputError(f"{path} is from a newer release. Upgrade to read it.") from error
        raise InputError(f"{path} is damaged. {RESTORE}") from error
