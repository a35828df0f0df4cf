"""A user's own Gymnasium environment, checked before any work is done on it."""

import numpy as np
from gymnasium import Env, spaces

from agents.errors import AgentError
from agents.userfiles import UserFunction

MIN_SIDE, MAX_SIDE, MAX_CHANNELS, MAX_VALUES = 8, 256, 16, 4 * 160 * 160
MAX_ACTIONS = 64


def make_user_env(function: UserFunction) -> Env:
    env = function()
    if not isinstance(env, Env):
        raise AgentError(
            f"{function} returned {type(env).__name__}. Return one `gymnasium.Env`, "
            "not a vector of them or an environment of the old `gym`."
        )
    if problem := _action_problem(env.action_space) or _observation_problem(env.observation_space):
        raise AgentError(f"{function} has {problem}.")
    return env


def _action_problem(space: spaces.Space) -> str | None:
    if not isinstance(space, spaces.Discrete):
        kind = "continuous" if isinstance(space, spaces.Box) else type(space).__name__
        return f"{kind} actions. The metrics need discrete ones, so wrap it to offer a fixed set"
    if space.start != 0 or not 2 <= space.n <= MAX_ACTIONS:
        return f"the actions {space}. Offer 2 to {MAX_ACTIONS} actions, numbered from 0"
    return None


def _observation_problem(space: spaces.Space) -> str | None:
    shape = space.shape or ()
    if len(shape) < 2:
        return (
            f"{'vector' if shape else type(space).__name__} observations. Saliency maps need "
            "pixels, so wrap it to give uint8 (C,H,W) images"
        )
    if len(shape) != 3 or shape[0] > MAX_CHANNELS or min(shape[1:]) < MIN_SIDE:
        return (
            f"observations of shape {shape}. Wrap it to give (C,H,W), channels first, "
            f"with at most {MAX_CHANNELS} channels and sides of at least {MIN_SIDE}"
        )
    if max(shape[1:]) > MAX_SIDE or np.prod(shape) > MAX_VALUES:
        return (
            f"observations of shape {shape}, over the limit of {MAX_SIDE} pixels a side and "
            f"{MAX_VALUES:,} values. Resize them"
        )
    if space.dtype != np.uint8:
        return f"{space.dtype} observations. Give uint8; the benchmark divides by 255 itself"
    return None
