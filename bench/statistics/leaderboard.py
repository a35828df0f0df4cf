"""A leaderboard says which rows beat which, by paired tests, and which scores need a caution.

docs/statistics.md gives the reasons for the cautions.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np

from bench.statistics.estimates import ALPHA, Estimate, holm
from bench.statistics.scores import EnvScores, Summary, all_columns, row_titles
from bench.store.columns import headlines, with_roles
from bench.store.roles import Headline, HeadlineKind, Inflation, Remark, is_beyond

Caution = Literal["controls", "partial"] | Inflation


@dataclass(frozen=True)
class Comparison:
    """A comparison is `explainer` minus `other`, on the n states where both have a score."""

    explainer: str
    other: str
    difference: float
    ci_low: float
    ci_high: float
    p_holm: float
    n: int

    def mirrored(self) -> "Comparison":
        """Return the same comparison as `other` minus `explainer`."""
        return replace(
            self,
            explainer=self.other,
            other=self.explainer,
            difference=-self.difference,
            ci_low=-self.ci_high,
            ci_high=-self.ci_low,
        )


Comparisons = dict[tuple[str, str], Comparison]
Families = dict[tuple[str, tuple[str, ...]], Comparisons]
"""These are the paired tests in each column, among each choice of rows."""
_FAMILIES: WeakKeyDictionary[EnvScores, Families] = WeakKeyDictionary()
"""Every leaderboard of one env shares its paired tests, which are most of a table's work."""


class Leaderboard(ABC):
    """A leaderboard compares rows, known by their labels, on one env or on several pooled.

    Where a method takes `among`, only those rows take part, and Holm's correction is over them.
    """

    def __init__(self, name: str, title: str, envs: list[EnvScores]) -> None:
        self.name = name
        self.title = title
        self.envs = envs
        self.titles = row_titles(envs)
        self.columns = all_columns(envs)
        controls = {row.label for env in envs for row in env.controls}
        self.explainers = [label for label in self.titles if label not in controls]
        self.controls = [label for label in self.titles if label in controls]
        self.labels = self.explainers + self.controls
        self._families: Families = {}

    @abstractmethod
    def summary(self, label: str, column_name: str) -> Summary:
        """Return a row's score in a column. Its mean is NaN if the row has none."""

    @abstractmethod
    def estimate(self, label: str, column_name: str) -> Estimate:
        """Return the estimate behind a score that the row is known to have."""

    @abstractmethod
    def difference(self, label: str, other: str, column_name: str) -> tuple[Estimate, int] | None:
        """Return the paired difference and its number of states, or None if there is none."""

    @abstractmethod
    def cautions(self, label: str, column_name: str) -> list[Caution]:
        """Return the reasons why a score may flatter its row."""

    def column_names(self, *tables: str) -> list[str]:
        """Name the columns that any env has in the given tables."""
        names = []
        for table in tables:
            for env in self.envs:
                names += env.column_names(table)
        return list(dict.fromkeys(names))

    def has(self, column_name: str) -> bool:
        """Say whether any row has a score in a column."""
        return any(self.summary(label, column_name).known for label in self.labels)

    def headlines(self, *kinds: HeadlineKind) -> dict[str, Headline]:
        """Return the headlines of the given kinds in which any row has a score, by column name."""
        found = headlines(self.columns, *kinds)
        return {name: headline for name, headline in found.items() if self.has(name)}

    def is_ranked(self, column_name: str) -> bool:
        """Say whether one score can be better than another. Seconds on two machines cannot."""
        column = self.columns.get(column_name)
        if column is None or not (column.sign and column.role.ranks):
            return False
        return not (column.in_seconds and any(len(env.machines) > 1 for env in self.envs))

    def competes(self, label: str, column_name: str) -> bool:
        """Say whether a row's score in a column can be compared with the other rows'."""
        return self.summary(label, column_name).known

    def comparisons(self, column_name: str, among: Sequence[str] | None = None) -> Comparisons:
        """Compare every pair of rows, both ways round. A column's tests are one Holm family."""
        labels = tuple(label for label in self.labels if not among or label in among)
        if (column_name, labels) not in self._families:
            self._families[column_name, labels] = self._compare(column_name, labels)
        return self._families[column_name, labels]

    def best(self, labels: Sequence[str], column_name: str) -> str | None:
        """Return the label with the best mean, or None if none of the rows competes."""
        known = [label for label in labels if self.competes(label, column_name)]
        return max(known, key=lambda label: self.signed_mean(label, column_name), default=None)

    def best_first(self, labels: Sequence[str], column_name: str) -> list[str]:
        """Sort rows by a column. Those that do not compete follow, and the controls come last."""

        def place(label: str) -> tuple[bool, bool, float]:
            known = self.summary(label, column_name).known
            mean = round(self.signed_mean(label, column_name), 9) if known else -math.inf
            return label in self.controls, not self.competes(label, column_name), -mean

        return sorted(labels, key=place)

    def signed_mean(self, label: str, column_name: str) -> float:
        """Return a row's mean, with the sign that makes higher better."""
        return self.columns[column_name].sign * self.summary(label, column_name).mean

    def beats(
        self, label: str, other: str, column_name: str, among: Sequence[str] | None = None
    ) -> bool:
        """Say whether a row is significantly better than another.

        Where no test is possible, the means decide.
        """
        test = self.comparisons(column_name, among).get((label, other))
        if test is None or math.isnan(test.p_holm):
            return (
                self.signed_mean(label, column_name) - self.signed_mean(other, column_name) > 1e-9
            )
        return self.columns[column_name].sign * test.difference > 0 and test.p_holm < ALPHA

    def lead(self, label: str, other: str, column_name: str) -> Comparison | None:
        """Compare two rows, with the sign that makes a positive difference a lead of `label`."""
        pair = (label, other) if self.columns[column_name].sign > 0 else (other, label)
        return self.comparisons(column_name).get(pair)

    def trails_controls(self, label: str, column_name: str) -> bool:
        """Say whether a score that should beat the best control's fails to do so."""
        if label in self.controls or not self.columns[column_name].against_controls:
            return False
        if not self.is_ranked(column_name):
            return False
        control = self.best(self.controls, column_name)
        return control is not None and not self.beats(label, control, column_name)

    def leaders(self, column_name: str, among: Sequence[str] | None = None) -> list[str]:
        """Return the best explainer, followed by those that it does not beat. These are bold."""
        if not self.is_ranked(column_name):
            return []
        chosen = [label for label in self.explainers if among is None or label in among]
        competing = [label for label in chosen if self.competes(label, column_name)]
        ranked = self.best_first(competing, column_name)
        return [label for label in ranked if not self.beats(ranked[0], label, column_name, among)]

    def _compare(self, column_name: str, labels: tuple[str, ...]) -> Comparisons:
        competing = [label for label in labels if self.competes(label, column_name)]
        gaps = {}
        for label, other in combinations(competing, 2):
            if paired := self.difference(label, other, column_name):
                gaps[label, other] = paired
        adjusted = holm(np.array([gap.p_value() for gap, _ in gaps.values()]))

        found = {}
        for (label, other), p_holm in zip(gaps, adjusted.tolist(), strict=True):
            gap, states = gaps[label, other]
            low, high = gap.interval()
            found[label, other] = Comparison(label, other, gap.mean, low, high, p_holm, states)
            found[other, label] = found[label, other].mirrored()
        return found


