"""What an explainer costs, in seconds and in queries."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from agents.contexts import in_contexts
from agents.references import to_float
from bench.files import Arrays
from bench.jobs.cache import Cache
from bench.maps.explaining import Explain, shards
from bench.maps.trial import Trial, TrialJob
from bench.metrics.base import Measured, Metric
from bench.settings import Settings
from bench.store import provenance
from bench.store.columns import Column, Direction, unit_column
from explainers.wrappers import count_queries


@dataclass(frozen=True)
class Time(TrialJob):
    """This job calls the explainer after a warm-up. Its result is reused on the same hardware."""

    stage = "time"
    runs_alone = True
    metric_name = "timing"
    count: int
    hardware: str

    @property
    def size(self) -> int:
        return self.count + 1

    def identity(self) -> Any:
        return self.trial.digest, self.count, self.hardware

    def cut_down(self) -> Explain:
        return Explain(self.trial, range(1))

    def compute(self, cache: Cache) -> Arrays:
        trial = self.trial
        split = trial.data.states(cache)
        contexts = trial.data.contexts(cache)
        policy = trial.policy(cache, 0)
        queries = count_queries(policy)  # Before the explainer can copy the policy.
        explainer = trial.explainer(cache, policy)

        def seconds(shard: range) -> float:
            states = to_float(split["states"][shard]).to(trial.device)
            actions = torch.tensor(split["actions"][shard], device=trial.device)
            with in_contexts(policy, contexts[shard.start : shard.stop]):
                start = time.perf_counter()
                explainer.explain_batch(states, actions)
                if states.is_cuda:
                    torch.cuda.synchronize(states.device)
                return time.perf_counter() - start

        last = len(split["states"]) - 1
        seconds(range(last, last + 1))  # A warm-up, whose time does not count.
        queries_before = queries()
        total = 0.0
        for shard in shards(self.count):
            total += sum(map(seconds, trial.data.sharing_a_policy(shard)))
        fit = cache.read(trial.fit) if trial.fit else {}
        return {
            "seconds_per_state": np.array(total / self.count),
            "queries_per_state": np.array((queries() - queries_before) / self.count),
            "fit_seconds": fit.get("seconds", np.array(0.0)),
            "fit_hardware": fit.get("hardware", np.array("")),
        }


def _column(name: str, title: str, direction: Direction) -> Column:
    return unit_column("timing", name, title, direction, aggregate="timing", bounds=(0.0, None))


class Timing(Metric):
    """What an explainer costs, in seconds and in queries."""

    name = "timing"
    columns = (
        _column("seconds_per_state", "Seconds per state", "lower"),
        _column("queries_per_state", "Queries per state", "lower"),
        _column("fit_seconds", "Fit (s)", "none"),
        _column("total_seconds", "Test split (s)", "lower"),
    )
    every_seed = False
    calls_explainer = True
    uses_fit = False
    requires = ()

    def jobs(self, trial: Trial, settings: Settings) -> list[Time]:
        count = min(settings.states, settings.timing.states)
        return [Time(trial, count, provenance.hardware(trial.device))]

    def collect(self, jobs: Sequence[Time], cache: Cache) -> Measured:
        (job,) = jobs
        measured = {name: value.item() for name, value in cache.read(job).items()}
        return Measured(details=measured | {"states": job.count, "hardware": job.hardware})
