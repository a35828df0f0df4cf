"""Masked actions: those that an agent may not take in a state.

A module may mask actions by itself, from the frames, by giving them a very low output. Or the game
may say which actions are legal, as it does for MaskablePPO. Such a policy sets `uses_action_masks`,
and gives an output for every action until `restrict` ties it to the legal actions of one state.
"""

import numpy as np
import torch
from gymnasium import Env
from torch import Tensor, nn

FLOOR = -1e8
"""No output is lower. sb3-contrib and CleanRL mask with this value, and its square is finite."""
GAP = 5000
"""An output counts as masked if it is this far below both zero and its state's best output."""


def masked_actions(outputs: Tensor) -> Tensor:
    """Return which of some (…,K) logits or Q-values belong to masked actions, as booleans."""
    outputs = outputs.detach()
    best = outputs.amax(dim=-1, keepdim=True)
    return (outputs <= FLOOR) | (outputs < best.clamp(max=0) - GAP)


def raise_to_floor(outputs: Tensor) -> Tensor:
    """Return the outputs with FLOOR in place of any lower value, so that they can be subtracted."""
    is_too_low = outputs.detach() < FLOOR
    return outputs.masked_fill(is_too_low, FLOOR) if is_too_low.any() else outputs


def uses_action_masks(policy: nn.Module) -> bool:
    """Return whether the policy needs its game to say which actions are legal."""
    return getattr(policy, "uses_action_masks", False)


def legal_actions(env: Env) -> np.ndarray | None:
    """Return the (K,) booleans that the game's `action_masks()` gives now, or None if it has none.

    A mask that allows nothing is taken to allow everything, since some action must be taken.
    """
    if not env.has_wrapper_attr("action_masks"):
        return None
    action_masks = env.get_wrapper_attr("action_masks")
    if not callable(action_masks):
        return None
    legal = np.array(action_masks(), bool).ravel()
    if len(legal) != env.action_space.n:  # type: ignore[attr-defined]
        return None  # A wrapper has changed the actions.
    return legal if legal.any() else ~legal


def restrict(policy: nn.Module, legal: np.ndarray | None) -> nn.Module:
    """Return the function of the frames that the policy is in a state with these `legal` actions.

    A policy that does not use its game's masks is returned as it is.
    """
    if legal is None or not uses_action_masks(policy):
        return policy
    return _Restricted(policy, legal)


class _Restricted(nn.Module):
    """Masks the same actions whatever the frames show."""

    def __init__(self, policy: nn.Module, legal: np.ndarray) -> None:
        super().__init__()
        self.policy = policy
        self.illegal = nn.Buffer(~torch.tensor(legal, dtype=torch.bool))
        self.outputs_q_values = getattr(policy, "outputs_q_values", False)
        self.has_gradients = getattr(policy, "has_gradients", True)
        self.training = policy.training

    def forward(self, states: Tensor) -> Tensor:
        outputs = self.policy(states)
        return outputs.masked_fill(self.illegal.to(outputs.device), FLOOR)
