"""The cheap metrics of the audit, which need only the maps of the scored states."""

import math
import zlib

import numpy as np
from scipy import ndimage

from bench.metrics.base import Case, FewMasks, Metric
from bench.metrics.ranking import top_share
from bench.store.columns import unit_column

BUDGETS = (10, 25, 50)
AGREEMENTS = [
    unit_column("audit", f"agreement@{b}", f"agree@{b}", "higher", against_controls=True)
    for b in BUDGETS
]
DISTANCES = [
    unit_column("audit", f"distance@{b}", f"dist@{b}", "lower", against_controls=True)
    for b in BUDGETS
]


def total_variation(p: np.ndarray, q: np.ndarray) -> float:
    return float(np.abs(p - q).sum() / 2)


class Budgets(FewMasks):
    """What the agent does when it sees only the top few percent of the live pixels."""

    name = "budgets"
    columns = (*AGREEMENTS, *DISTANCES)

    def masks(self, case: Case) -> list[np.ndarray]:
        return [top_share(case.rank, case.live, budget) for budget in BUDGETS]

    def score(self, case: Case, clean: np.ndarray, masked: np.ndarray) -> dict[str, float]:
        scores = {}
        for budget, p in zip(BUDGETS, masked, strict=True):
            scores[f"agreement@{budget}"] = float(p.argmax() == case.action)
            scores[f"distance@{budget}"] = total_variation(clean, p)
        return scores if case.live.any() else dict.fromkeys(scores, math.nan)


def gini(mask: np.ndarray) -> float:
    """Return 0 for a uniform mask, nearly 1 if one pixel holds it all, and NaN if it is empty."""
    values = np.sort(mask, axis=None)
    if values[-1] == 0:
        return math.nan
    weights = 2 * np.arange(1, values.size + 1) - values.size - 1
    return max(0.0, float(weights @ values / (values.size * values.sum())))


class Sparsity(Metric):
    """How few pixels hold the soft mask, by its Gini index (Chalasani et al., 2020)."""

    name = "sparsity"
    columns = (unit_column("audit", "sparsity", "sparsity", "none"),)

    def measure(self, case: Case) -> dict[str, float]:
        return {"sparsity": gini(case.mask)}


MIN_SHARE = 0.05


def connected_objects(live: np.ndarray) -> np.ndarray:
    """Return the (M,H,W) groups of live pixels that touch, corners included, in reading order."""
    labels, count = ndimage.label(live, structure=np.ones((3, 3)))
    return labels == np.arange(1, count + 1)[:, None, None]


def importance_shares(mask: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Return each object's share of the mask on them all, once it is zeroed below its mean."""
    # The mean of a constant mask can round to just above it.
    strong = np.where(mask >= min(mask.mean(), mask.max()), mask, 0)
    total = strong[objects.any(0)].sum()
    sums = np.array([strong[pixels].sum() for pixels in objects])
    return sums / total if total > 0 else np.zeros(len(objects))


def leading_objects(shares: np.ndarray) -> list[int]:
    """Return the objects with at least 5% of the importance, greatest first."""
    return [int(i) for i in np.argsort(-shares, kind="stable") if shares[i] >= MIN_SHARE]


MAX_RANDOM_OBJECTS = 32


class Counterfactual(Metric):
    """Whether removing the map's top object changes the action, and how often a random one does."""

    name = "counterfactual"
    columns = (
        unit_column("audit", "counterfactual_flip", "flip", "higher"),
        unit_column("audit", "counterfactual_flip_random", "flip, random", "none"),
    )

    def measure(self, case: Case) -> dict[str, float]:
        objects = connected_objects(case.live)
        shares = importance_shares(case.mask, objects)
        top = chance = math.nan
        if shares.any():
            random = np.random.RandomState([zlib.crc32(case.pixels.tobytes()), 3])
            drawn = random.permutation(len(objects))
            place = int(shares[drawn].argmax())
            # The random objects are the same for every row, so all rows share their answers.
            flips = self._flips(case, objects[drawn[:MAX_RANDOM_OBJECTS]])
            is_among = place < len(flips)
            top = float(flips[place] if is_among else self._flips(case, objects[drawn[[place]]])[0])
            chance = flips.mean()
        return {"counterfactual_flip": top, "counterfactual_flip_random": chance}

    def _flips(self, case: Case, objects: np.ndarray) -> np.ndarray:
        """Say for each of (M,H,W) objects whether removing it changes the action."""
        return case.probabilities(~objects).argmax(1) != case.action
