"""Super Mario Bros on the NES emulator, as the study's agents see it."""

from collections import deque
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from agents.errors import AgentError
from agents.games.resizing import grey, shrink_bilinear

RIGHT, LEFT, A, B = 128, 64, 1, 2
BUTTONS = {  # The package's SIMPLE_MOVEMENT, as controller bits.
    "NOOP": 0,
    "right": RIGHT,
    "right+jump": RIGHT | A,
    "right+run": RIGHT | B,
    "right+run+jump": RIGHT | A | B,
    "jump": A,
    "left": LEFT,
}
FRAMES_PER_ACTION = 4


class Mario(Env):
    """Plays one life in one stage. An episode starts with up to `noop_max` idle frames."""

    def __init__(self, world: int, stage: int, noop_max: int = 30) -> None:
        self.observation_space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
        self.action_space = spaces.Discrete(len(BUTTONS))
        self.noop_max = noop_max
        self._nes = _emulator(world, stage)
        self._frames: deque[np.ndarray] = deque(maxlen=4)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._nes.reset()
        for _ in range(self.np_random.integers(self.noop_max + 1)):
            self._nes.step(0)
        self._frames.extend([self._grey()] * 4)
        return np.stack(self._frames), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        buttons = list(BUTTONS.values())[action]
        score, seen = 0.0, []
        for frame in range(FRAMES_PER_ACTION):
            _, reward, *endings, info = self._nes.step(buttons)
            score += reward
            if frame >= FRAMES_PER_ACTION - 2 or any(endings):
                seen.append(self._grey())
            if any(endings):
                break
        self._frames.append(np.max(seen, axis=0))
        return np.stack(self._frames), score, any(endings), False, info

    def render(self) -> Any:
        return self._nes.screen.copy()  # The screen is a view of the emulator's buffer.

    def close(self) -> None:
        self._nes.close()

    def get_action_meanings(self) -> list[str]:
        return list(BUTTONS)

    def _grey(self) -> np.ndarray:
        return shrink_bilinear(grey(self._nes.screen))


def _emulator(world: int, stage: int) -> Any:
    """Return the NES emulator at the start of a stage."""
    try:
        from gym_super_mario_bros import SuperMarioBrosEnv
    except ImportError as error:
        raise AgentError(
            "Mario needs the `mario` extra. In the project's folder, run: pip install '.[mario]'"
        ) from error
    if issubclass(SuperMarioBrosEnv, Env):  # Version 9, for Python 3.13 and later.
        return SuperMarioBrosEnv(target=(world, stage))

    # Version 7 does arithmetic on uint8 values, which overflows under NumPy 2.
    from nes_py._rom import ROM

    ROM.prg_rom_size = property(lambda rom: 16 * int(rom.header[4]))
    ROM.chr_rom_size = property(lambda rom: 8 * int(rom.header[5]))

    class WithIntegerRam(SuperMarioBrosEnv):
        def _ram_buffer(self) -> memoryview:
            return memoryview(super()._ram_buffer())

    return WithIntegerRam(target=(world, stage))
