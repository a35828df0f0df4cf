"""Reading the files of `results/<name>/<env>/`. docs/formats.md describes them."""

import csv
import json
import zlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import imageio.v3 as imageio
import numpy as np
import pandas as pd

from bench.errors import InputError
from bench.files import DAMAGED_ARCHIVE, Arrays, array_headers, from_npz, to_npz
from bench.store import old_formats
from bench.store.records import Record
from bench.store.sameness import same
from bench.store.tables import column_names, read_table, table_path


@dataclass(frozen=True)
class Gallery:
    """The first `shown` of a gallery's m states are drawn by a seed. The rest are its worst."""

    shown: np.ndarray
    numbers: np.ndarray
    """These are the states' (m,) places in the test set."""
    actions: np.ndarray
    screens: np.ndarray
    """These are (m,) PNG files of the game's colour frames."""
    heat: np.ndarray
    """These are the (m,H,W) soft masks, as uint8."""
    state: np.ndarray
    """This is the first of the states, (C,H,W), as the agent sees it."""
    reference: np.ndarray
    steps: np.ndarray | None = None
    """The curves are kept at these (G,) numbers of pixels. It is None if there are no curves."""
    curves: np.ndarray | None = None
    """These (m,2,G) curves are each state's insertion, then its deletion."""
    curve_sums: np.ndarray | None = None
    """These (E,2,G) curves are summed over all the states of each episode."""
    episode_sizes: np.ndarray | None = None

    @property
    def drawn(self) -> range:
        """Return the indices of the states that were drawn by the seed."""
        return range(int(self.shown))

    @property
    def worst(self) -> range:
        """Return the indices of the explainer's worst states."""
        return range(int(self.shown), len(self.numbers))

    def screen(self, index: int) -> np.ndarray:
        """Decode the colour frame of one of the gallery's states."""
        return imageio.imread(bytes(self.screens[index]), extension=".png")


TRACE = "testset.json"
RECORDS = "*.seed-*.json"
LITTER = ("._", ".#")
"""How macOS and Emacs start the names of their own files."""
REPLACED = ".replaced"
"""The folder in `results/NAME/` that keeps whatever a run has replaced."""
MAX_PICTURE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Result:
    """A record, with its per-state table unless the explainer did not run."""

    record: Record
    table: pd.DataFrame | None
    """It is indexed by `state`."""

    @property
    def scores(self) -> pd.DataFrame:
        """The table of a result that is known to be finished."""
        assert self.table is not None
        return self.table

    def updated(self, **fields: Any) -> "Result":
        """Return a copy whose record has these other fields."""
        return Result(self.record.model_copy(update=fields), self.table)


@dataclass(frozen=True)
class StoredRow:
    """All that is stored under one label."""

    results: list[Result]
    """There is one for each seed."""
    pictures: dict[str, Arrays] = field(default_factory=dict)
    """What each metric stored for its figure."""

    @property
    def record(self) -> Record:
        return self.results[0].record

    @property
    def is_finished(self) -> bool:
        return self.record.status == "ok"

    @property
    def by_seed(self) -> dict[int | None, Result]:
        return {result.record.seed: result for result in self.results}

    def dated(self, time: str, only: Collection[str] | None = None) -> "StoredRow":
        """Return a copy in which every measurement, or `only` those named, is of this time."""
        results = []
        for result in self.results:
            measurements = dict(result.record.measurements)
            for name, measured in measurements.items():
                if only is None or name in only:
                    measurements[name] = measured.model_copy(update={"time": time})
            results.append(result.updated(measurements=measurements))
        return StoredRow(results, self.pictures)

    def file_names(self) -> set[str]:
        """Return the names of the row's files."""
        names = {file_name(self.record.explainer, f"{metric}.npz") for metric in self.pictures}
        for result in self.results:
            names.add(record_name(result.record))
            if result.table is not None:
                names.add(record_name(result.record, "csv"))
        return names

    def files(self) -> dict[str, bytes]:
        """Return the contents of the row's files, by name."""
        files = {}
        for metric, arrays in self.pictures.items():
            files[file_name(self.record.explainer, f"{metric}.npz")] = to_npz(arrays)
        for result in self.results:
            if result.table is not None:
                text = result.table.to_csv(float_format="%.7g", lineterminator="\n")
                files[record_name(result.record, "csv")] = text.encode()
            text = result.record.model_dump_json(indent=1)
            files[record_name(result.record)] = f"{text}\n".encode()
        return files


Rows = dict[str, StoredRow]
"""An env's rows, by label."""


