"""Atari games, as Stable-Baselines3's `AtariWrapper` and `VecFrameStack` show them on x86."""

import numpy as np
from ale_py import ALEInterface, LoggerMode, roms
from ale_py.env import AtariEnv
from gymnasium import Env, spaces
from gymnasium.wrappers import FrameStackObservation, TransformObservation
from stable_baselines3.common.atari_wrappers import FireResetEnv, MaxAndSkipEnv, NoopResetEnv

from agents.errors import AgentError
from agents.games.resizing import SIDE, grey, shrink_by_area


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


def make_atari(rom: str) -> Env:
    """Return an environment that plays whole games and gives true scores."""
    emulator = console(rom)
    env: Env = MaxAndSkipEnv(NoopResetEnv(emulator, noop_max=30), skip=4)
    if "FIRE" in emulator.get_action_meanings():
        env = FireResetEnv(env)
    env = TransformObservation(env, _frame, spaces.Box(0, 255, (SIDE, SIDE), np.uint8))
    return FrameStackObservation(env, 4, padding_type="zero")


def first_frame(rom: str) -> np.ndarray:
    """Return the (84,84) grey frame that the console shows before any step."""
    return _frame(console(rom).reset(seed=0)[0])


def _frame(screen: np.ndarray) -> np.ndarray:
    return shrink_by_area(grey(screen))
