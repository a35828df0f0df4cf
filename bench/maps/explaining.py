"""The job that makes maps."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.references import to_float
from bench.files import Arrays
from bench.jobs.cache import Cache
from bench.maps.trial import TrialJob, seed_globals
from explainers import ContractError, Explainer
from explainers.maps import as_map

SHARD = 10


def shards(count: int) -> list[range]:
    """Fixed bounds, so that a larger run reuses a smaller one's work."""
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
        """The uint8 states, and the action to explain on each."""
        split = self.trial.data.states(cache)
        states, intact = split["states"][self.shard], split["actions"][self.shard]
        return states, self.trial.variant.actions(self.trial, states, intact, cache)

    def explainer(self, cache: Cache) -> Explainer:
        return self.trial.explainer(cache)

    def compute(self, cache: Cache) -> Arrays:
        spec, (states, actions) = self.trial.spec, self.questions(cache)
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


def explain_each(
    explainer: Explainer, states: np.ndarray, actions: np.ndarray, device: str
) -> Iterator[Any]:
    """The explainer's output for each uint8 state: singly, unless it has its own batching."""

    def prepared(pixels: np.ndarray) -> Tensor:
        seed_globals(zlib.crc32(pixels.tobytes(), explainer.seed))
        return to_float(pixels).to(device)

    if type(explainer).explain_batch is Explainer.explain_batch:
        for state, action in zip(states, actions, strict=True):
            yield explainer.explain(prepared(state), int(action))
        return
    batch = explainer.explain_batch(prepared(states), torch.tensor(actions, device=device))
    if len(batch) != len(states):
        raise ContractError(f"explain_batch gave {len(batch)} maps for {len(states)} states.")
    yield from batch
