"""RISE, from Petsiuk et al., "Randomized Input Sampling for Explanation of Black-box Models".

Departure from the paper: masked pixels show the reference, not black.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from explainers.base import Explainer
from explainers.masking import BATCH, Overlays


class Rise(Explainer):
    """Averages random masks, each weighted by the action's probability under it."""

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
        overlays = Overlays(self.policy, state, reference)
        total = torch.zeros(state.shape[1:], dtype=torch.float64, device=state.device)
        for masks in self.masks(*state.shape[1:]):
            masks = masks.to(state)
            if self.options.backend == "torchray":
                total += self._torchray_sum(state, reference, masks)[action]
            else:
                total += torch.tensordot(overlays.logits(masks).softmax(1)[:, action], masks, 1)
        return total / (self.options.keep * self.options.masks)

    def masks(self, height: int, width: int) -> Iterator[Tensor]:
        """The seed's masks, in (B,H,W) batches. Upsampling is one matrix on each side."""
        cells, random = self.options.cells, np.random.RandomState(self.seed)
        down, across = _upsamplers(cells, height), _upsamplers(cells, width)
        for start in range(0, self.options.masks, BATCH):
            count = min(BATCH, self.options.masks - start)
            grids = torch.from_numpy(random.rand(count, cells, cells) < self.options.keep)
            rows, columns = (side[random.randint(len(side), size=count)] for side in (down, across))
            yield rows @ grids.float() @ columns.mT

    def _torchray_sum(self, state: Tensor, reference: Tensor, masks: Tensor) -> Tensor:
        """(K,H,W). TorchRay multiplies by the mask, takes a sigmoid, and averages."""
        from torchray.attribution.rise import rise

        def log_odds(change: Tensor) -> Tensor:
            return self.policy(reference + change).softmax(1).logit()

        change = (state - reference)[None]
        mean = rise(log_odds, change, num_masks=len(masks), filter_masks=masks[:, None])
        return mean[0] * len(masks)


def _upsamplers(cells: int, size: int) -> Tensor:
    """(shifts,size,cells): bilinear upsampling to one cell more than `size`, then each crop."""
    cell = math.ceil(size / cells)
    weights = F.interpolate(torch.eye(cells)[None], size + cell, mode="linear")[0].T
    return torch.stack([weights[shift : shift + size] for shift in range(cell)])