@dataclass(frozen=True)
class GameFolder:
    """The folder `results/NAME/ENV/`."""

    path: Path

    def records(self) -> list[Record]:
        """Read the records, but no copy. A record's contents say what its file is called."""
        records = []
        for path in record_files(self.path):
            record = read_record(path)
            proper = self.path.parent / record.env / record_name(record)
            if not (proper.exists() or self._was_replaced(proper)):
                raise InputError(
                    f"{path} holds the record {proper.parent.name}/{proper.name}. Rename it or its "
                    "folder to that, or move it out of the results."
                )
            if proper.exists() and proper.samefile(path):
                records.append(record)
        return records

    def results(self) -> dict[str, list[Result]]:
        """Read each label's seeds. Finished records hide a failed one that a git merge left."""
        by_label = defaultdict(list)
        for record in self.records():
            by_label[record.explainer].append(record)
        results = {}
        for label, records in by_label.items():
            finished = [record for record in records if record.status == "ok"]
            self._require_one_method(finished)
            seeds = sorted(finished or records[:1], key=lambda record: record.seed or 0)
            results[label] = [self.result(record) for record in seeds]
        return results

    def rows(self) -> dict[str, StoredRow]:
        """Read each label's seeds and pictures."""
        rows = {}
        for label, results in self.results().items():
            metrics = set().union(*(result.record.measurements for result in results))
            pictures = {}
            for metric in sorted(metrics):
                if arrays := self.pictures(label, metric):
                    pictures[metric] = arrays
            rows[label] = StoredRow(results, pictures)
        return rows

    def result(self, record: Record) -> Result:
        if record.status != "ok":
            return Result(record, None)
        path = table_path(self.path / record_name(record))
        try:
            return Result(record, read_table(path, record))
        except (OSError, ValueError, EOFError, csv.Error, zlib.error) as error:
            cause = getattr(error, "strerror", None) or str(error).rstrip(".")
            raise InputError(
                f"{path} is damaged: {cause}. Restore it, or move {record_name(record)} away and "
                f"run {record.explainer} again."
            ) from error

    def gallery(self, label: str) -> Gallery | None:
        arrays = self.pictures(label, "gallery")
        try:
            return Gallery(**arrays) if arrays else None
        except TypeError as error:
            raise self._damaged(label, "gallery") from error

    def pictures(self, label: str, metric: str) -> Arrays | None:
        """Read what a metric stored for its own figure."""
        path = self.path / file_name(label, f"{metric}.npz")
        if not path.exists():
            return None
        try:
            if sum(size for _, size in array_headers(path).values()) > MAX_PICTURE_BYTES:
                raise ValueError("It declares more than any pictures take.")
            return from_npz(path.read_bytes())
        except DAMAGED_ARCHIVE as error:
            raise self._damaged(label, metric) from error

    def _was_replaced(self, path: Path) -> bool:
        moments = self.path.parent.glob(f"{REPLACED}/*/")
        return any((moment / path.parent.name / path.name).exists() for moment in moments)

    def _damaged(self, label: str, metric: str) -> InputError:
        path = self.path / file_name(label, f"{metric}.npz")
        return InputError(f"{path} is damaged. Restore it, or move it away: it holds no score.")

    def _require_one_method(self, seeds: list[Record]) -> None:
        for record in seeds[1:]:
            if not same(record.identity.explainer, seeds[0].identity.explainer):
                raise InputError(
                    f"In {self.path}, {record_name(seeds[0])} and {record_name(record)} come from "
                    "other code or options, so they cannot be one row. Move one of them away."
                )


def find_row(rows: Rows, label: str) -> StoredRow | None:
    """Find a row. Case does not tell labels apart, as it does not tell files apart everywhere."""
    for name, row in rows.items():
        if name.casefold() == label.casefold():
            return row
    return None


def game_folders(results: Path) -> list[GameFolder]:
    """Return the folders under `results/NAME` that have any record of their own."""
    paths = sorted({path.parent for path in results.glob(f"[!.]*/{RECORDS}")})
    return [folder for folder in map(GameFolder, paths) if folder.records()]


def record_files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob(RECORDS)) if not path.name.startswith(LITTER)]


def file_name(label: str, suffix: str) -> str:
    return f"{quote(label, safe='')}.{suffix}"


def record_name(record: Record, suffix: str = "json") -> str:
    seed = "any" if record.seed is None else record.seed
    return file_name(record.explainer, f"seed-{seed}.{suffix}")


def read_record(path: Path) -> Record:
    """Read a record of any format."""
    try:
        content = json.loads(path.read_bytes())
        if content["format"] == 1:
            return old_formats.from_format_1(content, column_names(table_path(path)))
        if content["format"] == 2:
            return old_formats.from_format_2(content)
        if content["format"] == 3:
            return Record.model_validate(content)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged. Restore it, or move it away and run its explainer again."
        ) from error
    raise InputError(f"{path} is from a newer release. Upgrade to read it.")
