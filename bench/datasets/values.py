"""A test set whose states are labelled by the agent's value, and no longer by its actions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from agents.contexts import Context, bind
from agents.references import to_float
from agents.values import NAMES, ValueScale, values_of
from bench.datasets.agent import AgentSpec
from bench.datasets.dataset import Dataset, Replay
from bench.datasets.recall import Recall, unpacked
from bench.datasets.trace import Episode, encode
from bench.errors import InputError
from bench.files import Arrays
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.jobs.scheduler import Scheduler


@torch.no_grad()
def value_at(critic: AgentSpec, state: np.ndarray, context: Context) -> float:
    """Return the value of one uint8 state."""
    return values_of(bind(critic.policy(), context))(to_float(state)[None]).item()


@dataclass(frozen=True)
class Values(Job):
    """This gives the `values` of one episode's states."""

    stage = "collect"
    critic: AgentSpec
    episode: Episode

    @property
    def needs(self) -> list[Job]:
        replay = Replay(self.critic.game, self.episode, self.episode.split == "test")
        return (
            [replay, Recall(self.critic, self.episode)] if self.critic.needs_context else [replay]
        )

    def identity(self) -> Any:
        return self.critic.cache_identity

    def compute(self, cache: Cache) -> Arrays:
        replay, *recalls = map(cache.read, self.needs)
        states = replay["states"]
        contexts = unpacked(recalls[0]) if recalls else [Context()] * len(states)
        pairs = zip(states, contexts, strict=True)
        return {"values": np.array([value_at(self.critic, *pair) for pair in pairs])}


def for_value(data: Dataset, critic: AgentSpec, scheduler: Scheduler) -> Dataset:
    """Return the same states, with the critic in place of the agent."""
    trace = data.trace
    if trace.value:  # It is the stored test set of earlier results.
        if trace.value.critic != critic.digest:
            raise InputError(
                f"{critic.name} has another critic than its stored results had. Choose another "
                "--name, or replace those results with --overwrite."
            )
        return replace(data, agent=critic)
    jobs = [Values(critic, episode) for episode in trace.episodes]
    scheduler.run(jobs, f"{critic.game.name} values")
    values = [scheduler.cache.read(job)["values"] for job in jobs]
    # The training episodes come first.
    training = np.array([values[episode][index] for episode, index in trace.order("train")])
    scale = ValueScale.of(training, critic.digest)
    episodes = [
        episode.model_copy(update={"labels": encode((own > scale.median).astype(int))})
        for episode, own in zip(trace.episodes, values, strict=True)
    ]
    fields = {"value": scale, "action_names": NAMES, "episodes": episodes, "format": 4}
    return replace(data, agent=critic, trace=type(trace).model_validate(dict(trace) | fields))
