"""The job that makes maps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.files import Arrays
from bench.jobs.cache import Cache
from bench.maps.trial import TrialJob, explain_each
from explainers import Explainer
from explainers.maps import as_map

SHARD = 10


def shards(count: int) -> list[range]:
    """Divide states at fixed bounds, so that a larger run reuses a smaller one's work."""
    return [range(start, min(start + SHARD, count)) for start in range(0, count, SHARD)]


@dataclass(frozen=True)
class Explain(TrialJob):
    """(n,H,W) `maps` for a shard of the states, and the `actions` that they explain.

    A metric that needs other maps overrides `questions` or `explainer`.
    """

    stage = "explain"
    shard: range

    @property
    def order(self) -> int:
        return self.shard.start

    @property
    def size(self) -> int:
        return len(self.shard)

    def identity(self) -> Any:
        return self.trial.digest, self.shard.start, self.shard.stop

    def questions(self, cache: Cache) -> tuple[np.ndarray, np.ndarray]:
        """Return the uint8 states, and the action to explain on each."""
        split = self.trial.data.states(cache)
        states = split["states"][self.shard]
        intact = split["actions"][self.shard]
        return states, self.trial.variant.actions(self.trial, states, intact, cache)

    def explainer(self, cache: Cache) -> Explainer:
        return self.trial.explainer(cache)

    def compute(self, cache: Cache) -> Arrays:
        spec = self.trial.spec
        states, actions = self.questions(cache)
        if spec.imported:
            outputs = iter(spec.imported.maps()[self.shard])
        else:
            outputs = explain_each(self.explainer(cache), states, actions, self.trial.device)
        maps = []
        for index in range(len(states)):
            try:
                maps.append(as_map(next(outputs), states.shape[1:], spec.outputs_mask))
            except Exception as error:
                error.add_note(f"state {self.shard.start + index}")
                raise
        return {"maps": np.stack(maps), "actions": actions}
