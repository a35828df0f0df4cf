"""Whether removing the map's top object changes the action, and how often a random one does."""

import math
import zlib

import numpy as np

from bench.metrics.base import Case, Metric
from bench.metrics.objects import connected_objects, importance_shares
from bench.store.columns import share

MAX_RANDOM_OBJECTS = 32


class Counterfactual(Metric):
    columns = (
        share("audit", "counterfactual_flip", "flip", "higher"),
        share("audit", "counterfactual_flip_random", "flip, random", "none"),
    )

    def measure(self, case: Case) -> dict[str, float]:
        objects = connected_objects(case.live)
        shares = importance_shares(case.mask, objects)
        top, chance = math.nan, math.nan
        if shares.any():
            random = np.random.RandomState([zlib.crc32(case.pixels.tobytes()), 3])
            drawn = random.permutation(len(objects))
            removed = [drawn[shares[drawn].argmax()], *drawn[:MAX_RANDOM_OBJECTS]]
            flips = case.probabilities(~objects[removed]).argmax(1) != case.action
            top, chance = float(flips[0]), flips[1:].mean()
        return {"counterfactual_flip": top, "counterfactual_flip_random": chance}
