"""A twin is the agent plus a small difference in its weights."""

import copy
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from agents.references import to_float

RANK = 32
LARGE = 100_000
"""A matrix with more entries than this changes only by a product of rank RANK."""
BATCH = 64

Difference = dict[str, np.ndarray]
"""Float16 arrays: for each of the agent's weights `NAME`, or `NAME:left` and `NAME:right`."""


def weights_of(policy: nn.Module) -> dict[str, nn.Parameter]:
    """Return the weights that a twin may change."""
    named = policy.named_parameters()
    return {name: weight for name, weight in named if weight.is_floating_point() and weight.numel()}


def change(parts: Mapping[str, Tensor], name: str, shape: torch.Size) -> Tensor:
    """Return what the parts of a difference add to one weight."""
    whole = parts[name] if name in parts else parts[f"{name}:left"] @ parts[f"{name}:right"]
    return whole.reshape(shape)


@torch.no_grad()
def make_twin(agent: nn.Module, difference: Difference) -> nn.Module:
    """Return a copy of the agent, with the difference folded into its weights."""
    twin = copy.deepcopy(agent)
    # In float64, so that the order in which a CPU sums a product is lost in the last rounding.
    parts = {name: torch.tensor(part, dtype=torch.float64) for name, part in difference.items()}
    if not parts:
        return twin
    for name, weight in weights_of(twin).items():
        weight.add_(change(parts, name, weight.shape).to(weight))
    return twin


@torch.no_grad()
def outputs(policy: nn.Module, states: np.ndarray) -> Tensor:
    """Return (n,K) outputs on the CPU for uint8 (n,C,H,W) states, wherever the policy is."""
    device = next((weights.device for weights in policy.parameters()), "cpu")
    batches = (states[start : start + BATCH] for start in range(0, len(states), BATCH))
    return torch.cat([policy(to_float(batch).to(device)).cpu() for batch in batches])


def probabilities(policy: nn.Module, states: np.ndarray) -> np.ndarray:
    """Return (n,K) probabilities for uint8 (n,C,H,W) states."""
    return outputs(policy, states).double().softmax(1).numpy()
