"""From a folder of records to the scores of its games."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bench.errors import InputError
from bench.store.folders import KEYS, GameFolder, Result, game_folders, record_name
from bench.store.records import Measurement, Record

GAME_ORDER = ("mario", "enduro", "seaquest", "mspacman")


@dataclass(frozen=True)
class StoredEnv:
    """The current results of one env."""

    folder: GameFolder
    rows: list[list[Result]]
    """Each row has a result for each of its seeds. The controls come last."""


def read_envs(results: Path) -> list[StoredEnv]:
    """Read every env under `results/NAME`, in the paper's order."""
    games = [_read_game(folder) for folder in game_folders(results)]
    if not games:
        raise InputError(
            f"There are no results in {results}. Give a folder results/NAME that `run` wrote."
        )
    return sorted(games, key=lambda game: _place(game.rows[0][0].record.env))


def _place(env: str) -> tuple[int, str]:
    """Mario's stages, and a game's agents, stay together."""
    game = env.partition("@")[0].partition("-")[0]
    return GAME_ORDER.index(game) if game in GAME_ORDER else len(GAME_ORDER), env


def _read_game(folder: GameFolder) -> StoredEnv:
    rows = sorted(folder.results().values(), key=lambda seeds: _row_order(seeds[0].record))
    results = [result for seeds in rows for result in seeds]
    _require_same_states(results, folder)
    current = _current_definitions([result.record for result in results])
    return StoredEnv(folder, [[_without_outdated(r, current) for r in seeds] for seeds in rows])


def _row_order(record: Record) -> tuple[bool, int, str]:
    return record.control, record.position, record.explainer


def _require_same_states(results: list[Result], folder: GameFolder) -> None:
    first = results[0].record
    for record in (result.record for result in results):
        if unlike := record.identity.conditions.differences(first.identity.conditions):
            raise InputError(
                f"In {folder.path}, {record.explainer} and {first.explainer} differ in "
                f"{' and '.join(unlike)}, so they cannot share a table. Move one's files away."
            )
    tables = {record_name(r.record, "csv"): r.table[KEYS] for r in results if r.table is not None}
    if tables:
        usual = pd.concat(tables.values()).groupby(level=0).median()
        for name, table in tables.items():
            if (table != usual.loc[table.index]).any(axis=None):
                raise InputError(
                    f"{folder.path / name} gives some states other episodes or actions than the "
                    "other tables do, as when one column is sorted alone. Restore it."
                )


def _current_definitions(records: list[Record]) -> dict[str, str]:
    """Every run scores the deterministic controls again, so theirs are the latest."""
    current: dict[str, str] = {}
    for record in sorted(records, key=lambda r: not (r.control and r.seed is None)):
        for measured in record.measurements.values():
            for claim in _claims(measured):
                current.setdefault(claim, measured.definition)
    return current


def _claims(measured: Measurement) -> list[str]:
    """A renamed metric may still have its columns, and an edited one its name."""
    return [f"metric {measured.identity.name}", *(f"column {name}" for name in measured.fields)]


def _without_outdated(result: Result, current: dict[str, str]) -> Result:
    kept = {
        name: measured
        for name, measured in result.record.measurements.items()
        if all(current[claim] == measured.definition for claim in _claims(measured))
    }
    left_out = {n: m for n, m in result.record.measurements.items() if n not in kept}
    if result.table is None or not left_out:
        return result
    outdated = [name for name, measured in left_out.items() if measured.shown]
    fields = [name for measured in left_out.values() for name in measured.fields]
    record = result.record.model_copy(update={"measurements": kept, "outdated": outdated})
    return Result(record, result.table.drop(columns=fields))
