"""Plugins that work."""

import torch

from explainers import Explainer, LearnedExplainer


class Bright(Explainer):
    def explain(self, state, action):
        return state


class Unseeded(Explainer):
    def explain(self, state, action):
        return torch.rand(state.shape)


class Oracle(Explainer):
    """Reads the toy game's true pixels from the policy that it is given."""

    stochastic = False

    def explain(self, state, action):
        state = state.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(self.policy(state[None])[0, action], state)
        return gradient * (state > 0)


class Inverted(Oracle):
    def explain(self, state, action):
        return -super().explain(state, action)


class Average(LearnedExplainer):
    """The mean training state."""

    stochastic = False

    def fit(self, train, valid):
        self.mean = torch.stack([state for state, _ in train]).mean(0)

    def state_dict(self):
        return {"mean": self.mean}

    def load_state_dict(self, state):
        self.mean = state["mean"]

    def explain(self, state, action):
        return self.mean
