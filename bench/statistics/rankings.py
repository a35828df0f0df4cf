"""Orders of the explainers, and how far they agree."""

import math
from collections.abc import Iterable

import numpy as np

from bench.statistics.contest import Contest

Merits = dict[str, float]
"""By label. Higher is better."""


def merits(contest: Contest, metric: str, labels: Iterable[str] | None = None) -> Merits:
    """Of the explainers, or of `labels`. Rounding keeps float error from breaking a tie."""
    if not contest.is_ranked(metric):
        return {}
    known = [x for x in labels or contest.explainers if contest.competes(x, metric)]
    return {label: round(contest.merit(label, metric), 9) for label in known}


def ranks(scores: Merits) -> dict[str, int]:
    """1 for the best. Equal scores share a rank."""
    return {
        label: 1 + sum(other > score for other in scores.values())
        for label, score in scores.items()
    }


def kendall_tau(first: Merits, second: Merits) -> float:
    """τ-b over the labels that both have; NaN if either has them all equal."""
    from scipy.stats import kendalltau  # Half a second to import.

    shared = [label for label in first if label in second]
    ours, theirs = [first[label] for label in shared], [second[label] for label in shared]
    if len(set(ours)) < 2 or len(set(theirs)) < 2:
        return math.nan
    return float(kendalltau(ours, theirs).statistic)


def mean_kendall_tau(pairs: Iterable[tuple[Merits, Merits]]) -> float:
    """Over the pairs on which τ is defined."""
    taus = [tau for pair in pairs if not math.isnan(tau := kendall_tau(*pair))]
    return float(np.mean(taus)) if taus else math.nan
