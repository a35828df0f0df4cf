"""This module turns per-state tables into an estimate of each column, for each row and env."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from bench.files import Arrays
from bench.statistics.confusion import estimate_fidelity
from bench.statistics.estimates import Estimate, average, estimate_mean
from bench.store.columns import Column
from bench.store.folders import Gallery, GameFolder, Result
from bench.store.reading import read_envs
from bench.store.records import Measurement, Record, Timing
from bench.store.roles import FITTED

RowKind = Literal["explainer", "reference", "control"]
"""Only explainers are ranked and judged. Tables list the kinds in this order."""


@dataclass(frozen=True)
class Summary:
    """A summary is the score of one row in one column, as a line of a report's CSV gives it."""

    mean: float = math.nan
    std: float = math.nan
    std_over: str = ""
    ci_low: float = math.nan
    ci_high: float = math.nan
    n: int = 0
    seeds: int = 0
    status: str = "skipped"

    @property
    def half_width(self) -> float:
        """Return half the width that the interval had before a bound cut it."""
        return max(self.ci_high - self.mean, self.mean - self.ci_low)

    @property
    def known(self) -> bool:
        return not math.isnan(self.mean)

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.ci_low)


@dataclass(frozen=True)
class Sample:
    """A sample holds a column's (n,) states in order, their episodes, and their mean values."""

    states: np.ndarray
    episodes: np.ndarray
    values: np.ndarray

    def estimate(self, column: Column, among: np.ndarray) -> Estimate:
        """Estimate the column's mean on those of the states that are in `among`."""
        kept = np.isin(self.states, among)
        limits = column.limits if column.role.can_fail else (-math.inf, math.inf)
        return estimate_mean(self.values[kept], self.episodes[kept], limits)


