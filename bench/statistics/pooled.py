"""Pooling compares rows over several games, stages and agents. Each env weighs alike."""

from itertools import combinations, compress

import numpy as np

from bench.statistics.estimates import Estimate, average_of_independent
from bench.statistics.leaderboard import Caution, EnvLeaderboard, Leaderboard
from bench.statistics.rankings import mean_kendall_tau, ranks, signed_means
from bench.statistics.scores import EnvScores, Summary
from bench.store.current import can_be_pooled


class PooledLeaderboard(Leaderboard):
    """This leaderboard compares the rows by their means over several envs.

    A row that lacks a column on an env where another row has it is shown, but does not compete.
    """

    def __init__(self, envs: list[EnvScores]) -> None:
        super().__init__("all", f"Mean of {len(envs)}", envs)
        self.boards = [EnvLeaderboard(env) for env in envs]
        self._summaries: dict[tuple[str, str], Summary] = {}
        self._envs_of: dict[tuple[str, str], list[EnvLeaderboard]] = {}
        self._measured: dict[str, list[EnvLeaderboard]] = {}

    def envs_of(self, label: str, column_name: str) -> list[EnvLeaderboard]:
        """Return the leaderboards of the envs that a row's pooled score is the mean of."""
        if (label, column_name) not in self._envs_of:
            self._envs_of[label, column_name] = self._alike(label, column_name)
        return self._envs_of[label, column_name]

    def _alike(self, label: str, column_name: str) -> list[EnvLeaderboard]:
        """Return the envs that have a score from the latest revision of the row and the metric."""
        known = [board for board in self.boards if board.summary(label, column_name).known]
        scores = [board.env.row(label).measurement(column_name) for board in known]
        return list(compress(known, can_be_pooled(scores)))

    def measured(self, column_name: str) -> list[EnvLeaderboard]:
        """Return the leaderboards of the envs on which any row has a score in a column."""
        if column_name not in self._measured:
            self._measured[column_name] = [board for board in self.boards if board.has(column_name)]
        return self._measured[column_name]

    def summary(self, label: str, column_name: str) -> Summary:
        if (label, column_name) not in self._summaries:
            self._summaries[label, column_name] = self._summarise(label, column_name)
        return self._summaries[label, column_name]

    def estimate(self, label: str, column_name: str) -> Estimate:
        boards = self.envs_of(label, column_name)
        return average_of_independent([board.estimate(label, column_name) for board in boards])

    def competes(self, label: str, column_name: str) -> bool:
        return 0 < len(self.envs_of(label, column_name)) == len(self.measured(column_name))

    def difference(self, label: str, other: str, column_name: str) -> tuple[Estimate, int] | None:
        gaps = []
        total_states = 0
        for board in self.measured(column_name):
            paired = board.difference(label, other, column_name)
            if paired is None:
                return None
            gap, states = paired
            gaps.append(gap)
            total_states += states
        return average_of_independent(gaps), total_states

    def cautions(self, label: str, column_name: str) -> list[Caution]:
        """Return the cautions on a pooled score.

        A score that may be inflated on any env may be so here. The controls, however, are
        compared with the pooled score itself.
        """
        boards = self.envs_of(label, column_name)
        if not boards:
            return []
        anywhere: set[Caution] = set()
        for board in boards:
            anywhere.update(board.cautions(label, column_name))
        inflations = self.columns[column_name].role.inflated_by
        found: list[Caution] = [inflation for inflation in inflations if inflation in anywhere]
        if not self.competes(label, column_name):
            return [*found, "partial"]
        if self.trails_controls(label, column_name):
            return ["controls", *found]
        return found

    def ranks(self, column_name: str) -> dict[str, dict[str, int]]:
        """Return each explainer's rank on each env that has it, by label and then by env."""
        found: dict[str, dict[str, int]] = {}
        for board in self.boards:
            for label, rank in ranks(signed_means(board, column_name)).items():
                found.setdefault(label, {})[board.name] = rank
        return found

    def agreement(self, column_name: str) -> float:
        """Return Kendall's τ between the envs' rankings, averaged over their pairs."""
        by_env = [signed_means(board, column_name) for board in self.boards]
        return mean_kendall_tau(combinations(by_env, 2))

    def _summarise(self, label: str, column_name: str) -> Summary:
        boards = self.envs_of(label, column_name)
        if not boards:
            statuses = {board.summary(label, column_name).status for board in self.boards}
            return Summary(status=next(s for s in ("failed", "ok", "skipped") if s in statuses))
        summaries = [board.summary(label, column_name) for board in boards]
        means = [each.mean for each in summaries]
        column = self.columns[column_name]
        low = high = np.nan
        if column.aggregate != "timing":
            interval = self.estimate(label, column_name).interval()
            low, high = np.clip(interval, *column.limits).tolist()
        return Summary(
            mean=float(np.mean(means)),
            std=float(np.std(means, ddof=1)) if len(means) > 1 else np.nan,
            std_over="envs",
            ci_low=low,
            ci_high=high,
            n=sum(each.n for each in summaries),
            seeds=min(each.seeds for each in summaries),
            status="ok" if all(each.status == "ok" for each in summaries) else "extrapolated",
        )


def leaderboard_of(envs: list[EnvScores]) -> Leaderboard:
    """Return the leaderboard of a single env, or the pooled one of several."""
    return EnvLeaderboard(envs[0]) if len(envs) == 1 else PooledLeaderboard(envs)


def where_ranked(board: Leaderboard) -> Leaderboard:
    """Return the leaderboard of only those envs that have the score which ranks a board's rows."""
    if not (isinstance(board, PooledLeaderboard) and board.ranked_by):
        return board
    envs = [each.env for each in board.measured(board.ranked_by[0])]
    return board if envs == board.envs else leaderboard_of(envs)
