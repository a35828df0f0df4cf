"""An edit hides some square cells of a state. A map is tested on how well it predicts the effect.

The metric `prediction` scores maps on such edits, and the reference row `fitted` learns from others
of the same kind. docs/metrics.md defines them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from explainers.maps import scaled
from explainers.masking import Overlays
from explainers.targets import is_masked, log_odds

SIZES = {"small": 3, "medium": 6, "large": 12}
"""These are the cells' sides, in pixels of an 84×84 frame."""
AMOUNTS = {"one": 0.0, "few": 0.15, "half": 0.5}
"""These are the shares of its cells that an edit hides. It hides at least one."""
EDITS = 64
MIN_DISTINCT_EDITS = 4
MAP_ROUNDING = 1e-12
LOGIT_ROUNDING = 5e-7
"""Values that differ by less than these shares of their size are ties that rounding parted."""


@dataclass(frozen=True)
class Family:
    """A family's edits each hide equally many cells of one grid, and so have equal areas."""

    size: str
    amount: str
    cells: np.ndarray
    """(H,W): the number of each pixel's cell, below S. It is S where no cell counts."""
    hidden: np.ndarray
    """(n,S): whether each edit hides each cell."""

    def sums(self, saliency: np.ndarray) -> np.ndarray:
        """Return the (n,) sum of an (H,W) map over the cells that each edit hides."""
        count = self.hidden.shape[1]
        by_cell = np.bincount(self.cells.ravel(), saliency.ravel())[:count]
        area = self.hidden[0].sum() * np.count_nonzero(self.cells == 0)
        return _with_ties(self.hidden @ by_cell, MAP_ROUNDING * area * np.abs(saliency).max())


def families(live: np.ndarray, seeds: Sequence[int]) -> list[Family]:
    """Draw a family for each size and amount, given the (H,W) live pixels of a state.

    A family with too few distinct edits is left out.
    """
    random = np.random.RandomState(list(seeds))
    found = []
    for size, side in SIZES.items():
        for amount, share in AMOUNTS.items():
            cells, count = _counted_cells(live, scaled(side, live.shape), random)
            if count < MIN_DISTINCT_EDITS:
                continue
            hidden = _draw_edits(count, share, random)
            if len({edit.tobytes() for edit in hidden}) >= MIN_DISTINCT_EDITS:
                found.append(Family(size, amount, cells, hidden))
    return found


def falls(
    edits: list[Family], policy: nn.Module, state: Tensor, reference: Tensor, action: int
) -> list[np.ndarray]:
    """Return each family's (n,) falls in the action's log-odds. One batch is the quickest."""
    overlays = Overlays(policy, reference, state)  # A mask of 1 shows the reference.
    live = overlays.live.cpu().numpy()
    masks = [np.zeros((1, len(live)), bool)]
    for family in edits:
        masks.append(np.pad(family.hidden, ((0, 0), (0, 1)))[:, family.cells.ravel()[live]])
    logits = overlays.live_logits(torch.from_numpy(np.concatenate(masks))).cpu()
    is_legal = ~is_masked(logits[0])
    odds = log_odds(logits, action).numpy()
    if is_legal.sum() < 2:  # The agent has no choice, whatever it sees.
        odds = np.zeros_like(odds)
    rounding = LOGIT_ROUNDING * logits[:, is_legal].abs().max().item()
    whole, *edited = np.split(odds, np.cumsum([len(each) for each in masks[:-1]], dtype=int))
    return [_with_ties(whole - each, rounding) for each in edited]


def random_grid(frame: Sequence[int], side: int, random: np.random.RandomState) -> np.ndarray:
    """Number an (H,W) frame's pixels by their cell, in a grid of squares at a random offset."""
    height, width = frame
    rows = (np.arange(height) + random.randint(side)) // side
    columns = (np.arange(width) + random.randint(side)) // side
    return rows[:, None] * (columns[-1] + 1) + columns


def standard_ranks(values: np.ndarray) -> np.ndarray:
    """Return the values' ranks with a mean of 0 and a length of 1, or zeros if they are constant.

    The dot product of two such arrays is Spearman's correlation.
    """
    in_order = np.sort(values)
    ranks = in_order.searchsorted(values, "left") + in_order.searchsorted(values, "right")
    centred = ranks - ranks.mean()
    return centred / (np.linalg.norm(centred) or 1)


def _counted_cells(
    live: np.ndarray, side: int, random: np.random.RandomState
) -> tuple[np.ndarray, int]:
    """Return a new grid as `Family.cells` holds it, and its count S of whole, live cells."""
    grid = random_grid(live.shape, side, random)
    is_whole = np.bincount(grid.ravel()) == side**2
    counts = is_whole & (np.bincount(grid.ravel(), live.ravel()) > 0)
    count = int(counts.sum())
    return np.where(counts, counts.cumsum() - 1, count).astype(np.int32)[grid], count


def _draw_edits(count: int, share: float, random: np.random.RandomState) -> np.ndarray:
    if share == 0:
        return random.permutation(count)[:EDITS, None] == np.arange(count)
    hidden_each = max(1, round(share * count))
    draws = random.rand(EDITS, count)
    return draws < np.partition(draws, hidden_each, axis=1)[:, hidden_each, None]


def _with_ties(values: np.ndarray, rounding: float) -> np.ndarray:
    """Give one value to each run of values that are no further apart than rounding."""
    in_order = np.sort(values)
    firsts = in_order[np.diff(in_order, prepend=-np.inf) > rounding]
    return firsts[firsts.searchsorted(values, "right") - 1]
