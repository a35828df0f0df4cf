"""This module tells whether a policy is a plain chain of convolutions, linear layers and ReLUs."""

import copy
import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from explainers.wrappers import Blinded, QueryCounter, Tempered, delegate_of, is_sequence

NATURE_CNN = "stable_baselines3.common.torch_layers.NatureCNN"


class Stage(NamedTuple):
    """A stage is one layer with weights, and the ReLU that may follow it."""

    layer: nn.Conv2d | nn.Linear
    rectified: bool
    """Whether a ReLU follows."""


class Chain(NamedTuple):
    """A chain describes all that a call of a plain policy does."""

    blinds: list[Blinded]
    stages: list[Stage]
    counters: list[QueryCounter]
    temperature: float = 1
    """The last stage's outputs are then divided by this."""


def plain_chain(policy: nn.Module) -> Chain | None:
    """Return the policy as a chain, or None if it might do more or is not float32 on the CPU."""
    counters = _query_counters(policy)
    if counters is None:
        return None
    if not all(_is_cpu_float32(weights) for weights in policy.parameters()):
        return None
    blinds = []
    while type(policy) is Blinded:
        blinds.append(policy)
        policy = policy.policy
    temperature = 1.0
    if type(policy) is Tempered:
        temperature = policy.temperature
        policy = policy.policy
    stages = _stages(policy)
    if not stages:
        return None
    return Chain(blinds, stages, counters, temperature)


def with_sorted_outputs(chain: Chain) -> tuple[Chain, Tensor | slice]:
    """Return a chain whose last rows of weights are sorted, and where each output then is.

    Chains that differ only in the order of their outputs thereby become one, to the last digit.
    """
    last = chain.stages[-1]
    if not isinstance(last.layer, nn.Linear):
        return chain, slice(None)
    weights = {name: tensor.detach() for name, tensor in last.layer.named_parameters()}
    rows = torch.column_stack(list(weights.values())).numpy()
    order = torch.tensor(sorted(range(len(rows)), key=lambda row: rows[row].tobytes()))
    layer = copy.copy(last.layer)
    layer._parameters = last.layer._parameters | {
        name: nn.Parameter(tensor[order], requires_grad=False) for name, tensor in weights.items()
    }
    stages = [*chain.stages[:-1], last._replace(layer=layer)]
    return chain._replace(stages=stages), order.argsort()


def _query_counters(policy: nn.Module) -> list[QueryCounter] | None:
    """List the hooks that count queries. Return None if any other hook or patch could run."""
    # torch has no public way to list hooks.
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        return None
    counters = []
    for module in policy.modules():
        if module._forward_pre_hooks or "forward" in vars(module):
            return None
        for hook in module._forward_hooks.values():
            if type(hook) is not QueryCounter:
                return None
            counters.append(hook)
    return counters


def _stages(policy: nn.Module) -> list[Stage] | None:
    """List the policy's stages. Return None if it has a layer that the fast paths do not know."""
    stages: list[Stage] = []
    is_flat = False
    for layer in _layers(policy):
        if type(layer) is nn.Conv2d and not is_flat:
            if layer.groups != 1 or layer.padding_mode != "zeros":
                return None
            stages.append(Stage(layer, rectified=False))
        elif type(layer) is nn.Linear and is_flat:
            stages.append(Stage(layer, rectified=False))
        elif type(layer) is nn.ReLU and stages:
            stages[-1] = stages[-1]._replace(rectified=True)
        elif type(layer) is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1):
            is_flat = True
        elif type(layer) is not nn.Identity:
            return None
    return stages if is_flat else None


def patches_of(layer: nn.Conv2d | nn.Linear, size: tuple[int, ...]) -> np.ndarray:
    """Return the (h,w,T) place in an (H,W) input under each tap, or −1 for padding.

    A linear layer has a single position, whose taps cover the whole input.
    """
    if isinstance(layer, nn.Linear):
        return np.arange(math.prod(size))[None, None]
    return _patches(size, layer.kernel_size, layer.stride, layer.padding, layer.dilation)


@lru_cache(maxsize=32)
def _patches(size: tuple[int, ...], kernel: tuple[int, int], *geometry: Any) -> np.ndarray:
    """Find the place under each tap by convolving an image whose pixels are numbered."""
    numbers = torch.arange(1, math.prod(size) + 1, dtype=torch.float64).view(1, *size)
    one_per_tap = torch.eye(math.prod(kernel), dtype=torch.float64).view(-1, 1, *kernel)
    seen = F.conv2d(numbers, one_per_tap, None, *geometry)
    return (seen.permute(1, 2, 0).round().long() - 1).contiguous().numpy()


def _layers(module: nn.Module) -> list[nn.Module]:
    """List the layers that a call runs, through nested sequences and delegating wrappers."""
    delegate = delegate_of(module)
    if delegate is not None:
        return _layers(delegate)
    if f"{type(module).__module__}.{type(module).__name__}" == NATURE_CNN:
        return [*_layers(module.get_submodule("cnn")), *_layers(module.get_submodule("linear"))]
    if not is_sequence(module):
        return [module]
    layers = []
    for child in module:
        layers += _layers(child)
    return layers


def _is_cpu_float32(weights: nn.Parameter) -> bool:
    """Tell whether these are ordinary dense weights, in float32 on the CPU."""
    is_dense = type(weights) is nn.Parameter and weights.layout == torch.strided
    return is_dense and weights.is_cpu and weights.dtype == torch.float32
