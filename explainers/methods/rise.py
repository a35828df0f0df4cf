"""RISE is from Petsiuk et al., "Randomized Input Sampling for Explanation of Black-box Models".

Departure from the paper: masked pixels show the reference, not black.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from typing import Annotated, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from explainers.base import Explainer
from explainers.masking import Overlays, batches

BLOCK = 128
"""Masks whose random numbers are drawn together. Another value gives other masks."""
DRAW = 16 * BLOCK
"""Masks that the policy is asked about at once, unless the frame is large."""
KEPT_CELLS = 2**22
"""Up to this many cells in all, the grids are drawn once, and serve every state."""


class Rise(Explainer):
    """The map is the mean of random masks, each weighted by the action's probability under it."""

    title = "RISE"
    citation = """@inproceedings{petsiuk2018rise,
  title={{RISE}: Randomized Input Sampling for Explanation of Black-box Models},
  author={Petsiuk, Vitali and Das, Abir and Saenko, Kate},
  booktitle={BMVC}, year={2018}}"""
    check_options = {"masks": 300}  # noqa: RUF012

    @dataclass(frozen=True)
    class Options:
        masks: Annotated[int, Field(ge=1, le=1_000_000)] = 8000
        cells: Annotated[int, Field(ge=2, le=64)] = 7
        """Cells on a side of the grid that is upsampled."""
        keep: Annotated[float, Field(gt=0, lt=1)] = 0.5
        """The probability that a cell is kept."""
        backend: Literal["native", "torchray"] = "native"
        """TorchRay's own loop gives the same map from the same masks."""

        def __post_init__(self) -> None:
            if self.backend == "torchray" and not find_spec("torchray"):
                raise ValueError("backend=torchray needs its extra: pip install '.[torchray]'")

    @torch.no_grad()
    def explain(self, state: Tensor, action: int) -> Tensor:
        reference = self.reference(state)
        if self.options.backend == "torchray":
            total = torch.zeros(state.shape[1:], dtype=torch.float64, device=state.device)
            for masks in self.masks(*state.shape[1:]):
                total += self._torchray_sum(state, reference, masks.to(state))[action]
        else:
            total = self._weighted_sum(state, reference, action)
        return (total / (self.options.keep * self.options.masks)).to(state.device)

    def masks(self, height: int, width: int) -> Iterator[Tensor]:
        """Yield the seed's masks, in (B,H,W) batches."""
        return self._random_masks(height, width).whole()

    def _random_masks(self, height: int, width: int) -> "RandomMasks":
        options = self.options
        return random_masks(self.seed, options.masks, options.cells, options.keep, height, width)

    def _weighted_sum(self, state: Tensor, reference: Tensor, action: int) -> Tensor:
        """Return the (H,W) sum of the masks, each times the action's probability under it."""
        overlays = Overlays(self.policy, state, reference)
        masks = self._random_masks(*state.shape[1:])
        total = torch.zeros(state.shape[1:], dtype=torch.float64)
        for draw in masks.draws():
            parts = zip(*(batches(field, total.numel()) for field in draw), strict=True)
            at_live = (masks.at(overlays.live.cpu(), Draw(*part)) for part in parts)
            logits = torch.cat([overlays.live_logits(part) for part in at_live])
            total += masks.weighted_sum(draw, logits.softmax(1)[:, action].cpu())
        return total

    def _torchray_sum(self, state: Tensor, reference: Tensor, masks: Tensor) -> Tensor:
        """Return that sum for every action, as (K,H,W), from TorchRay.

        TorchRay multiplies its input by the mask, takes a sigmoid of the outputs, and averages.
        """
        from torchray.attribution.rise import rise

        def log_odds(change: Tensor) -> Tensor:
            return self.policy(reference + change).softmax(1).logit()

        change = (state - reference)[None]
        mean = rise(log_odds, change, num_masks=len(masks), filter_masks=masks[:, None])
        return mean[0] * len(masks)


