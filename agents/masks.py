"""Masked actions: those that an agent may not take in a state.

A module may mask actions by itself, from the frames, by giving them a very low output. Or the game
may say which actions are legal, as it does for MaskablePPO. Such a policy sets `uses_action_masks`,
and gives an output for every action until `contexts.bind` ties it to one state's legal actions.
"""

from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.spaces import MultiBinary
from torch import Tensor, nn

from explainers.targets import MASKED_LOGIT

FLOOR = MASKED_LOGIT
"""No output is lower. sb3-contrib and CleanRL mask with this value, and its square is finite."""


def raise_to_floor(outputs: Tensor) -> Tensor:
    """Return the outputs with FLOOR in place of any lower value, so that they can be subtracted."""
    is_too_low = outputs.detach() < FLOOR
    return outputs.masked_fill(is_too_low, FLOOR) if is_too_low.any() else outputs


def uses_action_masks(policy: nn.Module) -> bool:
    """Return whether the policy needs its game to say which actions are legal."""
    return getattr(policy, "uses_action_masks", False)


def legal_actions(env: Env) -> np.ndarray | None:
    """Return the (K,) booleans that the game's `action_masks()` gives now, or None if it has none.

    A compound action has one for each value of each part. A mask that allows nothing is taken to
    allow everything, since some action must be taken.
    """
    if not env.has_wrapper_attr("action_masks"):
        return None
    action_masks = env.get_wrapper_attr("action_masks")
    if not callable(action_masks):
        return None
    legal = np.array(action_masks(), bool).ravel()
    space: Any = env.action_space
    if isinstance(space, MultiBinary):
        sizes = [2] * space.shape[0]
    else:
        sizes = list(getattr(space, "nvec", [getattr(space, "n", 0)]))
    if len(legal) != sum(sizes):
        return None  # A wrapper has changed the actions.
    parts = np.split(legal, np.cumsum(sizes)[:-1])
    return np.concatenate([part if part.any() else ~part for part in parts])
