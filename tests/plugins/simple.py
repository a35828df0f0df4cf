"""Plugins that work."""

import copy

import numpy as np
import torch

import agents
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


class LastBit(Explainer):
    """One grey level of noise turns it upside down."""

    stochastic = False

    def explain(self, state, action):
        return (255 * state[0]).round() % 2


def soft_agent():
    """The toy game's agent, less sure of itself."""
    agent = agents.load_agent("toy")
    for weights in agent.parameters():
        weights.mul_(0.6)
    return agent


class Drifting(Average):
    """Each full fit gives other weights, as any does on another kind of CPU."""

    def fit(self, train, valid):
        seed = None if len(train) > 100 else 0
        self.mean = torch.tensor(np.random.default_rng(seed).random((48, 48)))


class Copies(Explainer):
    def __init__(self, policy, reference, **rest):
        super().__init__(copy.deepcopy(policy), reference, **rest)

    def explain(self, state, action):
        self.policy(state.repeat(3, 1, 1, 1))
        return state


def weightless_agent():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.AdaptiveMaxPool1d(5))


def indifferent_agent():
    """It has no weights, and gives every action the same output."""
    return torch.nn.Sequential(weightless_agent(), torch.nn.Hardtanh(-2, -1))


class Loads(Average):
    def fit(self, train, valid):
        batches = torch.utils.data.DataLoader(train, 50, num_workers=2)
        self.mean = torch.cat([states for states, _ in batches]).mean(0)


def torn_agent():
    """Its first two actions tie on every state, and it never takes another."""
    agent = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.AdaptiveMaxPool1d(1))
    layer = torch.nn.Linear(1, 5)
    layer.weight.data = torch.tensor([[1.0], [1], [0], [0], [0]])
    layer.bias.data = torch.tensor([1.0, 1, 0, 0, 0])
    return agent.append(layer)


class Torn(Drifting):
    """Its fit gives every pixel the same weight, so the least change of it orders them anew."""

    def state_dict(self):
        return {"weights": torch.ones(128 * 128)}

    def load_state_dict(self, state):
        self.weights = state["weights"]

    def explain(self, state, action):
        return self.weights[: state[0].numel()].view_as(state[0])


class Flat(Explainer):
    def explain(self, state, action):
        return torch.ones(state.shape[1:], dtype=torch.float64)


class Rounded(Flat):
    """Only the last digits of a float64 tell its pixels apart."""

    def explain(self, state, action):
        flat = super().explain(state, action)
        return flat + 1e-15 * torch.arange(flat.numel()).view_as(flat)
