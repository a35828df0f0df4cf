"""What the agent does when it sees only the top few percent of the live pixels."""

import math

import numpy as np

from bench.metrics.base import Case, Metric
from bench.metrics.ranking import top_share
from bench.store.columns import share

BUDGETS = (10, 25, 50)
AGREEMENTS = [
    share("audit", f"agreement@{b}", f"agree@{b}", "higher", against_controls=True) for b in BUDGETS
]
DISTANCES = [
    share("audit", f"distance@{b}", f"dist@{b}", "lower", against_controls=True) for b in BUDGETS
]


def total_variation(p: np.ndarray, q: np.ndarray) -> float:
    return float(np.abs(p - q).sum() / 2)


class Budgets(Metric):
    columns = (*AGREEMENTS, *DISTANCES)

    def measure(self, case: Case) -> dict[str, float]:
        clean, *kept = case.clean_and_masked(top_share(case.rank, case.live, b) for b in BUDGETS)
        scores = {}
        for budget, p in zip(BUDGETS, kept, strict=True):
            scores[f"agreement@{budget}"] = float(p.argmax() == case.action)
            scores[f"distance@{budget}"] = total_variation(clean, p)
        return scores if case.live.any() else dict.fromkeys(scores, math.nan)