@dataclass(eq=False)
class RowScores:
    """This class gives the scores of one explainer on one env, over all its seeds."""

    results: list[Result]
    folder: GameFolder

    def __post_init__(self) -> None:
        """Have these methods remember their answers, for as long as the row lives."""
        for name in ("pictures", "sample", "estimate", "summary", "_fidelities"):
            setattr(self, name, cache(getattr(self, name)))

    @property
    def record(self) -> Record:
        return self.results[0].record

    @property
    def label(self) -> str:
        return self.record.explainer

    @property
    def kind(self) -> RowKind:
        if self.record.control:
            return "control"
        method = self.record.identity.explainer
        return "reference" if method.built_in and method.name == FITTED else "explainer"

    @property
    def is_the_users(self) -> bool:
        """Say whether the row is a plugin, or a built-in under a label of the user's."""
        method = self.record.identity.explainer
        return not method.built_in or method.name != self.label

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Return the columns that any of the row's seeds has, by name."""
        columns: dict[str, Column] = {}
        for result in self.results:
            columns |= result.record.columns
        return columns

    @property
    def failures(self) -> dict[str, str]:
        """Return the reason for each metric that failed on any of the row's seeds."""
        failures: dict[str, str] = {}
        for result in self.results:
            failures |= result.record.failures
        return failures

    @property
    def outdated(self) -> list[str]:
        """Return the metrics that were left out because their definition has changed."""
        return sorted({metric for result in self.results for metric in result.record.outdated})

    @cached_property
    def gallery(self) -> Gallery | None:
        return self.folder.gallery(self.label)

    def pictures(self, metric: str) -> Arrays | None:
        """Return the arrays that a metric stored for its own figure."""
        return self.folder.pictures(self.label, metric)

    @property
    def timing(self) -> Timing | None:
        return next((r.record.timing for r in self.results if r.record.timing), None)

    def measurement(self, column_name: str) -> tuple[Record, Measurement]:
        """Return the newest measurement that has a column, with its record."""
        found = []
        for result in self.results:
            for measured in result.record.measurements.values():
                if any(column.name == column_name for column in measured.columns):
                    found.append((result.record, measured))
        return max(found, key=lambda pair: pair[1].time)

    def tables(self, column_name: str) -> list[pd.DataFrame]:
        """Return the per-state table of each seed on which a column was measured."""
        if column_name not in self.columns:
            return []
        tables = (result.table for result in self.results if result.table is not None)
        return [table for table in tables if self.columns[column_name].source in table]

    @property
    def confusion_tables(self) -> list[pd.DataFrame]:
        """Return the per-state table of each seed that has the `predicted` action of fidelity."""
        for column in self.columns.values():
            if column.table == "fidelity" and column.aggregate == "confusion":
                return self.tables(column.name)
        return []

    def sample(self, column_name: str) -> Sample:
        """Return the states on which a column is defined, averaged over the seeds."""
        states = self.episodes.index
        sums, seeds = np.zeros((2, len(states)))
        source = self.columns[column_name].source if column_name in self.columns else ""
        for values in (seed[source] for seed in self._aligned if source in seed):
            defined = ~np.isnan(values)
            sums[defined] += values[defined]
            seeds += defined
        kept = seeds > 0
        episodes = self.episodes.to_numpy()
        return Sample(states.to_numpy()[kept], episodes[kept], sums[kept] / seeds[kept])

    def estimate(self, column_name: str) -> Estimate:
        """Estimate a column on all the states where it is defined."""
        column, sample = self.columns[column_name], self.sample(column_name)
        if column.aggregate == "confusion":
            return average(self._fidelity_by_seed(column))
        return sample.estimate(column, sample.states)

    def paired_difference(
        self, other: "RowScores", column_name: str
    ) -> tuple[Estimate, int] | None:
        """Return this row minus another, and the number of states on which both are defined.

        The result is None if the rows cannot be paired.
        """
        own = self.sample(column_name)
        theirs = other.sample(column_name)
        if len(own.states) == 0 or len(theirs.states) == 0:
            return None
        if np.array_equal(own.states, theirs.states):
            return self.estimate(column_name) - other.estimate(column_name), len(own.states)
        column = self.columns[column_name]
        shared = np.intersect1d(own.states, theirs.states)
        if column.aggregate == "confusion" or len(shared) == 0:
            return None
        return own.estimate(column, shared) - theirs.estimate(column, shared), len(shared)

    def summary(self, column_name: str) -> Summary:
        """Return the row's score in a column. Its mean is NaN if the row has none."""
        if self.record.status != "ok":
            return Summary(status=self.record.status)
        if column_name not in self.columns:
            return Summary()
        column = self.columns[column_name]
        if column.aggregate == "timing":
            return self._summarise_timing(column_name)
        values = self.sample(column_name).values
        tables = self.tables(column_name)
        if len(values) == 0:
            return Summary(seeds=len(tables), status="ok" if tables else "skipped")

        if column.aggregate == "confusion":
            std_over = "seeds"
            varying = [estimate.mean for estimate in self._fidelity_by_seed(column)]
        elif column.table == "fidelity":
            std_over = "seeds"
            varying = [table[column_name].mean() for table in tables]
        else:
            std_over = "states"
            varying = values.tolist()
        estimate = self.estimate(column_name)
        low, high = np.clip(estimate.interval(), *column.limits).tolist()
        return Summary(
            mean=estimate.mean,
            std=float(np.std(varying, ddof=1)) if len(varying) > 1 else math.nan,
            std_over=std_over,
            ci_low=low,
            ci_high=high,
            n=len(values),
            seeds=len(tables),
            status="ok",
        )

    @cached_property
    def episodes(self) -> pd.Series:
        """Return the episode of each state that any seed has."""
        by_seed = [result.table["episode"] for result in self.results if result.table is not None]
        return pd.concat(by_seed).groupby(level=0).first() if by_seed else pd.Series(dtype=float)

    @cached_property
    def _aligned(self) -> list[dict[str, np.ndarray]]:
        """Return each seed's columns as arrays over the same states. pandas is too slow here."""
        found = []
        for table in (result.table for result in self.results if result.table is not None):
            values = table.reindex(self.episodes.index).to_numpy(float).T
            found.append(dict(zip(table.columns, values, strict=True)))
        return found

    def _fidelity_by_seed(self, column: Column) -> list[Estimate]:
        return [estimates[column.base_name] for estimates in self._fidelities(column.source)]

    def _fidelities(self, source: str) -> list[dict[str, Estimate]]:
        """Return each seed's scores of fidelity, from one column of predicted actions."""
        found = []
        actions = len(self.record.agent.action_names)
        for seed in (seed for seed in self._aligned if source in seed):
            scored = np.stack([seed["action"], seed[source], seed["episode"]])
            scored = scored[:, ~np.isnan(scored).any(0)]
            if scored.size:
                labels, predicted, episodes = scored.astype(int)
                found.append(estimate_fidelity(labels, predicted, episodes, actions))
        return found

    def _summarise_timing(self, column_name: str) -> Summary:
        if (timing := self.timing) is None:
            return Summary()
        if column_name != "total_seconds":
            return Summary(getattr(timing, column_name), n=timing.states, seeds=1, status="ok")
        states = self.record.identity.conditions.states
        status = "extrapolated" if timing.states < states else "ok"
        return Summary(timing.seconds_per_state * states, n=states, seeds=1, status=status)


