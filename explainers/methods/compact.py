"""The small DeepLabV3 that the learned explainers share."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torchvision.models.segmentation.deeplabv3 import ASPP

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
        self.context = ASPP(width, (3, 6), width // 2)
        self.context.project[-1] = nn.Identity()  # Dropout only slows so short a fit.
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


def _block(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding=(size - 1) // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
