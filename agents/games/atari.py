"""Atari games, as Stable-Baselines3's `AtariWrapper` and `VecFrameStack` show them on x86."""

from collections import deque
from typing import Any

import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms
from ale_py.env import AtariEnv
from gymnasium import Env, spaces

from agents.errors import AgentError
from agents.games.resizing import SIDE, grey, shrink_by_area

FRAMES_PER_ACTION = 4
STACK = 4
MOST_NOOPS = 30


def console(rom: str) -> AtariEnv:
    """Return the bare emulator, set up as Gymnasium's `NoFrameskip-v4` environments are."""
    ALEInterface.setLoggerMode(LoggerMode.Error)
    path = roms.get_rom_path(rom)
    if path is None or ALEInterface.isSupportedROM(path) is None:  # Loading it would exit.
        raise AgentError(f"ALE cannot run {rom!r} for one player. Choose another game.")
    return AtariEnv(
        rom,
        frameskip=1,
        repeat_action_probability=0.0,
        max_num_frames_per_episode=108_000,
        render_mode="rgb_array",
    )


class Atari(Env):
    """Plays whole games with true scores. A state is a stack of the latest four frames."""

    def __init__(self, rom: str) -> None:
        self._console = console(rom)
        self._ale = self._console.ale
        self._buttons = self._ale.getMinimalActionSet()
        self.action_space = spaces.Discrete(len(self._buttons))
        self.observation_space = spaces.Box(0, 255, (STACK, SIDE, SIDE), np.uint8)
        self._last_two_screens = np.zeros((2, *self._ale.getScreenDims(), 3), np.uint8)
        self._frames: deque[np.ndarray] = deque(maxlen=STACK)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Idle for a random number of frames, and then start the game with FIRE if it has that."""
        if self._frames or seed is None:
            self._console.reset(seed=seed)
        else:  # Given a seed, it would take a tenth of a second to load the unused ROM again.
            self._console.seed_game(seed)
            self._console.reset()
        for _ in range(self._console.np_random.integers(1, MOST_NOOPS + 1)):
            self._ale.act(Action.NOOP)
            if self._ale.game_over():
                self._console.reset(seed=seed)
        screen = self._ale.getScreenRGB()
        if len(self._buttons) > 2 and self._buttons[1] == Action.FIRE:
            for action in (1, 2):
                self._hold(action, draw=True)
                if self._ale.game_over():
                    self._console.reset(seed=seed)
            screen = np.maximum(*self._last_two_screens)
        self._frames.extend(np.zeros((STACK, SIDE, SIDE), np.uint8))
        self._frames.append(_frame(screen))
        return np.stack(self._frames), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = self._hold(action, draw=True)
        self._frames.append(_frame(np.maximum(*self._last_two_screens)))
        terminated = self._ale.game_over(with_truncation=False)
        info = {"lives": self._ale.lives()}
        return np.stack(self._frames), reward, terminated, self._ale.game_truncated(), info

    def step_unseen(self, action: int) -> tuple[float, bool]:
        """Take a step without drawing it, and return the reward and whether the game is over."""
        reward = self._hold(action, draw=False)
        return reward, self._ale.game_over()

    def render(self) -> Any:
        return self._ale.getScreenRGB()

    def get_action_meanings(self) -> list[str]:
        return self._console.get_action_meanings()

    def _hold(self, action: int, draw: bool) -> float:
        """Hold an action's buttons for one step, and return the reward.

        A step shows the maximum of its last two screens, since some sprites flicker.
        """
        reward = 0.0
        for frame in range(FRAMES_PER_ACTION):
            reward += self._ale.act(self._buttons[action])
            place = frame - (FRAMES_PER_ACTION - 2)
            if draw and place >= 0:
                self._ale.getScreenRGB(self._last_two_screens[place])
            if self._ale.game_over():
                break
        return reward


def first_frame(rom: str) -> np.ndarray:
    """Return the (84,84) grey frame that the console shows before any step."""
    return _frame(console(rom).reset(seed=0)[0])


def _frame(screen: np.ndarray) -> np.ndarray:
    return shrink_by_area(grey(screen))
