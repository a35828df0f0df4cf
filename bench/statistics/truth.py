"""This module ranks rows by the mean of the two tests of truth, and compares the two tests."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bench.statistics.estimates import Estimate, average_of_independent
from bench.statistics.leaderboard import Caution, Leaderboard
from bench.statistics.rankings import kendall_tau, signed_means
from bench.statistics.scores import Summary
from bench.store.columns import unit_column
from bench.store.roles import PLANTED, REAL, RIGHT

TRUTH = "truth"
"""This names the one column of a `TruthLeaderboard`."""


class TruthLeaderboard(Leaderboard):
    """This leaderboard has one column, the mean of another leaderboard's tests of truth.

    The tests put different questions to different networks, so they count as independent.
    """

    def __init__(self, board: Leaderboard) -> None:
        super().__init__(board.name, board.title, board.envs)
        self.board = board
        self.tests = _usual_tests(board)
        self.columns = {TRUTH: unit_column("truth", TRUTH, "truth", "higher")}

    def taken_by(self, label: str) -> list[str]:
        """Name the tests that a row has a score in. A row that lacks one does not compete."""
        return [test for test in self.tests if self.board.summary(label, test).known]

    def summary(self, label: str, column_name: str = TRUTH) -> Summary:
        parts = [self.board.summary(label, test) for test in self.taken_by(label)]
        if not parts:
            return Summary()
        estimate = self.estimate(label, column_name)
        low, high = np.clip(estimate.interval(), 0, 1).tolist()
        states = sum(part.n for part in parts)
        return Summary(estimate.mean, ci_low=low, ci_high=high, n=states, seeds=1, status="ok")

    def estimate(self, label: str, column_name: str) -> Estimate:
        tests = self.taken_by(label)
        return average_of_independent([self.board.estimate(label, test) for test in tests])

    def competes(self, label: str, column_name: str) -> bool:
        return bool(self.tests) and all(self.board.competes(label, test) for test in self.tests)

    def difference(self, label: str, other: str, column_name: str) -> tuple[Estimate, int] | None:
        gaps = []
        total_states = 0
        for test in self.tests:
            paired = self.board.difference(label, other, test)
            if paired is None:
                return None
            gaps.append(paired[0])
            total_states += paired[1]
        return average_of_independent(gaps), total_states

    def cautions(self, label: str, column_name: str) -> list[Caution]:
        return []

    def ties(self, label: str) -> list[str]:
        """Return the other explainers that the paired test cannot tell from one, best first."""
        found = []
        for other in self.best_first(self.explainers, TRUTH):
            if (label, other) not in self.comparisons(TRUTH):
                continue
            if not (self.beats(label, other, TRUTH) or self.beats(other, label, TRUTH)):
                found.append(other)
        return found


def _usual_tests(board: Leaderboard) -> list[str]:
    """Name the tests to rank by, leaving out one that few of the explainers took."""
    takers = {}
    for test in board.headlines("truth"):
        takers[test] = sum(board.summary(label, test).known for label in board.explainers)
    return [test for test, count in takers.items() if 2 * count >= max(takers.values())]


def by_truth(board: Leaderboard, labels: Sequence[str] | None = None) -> list[str]:
    """Sort rows by truth, with the controls last. Without truth, the order stays as it is."""
    return TruthLeaderboard(board).best_first(labels or board.labels, TRUTH)


@dataclass(frozen=True)
class Agreement:
    """This says how far the planted and the real test agree about the explainers."""

    kendall_tau: float
    explainers: int
    same_side: int
    """This many explainers have both of their means on one side of the threshold `RIGHT`."""


def agreement_of_tests(board: Leaderboard) -> Agreement | None:
    """Compare the two tests of truth, or return None if under two explainers took both."""
    planted = signed_means(board, PLANTED)
    real = signed_means(board, REAL)
    both = [label for label in planted if label in real]
    if len(both) < 2:
        return None
    same_side = sum((planted[label] >= RIGHT) == (real[label] >= RIGHT) for label in both)
    return Agreement(kendall_tau(planted, real), len(both), same_side)
