"""How much of a map falls on a half of the screen that the agent cannot see."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from agents.references import to_float
from bench.datasets.dataset import Dataset
from bench.jobs.cache import Cache
from bench.maps.explaining import Explain
from bench.maps.trial import Trial, Variant
from bench.metrics.base import Case, Metric, Score, audited_maps
from bench.metrics.ranking import is_constant, live_ranks, ranks
from bench.settings import Settings
from bench.store.columns import share
from explainers.wrappers import Blinded

SIDES = ("left", "right")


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


@dataclass(frozen=True)
class HalfBlind(Variant):
    """Always sees the median frame on one side, and is asked about its own greedy actions."""

    metric = "blind_share"
    side: str

    def identity(self) -> Any:
        return self.side

    def policy(self, data: Dataset, cache: Cache) -> nn.Module:
        median = to_float(data.reference(cache).median)
        hidden = torch.tensor(half(self.side, *median.shape[1:]))
        return Blinded(super().policy(data, cache), hidden, median)

    def actions(
        self, trial: Trial, states: np.ndarray, intact: np.ndarray, cache: Cache
    ) -> np.ndarray:
        return trial.outputs(states, cache).argmax(1)


class BlindShare(Metric):
    columns = (share("audit", "blind_share", "blind share", "lower"),)
    every_seed = False
    calls_explainer = True

    def jobs(self, trial: Trial, settings: Settings) -> list[Score]:
        left, right = (replace(trial, variant=HalfBlind(side)) for side in SIDES)
        return [
            Score(self, maps, (Explain(left, maps.shard), Explain(right, maps.shard)))
            for maps in audited_maps(trial, settings)
        ]

    def measure(self, case: Case) -> dict[str, Any]:
        shares = [
            blind_share(ranks(saliency, case.pixels), case.live, half(side, *saliency.shape))
            for side, saliency in zip(SIDES, case.other_maps, strict=True)
            if not is_constant(saliency)
        ]
        return {"blind_share": np.mean(shares) if shares else math.nan}
