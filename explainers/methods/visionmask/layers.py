"""Layers that compute what torchvision's do, in about half the time of a training step on a CPU.

Their gradients keep the channels last. One that does not is copied, and slows each layer below it.
"""

from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_input


class Convolution(nn.Module):
    """This stands in for a convolution that has no bias and keeps the size of its input.

    An 84×84 state gives 11×11 features, so at rates of 12, 24 and 36 only the centre tap sees
    anything but padding. Skipping the others saves a third of the network's arithmetic.
    """

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight = convolution.weight
        self.rate = convolution.dilation[0]

    def forward(self, features: Tensor) -> Tensor:
        weight: Tensor = self.weight
        if self.rate >= max(features.shape[2:]):
            centre = weight.shape[2] // 2
            weight = weight.permute(0, 2, 3, 1)[:, centre, centre].contiguous()[:, :, None, None]
        if torch.is_autocast_enabled("cpu"):
            return _ByTaps.apply(features.bfloat16(), weight.bfloat16(), self.rate)
        return F.conv2d(features, weight, **_geometry(weight, self.rate))


class Mean(nn.Module):
    """This stands in for average pooling over the whole image."""

    def forward(self, features: Tensor) -> Tensor:
        return features.permute(0, 2, 3, 1).mean((1, 2))[:, :, None, None]


class _ByTaps(torch.autograd.Function):
    """This convolution gets its weights' gradient from one matrix product for each tap.

    In bfloat16, that is up to three times as fast as torch's own way.
    """

    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, rate: int) -> Tensor:
        context.save_for_backward(features, weight)
        context.rate = rate
        return F.conv2d(features, weight, **_geometry(weight, rate))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        features, weight = context.saved_tensors
        geometry = _geometry(weight, context.rate)
        of_features = conv2d_input(features.shape, weight, gradient, **geometry)
        of_taps = []
        taps = weight.shape[2]
        rows, columns = (_overlaps(size, taps, context.rate) for size in features.shape[2:])
        for (read_y, written_y), (read_x, written_x) in product(rows, columns):
            read = _by_pixel(features[:, :, read_y, read_x])
            written = _by_pixel(gradient[:, :, written_y, written_x])
            of_taps.append(written.T @ read)
        of_weight = torch.stack(of_taps, 1).unflatten(1, (taps, taps)).permute(0, 3, 1, 2)
        return of_features, of_weight, None


def _geometry(weight: Tensor, rate: int) -> dict[str, Any]:
    """Return the padding and dilation with which a convolution keeps the size of its input."""
    reach = weight.shape[2] // 2
    return {"padding": rate * reach, "dilation": rate if reach else 1}


def _overlaps(size: int, taps: int, rate: int) -> list[tuple[slice, slice]]:
    """Return for each tap along an axis which inputs it reads, and which outputs they go to."""
    overlaps = []
    for tap in range(taps):
        shift = rate * (tap - taps // 2)
        length = max(size - abs(shift), 0)
        read, written = max(shift, 0), max(-shift, 0)
        overlaps.append((slice(read, read + length), slice(written, written + length)))
    return overlaps


def _by_pixel(features: Tensor) -> Tensor:
    """Turn (B,C,H,W) features into a (BHW,C) matrix."""
    return features.permute(0, 2, 3, 1).flatten(0, 2)
