"""From per-state tables to estimates of each metric."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from bench.errors import InputError
from bench.metrics.catalog import METRICS
from bench.metrics.fidelity import confusion, fidelity
from bench.metrics.statistics import Estimate, estimate_mean, resamples
from bench.results.gallery import Gallery
from bench.results.records import Record, Timing
from bench.results.store import GameFolder, Result, game_folders

FROM_CONFUSION = tuple(fidelity(np.ones((1, 1))))
GAME_ORDER = ("mario", "enduro", "seaquest", "mspacman")


@dataclass(frozen=True)
class Summary:
    """One line of a report's CSV."""

    mean: float = math.nan
    std: float = math.nan
    std_over: str = ""
    ci_low: float = math.nan
    ci_high: float = math.nan
    n: int = 0
    seeds: int = 0
    status: str = "skipped"

    @property
    def known(self) -> bool:
        return not math.isnan(self.mean)


@dataclass(eq=False)
class Scores:
    """One explainer on one game, over its seeds. A metric of the sweep is `reference/metric`."""

    results: list[Result]
    folder: GameFolder
    _summaries: dict[str, Summary] = field(default_factory=dict)
    _per_state: dict[str, pd.Series] = field(default_factory=dict)
    _fidelities: dict[str, list[dict[str, np.ndarray]]] = field(default_factory=dict)

    @property
    def record(self) -> Record:
        return self.results[0].record

    @property
    def label(self) -> str:
        return self.record.explainer

    @cached_property
    def gallery(self) -> Gallery | None:
        return self.folder.gallery(self.label)

    @property
    def timing(self) -> Timing | None:
        return next((r.record.timing for r in self.results if r.record.timing), None)

    def tables(self, metric: str) -> list[pd.DataFrame]:
        """The tables of the seeds on which `metric` was measured."""
        tables = (result.table for result in self.results if result.table is not None)
        return [table for table in tables if _column(metric) in table]

    def per_state(self, metric: str) -> pd.Series:
        """The metric's column, averaged over seeds, on the states where it is defined."""
        if metric not in self._per_state:
            columns = [table[_column(metric)] for table in self.tables(metric)]
            means = pd.concat(columns, axis=1).mean(axis=1) if columns else pd.Series(dtype=float)
            self._per_state[metric] = means.dropna()
        return self._per_state[metric]

    def estimate(self, metric: str, states: pd.Index | None = None) -> Estimate:
        """Over all of the metric's states, or over `states` for a paired comparison."""
        name = metric.rpartition("/")[2]
        if name in FROM_CONFUSION:
            by_seed = [scores[name] for scores in self._fidelity(metric)]
            return Estimate(np.mean(by_seed, axis=0), len(set(self.episodes(metric))))
        values = self.per_state(metric) if states is None else self.per_state(metric)[states]
        return estimate_mean(values.to_numpy(), self._episodes[values.index])

    def episodes(self, metric: str) -> np.ndarray:
        return self._episodes[self.per_state(metric).index]

    def summary(self, metric: str) -> Summary:
        if metric not in self._summaries:
            self._summaries[metric] = self._summarise(metric)
        return self._summaries[metric]

    def confusions(self, table: pd.DataFrame, column: str = "predicted") -> np.ndarray:
        """(E,K,K): one confusion matrix for each episode."""
        rows = table[["episode", "action", column]].dropna().to_numpy(int)
        actions = len(self.record.agent.action_names)
        episodes = (rows[rows[:, 0] == episode] for episode in np.unique(rows[:, 0]))
        return np.stack([confusion(own[:, 1], own[:, 2], actions) for own in episodes])

    @cached_property
    def _episodes(self) -> np.ndarray:
        return self.tables("episode")[0]["episode"].to_numpy()

    def _fidelity(self, metric: str) -> list[dict[str, np.ndarray]]:
        column = _column(metric)
        if column not in self._fidelities:
            counts = [self.confusions(table, column) for table in self.tables(metric)]
            self._fidelities[column] = [
                fidelity(np.tensordot(resamples(len(seed)), seed, 1)) for seed in counts
            ]
        return self._fidelities[column]

    def _summarise(self, metric: str) -> Summary:
        about = METRICS[metric.rpartition("/")[2]]
        if self.record.status != "ok":
            return Summary(status=self.record.status)
        if about.table == "timing":
            return self._timing(metric)
        values, tables = self.per_state(metric), self.tables(metric)
        if values.empty:
            return Summary(seeds=len(tables), status="ok" if tables else "skipped")
        if about.name in FROM_CONFUSION:
            spread = pd.Series([scores[about.name][0] for scores in self._fidelity(metric)])
        elif about.table == "fidelity":
            spread = pd.Series([table[metric].mean() for table in tables])
        else:
            spread = values
        estimate = self.estimate(metric)
        low, high = np.clip(estimate.interval(), *about.bounds).tolist()
        over = "seeds" if about.table == "fidelity" else "states"
        return Summary(estimate.mean, spread.std(), over, low, high, len(values), len(tables), "ok")

    def _timing(self, metric: str) -> Summary:
        if (timing := self.timing) is None:
            return Summary()
        if metric != "total_seconds":
            return Summary(getattr(timing, metric), n=timing.states, seeds=1, status="ok")
        states = self.record.identity.conditions.states
        status = "extrapolated" if timing.states < states else "ok"
        return Summary(timing.seconds_per_state * states, n=states, seeds=1, status=status)


