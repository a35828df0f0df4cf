"""The agent under study, in a form that any worker can load again."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from torch import nn

from agents import Game, load_agent
from agents.policies.loading import agent_digest, describe_agent, is_path
from bench.errors import InputError, RunError


@dataclass(frozen=True)
class Subject:
    game: Game
    agent: str | None
    weights: Path | None
    cache: Path
    digest: str

    @classmethod
    def load(cls, game: Game, agent: str | None, weights: Path | None, cache: Path) -> "Subject":
        """Fails at once if the agent is missing or does not fit the game."""
        policy = _load(game, agent, weights, cache)
        if agent and is_path(agent):
            agent = str(Path(agent).expanduser().absolute())  # Workers may start elsewhere.
        return cls(game, agent, weights, cache, agent_digest(policy))

    @property
    def name(self) -> str:
        return describe_agent(self.game, self.agent)

    def policy(self, device: str = "cpu") -> nn.Module:
        """This process's one copy. Explainers are never given it."""
        return _policy(self, device)


def _load(game: Game, agent: str | None, weights: Path | None, cache: Path) -> nn.Module:
    if weights:  # Users' files and explainers look there too, in whichever process they run.
        os.environ["BENCH_WEIGHTS"] = str(weights)
    return load_agent(game, agent, weights=weights, cache=cache)


@lru_cache(maxsize=2)
def _policy(subject: Subject, device: str) -> nn.Module:
    policy = _load(subject.game, subject.agent, subject.weights, subject.cache)
    if agent_digest(policy) != subject.digest:
        raise RunError(
            f"{subject.name} has other weights than when the run began. Leave its file alone "
            "during a run, and load or seed every weight of your own module."
        )
    return policy.to(device)


def require_device(name: str) -> str:
    try:
        device = torch.device(name.strip().lower())
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"--device {name} is not available: torch sees {torch.cuda.device_count()} CUDA "
            "devices. Use --device cpu."
        )
    return str(device)
