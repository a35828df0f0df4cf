"""The objects in a state, and each one's share of a map (the paper's appendix E)."""

import numpy as np
from scipy import ndimage

MIN_SHARE = 0.05


def connected_objects(live: np.ndarray) -> np.ndarray:
    """(M,H,W): groups of live pixels that touch, corners included, in reading order."""
    labels, count = ndimage.label(live, structure=np.ones((3, 3)))
    return labels == np.arange(1, count + 1)[:, None, None]


def importance_shares(mask: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """(M,): the mask, zeroed below its mean, summed on each object, over its sum on them all."""
    # The mean of a constant mask can round to just above it.
    strong = np.where(mask >= min(mask.mean(), mask.max()), mask, 0)
    total = strong[objects.any(0)].sum()
    sums = np.array([strong[pixels].sum() for pixels in objects])
    return sums / total if total > 0 else np.zeros(len(objects))


def leading_objects(shares: np.ndarray) -> list[int]:
    """The objects with at least 5% of the importance, greatest first."""
    return [int(i) for i in np.argsort(-shares, kind="stable") if shares[i] >= MIN_SHARE]
