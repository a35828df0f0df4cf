"""Insertion and deletion curves, and the areas under them."""

import numpy as np
import torch

from bench.metrics.ranking import live_ranks
from explainers import Overlays

FRACTIONS = (0.25, 0.5, 1.0)


def curves(
    overlays: Overlays,
    action: int,
    rank: np.ndarray,
    live: np.ndarray,
    max_points: int = 0,
) -> np.ndarray:
    """(2,N+1): p_0 … p_N for insertion, then for deletion.

    A step on a pixel that is not live changes nothing, so the policy is not asked about it.
    """
    counts = sample_points(int(live.sum()), max_points)
    logits = overlays.sweep_logits(torch.tensor(live_ranks(rank, live)), torch.tensor(counts))
    inserted, deleted = logits.double().softmax(2)[:, :, action].cpu().numpy()
    # Deleting nothing is inserting everything, and the other way round, to the last digit.
    deleted[[0, -1]] = inserted[[-1, 0]]
    live_so_far = np.concatenate([[0], np.cumsum(live.ravel()[np.argsort(rank, axis=None)])])
    return np.stack([np.interp(live_so_far, counts, p) for p in (inserted, deleted)])


def sample_points(live: int, max_points: int) -> np.ndarray:
    """Rising counts from 0 to `live`: all of them, or `max_points` that are denser at the start."""
    if max_points == 0 or live <= max_points:
        return np.arange(live + 1)
    steps = np.arange(max_points)
    return steps + np.round((live - steps[-1]) * (steps / steps[-1]) ** 2).astype(int)


def areas(both: np.ndarray) -> dict[str, float]:
    """The mean of p_1 … p_⌊αN⌋, for each curve and each α."""
    pixels = both.shape[1] - 1
    return {
        f"{kind}@{fraction}": float(curve[1 : int(fraction * pixels) + 1].mean())
        for kind, curve in zip(("insertion", "deletion"), both, strict=True)
        for fraction in FRACTIONS
    }


def plotted_steps(pixels: int) -> np.ndarray:
    """The steps at which a curve is kept for the figures."""
    return np.unique(np.geomspace(1, pixels, 64).round().astype(int))
