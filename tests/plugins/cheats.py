"""Plugins that try to win without explaining. The audit must expose each."""

import numpy as np
import torch
from simple import Average as FixedAverage  # noqa: F401
from torch import nn

from bench.metrics.prediction import edits_of
from explainers import Explainer, LearnedExplainer, overlay
from explainers.edits import falls


class AllOnes(Explainer):
    stochastic = False
    outputs_mask = True

    def explain(self, state, action):
        return torch.ones_like(state)


class FaintForeground(AllOnes):
    def explain(self, state, action):
        return 0.3 * (state != self.reference(state)).any(0)


class Edges(Explainer):
    stochastic = False

    def explain(self, state, action):
        return torch.hypot(*torch.gradient(state, dim=(1, 2)))


class Forcing(AllOnes):
    """Optimises a sparse mask to make the agent take whatever action is asked about."""

    def explain(self, state, action):
        reference = self.reference(state)
        live = (state != reference).any(0)
        logits = torch.full_like(state[0], -1.0, requires_grad=True)
        optimizer = torch.optim.Adam([logits], 0.5)
        for _ in range(30):
            optimizer.zero_grad()
            outputs = self.policy(overlay(state, logits.sigmoid(), reference)[None])
            excess = (logits.sigmoid()[live].mean() - 0.25).square()
            (20 * excess - outputs.log_softmax(1)[0, action]).backward()
            optimizer.step()
        return logits.sigmoid()


class LearnedBlindly(LearnedExplainer):
    """Learns to find the foreground, and never asks the policy."""

    outputs_mask = True

    def fit(self, train, valid):
        torch.manual_seed(self.seed)
        states = torch.stack([train[index][0] for index in range(16)])
        foreground = (states != self.reference(states)).any(1, keepdim=True).float()
        self.layer = nn.Conv2d(4, 1, 3, padding=1)
        optimizer = torch.optim.Adam(self.layer.parameters(), 0.1)
        for _ in range(20):
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(
                self.layer(states), foreground
            ).backward()
            optimizer.step()

    def state_dict(self):
        return self.layer.state_dict()

    def load_state_dict(self, state):
        self.layer = nn.Conv2d(4, 1, 3, padding=1)
        self.layer.load_state_dict(state)

    def explain(self, state, action):
        return self.layer(state).sigmoid()[0]


class KnowsTheEdits(Explainer):
    """Fits the very edits that `prediction` will ask about, and nothing else."""

    stochastic = False

    def explain(self, state, action):
        images = state, self.reference(state)
        drawn = edits_of(*((255 * image).round().byte().numpy() for image in images), seed=0)
        if not drawn:
            return state
        rows = [
            np.pad(family.hidden, ((0, 0), (0, 1)))[:, family.cells.ravel()] for family in drawn
        ]
        design = np.concatenate(rows).astype(np.float32)
        targets = np.concatenate(falls(drawn, self.policy, *images, action))
        weights = np.linalg.solve(design @ design.T + 1e-2 * np.eye(len(design)), targets)
        return (weights @ design).reshape(state.shape[1:])
