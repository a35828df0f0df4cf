"""How much of a map survives when the agent's weights are drawn afresh (Adebayo et al., 2018)."""

import copy
from dataclasses import replace

import torch
from torch import nn

from bench.datasets.dataset import Dataset
from bench.jobs.cache import Cache
from bench.maps.explaining import Explain
from bench.maps.trial import Trial, Variant
from bench.metrics.base import Case, Metric, Score, audited_maps
from bench.metrics.ranking import rank_correlation
from bench.settings import Settings
from bench.store.columns import share


def randomized(policy: nn.Module, seed: int = 0) -> nn.Module:
    """A copy on the CPU, with every layer initialised afresh."""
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
    """It is still asked about the intact agent's actions."""

    metric = "randomization"

    def policy(self, data: Dataset, cache: Cache) -> nn.Module:
        return randomized(data.agent.policy())


class Randomization(Metric):
    columns = (share("audit", "randomization", "randomization", "lower"),)
    every_seed = False
    calls_explainer = True

    def jobs(self, trial: Trial, settings: Settings) -> list[Score]:
        altered = replace(trial, variant=Randomized())
        audited = audited_maps(trial, settings)
        return [Score(self, maps, (Explain(altered, maps.shard),)) for maps in audited]

    def measure(self, case: Case) -> dict[str, float]:
        (other,) = case.other_maps
        return {"randomization": abs(rank_correlation(case.saliency, other, case.live))}
