"""The job that makes maps."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from agents.contexts import Context, in_contexts
from bench.files import Arrays
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.maps.answers import sharing_on
from bench.maps.trial import TrialJob, explain_each
from explainers import Explainer
from explainers.maps import as_frame_maps, as_map, frame_count

SHARD = 10


def shards(count: int) -> list[range]:
    """Divide states at fixed bounds, so that a larger run reuses a smaller one's work."""
    return [range(start, min(start + SHARD, count)) for start in range(0, count, SHARD)]


class Sharded(Job):
    """A job that works on a shard of the states."""

    shard: range

    @property
    def order(self) -> int:
        return self.shard.start

    @property
    def size(self) -> int:
        return len(self.shard)

    def cut_down(self) -> Self:
        return replace(self, shard=self.shard[:1])  # type: ignore[type-var]


@dataclass(frozen=True)
class Explain(Sharded, TrialJob):
    """(n,H,W) `maps` for a shard of the states, and the `actions` that they explain.

    An explainer with a map for each frame also gives (n,F,H,W) `frame_maps`. A metric that needs
    other maps overrides `questions`, `explainer` or `outputs`.
    """

    stage = "explain"
    shard: range

    def identity(self) -> Any:
        return self.trial.digest, self.shard.start, self.shard.stop

    def questions(self, cache: Cache) -> tuple[np.ndarray, np.ndarray]:
        """Return the uint8 states, and the action to explain on each."""
        split = self.trial.data.states(cache)
        states = split["states"][self.shard]
        intact = split["actions"][self.shard]
        trial = self.trial
        return states, trial.variant.actions(trial, states, self.contexts(cache), intact, cache)

    def numbers(self, cache: Cache) -> Sequence[int]:
        """Return the place in the scored split of each question's state."""
        return self.shard

    def contexts(self, cache: Cache) -> list[Context]:
        """Return the contexts of the shard's states, or none if the agent needs none."""
        return self.trial.data.contexts(cache)[self.shard.start : self.shard.stop]

    def explainer(self, cache: Cache, number: int) -> Explainer:
        """Return the explainer, with the policy of one scored state."""
        return self.trial.explainer_at(cache, number)

    def outputs(self, states: np.ndarray, actions: np.ndarray, cache: Cache) -> Iterator[Any]:
        """Yield what the explainer returns for each state, unchecked."""
        trial = self.trial
        if imported := trial.spec.imported:
            yield from imported.maps()[self.shard]
            return
        numbers = self.numbers(cache)
        contexts = trial.data.contexts(cache)
        for run in trial.data.sharing_a_policy(range(len(states))):
            number = numbers[run.start]
            if run.start == 0 or trial.spec.is_plugin:  # A plugin may keep a copy of its policy.
                explainer = self.explainer(cache, number)
            lent = [] if trial.spec.is_plugin else contexts[number : number + 1]
            with in_contexts(explainer.policy, lent) if lent else nullcontext():
                yield from explain_each(explainer, states[run], actions[run], trial.device)

    def compute(self, cache: Cache) -> Arrays:
        with sharing_on(self.shard, cache, self.users_code):
            return self._maps(cache)

    def _maps(self, cache: Cache) -> Arrays:
        states, actions = self.questions(cache)
        shape = states.shape[1:]
        game = self.trial.data.agent.game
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
            frame_maps = as_frame_maps(output, shape, outputs_mask, game)
            if frame_maps is not None and len(frame_maps) > 1:
                by_frame[index] = frame_maps

        frames = frame_count(shape[0], game)
        arrays = {"maps": np.stack(maps), "actions": actions, "frames": np.array(frames)}
        if by_frame:
            arrays["frame_maps"] = arrays["maps"][:, None].repeat(frames, axis=1)
            arrays["frame_maps"][list(by_frame)] = list(by_frame.values())
        return arrays
