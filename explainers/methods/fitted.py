"""The reference row of `prediction`. It is made for that very test, and shows the room left."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, lsqr
from torch import Tensor

from explainers.base import Explainer
from explainers.edits import Family, falls, families, standard_ranks
from explainers.masking import live_pixels

TOLERANCE = 1e-4


class Fitted(Explainer):
    """The map is a ridge regression of the edits' ranked effects on the live pixels that they hide.

    Its edits are of the kind that `prediction` asks about, but are drawn under other seeds.
    """

    title = "Fitted"
    signed = True
    check_options = {"draws": 1}  # noqa: RUF012

    @dataclass(frozen=True)
    class Options:
        draws: Annotated[int, Field(ge=1, le=100)] = 10
        """It draws the nine families this many times, each time with up to 576 edits."""
        ridge: Annotated[float, Field(gt=0, le=1000)] = 0.3
        """This weighs the penalty on the map's size, against the mean weight of a pixel's data."""

    def explain(self, state: Tensor, action: int) -> Tensor:
        reference = self.reference(state)
        live = live_pixels(state, reference).cpu().numpy()
        edits, memberships, targets = [], [], []
        for draw in range(self.options.draws):
            # The metric seeds its edits with two numbers, so three never give the same.
            drawn = families(live, [self.seed, draw, 1])
            effects = falls(drawn, self.policy, state, reference, action)
            for family, own in zip(drawn, effects, strict=True):
                if np.ptp(own) > 0:
                    edits.append(_centred(family) / np.linalg.norm(own - own.mean()))
                    memberships.append(_membership(family, live))
                    targets.append(standard_ranks(own))
        saliency = np.zeros(live.shape)
        if targets:
            saliency[live] = self._regression(edits, memberships, np.concatenate(targets))
        return torch.from_numpy(saliency).to(state.device)

    def _regression(
        self, edits: list[np.ndarray], memberships: list[sparse.csr_array], targets: np.ndarray
    ) -> np.ndarray:
        """Return the (L,) weights. The product of edits and cells is too large to write out."""
        by_cell = sparse.block_diag([sparse.csr_array(each) for each in edits], format="csr")
        by_pixel = sparse.vstack(memberships, format="csr")
        data_weights = by_cell.power(2).sum(0) @ by_pixel
        damping = np.sqrt(self.options.ridge * data_weights.mean())
        design = aslinearoperator(by_cell) @ aslinearoperator(by_pixel)
        return lsqr(design, targets, damping, atol=TOLERANCE, btol=TOLERANCE)[0]


def _centred(family: Family) -> np.ndarray:
    """Return the (n,S) edits less their mean, which gives each family an intercept of its own."""
    return family.hidden - family.hidden.mean(0)


def _membership(family: Family, live: np.ndarray) -> sparse.csr_array:
    """Return the (S,L) matrix that sums the live pixels of each cell."""
    cells = family.cells[live]
    count = family.hidden.shape[1]
    places = cells, np.arange(len(cells))
    return sparse.csr_array((np.ones(len(cells)), places), (count + 1, len(cells)))[:count]
