"""The agent with new weights."""

import copy

import torch
from torch import nn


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
