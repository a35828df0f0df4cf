"""Making an explainer ready for use: its own policy, its seed, and its fit."""

import copy
import random
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.utils import data as torch_data

from agents.references import to_float
from bench.datasets.dataset import Dataset
from bench.files import Arrays
from bench.identity import digest
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.maps.spec import ExplainerSpec
from explainers import Explainer
from explainers.base import Reference
from explainers.loading.digests import module_digest
from explainers.wrappers import LowPrecision

BATCH = 64


@dataclass(frozen=True)
class Variant:
    """The agent that an explainer is given. This one is intact; a metric's subclass alters it."""

    metric: ClassVar[str] = ""
    """The metric that is lost if the explainer fails on this agent."""

    @property
    def needs(self) -> list[Job]:
        """What `policy` and `samples` read, besides the dataset."""
        return []

    def identity(self) -> Any:
        """JSON of all that tells it from others of its class, besides `needs`."""
        return None

    def policy(self, data: Dataset, cache: Cache) -> nn.Module:
        """A new module, on the CPU."""
        return copy.deepcopy(data.agent.policy())

    def samples(
        self, trial: "Trial", split: Literal["train", "valid"], cache: Cache
    ) -> tuple[np.ndarray, np.ndarray]:
        """The uint8 states and the actions that a learned explainer is fitted on."""
        arrays = cache.read(getattr(trial.data, split))
        return arrays["states"], self.actions(trial, arrays["states"], arrays["actions"], cache)

    def actions(
        self, trial: "Trial", states: np.ndarray, intact: np.ndarray, cache: Cache
    ) -> np.ndarray:
        """Those to explain, given the intact agent's."""
        return intact.copy()


@dataclass(frozen=True)
class Trial:
    """One explainer, with one seed, before one agent."""

    data: Dataset
    spec: ExplainerSpec
    seed: int
    device: str = "cpu"
    precision: str = "float32"
    variant: Variant = Variant()

    @cached_property
    def digest(self) -> str:
        """Of all that the explainer's answers depend on, besides `needs`."""
        kind = type(self.variant)
        agent = self.data.agent.digest, kind.__name__, module_digest(kind.__module__)
        how = self.seed, self.data.reference_name, torch.device(self.device).type, self.precision
        return digest(self.spec.cache_identity(), agent, self.variant.identity(), how)

    @cached_property
    def fit(self) -> "Fit | None":
        return Fit(self) if self.spec.learned else None

    @property
    def needs(self) -> list[Job]:
        """What `explainer` and the dataset read."""
        return [*self.data.jobs, *self.variant.needs, *([self.fit] if self.fit else [])]

    def policy(self, cache: Cache) -> nn.Module:
        """A copy of the explainer's own, so that it can harm no other."""
        return self.variant.policy(self.data, cache).to(self.device).eval()

    def outputs(self, states: np.ndarray, cache: Cache) -> np.ndarray:
        """(n,K): the agent's logits on uint8 states."""
        policy = self.policy(cache)
        batches = (to_float(states[i : i + BATCH]) for i in range(0, len(states), BATCH))
        return torch.cat([policy(batch.to(self.device)) for batch in batches]).cpu().numpy()

    def unfitted(self, policy: nn.Module, reference: Reference) -> Any:
        if self.precision != "float32":
            policy = LowPrecision(policy, self.precision).eval()
        seed_globals(self.seed)
        return self.spec.build(policy, reference, self.seed)

    def explainer(
        self, cache: Cache, policy: nn.Module | None = None, reference: Reference | None = None
    ) -> Explainer:
        """Ready to call. By default it has this trial's policy and the dataset's reference."""
        policy = self.policy(cache) if policy is None else policy
        explainer = self.unfitted(policy, reference or self.data.reference(cache))
        if self.fit:
            explainer.load_state_dict(self.fit.state_dict(cache))
        return explainer


def seed_globals(seed: int) -> None:
    """Makes a plugin repeatable even if it draws from the global generators."""
    random.seed(seed)
    np.random.seed(seed)
    if torch.accelerator.is_available():
        torch.manual_seed(seed)
    else:  # `manual_seed` is slow to queue the seed for devices that are not there.
        torch.default_generator.manual_seed(seed)


class Samples(torch_data.Dataset):
    """(state, action) pairs, kept as uint8 until they are asked for."""

    def __init__(self, states: np.ndarray, actions: np.ndarray, device: str) -> None:
        self.states, self.actions, self.device = states, actions, device

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return to_float(self.states[index]).to(self.device), int(self.actions[index])


@dataclass(frozen=True)
class TrialJob(Job):
    """A job that calls the explainer."""

    trial: Trial

    @property
    def needs(self) -> list[Job]:
        return self.trial.needs

    @property
    def owner(self) -> str:
        return self.trial.spec.label

    @property
    def part(self) -> str:
        return self.trial.variant.metric

    @property
    def runs_plugin(self) -> bool:
        return self.trial.spec.is_plugin


@dataclass(frozen=True)
class Fit(TrialJob):
    """A learned explainer's `weights`, as a safetensors file, and the `seconds` that they took."""

    stage = "fit"
    repeatable = False

    @property
    def needs(self) -> list[Job]:
        data = self.trial.data
        return [data.train, data.valid, data.background, *self.trial.variant.needs]

    @cached_property
    def key(self) -> str:
        """Without the splits' own keys, so that one fit serves whichever split is scored."""
        needs = [self.trial.data.background.key, *(job.key for job in self.trial.variant.needs)]
        return digest("Fit", self.source, self.identity(), needs)

    def identity(self) -> Any:
        return self.trial.digest

    def compute(self, cache: Cache) -> Arrays:
        trial = self.trial
        train = Samples(*trial.variant.samples(trial, "train", cache), trial.device)
        valid = Samples(*trial.variant.samples(trial, "valid", cache), trial.device)
        explainer = trial.unfitted(trial.policy(cache), trial.data.reference(cache))
        start = time.perf_counter()
        explainer.fit(train, valid)
        seconds = time.perf_counter() - start
        tensors = explainer.state_dict().items()
        file = safetensors.torch.save(
            {k: t.detach().cpu().contiguous().clone() for k, t in tensors}
        )
        return {"weights": np.frombuffer(file, np.uint8), "seconds": np.array(seconds)}

    def state_dict(self, cache: Cache) -> dict[str, Tensor]:
        tensors = safetensors.torch.load(cache.read(self)["weights"].tobytes())
        return {name: tensor.to(self.trial.device) for name, tensor in tensors.items()}

    def weights_digest(self, cache: Cache) -> str:
        return digest(cache.read(self)["weights"])
