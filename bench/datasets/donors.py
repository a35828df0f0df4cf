"""Replacing a region of a state with the same region of another real state, its donor.

No reference is involved, so this also reaches what the reference leaves alone.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.play import action_probabilities
from bench.datasets.dataset import Dataset
from bench.files import Arrays
from bench.jobs.cache import Cache
from bench.jobs.job import Job


def donors(episodes: np.ndarray, count: int) -> np.ndarray:
    """Draw a donor for each of a split's first states, from another episode if there is one."""
    random = np.random.RandomState(0)
    drawn = []
    for episode in episodes[:count]:
        others = np.flatnonzero(episodes != episode)
        drawn.append(random.choice(others) if len(others) else random.randint(len(episodes)))
    return np.array(drawn, int)


def action_changes(data: Dataset, region: np.ndarray, count: int, cache: Cache) -> np.ndarray:
    """Say for each of the first states whether a donor's (H,W) region changes the greedy action."""
    split = data.states(cache)
    changes = []
    for number, donor in enumerate(donors(split["episodes"], count)):
        policy = data.policy(cache, number)
        state = split["states"][number]
        swapped = np.where(region, split["states"][donor], state)
        before = action_probabilities(policy, state).argmax()
        changes.append(action_probabilities(policy, swapped).argmax() != before)
    return np.array(changes)


@dataclass(frozen=True)
class OutsideChanges(Job):
    """This finds the `share` of states whose action depends on what the reference never masks."""

    stage = "score"
    data: Dataset
    count: int

    @property
    def needs(self) -> list[Job]:
        return self.data.jobs

    def identity(self) -> Any:
        return self.data.agent.cache_identity, self.data.reference_name, self.count

    def compute(self, cache: Cache) -> Arrays:
        area = self.data.agent.game.play_area
        if area is None or self.data.reference_name != "background":
            return {"share": np.array(0.0)}
        outside = np.ones(self.data.states(cache)["states"].shape[2:], bool)
        height, width = outside.shape
        outside[area.within(height, width)] = False
        return {"share": action_changes(self.data, outside, self.count, cache).mean()}
