"""Many copies of an Atari game, for training alone.

ALE's vector environment is faster than SB3's wrappers, but not byte-identical to them: it turns
frames grey before it max-pools them. Scores and test sets therefore never come from here.
"""

from collections import deque
from typing import Any

import numpy as np
from ale_py import ALEInterface, AtariVectorEnv, LoggerMode
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv


class Emulators(VecEnv):
    """Clips rewards and ends an episode at each lost life, but keeps whole games' true scores."""

    def __init__(self, rom: str, copies: int, threads: int) -> None:
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.games = AtariVectorEnv(
            rom,
            copies,
            num_threads=min(threads, copies),
            reward_clipping=False,
            autoreset_mode=AutoresetMode.SAME_STEP,
        )
        self.scores = np.zeros(copies)
        self.latest_scores: deque[float] = deque(maxlen=30)
        super().__init__(
            copies, self.games.single_observation_space, self.games.single_action_space
        )

    def reset(self) -> np.ndarray:
        states, info = self.games.reset(seed=self._seeds[0])
        self.lives = info["lives"].copy()
        return states

    def step_async(self, actions: np.ndarray) -> None:
        """Start the step in the emulators' own threads."""
        self.games.send(actions)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        states, rewards, terminated, truncated, info = self.games.recv()
        over = terminated | truncated
        died = info["lives"] < self.lives
        self.lives = info["lives"].copy()
        self.scores += rewards
        self.latest_scores.extend(self.scores[over])
        self.scores[over] = 0
        return states, np.sign(rewards).astype(np.float32), over | died, [{} for _ in over]

    def close(self) -> None:
        self.games.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.games, attr_name)] * self.num_envs

    def _unsupported(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("The copies cannot be reached one by one.")

    set_attr = env_method = env_is_wrapped = _unsupported
