"""A game as Stable-Baselines3's users build it: a vector, often under `VecFrameStack`."""

from typing import Any

import numpy as np
from gymnasium import Env
from stable_baselines3.common.vec_env import VecEnv

__all__ = ["OneOfVector", "VecEnv"]


class OneOfVector(Env):
    """The only environment of a `VecEnv`."""

    def __init__(self, vector: VecEnv) -> None:
        self.vector = vector
        self.observation_space = vector.observation_space
        self.action_space = vector.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self.vector.seed(seed)
        frames: Any = self.vector.reset()
        return frames[0], {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        frames: Any
        frames, (reward,), (is_over,), (info,) = self.vector.step(np.array([action]))
        frame = info["terminal_observation"] if is_over else frames[0]  # A vector resets itself.
        return frame, float(reward), bool(is_over), False, info

    def close(self) -> None:
        self.vector.close()
