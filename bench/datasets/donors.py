"""Replacing a region of a state with the same region of another real state, its donor.

No reference is involved, so this also reaches what the reference leaves alone.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.play import action_probabilities, play, sampling
from agents.regions import Rectangle, pixels_of
from bench.datasets.dataset import DataJob, Dataset
from bench.files import Arrays
from bench.jobs.cache import Cache

FIRST_GAME_SEED = 500_000
"""It is far from the seeds of the splits, so no donor is from the game that is being played."""
HOLD_STEPS = 50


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
class OutsideChanges(DataJob):
    """This finds the `share` of states whose action depends on what the reference never masks."""

    count: int

    def identity(self) -> Any:
        return self.data.agent.cache_identity, self.data.reference_name, self.count

    def compute(self, cache: Cache) -> Arrays:
        area = self.data.agent.game.play_area
        if area is None or self.data.reference_name != "background":
            return {"share": np.array(0.0)}
        height, width = self.data.states(cache)["states"].shape[2:]
        outside = np.ones((height, width), bool)
        outside[area.within(height, width)] = False
        return {"share": action_changes(self.data, outside, self.count, cache).mean()}


@dataclass(frozen=True)
class SwapInStates(DataJob):
    """This says for each of the first states whether a donor's region `changes` the action."""

    region: Rectangle
    count: int

    def identity(self) -> Any:
        return self.data.agent.cache_identity, self.region, self.count

    def compute(self, cache: Cache) -> Arrays:
        pixels = pixels_of(self.region, self.data.states(cache)["states"].shape)
        return {"changes": action_changes(self.data, pixels, self.count, cache)}


@dataclass(frozen=True)
class SwapInPlay(DataJob):
    """This gives the `score` of one game, in which the agent sees a donor's region or its own."""

    region: Rectangle | None
    number: int
    """The games with one number start from the same seed, and draw the same random numbers."""

    def identity(self) -> Any:
        data = self.data
        return data.agent.cache_identity, self.region, self.number, data.trace.collect.max_steps

    def compute(self, cache: Cache) -> Arrays:
        agent = self.data.agent
        seed = FIRST_GAME_SEED + self.number
        view = None
        if self.region:
            view = HeldDonors(self.data.states(cache)["states"], self.region, seed)
        player = sampling(agent.policy(), seed, view)
        steps = play(agent.game, player, seed, self.data.trace.collect.max_steps)
        return {"score": np.array(sum(step.reward for step in steps))}


class HeldDonors:
    """This swaps a region of each state in turn. It holds each donor, so that nothing flickers."""

    def __init__(self, states: np.ndarray, region: Rectangle, seed: int) -> None:
        self.states = states
        self.pixels = pixels_of(region, states.shape)
        self.random = np.random.RandomState(seed)
        self.steps = 0

    def __call__(self, state: np.ndarray) -> np.ndarray:
        if self.steps % HOLD_STEPS == 0:
            self.donor = self.states[self.random.randint(len(self.states))]
        self.steps += 1
        return np.where(self.pixels, self.donor, state)
