"""The contest on one game, and the cautions on its scores. docs/statistics.md has their reasons."""

from functools import cached_property

from bench.statistics.contest import Caution, Contest
from bench.statistics.estimates import Estimate
from bench.statistics.scores import GameScores, Summary

STEERING_OVER_CONTROLS = 0.25
"""A quarter of the states: enough to account for the usual gaps in accuracy."""
OVERSHOOT = 0.1
"""Of the action's probability: enough to account for the usual gaps in insertion."""


class Standings(Contest):
    def __init__(self, game: GameScores) -> None:
        super().__init__(game.name, game.title, [game])
        self.game = game

    def summary(self, label: str, metric: str) -> Summary:
        return self.game.row(label).summary(metric) if label in self.titles else Summary()

    def difference(self, label: str, other: str, metric: str) -> tuple[Estimate, int] | None:
        return self.game.row(label).minus(self.game.row(other), metric)

    def cautions(self, label: str, metric: str) -> list[Caution]:
        if label in self.controls or not self.summary(label, metric).known:
            return []
        column = self.columns[metric]
        is_insertion = column.table == "auc" and metric.startswith("insertion@")
        is_agreement = column.table == "audit" and metric.startswith("agreement@")
        is_fidelity = column.table == "fidelity" and column.aggregate == "confusion"
        found: list[Caution] = []
        if self.trails_controls(label, metric):
            found.append("controls")
        if (is_insertion or is_agreement or is_fidelity) and self.steers(label):
            found.append("steering")
        if is_insertion and self.overshoots(label):
            found.append("overshoot")
        return found

    def steers(self, label: str) -> bool:
        return self.summary(label, "steering").mean > self.steering_chance + STEERING_OVER_CONTROLS

    def overshoots(self, label: str) -> bool:
        return self.summary(label, "overshoot").mean > OVERSHOOT

    @cached_property
    def steering_chance(self) -> float:
        """The highest control's `steering`."""
        rates = [self.summary(control, "steering") for control in self.controls]
        return max((rate.mean for rate in rates if rate.known), default=0)