class Draw(NamedTuple):
    """A draw is B masks, as (B,cells,cells) boolean grids and the (B,) shifts of their crops."""

    grids: Tensor
    shifts_down: Tensor
    shifts_across: Tensor


class RandomMasks:
    """The masks are random grids, upsampled to one cell more than the image and cropped at random.

    Upsampling and cropping are one matrix on each side of a grid. So a mask can be evaluated at
    some pixels alone, and masks can be summed before they are upsampled.
    """

    def __init__(
        self, seed: int, count: int, cells: int, keep: float, height: int, width: int
    ) -> None:
        self.seed = seed
        self.count = count
        self.cells = cells
        self.keep = keep
        self.down = _upsamplers(cells, height)
        self.across = _upsamplers(cells, width)
        self.kept = list(self._draw()) if count * cells**2 <= KEPT_CELLS else None

    def draws(self) -> Iterable[Draw]:
        return self.kept or self._draw()

    def whole(self) -> Iterator[Tensor]:
        """Yield all the masks, in (B,H,W) batches."""
        for draw in self.draws():
            yield from _upsample(draw, self.down, self.across)

    def at(self, pixels: Tensor, draw: Draw) -> Tensor:
        """Return the masks' (B,L) values at (L,) indices into the flattened (H,W)."""
        width = self.across.shape[1]
        rows, row_of = (pixels // width).unique(return_inverse=True)
        columns, column_of = (pixels % width).unique(return_inverse=True)
        places = row_of * len(columns) + column_of
        blocks = _upsample(draw, self.down[:, rows], self.across[:, columns])
        return torch.cat([block.flatten(1).index_select(1, places) for block in blocks])

    def weighted_sum(self, draw: Draw, weights: Tensor) -> Tensor:
        """Return the masks' (H,W) float64 sum under (B,) weights.

        Grids with the same shifts are added up before they are upsampled.
        """
        down, across = self.down.double(), self.across.double()
        sums = torch.zeros(len(down), len(across), self.cells, self.cells, dtype=torch.float64)
        weighted = draw.grids * weights.double()[:, None, None]
        sums.index_put_((draw.shifts_down, draw.shifts_across), weighted, accumulate=True)
        return torch.einsum("dyi,dix->yx", down, torch.einsum("daij,axj->dix", sums, across))

    def _draw(self) -> Iterator[Draw]:
        random = np.random.RandomState(self.seed)
        for start in range(0, self.count, DRAW):
            blocks = []
            for first in range(start, min(start + DRAW, self.count), BLOCK):
                size = min(BLOCK, self.count - first)
                grids = random.rand(size, self.cells, self.cells) < self.keep
                shifts_down = random.randint(len(self.down), size=size)
                shifts_across = random.randint(len(self.across), size=size)
                blocks.append((grids, shifts_down, shifts_across))
            fields = [np.concatenate(parts) for parts in zip(*blocks, strict=True)]
            yield Draw(*map(torch.tensor, fields))


random_masks = lru_cache(maxsize=4)(RandomMasks)


def _upsample(draw: Draw, down: Tensor, across: Tensor) -> Iterator[Tensor]:
    """Yield a draw's masks in blocks, at the rows and columns that the matrices cover."""
    for start in range(0, len(draw.grids), BLOCK):
        block = slice(start, start + BLOCK)
        grids = draw.grids[block].float()
        yield down[draw.shifts_down[block]] @ grids @ across[draw.shifts_across[block]].mT


def _upsamplers(cells: int, size: int) -> Tensor:
    """Return a (size,cells) matrix for each shift, which upsamples bilinearly and then crops."""
    cell = math.ceil(size / cells)
    weights = F.interpolate(torch.eye(cells)[None], size + cell, mode="linear")[0].T
    return torch.stack([weights[shift : shift + size] for shift in range(cell)])
