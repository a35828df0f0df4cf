"""The recommendation says which explainer to use. Prediction ranks, and the tests judge."""

from dataclasses import dataclass

from bench.report.verdicts import summarise_verdicts
from bench.statistics.leaderboard import Leaderboard
from bench.statistics.pooled import where_ranked

CHEAP = 0.1
"""A cheap explainer costs at most this share of what the best one does, for each state."""


@dataclass(frozen=True)
class Recommendation:
    """A recommendation names rows by their labels. None of them fails a test on any env."""

    board: Leaderboard
    """This has only the envs on which the score was measured. Scores and costs are its means."""
    column_name: str
    """This is `prediction`, or the score that stands in where that was not measured."""
    best: str
    ties: list[str]
    """The best does not beat these, which are in order."""
    cheap: str | None
    """This is the best of those that have at most a tenth of its cost, if any has."""


def recommend(whole: Leaderboard) -> Recommendation | None:
    """Choose among the explainers that fail no test, or return None if no such row has a score."""
    if not whole.ranked_by:
        return None
    board, column_name = where_ranked(whole), whole.ranked_by[0]
    scored = [label for label in board.explainers if board.competes(label, column_name)]
    sound = [label for label in scored if not summarise_verdicts(whole, label).faults]
    if not sound:
        return None
    best, *others = board.in_order(sound)
    ties = [label for label in others if not board.beats(best, label, column_name)]
    cheap = next((label for label in others if _is_cheap(board, label, best)), None)
    return Recommendation(board, column_name, best, ties, cheap)


def _is_cheap(board: Leaderboard, label: str, best: str) -> bool:
    cost = board.cost_column
    if cost is None or not (board.competes(label, cost.name) and board.competes(best, cost.name)):
        return False
    limit = CHEAP * board.summary(best, cost.name).mean
    return limit > 0 and board.summary(label, cost.name).mean <= limit
