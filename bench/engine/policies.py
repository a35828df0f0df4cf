"""The altered policies that explainers are given."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from explainers.precision import Reduced


class Blinded(nn.Module):
    """Sees `scenery` wherever the (H,W) `hidden` is true, so those pixels have no effect."""

    hidden: Tensor
    scenery: Tensor

    def __init__(self, policy: nn.Module, hidden: Tensor, scenery: Tensor) -> None:
        super().__init__()
        self.policy = policy
        self.register_buffer("hidden", hidden)
        self.register_buffer("scenery", scenery)

    def forward(self, states: Tensor) -> Tensor:
        return self.policy(torch.where(self.hidden, self.scenery, states))


def randomized(policy: nn.Module, seed: int = 0) -> nn.Module:
    """A copy on the CPU, with every layer initialised afresh."""
    fresh = copy.deepcopy(policy).cpu()
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        for parameter in fresh.parameters():  # For those that no `reset_parameters` covers.
            parameter.normal_(0, float(parameter.square().mean().sqrt()))
        for module in fresh.modules():
            if callable(reset := getattr(module, "reset_parameters", None)):
                reset()
    return fresh


def count_queries(policy: nn.Module) -> Callable[[], int]:
    """Start counting the states that pass through `policy`. The result reads the count."""
    batches: list[int] = []

    def note(module: nn.Module, inputs: Any, outputs: Tensor) -> None:
        batches.append(len(outputs))

    # `Overlays` may enter a plain chain after its first layer, but always leaves by its last.
    policy = policy.policy if isinstance(policy, Reduced) else policy
    (policy[-1] if isinstance(policy, nn.Sequential) else policy).register_forward_hook(note)
    return lambda: sum(batches)
