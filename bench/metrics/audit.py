"""The audit's formulas. Each gives NaN where it is undefined."""

import math

import numpy as np
from scipy.stats import rankdata

from bench.metrics.ranking import is_constant, live_ranks


def total_variation(p: np.ndarray, q: np.ndarray) -> float:
    return float(np.abs(p - q).sum() / 2)


def gini(mask: np.ndarray) -> float:
    """0 for a uniform mask; near 1 when one pixel holds all of it."""
    values = np.sort(mask, axis=None)
    if values[-1] == 0:
        return math.nan
    weights = 2 * np.arange(1, values.size + 1) - values.size - 1
    return max(0.0, float(weights @ values / (values.size * values.sum())))


def rank_correlation(first: np.ndarray, second: np.ndarray, live: np.ndarray) -> float:
    """Spearman's, with average ranks, over the live pixels."""
    if is_constant(first[live]) or is_constant(second[live]):
        return math.nan
    return float(np.corrcoef(rankdata(first[live]), rankdata(second[live]))[0, 1])


def blind_share(rank: np.ndarray, live: np.ndarray, hidden: np.ndarray) -> float:
    """The share of the top k live pixels that are hidden; k is a quarter of the visible ones."""
    k = math.ceil((live & ~hidden).sum() / 4)
    if k == 0 or not (live & hidden).any():
        return math.nan
    return float(hidden[live_ranks(rank, live) < k].mean())


def half(side: str, height: int, width: int) -> np.ndarray:
    """(H,W): the "left" or the "right" half of a frame."""
    left = np.arange(width) < width // 2
    return np.tile(left if side == "left" else ~left, (height, 1))


def middle_action(outputs: np.ndarray) -> int:
    """The action at index ⌊K/2⌋, by descending logit."""
    return int(np.argsort(-outputs, kind="stable")[len(outputs) // 2])
