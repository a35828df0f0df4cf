"""From per-state tables to estimates of each metric."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.files import Arrays
from bench.statistics.confusion import estimate_fidelity
from bench.statistics.estimates import Estimate, average, estimate_mean
from bench.store.columns import Column
from bench.store.folders import GameFolder, Result
from bench.store.gallery import Gallery
from bench.store.reading import read_envs
from bench.store.records import Record, Timing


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
    def reach(self) -> float:
        """Half the interval's width, before a bound cut it."""
        return max(self.ci_high - self.mean, self.mean - self.ci_low)

    @property
    def known(self) -> bool:
        return not math.isnan(self.mean)

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.ci_low)


@dataclass(frozen=True)
class Sample:
    """A metric's (n,) states, in order, with their episodes and their values over seeds."""

    states: np.ndarray
    episodes: np.ndarray
    values: np.ndarray

    def estimate(self, column: Column, among: np.ndarray) -> Estimate:
        kept = np.isin(self.states, among)
        return estimate_mean(self.values[kept], self.episodes[kept], column.limits)


@dataclass(eq=False)
class RowScores:
    """One explainer on one game, over its seeds."""

    results: list[Result]
    folder: GameFolder
    _summaries: dict[str, Summary] = field(default_factory=dict)
    _samples: dict[str, Sample] = field(default_factory=dict)
    _estimates: dict[str, Estimate] = field(default_factory=dict)
    _fidelities: dict[str, list[dict[str, Estimate]]] = field(default_factory=dict)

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

    @property
    def failures(self) -> dict[str, str]:
        """The reason for each metric that failed on any of its seeds."""
        return {m: why for result in self.results for m, why in result.record.failures.items()}

    @property
    def outdated(self) -> list[str]:
        return sorted({metric for result in self.results for metric in result.record.outdated})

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

    def sample(self, metric: str) -> Sample:
        """The states on which the metric is defined."""
        if metric not in self._samples:
            self._samples[metric] = self._sample(metric)
        return self._samples[metric]

    def estimate(self, metric: str) -> Estimate:
        if metric not in self._estimates:
            column, sample = self.columns[metric], self.sample(metric)
            if column.aggregate == "confusion":
                self._estimates[metric] = average(self._fidelity_by_seed(column))
            else:
                self._estimates[metric] = sample.estimate(column, sample.states)
        return self._estimates[metric]

    def minus(self, other: "RowScores", metric: str) -> tuple[Estimate, int] | None:
        """The paired difference, and on how many states both are defined; None if on none."""
        own, theirs = self.sample(metric), other.sample(metric)
        if not (len(own.states) and len(theirs.states)):
            return None
        if np.array_equal(own.states, theirs.states):
            return self.estimate(metric) - other.estimate(metric), len(own.states)
        column, shared = self.columns[metric], np.intersect1d(own.states, theirs.states)
        if column.aggregate == "confusion" or not len(shared):
            return None
        return own.estimate(column, shared) - theirs.estimate(column, shared), len(shared)

    def summary(self, metric: str) -> Summary:
        if metric not in self._summaries:
            self._summaries[metric] = self._summarise(metric)
        return self._summaries[metric]

    @cached_property
    def episodes(self) -> pd.Series:
        """The episode of each state that any seed has."""
        by_seed = [result.table["episode"] for result in self.results if result.table is not None]
        return pd.concat(by_seed).groupby(level=0).first() if by_seed else pd.Series(dtype=float)

    def _sample(self, metric: str) -> Sample:
        states = self.episodes.index
        sums, seeds = np.zeros((2, len(states)))
        for table in self.tables(metric):
            values = table[self.columns[metric].source].reindex(states).to_numpy(float)
            defined = ~np.isnan(values)
            sums[defined] += values[defined]
            seeds += defined
        kept = seeds > 0
        episodes = self.episodes.to_numpy()
        return Sample(states.to_numpy()[kept], episodes[kept], sums[kept] / seeds[kept])

    def _fidelity_by_seed(self, column: Column) -> list[Estimate]:
        if column.source not in self._fidelities:
            self._fidelities[column.source] = []
            for table in self.tables(column.name):
                scored = table[["action", column.source, "episode"]].dropna()
                if not scored.empty:
                    labels, predicted, episodes = scored.to_numpy(int).T
                    actions = len(self.record.agent.action_names)
                    found = estimate_fidelity(labels, predicted, episodes, actions)
                    self._fidelities[column.source].append(found)
        return [estimates[column.base_name] for estimates in self._fidelities[column.source]]

    def _summarise(self, metric: str) -> Summary:
        if self.record.status != "ok":
            return Summary(status=self.record.status)
        if (column := self.columns.get(metric)) is None:
            return Summary()
        if column.aggregate == "timing":
            return self._timing(metric)
        values, tables = self.sample(metric).values, self.tables(metric)
        if not len(values):
            return Summary(seeds=len(tables), status="ok" if tables else "skipped")
        if column.aggregate == "confusion":
            over, spread = "seeds", [estimate.mean for estimate in self._fidelity_by_seed(column)]
        elif column.table == "fidelity":
            over, spread = "seeds", [table[metric].mean() for table in tables]
        else:
            over, spread = "states", values.tolist()
        estimate = self.estimate(metric)
        low, high = np.clip(estimate.interval(), *column.limits).tolist()
        std = float(np.std(spread, ddof=1)) if len(spread) > 1 else math.nan
        return Summary(estimate.mean, std, over, low, high, len(values), len(tables), "ok")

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
        """The `env`, such as `seaquest` or `seaquest@mine`."""
        return self.record.env

    @property
    def game_name(self) -> str:
        """The same without the agent's label."""
        return self.name.partition("@")[0]

    @property
    def title(self) -> str:
        return self.record.env_title or self.name

    @cached_property
    def titles(self) -> dict[str, str]:
        """Each row's name for readers, by label. Rows that share a title show their labels."""
        titles = {row.label: row.record.title or row.label for row in self.rows}
        uses = Counter(titles.values())
        return {label: title if uses[title] == 1 else label for label, title in titles.items()}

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
        return self._by_label[label]

    @cached_property
    def _by_label(self) -> dict[str, RowScores]:
        return {row.label: row for row in self.rows}

    @cached_property
    def states(self) -> pd.DataFrame | None:
        """Each scored state's `episode`, `action` and `confidence`; None if no row has them."""
        tables = (r.table for row in self.rows for r in row.results if r.table is not None)
        table = next((table for table in tables if "confidence" in table), None)
        return None if table is None else table[["episode", "action", "confidence"]].dropna()

    @property
    def on_validation(self) -> bool:
        return self.record.identity.conditions.split == "valid"

    def details(self, metric: str) -> dict[str, Any]:
        """What a metric says of the game as a whole, from the first row that has it."""
        found = (result.record.details(metric) for row in self.rows for result in row.results)
        return next(filter(None, found), {})

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Those of any row. The row with the most gives the order."""
        fullest_first = sorted(self.rows, key=lambda row: -len(row.columns))
        return {name: column for row in fullest_first for name, column in row.columns.items()}

    def metrics(self, table: str) -> list[str]:
        """Those of `table` that were asked for, less the deep audit's that no row has."""
        names = [name for name, column in self.columns.items() if column.table == table]
        if table not in ("audit", "references"):
            return names
        return [name for name in names if any(row.tables(name) for row in self.rows)]


def read_results(results: Path) -> list[GameScores]:
    """Return the scores of every env under `results/NAME`, in the paper's order."""
    games = []
    for env in read_envs(results):
        games.append(GameScores([RowScores(seeds, env.folder) for seeds in env.rows]))
    return games
