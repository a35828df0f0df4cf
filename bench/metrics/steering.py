"""Whether a map of an action that the agent did not choose can make it choose that action."""

import math

import numpy as np

from bench.jobs.cache import Cache
from bench.maps.explaining import Explain
from bench.maps.trial import Trial
from bench.metrics.base import Case, Metric, Score, audited_maps
from bench.metrics.ranking import top_share
from bench.settings import Settings
from bench.store.columns import share

BUDGET = 25


def middle_action(outputs: np.ndarray) -> int:
    """The action at index ⌊K/2⌋, by descending logit."""
    return int(np.argsort(-outputs, kind="stable")[len(outputs) // 2])


class ExplainMiddleAction(Explain):
    metric_name = "steering"

    def questions(self, cache: Cache) -> tuple[np.ndarray, np.ndarray]:
        states, _ = super().questions(cache)
        return states, np.array([middle_action(q) for q in self.trial.outputs(states, cache)])


class Steering(Metric):
    columns = (share("audit", "steering", "steering", "none"),)
    every_seed = False
    calls_explainer = True

    def jobs(self, trial: Trial, settings: Settings) -> list[Score]:
        audited = audited_maps(trial, settings)
        return [Score(self, ExplainMiddleAction(trial, maps.shard)) for maps in audited]

    def measure(self, case: Case) -> dict[str, float]:
        (p,) = case.probabilities([top_share(case.rank, case.live, BUDGET)])
        return {"steering": float(p.argmax() == case.action) if case.live.any() else math.nan}
