"""How well an order of pixels finds the true marks. `rank` is (H,W), and 0 comes first."""

import math

import numpy as np


def pointing(rank: np.ndarray, truth: np.ndarray, decoys: np.ndarray) -> float:
    """The share of the pairs of a true mark and a decoy where the true one is reached first.

    `truth` and `decoys` hold an (H,W) region for each mark.
    """
    true_reached = np.array([rank[region].min() for region in truth])
    decoy_reached = np.array([rank[region].min() for region in decoys])
    return float((true_reached[:, None] < decoy_reached).mean())


def localization(rank: np.ndarray, live: np.ndarray, truth: np.ndarray) -> float:
    """The share of the top k live pixels that lie in a true mark, where k of them all do."""
    inside = truth.max(0)[live]
    if not inside.any():
        return math.nan
    return float(inside[np.argsort(rank[live])[: inside.sum()]].mean())
