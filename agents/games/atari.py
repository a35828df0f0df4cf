"""Atari games, preprocessed by Stable-Baselines3's own wrappers."""

import numpy as np
from ale_py import ALEInterface, LoggerMode, roms
from ale_py.env import AtariEnv
from gymnasium import Env
from gymnasium.wrappers import FrameStackObservation, ReshapeObservation
from stable_baselines3.common.atari_wrappers import AtariWrapper, WarpFrame

from agents.errors import AgentError


def console(rom: str) -> Env:
    """The bare emulator, set up as Gymnasium's `NoFrameskip-v4` environments are."""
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
    """Whole games with true scores, seen as SB3's `AtariWrapper` and `VecFrameStack` show them."""
    env = AtariWrapper(console(rom), terminal_on_life_loss=False, clip_reward=False)
    return FrameStackObservation(ReshapeObservation(env, (84, 84)), 4, padding_type="zero")


def first_frame(rom: str) -> np.ndarray:
    """The (84,84) grey frame that the console shows before any step."""
    return WarpFrame(console(rom)).reset(seed=0)[0][..., 0]
