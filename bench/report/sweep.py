"""The same maps under other references: does the winner change?"""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bench.results.format1 import COLUMNS as METRICS
from bench.results.format1 import REFERENCES
from bench.results.scores import HEADLINES, GameScores

SWEPT = [
    "accuracy",
    *(name for name, metric in METRICS.items() if metric.against_controls and not metric.prefix),
]


@dataclass(frozen=True)
class Rankings:
    """The explainers' order on one metric under each reference. Controls are left out."""

    metric: str
    labels: list[str]
    scores: dict[str, np.ndarray]
    """By reference, in the order of `labels`. Higher is better."""

    def ranks(self, reference: str) -> list[int]:
        """1 for the best; equal scores share a rank."""
        scores = self.scores[reference]
        return [1 + int((scores > score).sum()) for score in scores]

    def order(self, reference: str) -> str:
        ranked = sorted(zip(self.ranks(reference), self.labels, strict=True))
        places = sorted({rank for rank, _ in ranked})
        return " > ".join(" = ".join(n for rank, n in ranked if rank == p) for p in places)

    @property
    def agreement(self) -> float:
        """Kendall's τ-b, averaged over the pairs of references on which it is defined."""
        signs = [np.sign(s[:, None] - s).ravel() for s in self.scores.values() if np.ptp(s) > 0]
        taus = [a @ b / math.sqrt((a @ a) * (b @ b)) for a, b in combinations(signs, 2)]
        return float(np.mean(taus)) if taus else math.nan


def has_sweep(game: GameScores) -> bool:
    return any(row.tables(f"{REFERENCES[0]}/accuracy") for row in game.rows)


def rankings(game: GameScores) -> list[Rankings]:
    found = []
    for metric in HEADLINES:
        means = {
            row.label: [row.summary(f"{reference}/{metric}").mean for reference in REFERENCES]
            for row in game.explainers
        }
        means = {label: row for label, row in means.items() if np.isfinite(row).all()}
        if len(means) > 1:
            columns = METRICS[metric].sign * np.array(list(means.values())).T.round(6)
            found.append(Rankings(metric, list(means), dict(zip(REFERENCES, columns, strict=True))))
    return found
