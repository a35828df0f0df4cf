"""RISE, from Petsiuk et al., "Randomized Input Sampling for Explanation of Black-box Models".

Departure from the paper: masked pixels show the reference, not black.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from explainers.base import Explainer
from explainers.masking import Overlays
from explainers.methods.rise_masks import RandomMasks, random_masks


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
        if self.options.backend == "torchray":
            total = torch.zeros(state.shape[1:], dtype=torch.float64, device=state.device)
            for masks in self.masks(*state.shape[1:]):
                total += self._torchray_sum(state, reference, masks.to(state))[action]
        else:
            total = self._weighted_sum(state, reference, action)
        return (total / (self.options.keep * self.options.masks)).to(state.device)

    def masks(self, height: int, width: int) -> Iterator[Tensor]:
        """The seed's masks, in (B,H,W) batches."""
        return self._random_masks(height, width).whole()

    def _random_masks(self, height: int, width: int) -> RandomMasks:
        options = self.options
        return random_masks(self.seed, options.masks, options.cells, options.keep, height, width)

    def _weighted_sum(self, state: Tensor, reference: Tensor, action: int) -> Tensor:
        """(H,W): the sum of the masks, each times the action's probability under it."""
        overlays = Overlays(self.policy, state, reference)
        masks = self._random_masks(*state.shape[1:])
        total = torch.zeros(state.shape[1:], dtype=torch.float64)
        for draw in masks.draws():
            logits = overlays.live_logits(masks.at(overlays.live.cpu(), draw))
            total += masks.weighted_sum(draw, logits.softmax(1)[:, action].cpu())
        return total

    def _torchray_sum(self, state: Tensor, reference: Tensor, masks: Tensor) -> Tensor:
        """(K,H,W). TorchRay multiplies by the mask, takes a sigmoid, and averages."""
        from torchray.attribution.rise import rise

        def log_odds(change: Tensor) -> Tensor:
            return self.policy(reference + change).softmax(1).logit()

        change = (state - reference)[None]
        mean = rise(log_odds, change, num_masks=len(masks), filter_masks=masks[:, None])
        return mean[0] * len(masks)
