"""From per-state tables to estimates of each metric."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from bench.files import Arrays
from bench.results.columns import Column
from bench.results.confusion import confusion, fidelity
from bench.results.gallery import Gallery
from bench.results.records import Record, Timing
from bench.results.statistics import Estimate, estimate_mean, resamples
from bench.results.store import GameFolder, Result

HEADLINES = ("insertion@0.25", "deletion@0.25", "agreement@25", "distance@25")
"""One metric of each kind that is judged against the controls."""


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
class RowScores:
    """One explainer on one game, over its seeds."""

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
    def columns(self) -> dict[str, Column]:
        """Those of any of its seeds."""
        return {n: c for result in self.results for n, c in result.record.columns.items()}

    @cached_property
    def gallery(self) -> Gallery | None:
        return self.folder.gallery(self.label)

    def pictures(self, metric: str) -> Arrays | None:
        """What a metric stored for its own figure."""
        return self.folder.pictures(self.label, metric)

    @property
    def timing(self) -> Timing | None:
        return next((r.record.timing for r in self.results if r.record.timing), None)

    def tables(self, metric: str) -> list[pd.DataFrame]:
        """The tables of the seeds on which `metric` was measured."""
        if metric not in self.columns:
            return []
        tables = (result.table for result in self.results if result.table is not None)
        return [table for table in tables if self.columns[metric].source in table]

    def per_state(self, metric: str) -> pd.Series:
        """The metric's column, averaged over seeds, on the states where it is defined."""
        if metric not in self._per_state:
            columns = [table[self.columns[metric].source] for table in self.tables(metric)]
            means = pd.concat(columns, axis=1).mean(axis=1) if columns else pd.Series(dtype=float)
            self._per_state[metric] = means.dropna()
        return self._per_state[metric]

    def estimate(self, metric: str, states: pd.Index | None = None) -> Estimate:
        """Over all of the metric's states, or over `states` for a paired comparison."""
        column = self.columns[metric]
        if column.aggregate == "confusion":
            by_seed = [scores[column.base_name] for scores in self._fidelity(metric)]
            return Estimate(np.mean(by_seed, axis=0), len(set(self.episodes(metric))))
        values = self.per_state(metric) if states is None else self.per_state(metric)[states]
        return estimate_mean(values.to_numpy(), self._episodes[values.index].to_numpy())

    def episodes(self, metric: str) -> np.ndarray:
        return self._episodes[self.per_state(metric).index].to_numpy()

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
    def _episodes(self) -> pd.Series:
        by_seed = [result.table["episode"] for result in self.results if result.table is not None]
        return pd.concat(by_seed).groupby(level=0).first()

    def _fidelity(self, metric: str) -> list[dict[str, np.ndarray]]:
        source = self.columns[metric].source
        if source not in self._fidelities:
            counts = [self.confusions(table, source) for table in self.tables(metric)]
            self._fidelities[source] = [
                fidelity(np.tensordot(resamples(len(seed)), seed, 1)) for seed in counts
            ]
        return self._fidelities[source]

    def _summarise(self, metric: str) -> Summary:
        if self.record.status != "ok":
            return Summary(status=self.record.status)
        if (column := self.columns.get(metric)) is None:
            return Summary()
        if column.aggregate == "timing":
            return self._timing(metric)
        values, tables = self.per_state(metric), self.tables(metric)
        if values.empty:
            return Summary(seeds=len(tables), status="ok" if tables else "skipped")
        over_seeds = column.table == "fidelity" or column.aggregate == "confusion"
        if column.aggregate == "confusion":
            spread = pd.Series([scores[column.base_name][0] for scores in self._fidelity(metric)])
        elif over_seeds:
            spread = pd.Series([table[metric].mean() for table in tables])
        else:
            spread = values
        estimate = self.estimate(metric)
        low, high = np.clip(estimate.interval(), *column.limits).tolist()
        over = "seeds" if over_seeds else "states"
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
    """All the rows of one `env`, with the controls last."""

    rows: list[RowScores]

    @property
    def record(self) -> Record:
        """For what all rows share: the game, the agent and the conditions."""
        return self.rows[0].record

    @property
    def name(self) -> str:
        return self.record.env

    @property
    def explainers(self) -> list[RowScores]:
        return [row for row in self.rows if not row.record.control]

    @property
    def controls(self) -> list[RowScores]:
        return [row for row in self.rows if row.record.control]

    @property
    def machines(self) -> set[str]:
        """Those that its rows were timed on."""
        return {row.timing.hardware for row in self.rows if row.timing}

    def row(self, label: str) -> RowScores:
        return next(row for row in self.rows if row.label == label)

    @cached_property
    def states(self) -> pd.DataFrame | None:
        """Each scored state's `episode` and `action`, and its `confidence` if any row has that."""
        tables = [r.table for row in self.rows for r in row.results if r.table is not None]
        if not tables:
            return None
        table = max(tables, key=lambda table: "confidence" in table)
        return table[table.index < self.record.identity.conditions.states]

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Those of any row, in the order of the rows."""
        return {name: column for row in self.rows for name, column in row.columns.items()}

    def metrics(self, table: str) -> list[str]:
        """Those of `table` that were asked for, less the deep audit's that no row has."""
        names = [name for name, column in self.columns.items() if column.table == table]
        if table not in ("audit", "references"):
            return names
        return [name for name in names if any(row.tables(name) for row in self.rows)]
