"""Plugins for the test of ground truth."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from bench.truth.marks import NAMES, SIDE, pattern
from explainers import Explainer


def marks_in(state):
    """An (H,W) region for each mark, found by its exact pattern in any frame."""
    pixels = (255 * state).round().byte().numpy()
    windows = sliding_window_view(pixels, (SIDE, SIDE), axis=(1, 2))
    regions = []
    for name in NAMES:
        for row, column in np.argwhere((windows == pattern(name, 1)).all((3, 4)).any(0)):
            regions.append(region := torch.zeros(state.shape[1:], dtype=torch.bool))
            region[row : row + SIDE, column : column + SIDE] = True
    return regions


class Detector(Explainer):
    """Knows our very marks, and nothing of the agent."""

    stochastic = False

    def explain(self, state, action):
        return sum(marks_in(state), torch.zeros(state.shape[1:]))


class Oracle(Explainer):
    """Finds the marks, and ranks each by the most that it adds to any subset of the others."""

    stochastic = False

    def explain(self, state, action):
        regions, reference = marks_in(state), self.reference(state)
        subsets = range(2 ** len(regions))
        shown = state.repeat(len(subsets), 1, 1, 1)
        for subset in subsets:
            for index, region in enumerate(regions):
                if not subset >> index & 1:
                    shown[subset] = torch.where(region, reference, shown[subset])
        p = self.policy(shown).softmax(1)[:, action]
        saliency = torch.zeros(state.shape[1:])
        for index, region in enumerate(regions):
            gain = max(p[subset | 1 << index] - p[subset] for subset in subsets)
            saliency[region] = 1 + gain
        return saliency


class Inverse(Oracle):
    def explain(self, state, action):
        return -super().explain(state, action)
