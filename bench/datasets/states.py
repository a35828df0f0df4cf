"""The states, for use outside the harness."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.policies.names import Agent
from agents.references import to_float
from bench.datasets.dataset import from_png
from bench.datasets.preparing import prepared
from bench.datasets.trace import SPLITS, SplitName
from bench.errors import InputError, unknown
from bench.settings import grouped, resolve_settings


@dataclass(frozen=True)
class States:
    """The first n states of a split."""

    states: Tensor
    """(n,C,H,W) in [0,1]."""
    references: Tensor
    """(n,C,H,W): what each state shows when masked out."""
    actions: Tensor
    """(n,): the agent's greedy actions."""
    episodes: Tensor
    """(n,): the episode that each state is from."""
    steps: Tensor
    """(n,): each state's step within its episode, from 0."""
    rewards: Tensor
    """(n,): the reward for the action that was played in each state."""
    digest: str
    """What a file of maps of these states must hold."""
    reference: Callable[[Tensor], Tensor] = field(repr=False)
    """From states to their references, for `explainers.create`."""
    _screens: np.ndarray = field(repr=False)
    _policy: Callable[[int], nn.Module] = field(repr=False)

    def policy(self, number: int) -> nn.Module:
        """Return a new copy of the agent as explainers get it for one state.

        It has that state's memory, legal actions and other observations, and gives logits whatever
        the agent's outputs are.
        """
        if not 0 <= number < len(self.states):
            raise InputError(f"States run from 0 to {len(self.states) - 1}, not {number}.")
        return copy.deepcopy(self._policy(int(number)))

    @cached_property
    def frames(self) -> np.ndarray:
        """(n,h,w,3) uint8: the colour screens, which cover exactly what the states cover."""
        return np.stack([from_png(file) for file in self._screens])


def load_states(
    env: str,
    agent: Agent = None,
    *,
    split: SplitName = "test",
    preset: str | Path = "quick",
    states: int | None = None,
    reference: str | None = None,
    options: Mapping[str, Any] | None = None,
    weights: str | Path | None = None,
    cache: str | Path | None = None,
    jobs: int | None = 1,
) -> States:
    """Return the very states that `evaluate` scores under the keywords of the same names.

    Args:
        env: One game, as `--env` takes it.
        agent: Anything that `--agent` takes, a module or a Stable-Baselines3 model.
        split: "test", "valid" or "train".
        preset: A preset's name, or its TOML file.
        states: How many to return. By default it is the preset's number, or all training states.
        reference: What masked pixels show. By default it is the preset's.
        options: What `--set` takes, such as `{"collect.test": 200}`.
        weights: A folder in which published weights are looked for first.
        cache: The folder of the cache.
        jobs: How many processes work at once. None means one for each core.

    Returns:
        The states, with their references, their actions and the agent as it is in each.
    """
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    flags = {"states": 1} if split == "train" else {"states": states, "split": split}
    settings = resolve_settings(preset, grouped(options or {}, []), reference=reference, **flags)
    count = settings.states
    if split == "train":
        count = settings.collect.train if states is None else states
        if not 1 <= count <= settings.collect.train:
            raise InputError(f"Ask for 1 to {settings.collect.train} training states, not {count}.")

    with prepared(env, agent, settings, cache, weights, jobs, split=split) as (data, scheduler):
        if split == "train" and states is None:  # Large states have a smaller split.
            count = data.trace.collect.train
        arrays = data.exported(scheduler.cache, count)
        whole = data.states(scheduler.cache)
    return States(
        states=to_float(arrays["states"]),
        references=to_float(arrays["references"]),
        actions=torch.tensor(arrays["actions"]),
        episodes=torch.tensor(arrays["episodes"]),
        steps=torch.tensor(whole["steps"][:count]),
        rewards=torch.tensor(whole["rewards"][:count]),
        digest=arrays["digest"].item(),
        reference=data.reference(scheduler.cache),
        _screens=whole["screens"][:count],
        _policy=partial(data.policy, scheduler.cache),
    )
