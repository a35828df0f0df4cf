"""Who beats whom: paired differences, corrected by Holm's method, and what is set in bold."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np

from bench.statistics.estimates import ALPHA, Estimate, holm
from bench.statistics.scores import GameScores, Summary

Caution = Literal["controls", "steering", "overshoot", "partial"]


@dataclass(frozen=True)
class Comparison:
    """`explainer` minus `other`, on the n states where the metric is defined for both."""

    explainer: str
    other: str
    difference: float
    ci_low: float
    ci_high: float
    p_holm: float
    n: int

    def mirrored(self) -> "Comparison":
        flipped = -self.difference, -self.ci_high, -self.ci_low
        return Comparison(self.other, self.explainer, *flipped, self.p_holm, self.n)


Comparisons = dict[tuple[str, str], Comparison]


class Contest(ABC):
    """Rows, known by their labels, on one game or on several pooled.

    Where a method takes `among`, only those rows take part, and Holm's correction is over them.
    """

    def __init__(self, name: str, title: str, games: list[GameScores]) -> None:
        self.name, self.title, self.games = name, title, games
        self.titles = {label: text for game in games for label, text in game.titles.items()}
        self.columns = {name: column for game in games for name, column in game.columns.items()}
        controls = {row.label for game in games for row in game.controls}
        self.explainers = [label for label in self.titles if label not in controls]
        self.controls = [label for label in self.titles if label in controls]
        self.labels = self.explainers + self.controls
        self._families: dict[tuple[str, tuple[str, ...]], Comparisons] = {}

    @abstractmethod
    def summary(self, label: str, metric: str) -> Summary: ...

    @abstractmethod
    def difference(self, label: str, other: str, metric: str) -> tuple[Estimate, int] | None:
        """The paired difference and its number of states, or None if the rows share none."""

    @abstractmethod
    def cautions(self, label: str, metric: str) -> list[Caution]:
        """Why this score may flatter its row."""

    def metrics(self, table: str) -> list[str]:
        return list(dict.fromkeys(name for game in self.games for name in game.metrics(table)))

    def has(self, metric: str) -> bool:
        """Whether any row has a score."""
        return any(self.summary(label, metric).known for label in self.labels)

    def is_ranked(self, metric: str) -> bool:
        """Whether one score can be better than another. Seconds on two machines cannot."""
        column = self.columns.get(metric)
        if column is None or not column.sign:
            return False
        return not (column.in_seconds and any(len(game.machines) > 1 for game in self.games))

    def competes(self, label: str, metric: str) -> bool:
        return self.summary(label, metric).known

    def comparisons(self, metric: str, among: Sequence[str] | None = None) -> Comparisons:
        """Every pair of rows, both ways round. The pairs on one metric are one family."""
        labels = tuple(among or self.labels)
        if (metric, labels) not in self._families:
            self._families[metric, labels] = self._compare(metric, labels)
        return self._families[metric, labels]

    def best(self, labels: Sequence[str], metric: str) -> str | None:
        known = [label for label in labels if self.competes(label, metric)]
        return max(known, key=lambda label: self.merit(label, metric), default=None)

    def merit(self, label: str, metric: str) -> float:
        """The mean, with the sign that makes higher better."""
        return self.columns[metric].sign * self.summary(label, metric).mean

    def beats(
        self, label: str, other: str, metric: str, among: Sequence[str] | None = None
    ) -> bool:
        """Whether it is significantly better. Where no test is possible, the means decide."""
        test = self.comparisons(metric, among).get((label, other))
        if test is None or math.isnan(test.p_holm):
            return self.merit(label, metric) - self.merit(other, metric) > 1e-9
        return self.columns[metric].sign * test.difference > 0 and test.p_holm < ALPHA

    def lead(self, label: str, other: str, metric: str) -> Comparison | None:
        """Their comparison, with the sign that makes a positive difference a lead of `label`."""
        pair = (label, other) if self.columns[metric].sign > 0 else (other, label)
        return self.comparisons(metric).get(pair)

    def trails_controls(self, label: str, metric: str) -> bool:
        """Whether a score that should beat the best control's does not."""
        if label in self.controls or not self.columns[metric].against_controls:
            return False
        control = self.best(self.controls, metric)
        return control is not None and not self.beats(label, control, metric)

    def leaders(self, metric: str, among: Sequence[str] | None = None) -> list[str]:
        """The best explainer, then those that it does not beat."""
        return self._unbeaten(self._entrants(metric, among), metric, among)

    def bold(self, metric: str, among: Sequence[str] | None = None) -> set[str]:
        """The leaders, and the leaders of the scores without a caution; none if there is none."""
        entrants = self._entrants(metric, among)
        unmarked = [label for label in entrants if not self.cautions(label, metric)]
        if not unmarked:
            return set()
        return {*self._unbeaten(entrants, metric, among), *self._unbeaten(unmarked, metric, among)}

    def _entrants(self, metric: str, among: Sequence[str] | None) -> list[str]:
        if not self.is_ranked(metric):
            return []
        chosen = [label for label in self.explainers if among is None or label in among]
        return [label for label in chosen if self.competes(label, metric)]

    def _unbeaten(self, labels: list[str], metric: str, among: Sequence[str] | None) -> list[str]:
        ranked = sorted(labels, key=lambda label: -self.merit(label, metric))
        return [label for label in ranked if not self.beats(ranked[0], label, metric, among)]

    def _compare(self, metric: str, labels: tuple[str, ...]) -> Comparisons:
        raw = []
        for label, other in combinations([x for x in labels if self.competes(x, metric)], 2):
            if paired := self.difference(label, other, metric):
                gap, states = paired
                low, high = gap.interval()
                raw.append(Comparison(label, other, gap.mean, low, high, gap.p_value(), states))
        adjusted = holm(np.array([comparison.p_holm for comparison in raw]))
        found = {}
        for comparison, p_holm in zip(raw, adjusted.tolist(), strict=True):
            corrected = replace(comparison, p_holm=p_holm)
            found[corrected.explainer, corrected.other] = corrected
            found[corrected.other, corrected.explainer] = corrected.mirrored()
        return found
