"""Making an explainer ready for use: its own policy, its options, and its fit."""

import copy
import random
import time
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from agents.references import to_float
from bench.engine.cache import Cache
from bench.engine.policies import randomized
from bench.engine.rows import Row
from bench.engine.unit import Unit
from bench.files import Arrays
from bench.metrics.audit import half
from bench.testsets.states import StateSet
from explainers import Explainer
from explainers.base import Reference
from explainers.blinding import Blinded
from explainers.options import resolve_options
from explainers.precision import LowPrecision

Agent = Literal["intact", "left", "right", "randomized"]
"""The agent as it is, blind on one side, or with new weights."""


@dataclass(frozen=True)
class Setup:
    """One explainer, with one seed, before one agent."""

    data: StateSet
    row: Row
    seed: int
    device: str = "cpu"
    precision: str = "float32"
    agent: Agent = "intact"

    def identity(self) -> Any:
        device = torch.device(self.device).type
        return self.data.key, self.row.identity(), self.seed, device, self.precision, self.agent

    @property
    def needs(self) -> list[Unit]:
        return [*self.data.units, Fit(self)] if self.row.learned else self.data.units

    def policy(self, cache: Cache) -> nn.Module:
        """A copy of the explainer's own, so that it can harm no other."""
        policy = copy.deepcopy(self.data.subject.policy(self.device))
        if self.agent == "randomized":
            policy = randomized(policy)
        elif self.agent != "intact":
            scenery = to_float(self.data.reference(cache).median)
            policy = Blinded(policy, torch.tensor(half(self.agent, *scenery.shape[1:])), scenery)
        return policy.to(self.device).eval()

    def labels(self, cache: Cache, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """A blind agent's own greedy actions. Otherwise the intact agent's are kept."""
        if self.agent in ("left", "right"):
            return self.outputs(cache, states).argmax(1)
        return actions.copy()

    def outputs(self, cache: Cache, states: np.ndarray) -> np.ndarray:
        policy = self.policy(cache)
        chunks = (to_float(states[start : start + 64]) for start in range(0, len(states), 64))
        return torch.cat([policy(chunk.to(self.device)) for chunk in chunks]).cpu().numpy()

    def unfitted(self, cache: Cache, reference: Reference | None = None) -> Any:
        cls, policy = self.row.explainer_class(), self.policy(cache)
        if self.precision != "float32":
            policy = LowPrecision(policy, self.precision).eval()
        options = resolve_options(cls, self.row.options)
        seed_globals(self.seed)
        return cls(policy, reference or self.data.reference(cache), seed=self.seed, options=options)

    def explainer(self, cache: Cache, reference: Reference | None = None) -> Explainer:
        explainer = self.unfitted(cache, reference)
        if self.row.learned:
            explainer.load_state_dict(Fit(self).state_dict(cache, self.device))
        return explainer


def seed_globals(seed: int) -> None:
    """Makes a plugin repeatable even if it draws from the global generators."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class Samples(Dataset):
    """(state, action) pairs, kept as uint8 until they are asked for."""

    def __init__(self, states: np.ndarray, actions: np.ndarray, device: str) -> None:
        self.states, self.actions, self.device = states, actions, device

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return to_float(self.states[index]).to(self.device), int(self.actions[index])


@dataclass(frozen=True)
class SetupUnit(Unit):
    setup: Setup

    @property
    def owner(self) -> str:
        return self.setup.row.label


@dataclass(frozen=True)
class Fit(SetupUnit):
    stage = "fit"

    @property
    def needs(self) -> list[Unit]:
        return [self.setup.data.train, self.setup.data.valid, self.setup.data.scenery]

    def identity(self) -> Any:
        return self.setup.identity()

    def compute(self, cache: Cache) -> Arrays:
        setup, datasets = self.setup, []
        for split in (cache.read(setup.data.train.key), cache.read(setup.data.valid.key)):
            actions = setup.labels(cache, split["states"], split["actions"])
            datasets.append(Samples(split["states"], actions, setup.device))
        explainer = setup.unfitted(cache)
        start = time.perf_counter()
        explainer.fit(*datasets)
        seconds = time.perf_counter() - start
        tensors = {
            name: t.detach().cpu().contiguous() for name, t in explainer.state_dict().items()
        }
        weights = safetensors.torch.save({name: t.clone() for name, t in tensors.items()})
        return {"weights": np.frombuffer(weights, np.uint8), "seconds": np.array(seconds)}

    def state_dict(self, cache: Cache, device: str = "cpu") -> dict[str, Tensor]:
        tensors = safetensors.torch.load(cache.read(self.key)["weights"].tobytes())
        return {name: tensor.to(device) for name, tensor in tensors.items()}
