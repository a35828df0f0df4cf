"""The controls never look at the agent. A method's score means something only beside theirs."""

import zlib

import numpy as np
import torch
from torch import Tensor

from explainers.base import Explainer
from explainers.masking import live_pixels


class Random(Explainer):
    """The map is uniform noise, drawn from the seed and the state's bytes."""

    title = "Random"

    def explain(self, state: Tensor, action: int) -> Tensor:
        seeds = [self.seed, zlib.crc32(state.cpu().numpy().tobytes())]
        noise = np.random.RandomState(seeds).rand(*state.shape[1:]).astype(np.float32)
        return torch.tensor(noise, dtype=torch.float64, device=state.device)


class Ones(Explainer):
    """The map is 1 everywhere, so it keeps the whole state."""

    title = "Ones"
    stochastic = False
    outputs_mask = True

    def explain(self, state: Tensor, action: int) -> Tensor:
        return torch.ones_like(state[0], dtype=torch.float64)


class Foreground(Explainer):
    """The map is 1 where the state differs from its reference in any frame, and 0 elsewhere."""

    title = "Foreground"
    stochastic = False
    outputs_mask = True

    def explain(self, state: Tensor, action: int) -> Tensor:
        return live_pixels(state, self.reference(state)).double()


class Contrast(Explainer):
    """The map is each pixel's largest difference from the reference over the frames."""

    title = "Contrast"
    stochastic = False

    def explain(self, state: Tensor, action: int) -> Tensor:
        # In whole grey levels, or rounding would order the pixels that ought to tie.
        levels = ((state - self.reference(state)).abs().amax(0) * 255).round()
        return (levels / 255).double()