@dataclass(eq=False)
class GameScores:
    """All the rows of one game, with the controls last."""

    rows: list[Scores]

    @property
    def record(self) -> Record:
        """For what all rows share: the game, the agent and the conditions."""
        return self.rows[0].record

    @property
    def name(self) -> str:
        return self.record.env

    @property
    def explainers(self) -> list[Scores]:
        return [row for row in self.rows if not row.record.control]

    @property
    def controls(self) -> list[Scores]:
        return [row for row in self.rows if row.record.control]

    @property
    def machines(self) -> set[str]:
        """Those that its rows were timed on."""
        return {row.timing.hardware for row in self.rows if row.timing}

    def row(self, label: str) -> Scores:
        return next(row for row in self.rows if row.label == label)

    @cached_property
    def states(self) -> pd.DataFrame | None:
        """Any row's table, for each state's `episode`, `action` and `confidence`."""
        return next((table for row in self.rows for table in row.tables("action")), None)

    def metrics(self, table: str) -> list[str]:
        """Those of `table` that were asked for, less the audit's that no row has."""
        if not any(table in result.record.tables for row in self.rows for result in row.results):
            return []
        names = [name for name, metric in METRICS.items() if metric.table == table]
        return [n for n in names if table != "audit" or any(row.tables(n) for row in self.rows)]


def read_results(results: Path) -> list[GameScores]:
    """Every game under `results/<name>`, in the paper's order."""
    games = [_read_game(folder) for folder in game_folders(results)]
    if not games:
        raise InputError(
            f"There are no results in {results}. Give a folder results/NAME that `run` wrote."
        )
    order = {name: place for place, name in enumerate(GAME_ORDER)}
    return sorted(games, key=lambda game: (order.get(game.name, len(order)), game.name))


def _read_game(folder: GameFolder) -> GameScores:
    records = sorted(folder.records(), key=lambda r: (r.control, r.position, r.explainer, r.seed))
    for record in records:
        if unlike := record.identity.conditions.differences(records[0].identity.conditions):
            raise InputError(
                f"In {folder.path}, {record.explainer} and {records[0].explainer} differ in "
                f"{' and '.join(unlike)}, so they cannot share a table. Move one's files away."
            )
    by_label = groupby(records, key=lambda record: record.explainer)
    return GameScores([Scores([folder.result(r) for r in seeds], folder) for _, seeds in by_label])


def _column(metric: str) -> str:
    prefix, slash, name = metric.rpartition("/")
    return f"{prefix}{slash}predicted" if name in FROM_CONFUSION else metric
