"""The local blurs of Greydanus et al., which SARFA also uses."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy.ndimage import gaussian_filter, gaussian_filter1d, map_coordinates
from torch import Tensor

from explainers.base import Explainer
from explainers.masking import BATCH, Overlays


class ProbeExplainer(Explainer):
    """Blurs the state around each point of a grid, and scores how the outputs change."""

    stochastic = False

    @dataclass(frozen=True)
    class Options:
        stride: Annotated[int, Field(ge=1, le=64)] = 5
        """Pixels between the probes' centres."""
        radius: Annotated[float, Field(gt=0, le=64)] = 5.0
        """σ of a probe."""
        blur: Annotated[float, Field(gt=0, le=64)] = 3.0
        """σ of the blur that a probe blends in."""

    def score(self, q: Tensor, perturbed: Tensor, action: int) -> Tensor:
        """(K,) clean and (B,K) perturbed outputs to (B,) scores."""
        raise NotImplementedError

    @torch.no_grad()
    def explain(self, state: Tensor, action: int) -> np.ndarray:
        height, width = state.shape[1:]
        stride = self.options.stride
        blurred = gaussian_filter(state.cpu().numpy(), self.options.blur, axes=(1, 2))
        overlays = Overlays(self.policy, torch.from_numpy(blurred).to(state), state)
        rows, columns = torch.arange(0, height, stride), torch.arange(0, width, stride)
        # The clean outputs take the probes' own path, so that rounding adds no false change.
        q = overlays.logits(torch.zeros(1, height, width))[0]
        perturbed = [
            overlays.logits(probes(centres, (height, width), self.options.radius))
            for centres in torch.cartesian_prod(rows, columns).split(BATCH)
        ]
        scores = self.score(q.double(), torch.cat(perturbed).double(), action)
        grid = scores.view(len(rows), len(columns)).cpu().numpy()
        return map_coordinates(grid, np.indices((height, width)) / stride, order=1, mode="nearest")


def probes(centres: Tensor, shape: tuple[int, int], sigma: float) -> Tensor:
    """(B,H,W): plus-shaped marks at (B,2) centres, Gaussian-filtered and scaled to peak at 1.

    The filter is separable, so a probe is a sum of two outer products: the plus's horizontal
    bar, and the pixels above and below it.
    """
    (row, beside_row), (column, beside_column) = (
        _responses(size, sigma)[:, positions]
        for size, positions in zip(shape, centres.T, strict=True)
    )
    down = torch.stack([row, beside_row], dim=2)
    across = torch.stack([column + beside_column, column], dim=1)
    marks = down @ across
    return marks.div_(marks.amax((1, 2), keepdim=True))


@lru_cache(maxsize=4)
def _responses(size: int, sigma: float) -> Tensor:
    """(2,size,size): for each position, a filtered impulse there, and its two neighbours'."""
    impulses = np.stack([np.eye(size), np.eye(size, k=1) + np.eye(size, k=-1)])
    return torch.tensor(gaussian_filter1d(impulses, sigma), dtype=torch.float32)
