"""The agent under study, in a form that any worker can load again."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from torch import nn

from agents import Game, load_agent
from agents.policies.digests import agent_digest
from agents.policies.names import Agent, describe_agent, is_path
from bench.errors import RunError
from bench.identity import digest
from explainers.loading.sources import InMemory


@dataclass(frozen=True)
class AgentSpec:
    game: Game
    source: str | InMemory | None
    name: str
    """For readers."""
    weights: Path | None
    cache: Path
    weights_digest: str

    @classmethod
    def load(cls, game: Game, agent: Agent, weights: Path | None, cache: Path) -> Self:
        """Fails at once if the agent is missing or does not fit the game."""
        policy = _load(game, agent, weights, cache)
        source: str | InMemory | None
        if isinstance(agent, nn.Module):
            source = InMemory.of(policy)
        elif is_path(agent):
            source = str(Path(str(agent)).expanduser().absolute())  # Workers may start elsewhere.
        else:
            source = str(agent) if agent else None
        return cls(game, source, describe_agent(game, agent), weights, cache, agent_digest(policy))

    @property
    def digest(self) -> str:
        if isinstance(self.source, InMemory) and self.source.has_own_code:
            return digest(self.weights_digest, self.source.digest())
        return self.weights_digest

    def policy(self, device: str = "cpu") -> nn.Module:
        """This process's one copy. Plugins are never given it."""
        return _policy(self, device)


def _load(game: Game, agent: Agent, weights: Path | None, cache: Path) -> nn.Module:
    if weights:  # Users' files and explainers look there too, in whichever process they run.
        os.environ["BENCH_WEIGHTS"] = str(weights)
    return load_agent(game, agent, weights=weights, cache=cache)


@lru_cache(maxsize=2)
def _policy(agent: AgentSpec, device: str) -> nn.Module:
    if isinstance(agent.source, InMemory):
        return agent.source.load().to(device)
    policy = _load(agent.game, agent.source, agent.weights, agent.cache)
    if agent_digest(policy) != agent.weights_digest:
        raise RunError(
            f"{agent.name} has other weights or code than when the run began. Leave its files "
            "alone during a run, and load or seed every weight of your own module."
        )
    return policy.to(device)
