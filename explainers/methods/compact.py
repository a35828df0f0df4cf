"""The small DeepLabV3 that the learned explainers share."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

REDUCTION = 4
"""The network has one position for every 4×4 pixels of a state."""


class Compact(nn.Module):
    """This network is small enough to fit on a CPU, and draws `maps` maps of each state.

    It sees the state, and how the state differs from its reference. For each map it gives a block
    of z×z outputs at each of its h×w positions, so that outputs are `stride` pixels apart.
    """

    def __init__(self, channels: int, maps: int, width: int, stride: int) -> None:
        super().__init__()
        self.stem = _block(2 * channels, width // 2, size=4, stride=2)
        self.body = nn.Sequential(
            _block(width // 2, width, size=4, stride=2), _block(width, width, size=3)
        )
        self.context = _Pyramid(width, width // 2)
        self.head = _block(width + width // 2, width, size=1)
        self.zoom = REDUCTION // stride
        self.masks = nn.Conv2d(width, maps * self.zoom**2, 1)

    def start_at(self, value: float) -> None:
        """Set the last layer's bias, around which the outputs of an untrained network lie."""
        assert self.masks.bias is not None
        nn.init.constant_(self.masks.bias, value)

    def forward(self, states: Tensor, references: Tensor) -> Iterator[Tensor]:
        """Yield the (1,h,w,maps,z²) outputs of each of (B,C,H,W) states.

        They come a state at a time, since a whole batch of them would not fit a core's cache.
        """
        inputs = torch.cat([4 * (states - references), states], dim=1)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        features = self.body(self.stem(inputs))
        features = self.head(torch.cat([features, self.context(features)], dim=1))
        weight = self.masks.weight.flatten(1)
        for one_state in features.permute(0, 2, 3, 1):
            outputs = nn.functional.linear(one_state, weight, self.masks.bias)
            yield outputs.unflatten(2, (-1, self.zoom**2))[None]


class _Pyramid(nn.Module):
    """This is torchvision's `ASPP` without dropout. Importing that one takes seconds."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList([_block(inputs, outputs, size=1)])
        self.convs.extend(_block(inputs, outputs, size=3, rate=rate) for rate in (3, 6))
        self.convs.append(nn.Sequential(nn.AdaptiveAvgPool2d(1), *_block(inputs, outputs, size=1)))
        self.project = _block(len(self.convs) * outputs, outputs, size=1)

    def forward(self, features: Tensor) -> Tensor:
        *local, pooled = (branch(features) for branch in self.convs)
        overall = nn.functional.interpolate(pooled, features.shape[2:], mode="bilinear")
        return self.project(torch.cat([*local, overall], dim=1))


def _block(inputs: int, outputs: int, size: int, stride: int = 1, rate: int = 1) -> nn.Sequential:
    padding = rate * (size - 1) // 2
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding, dilation=rate, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
