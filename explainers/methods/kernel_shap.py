"""Kernel SHAP is from Lundberg and Lee, "A Unified Approach to Interpreting Model Predictions".

It gives the map of Captum's `KernelShap`, from the same coalitions. Captum's own loop takes them
one at a time, and regresses in float32. Here they are one batch, and the regression is in float64.

The players are those of LIME's segments that differ from the reference: any other has a Shapley
value of zero, and would only add noise.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from explainers.fast.threads import within_torch_threads
from explainers.masking import live_pixels
from explainers.methods.segments import SegmentExplainer

END_WEIGHT = 1e6
"""Stands for the infinite weight of the full and the empty coalition."""


class KernelShap(SegmentExplainer):
    """Each pixel gets its segment's Shapley value for the action's probability."""

    title = "Kernel SHAP"
    citation = """@inproceedings{lundberg2017unified,
  title={A Unified Approach to Interpreting Model Predictions},
  author={Lundberg, Scott M. and Lee, Su-In},
  booktitle={NeurIPS}, year={2017}}

@misc{kokhlikyan2020captum,
  title={Captum: A unified and generic model interpretability library for {PyTorch}},
  author={Kokhlikyan, Narine and others},
  year={2020}, eprint={2009.07896}, archivePrefix={arXiv}}"""

    def explain(self, state: Tensor, action: int) -> Tensor:
        segments = torch.from_numpy(self.segment(state))
        count = int(segments.max()) + 1
        players = segments[live_pixels(state, self.reference(state)).cpu()].unique()
        coalitions = _coalitions(self.seed, len(players), self.options.samples)
        kept = torch.ones(len(coalitions), count, dtype=torch.bool)
        kept[:, players] = coalitions
        values = torch.zeros(count, dtype=torch.float64)
        worths = self.probability_changes(state, action, segments, kept)
        values[players] = shapley_regression(coalitions, worths)
        return values[segments].to(state.device)


@within_torch_threads()
def shapley_regression(coalitions: Tensor, worths: Tensor) -> Tensor:
    """Return M players' values, from (B,M) coalitions and their (B,) worths.

    The full and the empty coalition must come first.
    """
    rows = np.column_stack([np.ones(len(worths)), coalitions.numpy(), worths.numpy()])
    rows[:2] *= END_WEIGHT**0.5
    coefficients = np.linalg.lstsq(rows[:, :-1], rows[:, -1], rcond=None)[0]
    return torch.from_numpy(coefficients[1:])


@lru_cache(maxsize=128)
def _coalitions(seed: int, players: int, samples: int) -> Tensor:
    """Return (B,players) booleans: all, none, and then draws weighted by the Shapley kernel."""
    ends = torch.tensor([[True], [False]]).expand(2, players)
    if players < 2:
        return ends
    sizes = torch.arange(players)
    kernel = torch.where(sizes > 0, (players - 1) / (sizes * (players - sizes)), 0)
    chances = kernel / kernel.sum()
    random = torch.Generator().manual_seed(seed)
    drawn_sizes = torch.empty(samples - 2, 1, dtype=torch.long)
    lots = torch.empty(samples - 2, players)
    for size, lot in zip(drawn_sizes, lots, strict=True):  # Captum draws them in turn, too.
        torch.multinomial(chances, 1, replacement=True, generator=random, out=size)
        lot.normal_(generator=random)
    best_loser = lots.sort(descending=True).values.gather(1, drawn_sizes)
    return torch.cat([ends, lots > best_loser])
