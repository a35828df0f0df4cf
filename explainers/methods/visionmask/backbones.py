"""Two DeepLabV3 networks, from (B,C,H,W) states and references to the masks' logits.

A state's logits are (h,w,K,z²): for each action, a block of z×z pixels at each of h×w positions.
They come a state at a time, since a whole batch of them would not fit a core's cache.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.models import ResNet50_Weights
from torchvision.models.segmentation import deeplabv3_resnet50
from torchvision.models.segmentation.deeplabv3 import ASPP

from explainers.errors import ExplainerError


class Compact(nn.Module):
    """Small enough to fit on a CPU. It sees the state, and how that differs from the reference."""

    def __init__(self, channels: int, actions: int, width: int, stride: int) -> None:
        super().__init__()
        self.stem = _block(2 * channels, width // 2, size=4, stride=2)
        self.body = nn.Sequential(
            _block(width // 2, width, size=4, stride=2), _block(width, width, size=3)
        )
        self.context = ASPP(width, (3, 6), width // 2)
        self.context.project[-1] = nn.Identity()  # Dropout only slows so short a fit.
        self.head = _block(width + width // 2, width, size=1)
        self.zoom = 4 // stride
        self.masks = nn.Conv2d(width, actions * self.zoom**2, 1)
        nn.init.constant_(self.masks.bias, -2.0)  # type: ignore[arg-type]

    def forward(self, states: Tensor, references: Tensor) -> Iterator[Tensor]:
        inputs = torch.cat([4 * (states - references), states], dim=1)
        features = self.body(self.stem(inputs.contiguous(memory_format=torch.channels_last)))
        features = self.head(torch.cat([features, self.context(features)], dim=1))
        weight, bias = self.masks.weight.flatten(1), self.masks.bias
        for own in features.permute(0, 2, 3, 1):
            yield nn.functional.linear(own, weight, bias).unflatten(2, (-1, self.zoom**2))


class ResNet50(nn.Module):
    """The study's network, with its first layer spread over the state's frames."""

    def __init__(self, channels: int, actions: int, pretrained: bool) -> None:
        super().__init__()
        self.deeplab = deeplabv3_resnet50(weights_backbone=None, num_classes=actions)
        backbone = self.deeplab.backbone
        if pretrained:
            backbone.load_state_dict({k: v for k, v in _imagenet().items() if "fc." not in k})
        per_frame = backbone.conv1.weight.detach().sum(1, keepdim=True) / channels
        backbone.conv1.weight = nn.Parameter(per_frame.repeat(1, channels, 1, 1))
        backbone.conv1.in_channels = channels

    def forward(self, states: Tensor, references: Tensor) -> Iterator[Tensor]:
        logits = self.deeplab((states - 0.449) / 0.226)["out"]  # ImageNet's mean and deviation.
        yield from logits.permute(0, 2, 3, 1)[..., None]


def _block(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding=(size - 1) // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def _imagenet() -> dict[str, Tensor]:
    weights = ResNet50_Weights.IMAGENET1K_V1
    name = weights.url.rpartition("/")[2]
    folder = os.environ.get("BENCH_WEIGHTS")
    if folder and (Path(folder) / name).exists():
        return torch.load(Path(folder) / name, map_location="cpu", weights_only=True)
    try:
        return dict(weights.get_state_dict(progress=False, check_hash=True, weights_only=True))
    except OSError as error:
        raise ExplainerError(
            f"Could not download {weights.url}. Save it as FOLDER/{name} and pass "
            "--weights FOLDER, or set visionmask.pretrained=false."
        ) from error
