"""Teaching a copy of the agent one twin's side of the rules."""

import copy
from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agents.references import to_float
from bench.truth.marks import Canvas
from bench.truth.rules import mark_at_random, rarest_actions, targets
from bench.truth.twins import LARGE, RANK, Difference, change, probabilities, weights_of

STEPS, BATCH = 5000, 32
LEARNING_RATE = 4e-3
USUAL_SIZE = 0.4
"""The largest root mean square of a matrix that the rate suits."""
POOLING = 0.05
WARM_UP = 0.05
"""The share of the steps over which the rate rises. It then falls linearly to zero."""


def obstacle(agent: nn.Module) -> str:
    """Say why an agent can have no twins, or "" if it can."""
    if not weights_of(agent):
        return "the agent has no weights to train"
    return "" if getattr(agent, "has_gradients", True) else "the agent has no gradients"


def train_twin(
    agent: nn.Module, states: np.ndarray, canvas: Canvas, twin: int, steps: int
) -> tuple[Difference, np.ndarray]:
    """Train on uint8 states, and return a twin's difference and the two planted actions.

    Both twins see the same samples in the same order, and only their targets differ.
    """
    own = probabilities(agent, states)
    actions = rarest_actions(own)
    random = np.random.RandomState(0)
    learner = Learner(agent)
    for step in range(steps):
        drawn = random.randint(len(states), size=BATCH)
        marked, calls = mark_at_random(states[drawn], canvas, random)
        wanted = torch.tensor(targets(own[drawn], calls[twin], actions), dtype=torch.float32)
        learner.learn(to_float(marked), wanted, _share_of_rate(step / steps))
    return {name: part.detach().half().numpy() for name, part in learner.parts.items()}, actions


def _share_of_rate(progress: float) -> float:
    return min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))


def _oversize(weights: Iterable[Tensor]) -> float:
    """Return how many times larger than usual the matrices are. Batch norm lets them grow."""
    sizes = [float(weight.square().mean().sqrt()) for weight in weights if weight.ndim > 1]
    return max(1.0, float(np.median(sizes or [0])) / USUAL_SIZE)


def _pooling(inputs: int) -> Tensor:
    """Return (RANK,inputs) sums of neighbouring inputs.

    In a flattened feature map those are whole channels,
    so what is learned about a mark in one place holds in all."""
    return POOLING * (torch.arange(inputs) * RANK // inputs == torch.arange(RANK)[:, None])


class Learner:
    """The agent plus trainable `parts`. Matrices train by Muon, which finds the marks sooner
    than Adam does.

    The sum is written into the module's own weights, and their gradients are passed on to the
    parts. That works for any module, TorchScript's too.
    """

    def __init__(self, agent: nn.Module) -> None:
        self.original = weights_of(agent)
        self.module = copy.deepcopy(agent)
        self.weights = weights_of(self.module)
        matrices, poolings, vectors = {}, {}, {}
        for name, weight in self.weights.items():
            weight.requires_grad_()
            if weight.ndim < 2:
                vectors[name] = torch.zeros(weight.shape)
            elif weight.numel() <= LARGE:
                matrices[name] = torch.zeros(len(weight), weight[0].numel())
            else:
                matrices[f"{name}:left"] = torch.zeros(len(weight), RANK)
                poolings[f"{name}:right"] = _pooling(weight[0].numel())
        self.parts = {n: p.requires_grad_() for n, p in (matrices | poolings | vectors).items()}
        muon = partial(torch.optim.Muon, weight_decay=0, adjust_lr_fn="match_rms_adamw")
        self.optimizers = [
            (build(list(parts.values())), rate)
            for build, parts, rate in (
                (muon, matrices, LEARNING_RATE * _oversize(self.original.values())),
                (torch.optim.Adam, poolings, LEARNING_RATE / 10),
                (torch.optim.Adam, vectors, LEARNING_RATE),
            )
            if parts
        ]

    def learn(self, states: Tensor, wanted: Tensor, share_of_rate: float) -> None:
        """Take one step on the cross-entropy with the (B,K) `wanted` probabilities."""
        changes = {n: change(self.parts, n, weight.shape) for n, weight in self.weights.items()}
        with torch.no_grad():
            for name, weight in self.weights.items():
                weight.copy_(self.original[name]).add_(changes[name])
        loss = F.cross_entropy(self.module(states), wanted)
        found = torch.autograd.grad(loss, list(self.weights.values()), materialize_grads=True)
        torch.autograd.backward(list(changes.values()), found)
        for optimizer, rate in self.optimizers:
            optimizer.param_groups[0]["lr"] = rate * share_of_rate
            optimizer.step()
            optimizer.zero_grad()
