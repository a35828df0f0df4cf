"""Telling whether a policy is a plain chain of convolutions, linear layers and ReLUs."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from explainers.wrappers import Blinded, QueryCounter, delegate_of, is_sequence


class Stage(NamedTuple):
    layer: nn.Conv2d | nn.Linear
    rectified: bool
    """Whether a ReLU follows."""


class Chain(NamedTuple):
    """All that a call of a plain policy does."""

    blinds: list[Blinded]
    stages: list[Stage]
    counters: list[QueryCounter]


def plain_chain(policy: nn.Module) -> Chain | None:
    """None if the policy might do anything else, or is not in float32 on the CPU."""
    chain = Chain(blinds=[], stages=[], counters=[])
    # torch has no public way to list hooks.
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        return None
    for module in policy.modules():
        hooks = list(module._forward_hooks.values())
        if module._forward_pre_hooks or "forward" in vars(module):
            return None
        if any(type(hook) is not QueryCounter for hook in hooks):
            return None
        chain.counters.extend(hook for hook in hooks if type(hook) is QueryCounter)
    if not all(map(_is_ordinary, policy.parameters())):
        return None

    while type(policy) is Blinded:
        chain.blinds.append(policy)
        policy = policy.policy
    is_flat = False
    for layer in _layers(policy):
        if type(layer) is nn.Conv2d and not is_flat:
            if layer.groups != 1 or layer.padding_mode != "zeros":
                return None
            chain.stages.append(Stage(layer, rectified=False))
        elif type(layer) is nn.Linear and is_flat:
            chain.stages.append(Stage(layer, rectified=False))
        elif type(layer) is nn.ReLU and chain.stages:
            chain.stages[-1] = chain.stages[-1]._replace(rectified=True)
        elif type(layer) is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1):
            is_flat = True
        elif type(layer) is not nn.Identity:
            return None
    return chain if is_flat and chain.stages else None


def patches_of(layer: nn.Conv2d | nn.Linear, size: tuple[int, ...]) -> np.ndarray:
    """(h,w,T): the place in an (H,W) input under each tap at each position, or −1 for padding.

    A linear layer has a single position, whose taps cover the whole input.
    """
    if isinstance(layer, nn.Linear):
        return np.arange(math.prod(size))[None, None]
    return _patches(size, layer.kernel_size, layer.stride, layer.padding, layer.dilation)


@lru_cache(maxsize=32)
def _patches(size: tuple[int, ...], kernel: tuple[int, int], *geometry: Any) -> np.ndarray:
    numbers = torch.arange(1, math.prod(size) + 1, dtype=torch.float64).view(1, *size)
    one_per_tap = torch.eye(math.prod(kernel), dtype=torch.float64).view(-1, 1, *kernel)
    seen = F.conv2d(numbers, one_per_tap, None, *geometry)
    return (seen.permute(1, 2, 0).round().long() - 1).contiguous().numpy()


def _layers(module: nn.Module) -> list[nn.Module]:
    """What calling `module` calls in turn, through nested sequences and delegating wrappers."""
    if (delegate := delegate_of(module)) is not None:
        return _layers(delegate)
    if is_sequence(module):
        return [layer for child in module for layer in _layers(child)]
    return [module]


def _is_ordinary(weights: nn.Parameter) -> bool:
    kind = type(weights), weights.dtype, weights.layout
    return weights.is_cpu and kind == (nn.Parameter, torch.float32, torch.strided)
