"""These functions lay images out in the ways that a CPU convolves fastest, for any network."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from explainers.interception import Call, Intercepted

FEW_CHANNELS = 16
FEW_VALUES = 100_000
"""On fewer values, oneDNN's set-up and our watching of the calls cost more than they save."""

T = TypeVar("T")
_needing_usual_layout: WeakSet[nn.Module] = WeakSet()


def with_channels_last(function: Callable[[Tensor], T], images: Tensor, policy: nn.Module) -> T:
    """Call a function of (B,C,H,W) images with their channels last, if the policy accepts that."""
    if policy not in _needing_usual_layout:
        try:  # It gets a copy, since a policy may write to its input before it fails.
            return function(images.clone(memory_format=torch.channels_last))
        except RuntimeError:  # Such as `x.view(len(x), -1)`.
            _needing_usual_layout.add(policy)
    return function(images.contiguous())


@contextmanager
def sized_convolutions(images: Tensor) -> Iterator[None]:
    """Leave a few small images to torch's own convolutions, and any others to oneDNN."""
    onednn: Any = torch.backends.mkldnn
    was_enabled = onednn.enabled
    onednn.enabled = was_enabled and images.numel() >= FEW_VALUES
    try:
        yield
    finally:
        onednn.enabled = was_enabled


def quick_gradients(images: Tensor) -> AbstractContextManager[Any]:
    """Return a context in which a strided convolution of few channels gets a quicker gradient.

    NatureCNN otherwise spends half of a gradient's time on that of its first layer.
    """
    return Intercepted(_with_quick_gradient) if images.numel() >= FEW_VALUES else nullcontext()


def _with_quick_gradient(call: Call) -> Any:
    if call.function is not F.conv2d or len(call.args) != 7:  # `nn.Conv2d` passes all seven.
        return call.run()
    images, weight, bias, strides, *geometry = call.args
    side = next((side for side in (2, 3, 4) if strides == (side, side)), 0)
    if not side or geometry != [(0, 0), (1, 1), 1] or weight.shape[1] > FEW_CHANNELS:
        return call.run()
    has_whole_blocks = not any(size % side for size in (*weight.shape[2:], *images.shape[-2:]))
    has_fixed_weights = not any(tensor.requires_grad for tensor in call.tensors[1:])
    if not (has_whole_blocks and has_fixed_weights and images.is_cpu):
        return call.run()
    return _StridedConvolution.apply(images, weight, bias, side)


class _StridedConvolution(torch.autograd.Function):
    """This convolution finds its gradient without a stride, by stacking each block of pixels."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Any, side: int) -> Tensor:
        context.stacked = F.pixel_unshuffle(weight, side)
        context.side = side
        return F.conv2d(images, weight, bias, side)

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor, None, None, None]:
        blocks = F.conv_transpose2d(slopes[0], context.stacked.to(slopes[0]))
        return F.pixel_shuffle(blocks, context.side), None, None, None
