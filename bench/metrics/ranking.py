"""From an (H,W) map to an order of pixels, and to masks."""

import math
import zlib
from functools import lru_cache

import numpy as np
from scipy.stats import rankdata


def ranks(saliency: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Return each pixel's (H,W) rank, from 0. Ties fall in an order seeded by the uint8 state."""
    shuffle = _shuffle(zlib.crc32(state.tobytes()), saliency.size)
    order = shuffle[np.argsort(-saliency.ravel()[shuffle], kind="stable")]
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return rank.reshape(saliency.shape)


@lru_cache(maxsize=32)
def _shuffle(seed: int, size: int) -> np.ndarray:
    """Return a seeded permutation. Every row of a run asks for the same ones, shard by shard."""
    return np.random.RandomState([seed, 1]).permutation(size)


def live_ranks(rank: np.ndarray, live: np.ndarray) -> np.ndarray:
    """Return the same order among the live pixels alone. All others come last, at H·W."""
    among = np.full(rank.shape, rank.size)
    among[live] = np.argsort(np.argsort(rank[live]))
    return among


def top_share(rank: np.ndarray, live: np.ndarray, percent: int) -> np.ndarray:
    """Return an (H,W) mask of the top `percent` of the live pixels, rounded up."""
    return live_ranks(rank, live) < math.ceil(percent * live.sum() / 100)


def is_constant(saliency: np.ndarray) -> bool:
    return saliency.size == 0 or bool(saliency.min() == saliency.max())


def rank_correlation(first: np.ndarray, second: np.ndarray, live: np.ndarray) -> float:
    """Return Spearman's correlation over the live pixels, or NaN if a map is constant there."""
    if is_constant(first[live]) or is_constant(second[live]):
        return math.nan
    return float(np.corrcoef(rankdata(first[live]), rankdata(second[live]))[0, 1])


def soft_mask(saliency: np.ndarray, outputs_mask: bool, signed: bool = False) -> np.ndarray:
    """Turn a map into a mask in [0,1].

    A mask is left as it is. A signed map gives its positive part over its maximum, so that zero
    stays zero. Any other is scaled from its minimum to its maximum, or to zeros if constant.
    """
    if outputs_mask:
        return saliency
    if signed:
        positive = saliency.clip(min=0)
        return positive / (positive.max() or 1)
    if is_constant(saliency):
        return np.zeros(saliency.shape)
    # The range of a finite map could itself overflow. A power of two rescales without rounding.
    scaled = np.ldexp(saliency, -np.frexp(np.abs(saliency).max())[1])
    return (scaled - scaled.min()) / np.ptp(scaled)