@dataclass(eq=False)
class EnvScores:
    """This class holds all the rows of one env, with the controls last."""

    rows: list[RowScores]

    @property
    def record(self) -> Record:
        """Return one record, for what all rows share: the game, agent and conditions."""
        return self.rows[0].record

    @property
    def name(self) -> str:
        """Return the env's name, such as `seaquest` or `seaquest@mine`."""
        return self.record.env

    @property
    def game_name(self) -> str:
        """Return the env's name without the agent's label."""
        return self.name.partition("@")[0]

    @property
    def title(self) -> str:
        return self.record.env_title or self.name

    @cached_property
    def titles(self) -> dict[str, str]:
        """Return each row's title by its label. Rows that share a title show their labels."""
        titles = {row.label: row.record.title or row.label for row in self.rows}
        uses = Counter(titles.values())
        return {label: title if uses[title] == 1 else label for label, title in titles.items()}

    @property
    def explainers(self) -> list[RowScores]:
        return [row for row in self.rows if row.kind == "explainer"]

    @property
    def machines(self) -> set[str]:
        """Return the machines that the rows were timed on."""
        return {row.timing.hardware for row in self.rows if row.timing}

    def row(self, label: str) -> RowScores:
        return self._by_label[label]

    @cached_property
    def _by_label(self) -> dict[str, RowScores]:
        return {row.label: row for row in self.rows}

    @property
    def results(self) -> list[Result]:
        """Return the result of every seed of every row."""
        return [result for row in self.rows for result in row.results]

    @cached_property
    def states(self) -> pd.DataFrame | None:
        """Return each scored state's `episode`, `action` and `confidence`, if a row has them."""
        for result in self.results:
            if result.table is not None and "confidence" in result.table:
                return result.table[["episode", "action", "confidence"]].dropna()
        return None

    @property
    def on_validation(self) -> bool:
        return self.record.identity.conditions.split == "valid"

    def details(self, metric: str) -> dict[str, Any]:
        """Return what a metric says of the env as a whole, from the first row that has it."""
        for result in self.results:
            if details := result.record.details(metric):
                return details
        return {}

    @property
    def rules(self) -> dict[str, dict[str, Any]]:
        """Return what both tests of truth say of each rule: its states, or why it was skipped."""
        found: dict[str, dict[str, Any]] = {}
        for metric in ("truth", "real"):
            for result in self.results:
                for rule, facts in result.record.details(metric).get("rules", {}).items():
                    found.setdefault(rule, facts)
        return found

    @property
    def outside_changes(self) -> float | None:
        """Return how often the action changes with what no mask covers, if any record says."""
        shares = (result.record.agent.outside_changes for result in self.results)
        return next((share for share in shares if share is not None), None)

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Return the columns that any row has, in the order of the row that has the most."""
        columns: dict[str, Column] = {}
        for row in sorted(self.rows, key=lambda row: -len(row.columns)):
            columns |= row.columns
        return columns

    def column_names(self, table: str) -> list[str]:
        """Name the columns of a table, leaving out any optional one that no row has."""
        names = []
        for name, column in self.columns.items():
            if column.table != table:
                continue
            is_optional = column.role.optional or table in ("audit", "references")
            if not is_optional or any(row.tables(name) for row in self.rows):
                names.append(name)
        return names


def read_results(results: Path) -> list[EnvScores]:
    """Return the scores of every env under `results/NAME`, in the paper's order."""
    envs = []
    for stored in read_envs(results):
        envs.append(EnvScores([RowScores(seeds, stored.folder) for seeds in stored.rows]))
    return envs


def row_titles(envs: list[EnvScores]) -> dict[str, str]:
    """Return the title of every row that any of the envs has, by label."""
    titles: dict[str, str] = {}
    for env in envs:
        titles |= env.titles
    return titles


def all_columns(envs: list[EnvScores]) -> dict[str, Column]:
    """Return every column that any of the envs has, by name."""
    columns: dict[str, Column] = {}
    for env in envs:
        columns |= env.columns
    return columns
