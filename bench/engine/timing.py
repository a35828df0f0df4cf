"""The unit that times an explainer."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from agents.references import to_float
from bench.engine.cache import Cache
from bench.engine.explaining import shards
from bench.engine.setup import Fit, SetupUnit
from bench.engine.unit import Unit
from bench.files import Arrays
from explainers.queries import count_queries


@dataclass(frozen=True)
class Time(SetupUnit):
    """Really calls the explainer, after a warm-up on another state. Reused on the same hardware."""

    stage = "time"
    count: int
    hardware: str

    @cached_property
    def needs(self) -> list[Unit]:
        return self.setup.needs

    def identity(self) -> Any:
        return self.setup.identity(), self.count, self.hardware

    def compute(self, cache: Cache) -> Arrays:
        setup, test = self.setup, self.setup.data.states(cache)
        explainer = setup.explainer(cache)

        def seconds(shard: range) -> float:
            states = to_float(test["states"][shard]).to(setup.device)
            actions = torch.tensor(test["actions"][shard], device=setup.device)
            start = time.perf_counter()
            explainer.explain_batch(states, actions)
            if states.is_cuda:
                torch.cuda.synchronize(states.device)
            return time.perf_counter() - start

        seconds(range(-1, 0))
        queries = count_queries(explainer.policy)
        total = sum(map(seconds, shards(self.count)))
        fit = cache.read(Fit(setup).key)["seconds"] if setup.row.learned else np.array(0.0)
        return {
            "seconds_per_state": np.array(total / self.count),
            "queries_per_state": np.array(queries() / self.count),
            "fit_seconds": fit,
        }
