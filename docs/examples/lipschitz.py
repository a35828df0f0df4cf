"""A metric that calls the explainer: how far its map moves for a small change of the state."""

from dataclasses import dataclass

import numpy as np
import torch

from bench.metrics import Metric


class Lipschitz(Metric):
    """The local Lipschitz estimate of Alvarez-Melis and Jaakkola (2018), on maps of unit length."""

    columns = {"lipschitz": "lower"}  # noqa: RUF012

    @dataclass(frozen=True)
    class Options:
        samples: int = 3
        radius: float = 0.02

    def measure(self, case):
        ratios = []
        for _ in range(self.options.samples):
            noise = self.options.radius * (2 * torch.rand(case.state.shape) - 1)
            nearby = (case.state + noise.to(case.state)).clamp(0, 1)
            moved = unit(case.explain(nearby, case.action)) - unit(case.saliency)
            ratios.append(np.linalg.norm(moved) / float((nearby - case.state).norm()))
        return {"lipschitz": np.max(ratios)}


def unit(saliency):
    return saliency / (np.linalg.norm(saliency) or 1)
