"""Showing a policy many masked versions of one state, quickly."""

import torch
from torch import Tensor, nn

from explainers.fast.chains import plain_chain
from explainers.fast.patterns import MAX_GROUPS, PatternChain
from explainers.fast.sparse import SparseChain

BATCH = 128
"""Whole images that a policy is given at once."""


def overlay(state: Tensor, mask: Tensor, reference: Tensor) -> Tensor:
    """m·s + (1−m)·r, for (…,C,H,W) states and references and (…,H,W) masks."""
    return torch.lerp(reference, state, mask.unsqueeze(-3).to(state.dtype))


def live_pixels(state: Tensor, reference: Tensor) -> Tensor:
    """(H,W): where the state differs from its reference in any frame."""
    return (state != reference).any(-3)


class Overlays:
    """`logits(masks)` is `policy(overlay(state, masks, reference))`, without gradients.

    It is right for any module. A plain chain on the CPU computes only what the masks change, and
    is fastest when one call has some hundreds of masks. Any other module is given whole images.
    """

    def __init__(self, policy: nn.Module, state: Tensor, reference: Tensor) -> None:
        state, reference = state.detach(), reference.detach().to(state).expand_as(state)
        chain = plain_chain(policy) if state.is_cpu and state.dtype == torch.float32 else None
        for blind in chain.blinds if chain else []:
            state, reference = blind.cover(state), blind.cover(reference)
        self.live = live_pixels(state, reference).flatten().nonzero()[:, 0]
        """(L,) indices into the flattened (H,W) of the pixels where a mask can have an effect."""
        self._path: SparseChain | _WholeImages
        if chain:
            self._path = SparseChain(chain, state, reference, self.live)
        else:
            self._path = _WholeImages(policy, state, reference, self.live)
        self._patterns = chain and PatternChain(chain, state, reference, self.live)
        self._size = tuple(state.shape[1:])

    def logits(self, masks: Tensor) -> Tensor:
        """(B,H,W) masks in [0,1] to (B,K) outputs."""
        if masks.shape[1:] != self._size:
            height, width = self._size
            raise ValueError(f"Masks must be (B,{height},{width}), not {tuple(masks.shape)}.")
        return self.live_logits(masks.flatten(1).index_select(1, self.live.to(masks.device)))

    @torch.no_grad()
    def live_logits(self, masks: Tensor) -> Tensor:
        """The same for (B,L) masks, which hold only their values at `live`."""
        if masks.shape[1:] != self.live.shape:
            raise ValueError(f"Masks must be (B,{len(self.live)}), not {tuple(masks.shape)}.")
        return self._path(masks.detach())

    def group_logits(self, groups: Tensor, shown: Tensor) -> Tensor:
        """The same for masks of whole groups: (H,W) numbers below S, and (B,S) booleans."""
        groups, shown = groups.flatten().cpu()[self.live.cpu()], shown.cpu()
        if self._patterns and shown.shape[1] <= MAX_GROUPS:
            return torch.from_numpy(self._patterns.subsets(groups.numpy(), shown.numpy()))
        return torch.cat([self.live_logits(batch[:, groups]) for batch in shown.split(BATCH)])

    def sweep_logits(self, order: Tensor, counts: Tensor) -> Tensor:
        """(2,B,K) outputs, with the first pixels of an order shown, and then with them hidden.

        `order` has each pixel's (H,W) place, and `counts` B rising numbers of pixels.
        """
        order, counts = order.flatten().cpu()[self.live.cpu()], counts.cpu()
        if self._patterns:
            return torch.from_numpy(self._patterns.sweeps(order.numpy(), counts.numpy()))
        batches = counts[:, None].split(BATCH)
        shown = torch.cat([self.live_logits(order < batch) for batch in batches])
        hidden = torch.cat([self.live_logits(order >= batch) for batch in batches])
        return torch.stack([shown, hidden])


class _WholeImages:
    """Writes the live pixels over copies of the reference, channels last if the policy takes it."""

    def __init__(self, policy: nn.Module, state: Tensor, reference: Tensor, live: Tensor) -> None:
        self.policy, self.shape = policy, state.shape
        channels = torch.arange(len(state)).to(live)
        self.places = (live[:, None] * len(channels) + channels).flatten()  # (L·C,) in (H,W,C)
        self.reference = reference.permute(1, 2, 0).flatten()
        self.hidden = self.reference[self.places]
        self.shown = state.permute(1, 2, 0).flatten()[self.places]
        self.channels_last = True

    def __call__(self, masks: Tensor) -> Tensor:
        """(B,L) masks to (B,K) outputs."""
        return torch.cat([self._ask(batch.to(self.shown)) for batch in masks.split(BATCH)])

    def _ask(self, masks: Tensor) -> Tensor:
        """The outputs are copied, since a view of the images would keep those in memory."""
        if not self.channels_last:
            return self.policy(self._images(masks).contiguous()).clone()
        try:
            return self.policy(self._images(masks)).clone()
        except RuntimeError:  # Such as `x.view(len(x), -1)`, which needs the usual layout.
            self.channels_last = False
            return self._ask(masks)

    def _images(self, masks: Tensor) -> Tensor:
        channels, height, width = self.shape
        mixed = torch.lerp(self.hidden, self.shown, masks.repeat_interleave(channels, dim=1))
        images = self.reference.repeat(len(masks), 1)
        images.scatter_(1, self.places.expand_as(mixed), mixed)
        return images.view(-1, height, width, channels).permute(0, 3, 1, 2)


MASK_VALUES = 2**24
"""Large batches are the quickest. This holds one to 64 MB: 2,377 masks of 84×84."""


def batches(recipes: Tensor, pixels: int) -> tuple[Tensor, ...]:
    """Split the rows of `recipes`, each of which will become a mask of so many pixels."""
    return recipes.split(max(1, MASK_VALUES // pixels))