class EnvLeaderboard(Leaderboard):
    """This leaderboard compares the rows of one env."""

    def __init__(self, env: EnvScores) -> None:
        super().__init__(env.name, env.title, [env])
        self.env = env
        self._families = _FAMILIES.setdefault(env, {})

    def summary(self, label: str, column_name: str) -> Summary:
        return self.env.row(label).summary(column_name) if label in self.titles else Summary()

    def estimate(self, label: str, column_name: str) -> Estimate:
        return self.env.row(label).estimate(column_name)

    def difference(self, label: str, other: str, column_name: str) -> tuple[Estimate, int] | None:
        return self.env.row(label).paired_difference(self.env.row(other), column_name)

    def cautions(self, label: str, column_name: str) -> list[Caution]:
        if label in self.controls or not self.summary(label, column_name).known:
            return []
        found: list[Caution] = []
        if self.trails_controls(label, column_name):
            found.append("controls")
        for inflation in self.columns[column_name].role.inflated_by:
            if any(remark.reveals == inflation for remark in self.remarks(label).values()):
                found.append(inflation)
        return found

    def remarks(self, label: str) -> dict[str, Remark]:
        """Return the remarks that a row's scores call for, by column name."""
        found = {}
        for column in with_roles(self.columns):
            remark = column.role.remark
            if remark is None:
                continue
            threshold = remark.threshold
            if remark.over_controls:
                threshold += self.highest_control(column.name)
            if is_beyond(self.summary(label, column.name).mean, remark.when, threshold):
                found[column.name] = remark
        return found

    def highest_control(self, column_name: str) -> float:
        """Return the highest mean of a control in a column, or 0 if no control has one."""
        summaries = [self.summary(control, column_name) for control in self.controls]
        return max((summary.mean for summary in summaries if summary.known), default=0)
