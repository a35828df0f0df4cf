"""RISE's masks: random grids, upsampled to one cell more than the image, and cropped at random.

Upsampling and cropping are one matrix on each side of a grid. So a mask can be evaluated at some
pixels alone, and masks can be summed before they are upsampled.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

BLOCK = 128
"""Masks whose random numbers are drawn together. Another value gives other masks."""
DRAW = 8 * BLOCK
KEPT_CELLS = 2**22
"""Up to this many cells in all, the grids are drawn once, and serve every state."""


class Draw(NamedTuple):
    """B masks, as (B,cells,cells) boolean grids and the (B,) shifts of their crops."""

    grids: Tensor
    shifts_down: Tensor
    shifts_across: Tensor


class RandomMasks:
    def __init__(
        self, seed: int, count: int, cells: int, keep: float, height: int, width: int
    ) -> None:
        self.seed, self.count, self.cells, self.keep = seed, count, cells, keep
        self.down, self.across = _upsamplers(cells, height), _upsamplers(cells, width)
        self.kept = list(self._draw()) if count * cells**2 <= KEPT_CELLS else None

    def draws(self) -> Iterable[Draw]:
        return self.kept or self._draw()

    def whole(self) -> Iterator[Tensor]:
        """All the masks, in (B,H,W) batches."""
        for draw in self.draws():
            yield from _upsample(draw, self.down, self.across)

    def at(self, pixels: Tensor, draw: Draw) -> Tensor:
        """(B,L): the masks at (L,) indices into the flattened (H,W)."""
        width = self.across.shape[1]
        rows, row_of = (pixels // width).unique(return_inverse=True)
        columns, column_of = (pixels % width).unique(return_inverse=True)
        places = row_of * len(columns) + column_of
        blocks = _upsample(draw, self.down[:, rows], self.across[:, columns])
        return torch.cat([block.flatten(1).index_select(1, places) for block in blocks])

    def weighted_sum(self, draw: Draw, weights: Tensor) -> Tensor:
        """(H,W) in float64, for (B,) weights. Grids with the same shifts are added up first."""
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
            yield Draw(*(torch.tensor(np.concatenate(part)) for part in zip(*blocks, strict=True)))


random_masks = lru_cache(maxsize=4)(RandomMasks)


def _upsample(draw: Draw, down: Tensor, across: Tensor) -> Iterator[Tensor]:
    blocks = zip(*(part.split(BLOCK) for part in draw), strict=True)
    for grids, shifts_down, shifts_across in blocks:
        yield down[shifts_down] @ grids.float() @ across[shifts_across].mT


def _upsamplers(cells: int, size: int) -> Tensor:
    """(shifts,size,cells): bilinear upsampling to one cell more than `size`, then each crop."""
    cell = math.ceil(size / cells)
    weights = F.interpolate(torch.eye(cells)[None], size + cell, mode="linear")[0].T
    return torch.stack([weights[shift : shift + size] for shift in range(cell)])
