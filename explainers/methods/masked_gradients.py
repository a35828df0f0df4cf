"""Masked gradients is our own method, and was designed with the score `prediction` in view.

It samples the multilinear extension of the game whose players are pixels (Owen, 1972), where
Integrated Gradients follows only its diagonal.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from explainers.base import Explainer
from explainers.edits import random_grid
from explainers.maps import scaled
from explainers.masking import overlay
from explainers.methods.gradients import BATCH, gradient_sum


class MaskedGradients(Explainer):
    """The map is the change from the reference, times the mean gradient at masked copies.

    The copies run from nearly whole to wholly dimmed, in square cells of random sizes.
    """

    title = "Masked gradients"
    signed = True
    averages_channels = True
    citation = """@article{owen1972multilinear,
  title={Multilinear Extensions of Games},
  author={Owen, Guillermo},
  journal={Management Science}, volume={18}, number={5}, year={1972}}"""
    check_options = {"samples": 8}  # noqa: RUF012

    @dataclass(frozen=True)
    class Options:
        samples: Annotated[int, Field(ge=1, le=10_000)] = 48
        min_cell: Annotated[int, Field(ge=1, le=84)] = 2
        max_cell: Annotated[int, Field(ge=1, le=84)] = 16
        """A cell's side is between these, in pixels of an 84×84 frame."""
        power: Annotated[float, Field(gt=0, le=10)] = 1.0
        """Copy j of n has each cell dimmed with the probability (j + ½)/n to this power."""
        frames: bool = False
        """Whether to give a (C,H,W) map, which tells the frames apart."""

        def __post_init__(self) -> None:
            if self.min_cell > self.max_cell:
                raise ValueError("min_cell must not exceed max_cell")

    def explain(self, state: Tensor, action: int) -> Tensor:
        count = self.options.samples
        reference = self.reference(state)
        random = np.random.RandomState(self.seed)
        total = torch.zeros_like(state, dtype=torch.float64)
        for start in range(0, count, BATCH):
            numbers = range(start, min(start + BATCH, count))
            masks = np.stack([self._mask(number, state.shape[1:], random) for number in numbers])
            copies = overlay(state, torch.from_numpy(masks).to(state.device), reference)
            total += gradient_sum(self.policy, copies, action, "log_odds")
        shares = total / count * (state - reference)
        return shares if self.options.frames else shares.mean(0)

    def _mask(self, number: int, frame: torch.Size, random: np.random.RandomState) -> np.ndarray:
        """Return one copy's (H,W) mask, in which 1 keeps the state."""
        options = self.options
        side = scaled(random.randint(options.min_cell, options.max_cell + 1), frame)
        grid = random_grid(frame, side, random)
        cells = grid.max() + 1
        is_dimmed = random.rand(cells) < ((number + 0.5) / options.samples) ** options.power
        return np.where(is_dimmed, random.rand(cells), 1).astype(np.float32)[grid]
