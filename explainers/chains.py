"""Running a plain chain of layers faster than `nn.Sequential` does, to the same result."""

from collections.abc import Sequence
from typing import TypeGuard

import torch
from torch import Tensor, nn

SLICE = 16


def is_plain(policy: nn.Module) -> TypeGuard[nn.Sequential]:
    """Whether calling `policy` does no more than `through` does with its layers."""
    return (
        isinstance(policy, nn.Sequential)
        and type(policy).__call__ is nn.Module.__call__
        and getattr(policy.forward, "__func__", None) is nn.Sequential.forward
        and all(type(layer) in (nn.Conv2d, nn.ReLU, nn.Flatten, nn.Linear) for layer in policy)
        and not any(getattr(layer, "inplace", False) for layer in policy)
        and not any(has_hooks(layer) for layer in policy if type(layer) is nn.ReLU)
        and not has_hooks(policy)
    )


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def through(layers: Sequence[nn.Module], features: Tensor) -> Tensor:
    """Each ReLU overwrites its input, so this is not for gradients."""
    for layer in layers:
        features = features.relu_() if type(layer) is nn.ReLU else layer(features)
    return features


def sliced(layers: Sequence[nn.Module], images: Tensor) -> Tensor:
    """The first layers have the largest outputs, which stay in a CPU's cache in small slices."""
    early = [through(layers[:4], part) for part in images.split(SLICE)]
    return through(layers[4:], torch.cat(early))
