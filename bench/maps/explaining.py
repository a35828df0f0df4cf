"""The job that makes maps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.files import Arrays
from bench.jobs.cache import Cache
from bench.maps.trial import TrialJob, explain_each
from explainers import Explainer
from explainers.maps import as_frame_maps, as_map, frame_count

SHARD = 10


def shards(count: int) -> list[range]:
    """Divide states at fixed bounds, so that a larger run reuses a smaller one's work."""
    return [range(start, min(start + SHARD, count)) for start in range(0, count, SHARD)]


@dataclass(frozen=True)
class Explain(TrialJob):
    """(n,H,W) `maps` for a shard of the states, and the `actions` that they explain.

    An explainer with a map for each frame also gives (n,F,H,W) `frame_maps`. A metric that needs
    other maps overrides `questions`, `explainer` or `outputs`.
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

    def outputs(self, states: np.ndarray, actions: np.ndarray, cache: Cache) -> Iterator[Any]:
        """Yield what the explainer returns for each state, unchecked."""
        if imported := self.trial.spec.imported:
            return iter(imported.maps()[self.shard])
        return explain_each(self.explainer(cache), states, actions, self.trial.device)

    def compute(self, cache: Cache) -> Arrays:
        states, actions = self.questions(cache)
        shape = states.shape[1:]
        outputs_mask = self.trial.spec.outputs_mask
        outputs = self.outputs(states, actions, cache)
        maps = []
        by_frame = {}
        for index in range(len(states)):
            try:
                output = next(outputs)
                maps.append(as_map(output, shape, outputs_mask))
            except Exception as error:
                error.add_note(f"state {self.shard.start + index}")
                raise
            frame_maps = as_frame_maps(output, shape, outputs_mask)
            if frame_maps is not None and len(frame_maps) > 1:
                by_frame[index] = frame_maps

        frames = frame_count(shape[0])
        arrays = {"maps": np.stack(maps), "actions": actions, "frames": np.array(frames)}
        if by_frame:
            arrays["frame_maps"] = arrays["maps"][:, None].repeat(frames, axis=1)
            arrays["frame_maps"][list(by_frame)] = list(by_frame.values())
        return arrays
