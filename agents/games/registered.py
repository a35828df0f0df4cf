"""Games named by a Gymnasium id: `Id-v0`, or `package:Id-v0` if a package registers it."""

import hashlib
import inspect
import re
from dataclasses import dataclass, field
from importlib import import_module
from typing import Self

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from agents.errors import AgentError

EMULATORS = ("ale_py", "gym_super_mario_bros")
"""Their ids only name a game, which the benchmark preprocesses itself."""


@dataclass(frozen=True)
class Registered:
    """Carries the registry's entry along, since a worker's registry may lack it."""

    id: str
    digest: str
    spec: EnvSpec = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """The environment that `text` names, or None if it is not such an id."""
        package, _, name = text.rpartition(":")
        if package in EMULATORS:
            return None
        try:
            if package:
                import_module(package)
            elif name not in gymnasium.registry:
                return None
            spec = gymnasium.spec(name)
            if str(spec.entry_point).startswith(EMULATORS):
                return None
            return cls(spec.id, _digest(spec), spec)
        except Exception as error:
            raise _unusable(text, error) from error

    @property
    def name(self) -> str:
        """Fit for a folder."""
        return re.sub(r"[^\w.]+", "-", self.id).lower()

    def __str__(self) -> str:
        return self.id

    def __call__(self) -> gymnasium.Env:
        try:
            return gymnasium.make(self.spec, disable_env_checker=True)
        except Exception as error:
            raise _unusable(self.id, error) from error


def _digest(spec: EnvSpec) -> str:
    creator: object = spec.entry_point
    if isinstance(creator, str):
        creator = load_env_creator(creator)
    source = inspect.getsource(inspect.getmodule(creator))  # type: ignore[arg-type]
    settings = spec.id, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers
    return hashlib.sha256(repr((settings, source)).encode()).hexdigest()


def _unusable(text: str, error: Exception) -> AgentError:
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return AgentError(
        f"Gymnasium cannot make {text} ({cause}). Check the id and install its package, or "
        "build the game in a function, and pass --env file.py:function."
    )
