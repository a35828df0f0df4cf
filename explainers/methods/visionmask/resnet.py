"""The study's own network, a DeepLabV3 on a ResNet-50, and what makes it train quickly."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn
from torchvision.models.segmentation import deeplabv3_resnet50

from explainers.errors import ExplainerError
from explainers.methods.visionmask.layers import Convolution, Mean

HUB_MODEL = "timm/resnet50.tv_in1k"
"""This model on Hugging Face holds torchvision's IMAGENET1K_V1 weights."""
TORCHVISION_FILE = "resnet50-0676ba61.pth"
IMAGENET_MEAN = 0.449
IMAGENET_DEVIATION = 0.226


class ResNet50(nn.Module):
    """This is the study's network, with its first layer spread over the state's frames."""

    def __init__(self, channels: int, maps: int, pretrained: bool, enlarge: int = 1) -> None:
        super().__init__()
        self.enlarge = enlarge
        self.deeplab = deeplabv3_resnet50(weights_backbone=None, num_classes=maps)
        backbone = self.deeplab.backbone
        if pretrained:
            backbone.load_state_dict(_without_classifier(_imagenet_weights()))
        per_frame = backbone.conv1.weight.detach().sum(1, keepdim=True) / channels
        backbone.conv1.weight = nn.Parameter(per_frame.repeat(1, channels, 1, 1))
        backbone.conv1.in_channels = channels
        _use_quick_layers(self.deeplab)
        self.deeplab.to(memory_format=torch.channels_last)
        self._graphs: dict[torch.Size, Callable[..., Any]] = {}

    def forward(self, states: Tensor, references: Tensor) -> Iterator[Tensor]:
        """Yield the (B,H,W,maps,1) logits of enlarged (B,C,H,W) states, all at once."""
        inputs = (states - IMAGENET_MEAN) / IMAGENET_DEVIATION
        inputs = nn.functional.interpolate(inputs, scale_factor=self.enlarge, mode="bilinear")
        deeplab = self.deeplab
        if self.training:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        if self.training and inputs.is_cuda:
            deeplab = self._graph_for(inputs)
        is_short = self.training and training_dtype(inputs.device) == torch.bfloat16
        with torch.autocast("cpu", torch.bfloat16, enabled=is_short):
            logits = deeplab(inputs)["out"].to(states.dtype)
        yield logits.permute(0, 2, 3, 1)[..., None]

    def _graph_for(self, inputs: Tensor) -> Callable[..., Any]:
        """Return the network as a CUDA graph, since Python launches its kernels too slowly."""
        if inputs.shape not in self._graphs:
            statistics = [buffer.clone() for buffer in self.deeplab.buffers()]
            wrapper = nn.Sequential(self.deeplab)  # Recording replaces a module's `forward`.
            with torch.cuda.device(inputs.device):
                graph = torch.cuda.make_graphed_callables(wrapper, (inputs.clone(),))
            self._graphs[inputs.shape] = graph
            # The passes that rehearse a recording must not count in batch normalisation.
            for buffer, before in zip(self.deeplab.buffers(), statistics, strict=True):
                buffer.copy_(before)
        return self._graphs[inputs.shape]


def _use_quick_layers(network: nn.Module) -> None:
    """Replace the layers that have a quicker stand-in. The weights keep their names."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Conv2d) and layer.stride == (1, 1) and layer.bias is None:
            network.set_submodule(name, Convolution(layer))
        elif isinstance(layer, nn.AdaptiveAvgPool2d):
            network.set_submodule(name, Mean())


def training_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 for a CPU that has instructions for it, and float32 for any other device."""
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


@contextmanager
def quick_convolutions() -> Iterator[None]:
    """Let a GPU convolve in TF32 and sum in any order, as PyTorch does by default."""
    cudnn = torch.backends.cudnn
    allowed_tf32 = cudnn.allow_tf32
    was_deterministic = cudnn.deterministic
    cudnn.allow_tf32 = True
    cudnn.deterministic = False
    try:
        yield
    finally:
        cudnn.allow_tf32 = allowed_tf32
        cudnn.deterministic = was_deterministic


def _imagenet_weights() -> dict[str, Tensor]:
    """Return ResNet-50's weights from the folder of weights, or else from Hugging Face."""
    folder = os.environ.get("BENCH_WEIGHTS")
    if folder and (Path(folder) / TORCHVISION_FILE).exists():
        return torch.load(Path(folder) / TORCHVISION_FILE, map_location="cpu", weights_only=True)
    try:
        path = hf_hub_download(HUB_MODEL, "model.safetensors")
    except Exception as error:  # The hub's client has no one class for its failures.
        raise ExplainerError(
            f"Could not download {HUB_MODEL} from Hugging Face ({type(error).__name__}). Save "
            f"https://download.pytorch.org/models/{TORCHVISION_FILE} in a folder and pass "
            "--weights FOLDER, or set the option pretrained=false."
        ) from error
    return safetensors.torch.load_file(path)


def _without_classifier(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in weights.items() if not name.startswith("fc.")}
