"""Maps that never look at the agent. A score means something only beside theirs."""

import zlib

import numpy as np
import torch
from torch import Tensor

from explainers.base import Explainer
from explainers.masking import live_pixels


class Random(Explainer):
    title = "Random"

    def explain(self, state: Tensor, action: int) -> np.ndarray:
        seeds = [self.seed, zlib.crc32(state.cpu().numpy().tobytes())]
        return np.random.RandomState(seeds).rand(*state.shape[1:]).astype(np.float32)


class Ones(Explainer):
    title = "Ones"
    stochastic = False
    outputs_mask = True

    def explain(self, state: Tensor, action: int) -> Tensor:
        return torch.ones_like(state[0])


class Foreground(Explainer):
    title = "Foreground"
    stochastic = False
    outputs_mask = True

    def explain(self, state: Tensor, action: int) -> Tensor:
        return live_pixels(state, self.reference(state)).float()


class Contrast(Explainer):
    title = "Contrast"
    stochastic = False

    def explain(self, state: Tensor, action: int) -> Tensor:
        # In whole grey levels, or rounding would order the pixels that ought to tie.
        return ((state - self.reference(state)).abs().amax(0) * 255).round() / 255
