"""The results of a run, for use from Python. Reading scores imports no torch."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from agents.policies.sources import default_cache
from bench.errors import InputError, unknown
from bench.jobs.cache import Cache
from bench.report import chosen
from bench.report.cells import Spread
from bench.report.chosen import Names
from bench.report.dataframes import comparison_frame, table_frame
from bench.statistics.scores import EnvScores, read_results
from bench.store.records import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bench.maps.trial import Trial
    from explainers import Explainer


class TooWideWarning(UserWarning):
    """The chosen columns do not fit the chosen width."""


@dataclass(frozen=True, repr=False)
class Results:
    """What `evaluate` and `load_results` return."""

    folder: Path
    """Holds the records. Without a `name` it is temporary, and lasts as long as this object."""
    _games: list[EnvScores]
    _cache: Path
    problems: list[str] = field(default_factory=list)
    """A line for each explainer, metric or game that failed in the run."""
    _trials: "dict[str, list[Trial]]" = field(default_factory=dict)
    _scratch: TemporaryDirectory | None = None

    def __repr__(self) -> str:
        rows = dict.fromkeys(row.label for game in self._games for row in game.rows)
        return f"Results(envs={[game.name for game in self._games]}, explainers={list(rows)})"

    def table(self) -> pd.DataFrame:
        """One line for each env, explainer and metric, with the columns of the reports' CSVs."""
        return table_frame(self._games)

    def comparisons(self) -> pd.DataFrame:
        """The paired tests, as in `comparisons.csv`."""
        return comparison_frame(self._games)

    def per_state(self) -> pd.DataFrame:
        """One line for each env, explainer, seed and state. A deterministic one has no seed."""
        tables = []
        for row in (row for game in self._games for row in game.rows):
            for record, table in ((result.record, result.table) for result in row.results):
                if table is not None:
                    names = {"env": record.env, "explainer": record.explainer, "seed": record.seed}
                    lines = table.copy().reset_index()
                    tables.append(pd.concat([pd.DataFrame(names, lines.index), lines], axis=1))
        whole = {"seed": "Int64", "state": int, "episode": int, "action": int}
        if not tables:
            return pd.DataFrame(columns=["env", "explainer", *whole])
        return pd.concat(tables, ignore_index=True).astype(whole)

    def maps(self, label: str, env: str | None = None, seed: int | None = None) -> np.ndarray:
        """(n,H,W): an explainer's maps, exactly as they were scored."""
        addresses, cache = self._record(label, env, seed).maps, Cache(self._cache)
        if not (addresses and all(map(cache.has, addresses))):
            raise InputError(
                f"The cache in {self._cache} does not have the maps of {label}. Give the `cache` "
                "that made them, or evaluate that explainer again."
            )
        return np.concatenate([cache.read(address)["maps"] for address in addresses])

    def explainer(self, label: str, env: str | None = None, seed: int | None = None) -> "Explainer":
        """An explainer as it was scored: with its agent, reference, options, seed and fit."""
        from bench.runs.restoring import restored_explainer

        record = self._record(label, env, seed)
        trials = self._trials.get(record.env, [])
        return restored_explainer(record, trials, self.folder, self._cache)

    def write_table(
        self,
        to: str | Path,
        *,
        rows: Names = None,
        columns: Names = None,
        env: Names = None,
        titles: Mapping[str, str] | None = None,
        latex_titles: Mapping[str, str] | None = None,
        width: str = "column",
        spread: Spread = "ci",
        pooled: bool = False,
    ) -> None:
        """The `table` command: a .tex, .csv or .md file. It warns if the table is too wide."""
        warning = chosen.write_table(
            self._games,
            Path(to).expanduser(),
            rows=rows,
            columns=columns,
            env=env,
            titles=titles or {},
            latex_titles=latex_titles or {},
            width=width,
            spread=spread,
            pooled=pooled,
        )
        if warning:
            warnings.warn(warning, TooWideWarning, stacklevel=2)

    def figure(
        self,
        kind: str,
        to: str | Path | None = None,
        *,
        rows: Names = None,
        env: str | None = None,
        states: str | Iterable[int] | None = None,
        titles: Mapping[str, str] | None = None,
        width: str = "column",
    ) -> "Figure":
        """The `figure` command: a Matplotlib figure, which is also written if there is a `to`."""
        return chosen.draw_figure(
            self._games,
            kind,
            Path(to).expanduser() if to else None,
            rows=rows,
            env=env,
            states=states,
            titles=titles or {},
            width=width,
        )

    def _record(self, label: str, env: str | None, seed: int | None) -> Record:
        games = {game.name: game for game in self._games}
        if env is None and len(games) != 1:
            raise InputError(f"These results have the envs {list(games)}. Choose one with env=.")
        if env is not None and env not in games:
            raise unknown("env", env, games)
        rows = {row.label.casefold(): row for row in games[env or next(iter(games))].rows}
        if (row := rows.get(label.casefold())) is None:
            raise unknown("explainer", label, [row.label for row in rows.values()])
        if row.record.status != "ok":
            raise InputError(f"{label} has no results: {row.record.reason}")
        records = {result.record.seed: result.record for result in row.results}
        if None in records or (seed is None and len(records) == 1):
            return row.record
        if seed not in records:
            raise InputError(f"{label} has the seeds {list(records)}. Choose one with seed=.")
        return records[seed]


def load_results(folder: str | Path, *, cache: str | Path | None = None) -> Results:
    """The results in `results/NAME`. Their maps and fits are there if `cache` still has them."""
    folder = Path(folder).expanduser()
    return Results(folder, read_results(folder), Path(cache or default_cache()).expanduser())
