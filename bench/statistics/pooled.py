"""The contest over several games, stages and agents. Each `env` weighs alike."""

from itertools import combinations

import numpy as np

from bench.statistics.contest import Caution, Contest
from bench.statistics.estimates import Estimate, average_of_independent
from bench.statistics.rankings import mean_kendall_tau, merits, ranks
from bench.statistics.scores import GameScores, RowScores, Summary
from bench.statistics.standings import Standings


class Pooled(Contest):
    """A row that lacks a metric on an `env` where another has it is shown, and does not compete."""

    def __init__(self, games: list[GameScores]) -> None:
        super().__init__("all", f"Mean of {len(games)}", games)
        self.parts = [Standings(game) for game in games]
        self._summaries: dict[tuple[str, str], Summary] = {}
        self._games_of: dict[tuple[str, str], list[Standings]] = {}
        self._measured: dict[str, list[Standings]] = {}

    def games_of(self, label: str, metric: str) -> list[Standings]:
        if (label, metric) not in self._games_of:
            self._games_of[label, metric] = self._alike(label, metric)
        return self._games_of[label, metric]

    def _alike(self, label: str, metric: str) -> list[Standings]:
        """The games with the score. Of unlike revisions of row or metric, the latest counts."""
        known = [game for game in self.parts if game.summary(label, metric).known]
        revisions = [_revision(game.game.row(label), metric) for game in known]
        latest = max(revisions, key=lambda revision: revision[0], default=None)
        return [game for game, own in zip(known, revisions, strict=True) if own == latest]

    def measured(self, metric: str) -> list[Standings]:
        """The games on which any row has the metric."""
        if metric not in self._measured:
            self._measured[metric] = [game for game in self.parts if game.has(metric)]
        return self._measured[metric]

    def summary(self, label: str, metric: str) -> Summary:
        if (label, metric) not in self._summaries:
            self._summaries[label, metric] = self._summarise(label, metric)
        return self._summaries[label, metric]

    def competes(self, label: str, metric: str) -> bool:
        return 0 < len(self.games_of(label, metric)) == len(self.measured(metric))

    def difference(self, label: str, other: str, metric: str) -> tuple[Estimate, int] | None:
        by_game = [game.difference(label, other, metric) for game in self.measured(metric)]
        paired = [each for each in by_game if each]
        if len(paired) < len(by_game):
            return None
        return average_of_independent([gap for gap, _ in paired]), sum(n for _, n in paired)

    def cautions(self, label: str, metric: str) -> list[Caution]:
        """Steering or overshoot on any game counts. The controls are met on the pooled score."""
        games = self.games_of(label, metric)
        if not games:
            return []
        anywhere = {caution for game in games for caution in game.cautions(label, metric)}
        inherited: tuple[Caution, ...] = ("steering", "overshoot")
        found = [caution for caution in inherited if caution in anywhere]
        if not self.competes(label, metric):
            return [*found, "partial"]
        return ["controls", *found] if self.trails_controls(label, metric) else found

    def ranks(self, metric: str) -> dict[str, list[int]]:
        """Each explainer's rank on each game that has it. Controls are not ranked."""
        found: dict[str, list[int]] = {}
        for game in self.parts:
            for label, rank in ranks(merits(game, metric)).items():
                found.setdefault(label, []).append(rank)
        return found

    def agreement(self, metric: str) -> float:
        """Kendall's τ between the games' rankings, averaged over their pairs."""
        return mean_kendall_tau(combinations([merits(game, metric) for game in self.parts], 2))

    def _summarise(self, label: str, metric: str) -> Summary:
        games = self.games_of(label, metric)
        if not games:
            statuses = {game.summary(label, metric).status for game in self.parts}
            return Summary(status=next(s for s in ("failed", "ok", "skipped") if s in statuses))
        summaries = [game.summary(label, metric) for game in games]
        means, column = [each.mean for each in summaries], self.columns[metric]
        low = high = np.nan
        if column.aggregate != "timing":
            estimates = [game.game.row(label).estimate(metric) for game in games]
            interval = average_of_independent(estimates).interval()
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


def _revision(row: RowScores, metric: str) -> tuple[int, list[object]]:
    """The sum of the versions, and all that must be equal across games.

    An explainer's options may be set by game, and our own source changes with every release.
    """
    measurements = (m for result in row.results for m in result.record.measurements.values())
    scorer = next(m.identity for m in measurements if any(c.name == metric for c in m.columns))
    both = row.record.identity.explainer, scorer
    code = [(each.name, each.version, "" if each.built_in else each.source) for each in both]
    return sum(each.version for each in both), [*code, scorer.options]
