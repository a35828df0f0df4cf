"""Finding the context of each state again, by replaying its episode to the agent."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import nn

from agents.contexts import Context, parts_of
from agents.play import Step, from_trace, play, with_contexts
from bench.datasets.agent import AgentSpec
from bench.datasets.trace import Episode, SplitName, Trace
from bench.files import Arrays
from bench.jobs.cache import Cache
from bench.jobs.job import Job


def steps_at(
    policy: nn.Module, steps: Iterable[Step], wanted: Sequence[int], forgot: Sequence[int] = ()
) -> list[tuple[Step, Context]]:
    """Return an episode's `wanted` steps, which are in order, each with the policy's context."""
    followed = islice(with_contexts(policy, steps, forgot), wanted[-1] + 1)
    kept = set(wanted)
    return [pair for index, pair in enumerate(followed) if index in kept]


def packed(contexts: Sequence[Context]) -> Arrays:
    """Return contexts as a job's result."""
    file = io.BytesIO()
    torch.save([tuple(context) for context in contexts], file)
    return {"contexts": np.frombuffer(file.getbuffer(), np.uint8)}


def unpacked(arrays: Arrays) -> list[Context]:
    """Return the contexts that a job's result holds."""
    stored = torch.load(io.BytesIO(arrays["contexts"].tobytes()), weights_only=True)
    return [Context(*fields) for fields in stored]


def as_plain_arrays(contexts: Sequence[Context]) -> Arrays:
    """Return contexts as `export` writes them. A state without a memory has zeros for one."""
    arrays = {}
    masks = [context.legal for context in contexts if context.legal is not None]
    if masks:
        arrays["legal"] = torch.stack(masks).numpy()
    others = [context.others for context in contexts if context.others]
    for key in others[0] if others else ():
        arrays[f"other_{key}"] = torch.cat([each[key] for each in others]).numpy()
    memories = [parts_of(context.memory) for context in contexts]
    if example := max(memories, key=len):
        arrays["has_memory"] = np.array([bool(memory) for memory in memories])
        blank = [torch.zeros_like(part) for part in example]
        by_part = zip(*(memory or blank for memory in memories), strict=True)
        for number, parts in enumerate(by_part):
            arrays[f"memory_{number}"] = torch.cat(parts).float().numpy()
    return arrays


@dataclass(frozen=True)
class Recall(Job):
    """This gives the context of each of one episode's states."""

    stage = "collect"
    agent: AgentSpec
    episode: Episode

    @property
    def size(self) -> int:
        return self.episode.length

    def identity(self) -> Any:
        episode = self.episode.model_dump(exclude={"dropped", "labels"})
        return self.agent.cache_identity, episode

    def compute(self, cache: Cache) -> Arrays:
        episode = self.episode
        steps = play(self.agent.game, from_trace(episode.played), episode.seed)
        found = steps_at(self.agent.policy(), steps, episode.steps, episode.forgot)
        return packed([context for _, context in found])


@dataclass(frozen=True)
class SplitContexts(Job):
    """This gives the context of each of a split's states, in the split's order."""

    stage = "collect"
    agent: AgentSpec
    trace: Trace
    name: SplitName

    @cached_property
    def needs(self) -> list[Recall]:
        return [Recall(self.agent, episode) for episode in self.trace.episodes_of(self.name)]

    def identity(self) -> Any:
        return self.trace.digest, self.name

    def compute(self, cache: Cache) -> Arrays:
        episodes = [unpacked(cache.read(recall)) for recall in self.needs]
        return packed([episodes[episode][i] for episode, i in self.trace.order(self.name)])
