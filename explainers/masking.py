"""Showing a policy many masked versions of one state, quickly."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from explainers.chains import has_hooks, is_plain, sliced, through
from explainers.precision import LowPrecision

BATCH = 128
Forward = Callable[[Tensor], Tensor]


def overlay(state: Tensor, mask: Tensor, reference: Tensor) -> Tensor:
    """m·s + (1−m)·r, for (…,C,H,W) states and references and (…,H,W) masks."""
    return torch.lerp(reference, state, mask.unsqueeze(-3).to(state.dtype))


def live_pixels(state: Tensor, reference: Tensor) -> Tensor:
    """(H,W): where the state differs from its reference in any frame."""
    return (state != reference).any(-3)


class Overlays:
    """`logits(masks)` is `policy(overlay(state, masks, reference))`, without gradients.

    A mask changes only the live pixels, so only those are written. It is right for any module.
    """

    def __init__(self, policy: nn.Module, state: Tensor, reference: Tensor) -> None:
        state, reference = state.detach(), reference.detach().to(state)
        inner, dtype = (
            (policy.policy, policy.dtype) if type(policy) is LowPrecision else (policy, None)
        )
        self._forward: Forward
        if is_plain(inner) and _FirstConvolution.suits(inner):
            self._forward = _FirstConvolution(inner, state, reference, dtype)
        elif is_plain(policy) and state.is_cpu:
            self._forward = _ReusedImages(partial(sliced, list(policy)), state, reference)
        else:
            self._forward = _ReusedImages(policy, state, reference)
        self._like = state

    @torch.no_grad()
    def logits(self, masks: Tensor) -> Tensor:
        """(B,H,W) masks in [0,1] to (B,K) outputs."""
        batches = masks.flatten(1).split(BATCH)
        return torch.cat([self._forward(batch.to(self._like)).clone() for batch in batches])


class _ReusedImages:
    """Writes each batch's live pixels into one buffer, channels last if the policy takes that."""

    def __init__(self, policy: Forward, state: Tensor, reference: Tensor) -> None:
        self.policy, self.reference = policy, reference
        self.live = live_pixels(state, reference).flatten().nonzero()[:, 0]
        self.hidden = reference.flatten(1)[:, self.live].T.contiguous()  # (L,C)
        self.shown = state.flatten(1)[:, self.live].T.contiguous()
        self.pixels = reference.new_empty(0)  # (B,H·W,C)
        self.written = -1
        self.channels_last = True

    def __call__(self, masks: Tensor) -> Tensor:
        channels, height, width = self.reference.shape
        # A tensor's version counts writes to it: the policy may have changed its input.
        stale = self.pixels.is_inference() or self.pixels._version != self.written
        if stale or len(self.pixels) < len(masks):
            self.pixels = self.reference.flatten(1).T.repeat(len(masks), 1, 1)
        pixels = self.pixels[: len(masks)]
        weights = masks.index_select(1, self.live).repeat_interleave(channels, dim=1)
        mixed = torch.lerp(self.hidden.flatten(), self.shown.flatten(), weights)
        places = (self.live[:, None] * channels + torch.arange(channels).to(self.live)).flatten()
        pixels.flatten(1).scatter_(1, places.expand_as(mixed), mixed)
        self.written = -1 if pixels.is_inference() else self.pixels._version
        images = pixels.view(-1, height, width, channels).permute(0, 3, 1, 2)
        if not self.channels_last:
            return self.policy(images.clone(memory_format=torch.contiguous_format))
        try:
            return self.policy(images)
        except RuntimeError:  # Such as `x.view(len(x), -1)`, which needs the usual layout.
            self.channels_last = False
            return self(masks)


class _FirstConvolution:
    """Applies the first convolution and its ReLU to the masks, and never builds the images.

    A convolution of r + m·(s−r) is that of r, plus a term that is linear in m. The term is zero
    where a patch holds no live pixel, and costs 1/C of the convolution elsewhere.
    """

    @staticmethod
    def suits(policy: nn.Sequential) -> bool:
        first = policy[0]
        return (
            type(first) is nn.Conv2d
            and (first.groups, first.dilation, first.padding) == (1, (1, 1), (0, 0))
            and min(first.kernel_size) >= 5  # Smaller kernels are as fast on whole images.
            and len(policy) > 2
            and type(policy[1]) is nn.ReLU
            and not has_hooks(first)
        )

    @torch.no_grad()
    def __init__(
        self, policy: nn.Sequential, state: Tensor, reference: Tensor, reduced: torch.dtype | None
    ) -> None:
        conv, _, *self.rest = policy
        self.reduced = reduced  # Of the later layers.
        assert isinstance(conv, nn.Conv2d)
        channels, height, width = state.shape

        def patches(images: Tensor) -> Tensor:
            return F.unfold(images[None], conv.kernel_size, stride=conv.stride)[0].T

        change = patches(state - reference)
        self.touched = change.any(1).nonzero()[:, 0]  # (T,) of the output's positions
        numbers = torch.arange(height * width).to(state).view(1, height, width)
        self.sources = patches(numbers)[self.touched].long()  # (T,P) pixels of each patch
        self.kernels = torch.einsum(
            "tcp,ocp->tpo",
            change[self.touched].unflatten(1, (channels, -1)),
            conv.weight.flatten(2),
        ).contiguous()
        self.base = conv(reference[None]).permute(0, 2, 3, 1).contiguous()  # (1,h,w,O)
        self.outputs = self.base[:0]

    def __call__(self, masks: Tensor) -> Tensor:
        if len(self.outputs) < len(masks):
            self.outputs = self.base.relu().to(dtype=self.reduced).repeat(len(masks), 1, 1, 1)
        outputs = self.outputs[: len(masks)]
        seen = masks.index_select(1, self.sources.flatten()).unflatten(1, self.sources.shape)
        base = self.base.flatten(0, 2)[self.touched, None]
        fresh = torch.baddbmm(base, seen.transpose(0, 1), self.kernels).relu_()  # (T,B,O)
        outputs.flatten(1, 2).index_copy_(1, self.touched, fresh.to(outputs).transpose(0, 1))
        features = outputs.permute(0, 3, 1, 2)
        with torch.autocast(masks.device.type, self.reduced) if self.reduced else nullcontext():
            return through(self.rest, features).to(masks)
