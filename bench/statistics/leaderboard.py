"""A leaderboard says which rows beat which, by paired tests, and which scores need a caution.

docs/statistics.md gives the reasons for the cautions.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Literal, get_args
from weakref import WeakKeyDictionary

import numpy as np

from bench.statistics.estimates import ALPHA, Estimate, holm, t_quantile
from bench.statistics.scores import EnvScores, RowKind, Summary, all_columns, row_titles
from bench.store.columns import Column, headlines, with_roles
from bench.store.roles import CLEAR_TIME_RATIO, Headline, HeadlineKind, Inflation, Remark, is_beyond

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
Families = dict[str, Comparisons]
"""These are the paired tests in each column."""
_FAMILIES: WeakKeyDictionary[EnvScores, Families] = WeakKeyDictionary()
"""Every leaderboard of one env shares its paired tests, which are most of a table's work."""


class Leaderboard(ABC):
    """A leaderboard compares rows, known by their labels, on one env or on several pooled."""

    def __init__(self, name: str, title: str, envs: list[EnvScores]) -> None:
        self.name = name
        self.title = title
        self.envs = envs
        self.titles = row_titles(envs)
        self.columns = all_columns(envs)
        self.kinds = {row.label: row.kind for env in envs for row in env.rows}
        self.labels = sorted(self.titles, key=self._place_of_kind)
        self.explainers = self.of_kind("explainer")
        self.controls = self.of_kind("control")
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

    def of_kind(self, kind: RowKind) -> list[str]:
        return [label for label in self.labels if self.kinds[label] == kind]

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

    @cached_property
    def ranked_by(self) -> list[str]:
        """Name the scores that order the rows. The first ranks them, and the rest break ties.

        Real causes come before planted ones, on which most sound methods are equal.
        """
        names = [*self.headlines("ranking"), *reversed(self.headlines("truth"))]
        names += [*self.headlines("study", "budget"), *self.column_names("custom")]
        names += self.headlines("context")
        return [name for name in names if self.is_ranked(name) and self.has(name)]

    @property
    def leading_columns(self) -> list[str]:
        """Name the scores that a summary shows first: prediction and truth, or else two others."""
        return list(self.headlines("ranking", "truth")) or self.ranked_by[:2]

    @cached_property
    def cost_column(self) -> Column | None:
        """Return the first cost in which rows compare: seconds, or queries if machines differ."""
        for column in with_roles(self.columns):
            if column.role.cost_unit and self.is_ranked(column.name) and self.has(column.name):
                return column
        return None

    def competes(self, label: str, column_name: str) -> bool:
        """Say whether a row's score in a column can be compared with the other rows'."""
        return self.summary(label, column_name).known

    def comparisons(self, column_name: str) -> Comparisons:
        """Compare the explainers and the controls in pairs, both ways round.

        The pairs of explainers are one family for Holm's correction, whichever rows are shown.
        The pairs that have a control are another, and a reference row is in neither.
        """
        if column_name not in self._families:
            rows = [*self.explainers, *self.controls]
            pairs = list(combinations([row for row in rows if self.competes(row, column_name)], 2))
            main = self._family(column_name, [p for p in pairs if p[1] not in self.controls])
            rest = self._family(column_name, [p for p in pairs if p[1] in self.controls])
            self._families[column_name] = main | rest
        return self._families[column_name]

    def best(self, labels: Sequence[str], column_name: str) -> str | None:
        """Return the label with the best mean, or None if none of the rows competes."""
        known = [label for label in labels if self.competes(label, column_name)]
        return max(known, key=lambda label: self.signed_mean(label, column_name), default=None)

    def best_first(self, labels: Sequence[str], column_name: str) -> list[str]:
        """Sort rows by a column. Those that do not compete follow, and the controls come last."""

        def place(label: str) -> tuple[int, bool, float]:
            known = self.summary(label, column_name).known
            mean = round(self.signed_mean(label, column_name), 9) if known else -math.inf
            return self._place_of_kind(label), not self.competes(label, column_name), -mean

        return sorted(labels, key=place)

    def in_order(self, labels: Sequence[str] | None = None) -> list[str]:
        """Sort some rows, or all, by the scores of `ranked_by`."""
        ordered = list(self.labels if labels is None else labels)
        for column_name in reversed(self.ranked_by):
            ordered = self.best_first(ordered, column_name)
        return ordered

    def signed_mean(self, label: str, column_name: str) -> float:
        """Return a row's mean, with the sign that makes higher better."""
        return self.columns[column_name].sign * self.summary(label, column_name).mean

    def beats(self, label: str, other: str, column_name: str) -> bool:
        """Say whether a row is significantly better than another.

        Where no test is possible the means decide, but close times tie.
        """
        own, theirs = (self.signed_mean(row, column_name) for row in (label, other))
        if self.columns[column_name].in_seconds:
            return own > theirs and abs(theirs) >= CLEAR_TIME_RATIO * abs(own)
        test = self.comparisons(column_name).get((label, other))
        if test is None or math.isnan(test.p_holm):
            return own - theirs > 1e-9
        return self.columns[column_name].sign * test.difference > 0 and test.p_holm < ALPHA

    def lead_needed(self, label: str, column_name: str) -> float:
        """Estimate the lead by which a new explainer would beat a row, or return NaN if none can.

        Its paired error is taken to be the median of the other explainers'. Holm's correction
        sets aside the pairs that clearly differ, so it counts the ties and the new pair.
        """
        others = [other for other in self.explainers if other != label]
        tests = self.comparisons(column_name)
        paired = [self.difference(label, o, column_name) for o in others if (label, o) in tests]
        gaps = [each[0] for each in paired if each]
        if not gaps:
            return math.nan
        pairs = [pair for pair in combinations(self.explainers, 2) if pair in tests]
        level = ALPHA / (1 + sum(tests[pair].p_holm >= ALPHA for pair in pairs))
        return float(np.median([gap.error * t_quantile(gap.episodes, level) for gap in gaps]))

    def trails_controls(self, label: str, column_name: str) -> bool:
        """Say whether a score that should beat the best control's fails to do so."""
        if label not in self.explainers or not self.columns[column_name].against_controls:
            return False
        if not self.is_ranked(column_name):
            return False
        control = self.best(self.controls, column_name)
        return control is not None and not self.beats(label, control, column_name)

    def leaders(self, column_name: str, among: Sequence[str] | None = None) -> list[str]:
        """Return the best explainer, of all or `among` some, and those that it does not beat."""
        if not self.is_ranked(column_name):
            return []
        chosen = [label for label in self.explainers if among is None or label in among]
        competing = [label for label in chosen if self.competes(label, column_name)]
        ranked = self.best_first(competing, column_name)
        return [label for label in ranked if not self.beats(ranked[0], label, column_name)]

    def _place_of_kind(self, label: str) -> int:
        return get_args(RowKind).index(self.kinds[label])

    def _family(self, column_name: str, pairs: list[tuple[str, str]]) -> Comparisons:
        gaps = {}
        for label, other in pairs:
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
        if label not in self.explainers or not self.summary(label, column_name).known:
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
