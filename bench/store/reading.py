"""Reading the current results of every env in `results/NAME/`."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pandas as pd

from bench.errors import InputError
from bench.store.current import newest_measurements, without_outdated
from bench.store.folders import GameFolder, Result, game_folders, record_name
from bench.store.records import Record
from bench.store.sameness import differences
from bench.store.tables import KEYS
from bench.store.transactions import locked_if_in_use

GAME_ORDER = ("mario", "enduro", "seaquest", "mspacman")


@dataclass(frozen=True)
class StoredEnv:
    """The current results of one env."""

    folder: GameFolder
    rows: list[list[Result]]
    """Each row has a result for each of its seeds. The controls come last."""


def read_envs(results: Path) -> list[StoredEnv]:
    """Read every env under `results/NAME`, in the paper's order."""
    with locked_if_in_use(results):
        envs = [_read_env(folder) for folder in game_folders(results)]
    if not envs:
        raise InputError(
            f"There are no results in {results}. Give a folder results/NAME that `run` wrote."
        )
    return sorted(envs, key=lambda env: _place(env.rows[0][0].record.env))


def _place(env: str) -> tuple[int, str]:
    """Return an env's place in the tables. Mario's stages, and a game's agents, stay together."""
    game = env.partition("@")[0].partition("-")[0]
    return GAME_ORDER.index(game) if game in GAME_ORDER else len(GAME_ORDER), env


def _read_env(folder: GameFolder) -> StoredEnv:
    rows = sorted(folder.results().values(), key=lambda seeds: _row_order(seeds[0].record))
    results = list(chain.from_iterable(rows))
    _require_same_states(results, folder)
    newest = newest_measurements([result.record for result in results])
    current_rows = []
    for seeds in rows:
        current_rows.append([without_outdated(result, newest) for result in seeds])
    return StoredEnv(folder, current_rows)


def _row_order(record: Record) -> tuple[bool, int, str]:
    return record.control, record.position, record.explainer


def _require_same_states(results: list[Result], folder: GameFolder) -> None:
    first = results[0].record
    for result in results:
        record = result.record
        if unlike := differences(record.identity.conditions, first.identity.conditions):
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
