"""This module shows a policy many masked versions of one state, quickly."""

import torch
from torch import Tensor, nn

from explainers.fast.chains import plain_chain, with_sorted_outputs
from explainers.fast.layouts import with_channels_last
from explainers.fast.patterns import MAX_GROUPS, PatternChain
from explainers.fast.sparse import SparseChain
from explainers.wrappers import tempered

BATCH = 128
"""Whole images that a policy is given at once, at most."""
IMAGE_VALUES = 2**22
"""Larger states come in smaller batches, of about this many values."""
MASK_VALUES = 2**24
"""Large batches are the quickest. This holds one to 64 MB: 2,377 masks of 84×84."""


def overlay(state: Tensor, mask: Tensor, reference: Tensor) -> Tensor:
    """Return m·s + (1−m)·r, for (…,C,H,W) states s and references r, and (…,H,W) masks m."""
    return torch.lerp(reference, state, mask.unsqueeze(-3).to(state.dtype))


def live_pixels(state: Tensor, reference: Tensor) -> Tensor:
    """Return (H,W) booleans that are true where the state differs from its reference."""
    return (state != reference).any(-3)


def batches(recipes: Tensor, pixels: int) -> tuple[Tensor, ...]:
    """Split the rows of `recipes`, each of which will become a mask of so many pixels."""
    return recipes.split(max(1, MASK_VALUES // pixels))


def images_at_once(state: Tensor) -> int:
    """Return how many whole images of a state's size a policy is given in one batch."""
    return min(BATCH, max(1, IMAGE_VALUES // state.numel()))


class Overlays:
    """This computes `policy(overlay(state, masks, reference))` for many masks, without gradients.

    It is right for any module. A plain chain on the CPU computes only what the masks change, and is
    fastest when one call has some hundreds of masks. Any other module is given whole images.
    """

    def __init__(self, policy: nn.Module, state: Tensor, reference: Tensor) -> None:
        state = state.detach()
        reference = reference.detach().to(state).expand_as(state)
        chain = None
        if state.is_cpu and state.dtype == torch.float32:
            chain = plain_chain(policy)
        if chain:
            for blind in chain.blinds:
                state = blind.cover(state)
                reference = blind.cover(reference)

        self.live = live_pixels(state, reference).flatten().nonzero()[:, 0]
        """(L,) indices into the flattened (H,W) of the pixels where a mask can have an effect."""
        self._batch = images_at_once(state)
        self._temperature = chain.temperature if chain else 1
        self._policy = policy
        self._state = state
        self._reference = reference
        self._path: SparseChain | _WholeImages
        self._patterns: PatternChain | None = None
        self._places: Tensor | slice = slice(None)
        if chain:
            chain, self._places = with_sorted_outputs(chain)
            self._path = SparseChain(chain, state, reference, self.live)
            self._patterns = PatternChain(chain, state, reference, self.live)
        else:
            self._path = _WholeImages(policy, state, reference, self.live, self._batch)

    def logits(self, masks: Tensor) -> Tensor:
        """Return the (B,K) outputs under masks in [0,1].

        (B,H,W) masks cover all the frames alike. (B,F,H,W) masks have a layer for each frame,
        and the frames share the channels equally.
        """
        channels, height, width = self._state.shape
        if masks.shape[2:] == (height, width) and channels % masks.shape[1] == 0:
            if masks.shape[1] > 1:
                return self._frame_logits(masks)
            masks = masks[:, 0]
        if masks.shape[1:] != (height, width):
            raise ValueError(
                f"Masks must be (B,{height},{width}) or (B,F,{height},{width}) for F frames in "
                f"{channels} channels, not {tuple(masks.shape)}."
            )
        return self.live_logits(masks.flatten(1).index_select(1, self.live.to(masks.device)))

    @torch.no_grad()
    def live_logits(self, masks: Tensor) -> Tensor:
        """Return the (B,K) outputs under (B,L) masks, which hold only their values at `live`."""
        if masks.shape[1:] != self.live.shape:
            raise ValueError(f"Masks must be (B,{len(self.live)}), not {tuple(masks.shape)}.")
        return self._as_logits(self._path(masks.detach()))

    def group_logits(self, groups: Tensor, shown: Tensor) -> Tensor:
        """Return the (B,K) outputs under masks that show or hide whole groups of pixels.

        `groups` has each pixel's (H,W) number below S, and `shown` has (B,S) booleans.
        """
        groups = groups.flatten().cpu()[self.live.cpu()]
        shown = shown.cpu()
        if self._patterns and shown.shape[1] <= MAX_GROUPS:
            outputs = self._patterns.subsets(groups.numpy(), shown.numpy())
            return self._as_logits(torch.from_numpy(outputs))
        return torch.cat([self.live_logits(batch[:, groups]) for batch in shown.split(BATCH)])

    def sweep_logits(self, order: Tensor, counts: Tensor) -> Tensor:
        """Return (2,B,K) outputs: with the first pixels of an order shown, and with them hidden.

        `order` has each pixel's (H,W) place, and `counts` B rising numbers of pixels.
        """
        order = order.flatten().cpu()[self.live.cpu()]
        counts = counts.cpu()
        if self._patterns:
            outputs = self._patterns.sweeps(order.numpy(), counts.numpy())
            return self._as_logits(torch.from_numpy(outputs))
        parts = counts[:, None].split(BATCH)
        shown = torch.cat([self.live_logits(order < part) for part in parts])
        hidden = torch.cat([self.live_logits(order >= part) for part in parts])
        return torch.stack([shown, hidden])

    def _as_logits(self, outputs: Tensor) -> Tensor:
        """Return what the policy would, given the outputs of a path."""
        return tempered(outputs[..., self._places], self._temperature)

    @torch.no_grad()
    def _frame_logits(self, masks: Tensor) -> Tensor:
        """Return the (B,K) outputs under (B,F,H,W) masks, by giving the policy whole images."""
        repeats = len(self._state) // masks.shape[1]
        outputs = []
        for batch in masks.split(self._batch):
            weights = batch.to(self._state).repeat_interleave(repeats, dim=1)
            images = torch.lerp(self._reference, self._state, weights).contiguous()
            outputs.append(self._policy(images).clone())
        return torch.cat(outputs)


class _WholeImages:
    """This path suits any policy: it writes the live pixels over copies of the reference."""

    def __init__(
        self, policy: nn.Module, state: Tensor, reference: Tensor, live: Tensor, batch: int
    ) -> None:
        self.policy = policy
        self.batch = batch
        self.shape = state.shape
        channels = torch.arange(len(state)).to(live)
        self.places = (live[:, None] * len(channels) + channels).flatten()  # (L·C,) in (H,W,C)
        self.reference = reference.permute(1, 2, 0).flatten()
        self.hidden = self.reference[self.places]
        self.shown = state.permute(1, 2, 0).flatten()[self.places]

    def __call__(self, masks: Tensor) -> Tensor:
        """Return the (B,K) outputs under (B,L) masks of the live pixels."""
        return torch.cat([self._ask(batch.to(self.shown)) for batch in masks.split(self.batch)])

    def _ask(self, masks: Tensor) -> Tensor:
        """Return a copy of one batch's outputs, since a view could keep the images in memory."""
        return with_channels_last(self.policy, self._images(masks), self.policy).clone()

    def _images(self, masks: Tensor) -> Tensor:
        channels, height, width = self.shape
        mixed = torch.lerp(self.hidden, self.shown, masks.repeat_interleave(channels, dim=1))
        images = self.reference.repeat(len(masks), 1)
        images.scatter_(1, self.places.expand_as(mixed), mixed)
        return images.view(-1, height, width, channels).permute(0, 3, 1, 2)
