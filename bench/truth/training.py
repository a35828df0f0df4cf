"""Teaching a copy of the agent one twin's side of the rules."""

import copy
import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agents.compound import parts_of_action
from agents.contexts import is_recurrent, takes_others
from agents.continuous import is_continuous
from agents.masks import uses_action_masks
from agents.references import to_float
from bench.truth.certificate import TOLERANCE, MarkedState, worst_error
from bench.truth.marks import Canvas
from bench.truth.rules import RULES, mark_at_random, rarest_actions, targets
from bench.truth.twins import LARGE, RANK, Difference, change, outputs, weights_of
from explainers.targets import is_masked

STEPS, BATCH = 5000, 32
LEARNING_RATE = 4e-3
USUAL_SIZE = 0.4
"""The largest root mean square of a matrix that the rate suits."""
POOLING = 0.05
MOMENTUM = 0.95
REPORT_EVERY, REPORT_STATES = 250, 30
WARM_UP = 0.05
"""The share of the steps over which the rate rises. It then falls linearly to zero."""


def obstacle(agent: nn.Module) -> str:
    """Say why an agent can have no twins, or "" if it can."""
    if is_continuous(agent):
        return "the agent's actions are continuous, and twins are taught discrete ones"
    if parts_of_action(agent):
        return "the agent's actions are compound, and twins are taught single ones"
    if takes_others(agent):
        return "the agent sees more than its image, and twins are taught on images alone"
    if is_recurrent(agent):
        return "the agent has a memory, and twins are taught on single states"
    if uses_action_masks(agent):
        return "the game masks the agent's actions, and may forbid those that twins are taught"
    if not weights_of(agent):
        return "the agent has no weights to train"
    return "" if getattr(agent, "has_gradients", True) else "the agent has no gradients"


def train_twin(
    agent: nn.Module,
    states: np.ndarray,
    canvas: Canvas,
    twin: int,
    steps: int,
    device: str = "cpu",
    report: Callable[[str], None] = lambda text: None,
) -> tuple[Difference, np.ndarray]:
    """Train on uint8 states, and return a twin's difference and the two planted actions.

    Both twins see the same samples in the same order, and only their targets differ. There are
    fewer than two actions, and no difference, if the agent masks all the others somewhere.
    """
    learner = Learner(agent, device)
    logits = outputs(learner.module, states)
    own = logits.double().softmax(1).numpy()
    actions = rarest_actions(own, is_masked(logits).any(0).numpy())
    if len(actions) < 2:
        return {}, actions
    random = np.random.RandomState(0)
    for step in range(steps):
        drawn = random.randint(len(states), size=BATCH)
        marked, calls = mark_at_random(states[drawn], canvas, random)
        wanted = torch.tensor(targets(own[drawn], calls[twin], actions), dtype=torch.float32)
        learner.learn(to_float(marked).to(device), wanted.to(device), _share_of_rate(step / steps))
        if (step + 1) % REPORT_EVERY == 0:
            share = _share_obeyed({twin: learner.module}, states, own, canvas, actions)
            report(f"twin {'AB'[twin]} at step {step + 1:,} of {steps:,}, {share:.0%} certified")
    difference = {name: part.detach().cpu().half().numpy() for name, part in learner.parts.items()}
    return difference, actions


def _share_obeyed(
    twin: dict[int, nn.Module],
    states: np.ndarray,
    own: np.ndarray,
    canvas: Canvas,
    actions: np.ndarray,
) -> float:
    """Return the share of a few newly marked training states on which a twin obeys the rules."""
    rules = [rule for rule in RULES if not rule.obstacle(canvas)]
    errors = []
    for number in range(min(REPORT_STATES, len(states))):
        marked = MarkedState(states[number], rules[number % len(rules)], canvas, number)
        errors.append(worst_error(marked, twin, own[number], actions))
    return float(np.mean(np.array(errors) <= TOLERANCE))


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


class Muon(torch.optim.Optimizer):
    """This is `torch.optim.Muon` with the rate of AdamW and no weight decay, but in float32.

    Torch's own computes in bfloat16, which takes nearly half of a step on a CPU without that type.
    """

    def __init__(self, matrices: list[Tensor]) -> None:
        super().__init__(matrices, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            momentum.lerp_(matrix.grad, 1 - MOMENTUM)
            update = orthogonalised(matrix.grad.lerp(momentum, MOMENTUM))
            matrix.sub_(update, alpha=group["lr"] * 0.2 * math.sqrt(max(matrix.shape)))


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring singular values near 1, by five Newton–Schulz steps (Jordan et al., 2024)."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if is_tall else matrix
    wide = wide / wide.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = wide @ wide.T
        wide = 3.4445 * wide + (2.0315 * gram @ gram - 4.775 * gram) @ wide
    return wide.T if is_tall else wide


class Learner:
    """The agent plus trainable `parts`. Muon finds the marks sooner than Adam does.

    The sum is written into the module's own weights, and their gradients are passed on to the
    parts. That works for any module, TorchScript's too.
    """

    def __init__(self, agent: nn.Module, device: str = "cpu") -> None:
        self.module = copy.deepcopy(agent).to(device)
        self.weights = weights_of(self.module)
        self.original = {name: weight.detach().clone() for name, weight in self.weights.items()}
        matrices, poolings, vectors = {}, {}, {}
        for name, weight in self.weights.items():
            weight.requires_grad_()
            if weight.ndim < 2:
                vectors[name] = torch.zeros(weight.shape, device=device)
            elif weight.numel() <= LARGE:
                matrices[name] = torch.zeros(len(weight), weight[0].numel(), device=device)
            else:
                matrices[f"{name}:left"] = torch.zeros(len(weight), RANK, device=device)
                poolings[f"{name}:right"] = _pooling(weight[0].numel()).to(device)
        self.parts = matrices | poolings | vectors
        for part in self.parts.values():
            part.requires_grad_()

        self.optimizers: list[tuple[torch.optim.Optimizer, float]] = []
        if matrices:
            rate = LEARNING_RATE * _oversize(self.original.values())
            self.optimizers.append((Muon(list(matrices.values())), rate))
        if poolings:
            self.optimizers.append((torch.optim.Adam(poolings.values()), LEARNING_RATE / 10))
        if vectors:
            self.optimizers.append((torch.optim.Adam(vectors.values()), LEARNING_RATE))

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
