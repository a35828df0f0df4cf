"""The same maps under other references: does the winner change?"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from bench.statistics.rankings import Merits, mean_kendall_tau, merits, ranks
from bench.statistics.standings import Standings

HEADLINES = ("insertion@0.25", "deletion@0.25", "agreement@25", "distance@25")
"""One metric of each kind that is judged against the controls."""


@dataclass(frozen=True)
class Rankings:
    """The explainers' order on one metric under each reference. Controls are left out."""

    metric: str
    scores: dict[str, Merits]
    """By reference."""

    def ranks(self, reference: str) -> dict[str, int]:
        return ranks(self.scores[reference])

    def order(self, reference: str, titles: dict[str, str]) -> str:
        tied: dict[int, list[str]] = {}
        for label, rank in self.ranks(reference).items():
            tied.setdefault(rank, []).append(titles[label])
        return " > ".join(" = ".join(tied[rank]) for rank in sorted(tied))

    @cached_property
    def agreement(self) -> float:
        return mean_kendall_tau(combinations(self.scores.values(), 2))


def rankings(standings: Standings) -> list[Rankings]:
    swept = [standings.columns[name] for name in standings.metrics("references")]
    found = []
    for metric in HEADLINES:
        scores = {c.prefix: merits(standings, c.name) for c in swept if c.base_name == metric}
        if scores and all(len(each) > 1 for each in scores.values()):
            found.append(Rankings(metric, scores))
    return found
