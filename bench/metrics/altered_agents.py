"""The metrics of the deep audit that explain an altered agent: half blind, or with new weights."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from agents.contexts import Context
from agents.references import to_float
from bench.datasets.dataset import Dataset
from bench.jobs.cache import Cache
from bench.maps.explaining import Explain
from bench.maps.trial import Trial, Variant
from bench.metrics.base import Case, Metric, Score, audited_maps
from bench.metrics.ranking import is_constant, live_ranks, rank_correlation, ranks
from bench.settings import Settings
from bench.store.columns import unit_column
from explainers.wrappers import Blinded

SIDES = ("left", "right")


def blind_share(rank: np.ndarray, live: np.ndarray, hidden: np.ndarray) -> float:
    """Return the hidden share of the top k live pixels, where k is a quarter of the visible."""
    k = math.ceil((live & ~hidden).sum() / 4)
    if k == 0 or not (live & hidden).any():
        return math.nan
    return float(hidden[live_ranks(rank, live) < k].mean())


def half(side: str, height: int, width: int) -> np.ndarray:
    """Return an (H,W) mask of the "left" or the "right" half of a frame."""
    left = np.arange(width) < width // 2
    return np.tile(left if side == "left" else ~left, (height, 1))


@dataclass(frozen=True)
class HalfBlind(Variant):
    """This agent sees the median frame on one side, and is asked about its own actions."""

    metric = "blind_share"
    side: str

    @property
    def name(self) -> str:
        return f"blind-{self.side}"

    def identity(self) -> Any:
        return self.side

    def policy(self, intact: nn.Module, data: Dataset, cache: Cache) -> nn.Module:
        median = to_float(data.reference(cache).median)
        hidden = torch.tensor(half(self.side, *median.shape[1:]))
        return Blinded(super().policy(intact, data, cache), hidden, median)

    def actions(
        self,
        trial: Trial,
        states: np.ndarray,
        contexts: Sequence[Context],
        intact: np.ndarray,
        cache: Cache,
    ) -> np.ndarray:
        return trial.outputs(states, contexts, cache).argmax(1)


class BlindShare(Metric):
    """How much of a map falls on a half of the screen that the agent cannot see."""

    name = "blind_share"
    uses_fit = False
    columns = (unit_column("audit", "blind_share", "blind share", "lower"),)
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


def randomized(policy: nn.Module, seed: int = 0) -> nn.Module:
    """Return a copy on the CPU, with every layer initialised afresh."""
    fresh = copy.deepcopy(policy).cpu()
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        for parameter in fresh.parameters():  # For those that no `reset_parameters` covers.
            parameter.normal_(0, float(parameter.square().mean().sqrt()))
        for module in fresh.modules():
            if callable(reset := getattr(module, "reset_parameters", None)):
                reset()
    return fresh


class Randomized(Variant):
    """This agent has new weights, and is still asked about the intact agent's actions."""

    metric = "randomization"
    name = "randomized"

    def policy(self, intact: nn.Module, data: Dataset, cache: Cache) -> nn.Module:
        return randomized(intact)


class Randomization(Metric):
    """How much of a map survives when the weights are drawn afresh (Adebayo et al., 2018)."""

    name = "randomization"
    columns = (unit_column("audit", "randomization", "randomization", "lower"),)
    every_seed = False
    calls_explainer = True

    def jobs(self, trial: Trial, settings: Settings) -> list[Score]:
        altered = replace(trial, variant=Randomized())
        audited = audited_maps(trial, settings)
        return [Score(self, maps, (Explain(altered, maps.shard),)) for maps in audited]

    def measure(self, case: Case) -> dict[str, float]:
        (other,) = case.other_maps
        return {"randomization": abs(rank_correlation(case.saliency, other, case.live))}
