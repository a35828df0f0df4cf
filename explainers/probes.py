"""Greydanus et al.'s method and SARFA share these probes, which perturb one place at a time."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from scipy.ndimage import gaussian_filter, gaussian_filter1d, map_coordinates
from torch import Tensor

from explainers.base import Explainer
from explainers.maps import frame_scale, scaled, scaled_blur
from explainers.masking import Overlays, batches
from explainers.targets import finite_logits


class ProbeExplainer(Explainer):
    """Perturb the state around each point of a grid, and score how the outputs change.

    The scores lie at the points of the grid, and are interpolated linearly between them. The
    options are lengths in an 84×84 state, and scale with its shorter side.
    """

    stochastic = False
    scales_with_frame = True

    @dataclass(frozen=True)
    class Options:
        stride: Annotated[int, Field(ge=1, le=64)] = 5
        """Pixels between the probes' centres."""
        radius: Annotated[float, Field(gt=0, le=64)] = 5.0
        """σ of a probe."""
        blur: Annotated[float, Field(gt=0, le=64)] = 3.0
        """σ of the blur that a probe blends in."""
        perturb: Literal["blur", "reference"] = "blur"
        """What a probe blends in: the blurred state, as the authors do, or the reference."""

    def score(self, q: Tensor, perturbed: Tensor, action: int) -> Tensor:
        """Return (B,) scores from the (K,) clean outputs and the (B,K) perturbed outputs."""
        raise NotImplementedError

    @torch.no_grad()
    def explain(self, state: Tensor, action: int) -> Tensor:
        height, width = state.shape[1:]
        scale = frame_scale((height, width))
        stride = scaled(self.options.stride, (height, width))
        overlays = Overlays(self.policy, self.replacement(state), state)
        rows = torch.arange(0, height, stride)
        columns = torch.arange(0, width, stride)
        scores = []
        for centres in batches(torch.cartesian_prod(rows, columns), height * width):
            # The clean outputs share the probes' batch, so that rounding adds no false change.
            clean = torch.zeros(1, height, width)
            masks = probes(centres, (height, width), self.options.radius * scale, min(scale, 1))
            outputs = finite_logits(overlays.logits(torch.cat([clean, masks])))
            scores.append(self.score(outputs[0], outputs[1:], action))
        grid = torch.cat(scores).view(len(rows), len(columns)).cpu().numpy()
        places = np.indices((height, width)) / stride
        saliency = map_coordinates(grid, places, order=1, mode="nearest")
        return torch.from_numpy(saliency).to(state.device)

    def replacement(self, state: Tensor) -> Tensor:
        """Return the (C,H,W) image that shows at the centre of a probe."""
        if self.options.perturb == "reference":
            return self.reference(state)
        sigma = scaled_blur(self.options.blur, state.shape[1:])
        blurred = gaussian_filter(state.detach().cpu().numpy(), sigma, axes=(1, 2))
        return torch.from_numpy(blurred).to(state)


def probes(centres: Tensor, shape: tuple[int, int], sigma: float, arms: float = 1) -> Tensor:
    """Return (B,H,W) probes: a plus sign at each (B,2) centre, blurred and scaled to peak at 1.

    The filter is separable, so a probe is a sum of two outer products: the plus's horizontal bar,
    and the pixels above and below it. In a small frame its `arms` are only a share of a pixel.
    """
    height, width = shape
    row, beside_row = _responses(height, sigma)[:, centres[:, 0]]
    column, beside_column = _responses(width, sigma)[:, centres[:, 1]]
    down = torch.stack([row, arms * beside_row], dim=2)
    across = torch.stack([column + arms * beside_column, column], dim=1)
    marks = down @ across
    return marks.div_(marks.amax((1, 2), keepdim=True))


@lru_cache(maxsize=4)
def _responses(size: int, sigma: float) -> Tensor:
    """Return (2,size,size) values: each position's filtered impulse, and its two neighbours'."""
    impulses = np.stack([np.eye(size), np.eye(size, k=1) + np.eye(size, k=-1)])
    return torch.tensor(gaussian_filter1d(impulses, sigma), dtype=torch.float32)
