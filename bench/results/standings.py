"""Who beats whom on one game: paired differences, corrected by Holm's method."""

import math
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from bench.results.scores import GameScores, RowScores
from bench.results.statistics import ALPHA, MIN_EPISODES, holm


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


@dataclass
class Standings:
    game: GameScores
    _pairs: dict[str, dict[tuple[str, str], Comparison]] = field(default_factory=dict)

    @property
    def has_intervals(self) -> bool:
        states = self.game.states
        return states is not None and states["episode"].nunique() >= MIN_EPISODES

    def comparisons(self, metric: str) -> dict[tuple[str, str], Comparison]:
        """Every pair of rows, both ways round. A game's pairs on one metric are one family."""
        if metric not in self._pairs:
            rows = [row for row in self.game.rows if not row.per_state(metric).empty]
            raw = [c for a, b in combinations(rows, 2) if (c := _compare(a, b, metric))]
            adjusted = holm(np.array([comparison.p_holm for comparison in raw]))
            corrected = [replace(c, p_holm=p) for c, p in zip(raw, adjusted, strict=True)]
            both = [*corrected, *(comparison.mirrored() for comparison in corrected)]
            self._pairs[metric] = {(c.explainer, c.other): c for c in both}
        return self._pairs[metric]

    def best(self, rows: list[RowScores], metric: str) -> RowScores | None:
        known = [row for row in rows if row.summary(metric).known]
        direction = self.game.columns[metric].sign if known else 0
        return max(known, key=lambda row: direction * row.summary(metric).mean, default=None)

    def ahead(self, row: RowScores, other: RowScores, metric: str) -> bool:
        """Whether the mean is better."""
        gap = row.summary(metric).mean - other.summary(metric).mean
        return self.game.columns[metric].sign * gap > 1e-9

    def beats(self, row: RowScores, other: RowScores, metric: str) -> bool:
        """Whether it is significantly better. Where no test is possible, the means decide."""
        test = self.comparisons(metric).get((row.label, other.label))
        if test is None or math.isnan(test.p_holm):
            return self.ahead(row, other, metric)
        return self.game.columns[metric].sign * test.difference > 0 and test.p_holm < ALPHA

    def leads(self, row: RowScores, metric: str) -> bool:
        """Set in bold: the best explainer, and those that it does not beat."""
        if row.record.control or not (self.game.columns[metric].sign and row.summary(metric).known):
            return False
        if self.game.columns[metric].in_seconds and len(self.game.machines) > 1:
            return False
        best = self.best(self.game.explainers, metric)
        return best is not None and not self.beats(best, row, metric)

    def trails_controls(self, row: RowScores, metric: str) -> bool:
        """Marked with a dagger: a score that does not beat the best control's."""
        if row.record.control or not self.game.columns[metric].against_controls:
            return False
        control = self.best(self.game.controls, metric)
        return bool(control and row.summary(metric).known and not self.beats(row, control, metric))


def _compare(row: RowScores, other: RowScores, metric: str) -> Comparison | None:
    own, theirs = row.per_state(metric).index, other.per_state(metric).index
    shared = own.intersection(theirs)
    if shared.empty:
        return None
    states = None if own.equals(theirs) or row.columns[metric].aggregate == "confusion" else shared
    gap = row.estimate(metric, states) - other.estimate(metric, states)
    return Comparison(row.label, other.label, gap.mean, *gap.interval(), gap.p_value(), len(shared))
