"""How few pixels hold the soft mask."""

import math

import numpy as np

from bench.metrics.base import Case, Metric
from bench.store.columns import share


def gini(mask: np.ndarray) -> float:
    """0 for a uniform mask; near 1 when one pixel holds all of it; NaN for an empty one."""
    values = np.sort(mask, axis=None)
    if values[-1] == 0:
        return math.nan
    weights = 2 * np.arange(1, values.size + 1) - values.size - 1
    return max(0.0, float(weights @ values / (values.size * values.sum())))


class Sparsity(Metric):
    columns = (share("audit", "sparsity", "sparsity", "none"),)

    def measure(self, case: Case) -> dict[str, float]:
        return {"sparsity": gini(case.mask)}
