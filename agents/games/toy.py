"""A toy game whose true pixels are known.

The screen is a 4×4 grid of lamps. Each of four actions is wired to two lamps, one in each half
of the screen, and the other eight lamps are decoys. A state lights the lamps of one action and
three decoys in each half, all alike to the eye. So a quarter of the live pixels decide the
action, and only the agent can tell which.
"""

from typing import Any

import numpy as np
from gymnasium import Env, spaces

SHAPE = (2, 48, 48)
WIRING = np.array([[1, 0, 0, 3], [0, 2, 4, 0], [3, 0, 0, 2], [0, 4, 1, 0]])
"""The action that each lamp calls for; 0 marks a decoy. Action 0 suits a dark screen."""
ACTIONS = 5
LAMP = np.pad(np.ones((4, 4), bool), 4)
STEPS = 60


def lamps_of(action: int) -> np.ndarray:
    """Return the (H,W) pixels that call for `action`: the truth that an explainer should find."""
    return np.kron(action == WIRING, LAMP)


class Lamps(Env):
    """Scores a point for each step on which the action matches the lit lamps."""

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, 255, SHAPE, np.uint8)
        self.action_space = spaces.Discrete(ACTIONS)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self._light(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = float(action == self._answer)
        self._steps += 1
        return self._light(), reward, self._steps == STEPS, False, {}

    def _light(self) -> np.ndarray:
        self._answer = int(self.np_random.integers(1, ACTIONS))
        lit = np.equal(WIRING, self._answer)
        for half in (np.s_[:, :2], np.s_[:, 2:]):
            lit[half][WIRING[half] == 0] = self.np_random.permutation([True, True, True, False])
        return self.np_random.integers(128, 256, SHAPE, np.uint8) * np.kron(lit, LAMP)
