"""Making an explainer ready for use: its own policy, its seed, and its fit."""

import copy
import json
import random
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache as remembered
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel, TypeAdapter
from torch import Tensor, nn
from torch.utils import data as torch_data

from agents.contexts import Context, in_contexts
from agents.references import to_float
from bench.datasets.dataset import Dataset
from bench.files import Arrays
from bench.identity import Identity, content_digest, digest
from bench.jobs.cache import Cache
from bench.jobs.job import NO_TAG, TAG, Job
from bench.maps.checkpoints import CachedCheckpoint
from bench.maps.spec import ExplainerSpec
from bench.store.provenance import hardware
from explainers import ContractError, Explainer, LearnedExplainer
from explainers.base import Reference
from explainers.wrappers import LowPrecision, sharing_weights

SHIPPED = Path(__file__).with_name("shipped")
BATCH = 64


@dataclass(frozen=True)
class Variant:
    """The agent that an explainer is given. This one is intact; a metric's subclass alters it."""

    metric: ClassVar[str] = ""
    """The metric that is lost if the explainer fails on this agent."""

    @property
    def name(self) -> str:
        """What the list of shipped fits calls it. It is empty for an agent that cannot be there."""
        return "agent"

    @property
    def needs(self) -> list[Job]:
        """What `policy` and `samples` read, besides the dataset."""
        return []

    def identity(self) -> Any:
        """Return JSON of all that tells it from others of its class, besides `needs`."""
        return None

    def exists(self, cache: Cache) -> bool:
        """Tell whether there is such an agent. If not, nothing is fitted to it or asked of it."""
        return True

    def policy(self, intact: nn.Module, data: Dataset, cache: Cache) -> nn.Module:
        """Return the agent as a new module on the CPU, given the intact one."""
        return copy.deepcopy(intact)

    def samples(
        self, trial: "Trial", split: Literal["train", "valid"], cache: Cache
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the uint8 states and the actions that a learned explainer is fitted on."""
        arrays = cache.read(getattr(trial.data, split))
        states = arrays["states"]
        contexts = trial.data.contexts(cache, split)
        return states, self.actions(trial, states, contexts, arrays["actions"], cache)

    def actions(
        self,
        trial: "Trial",
        states: np.ndarray,
        contexts: Sequence[Context],
        intact: np.ndarray,
        cache: Cache,
    ) -> np.ndarray:
        """Return the actions to explain, given the intact agent's."""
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
        """A digest of all that the explainer's answers depend on, besides `needs`."""
        agent = self.data.agent.cache_identity, type(self.variant).__name__
        how = self.seed, self.data.reference_name, torch.device(self.device).type, self.precision
        return digest(self.spec.identity.digest, agent, self.variant.identity(), how)

    @cached_property
    def tag(self) -> str:
        """It marks all the cached work of this explainer on this env."""
        return tag_of(self.spec.identity, self.data)

    @cached_property
    def fit(self) -> "Fit | None":
        return Fit(self) if self.spec.learned else None

    @property
    def needs(self) -> list[Job]:
        """What `explainer` and the dataset read."""
        return [*self.data.jobs, *self.variant.needs, *([self.fit] if self.fit else [])]

    @property
    def shares_weights(self) -> bool:
        """Whether the agent's weights need no copy. A built-in never writes to them."""
        return self.spec.identity.built_in and self.device == "cpu"

    def policy(self, cache: Cache, number: int | None = None) -> nn.Module:
        """Return a copy of the agent for this explainer alone, so that it can harm no other.

        It is bound to the scored state of that `number`, or else to none.
        """
        intact = self.data.bound_to() if number is None else self.data.policy(cache, number)
        if self.shares_weights and type(self.variant) is Variant:
            return sharing_weights(intact).eval()
        return self.variant.policy(intact, self.data, cache).to(self.device).eval()

    def outputs(self, states: np.ndarray, contexts: Sequence[Context], cache: Cache) -> np.ndarray:
        """Return the agent's (n,K) logits on uint8 states, each in its context if it needs one."""
        policy = self.policy(cache)
        outputs = []
        for start in range(0, len(states), BATCH):
            batch = slice(start, start + BATCH)
            with in_contexts(policy, contexts[batch]):
                outputs.append(policy(to_float(states[batch]).to(self.device)))
        return torch.cat(outputs).cpu().numpy()

    def samples(
        self, split: Literal["train", "valid"], policy: nn.Module, cache: Cache
    ) -> "Samples":
        """Return a split as a learned explainer of `policy` is fitted on it."""
        states, actions = self.variant.samples(self, split, cache)
        return Samples(states, actions, self.device, policy, self.data.contexts(cache, split))

    def unfitted(self, policy: nn.Module, reference: Reference) -> Any:
        """Make the explainer, at the run's precision and without any fit."""
        if self.precision != "float32":
            policy = LowPrecision(policy, self.precision).eval()
        seed_globals(self.seed)
        return self.spec.build(policy, reference, self.seed)

    def explainer(
        self, cache: Cache, policy: nn.Module, reference: Reference | None = None
    ) -> Explainer:
        """Make the explainer ready to call, by default with the dataset's reference."""
        explainer = self.unfitted(policy, reference or self.data.reference(cache))
        if self.fit:
            explainer.load_state_dict(self.fit.state_dict(cache))
        return explainer

    def explainer_at(self, cache: Cache, number: int) -> Explainer:
        """Make the explainer ready to call on one scored state, and any that shares its policy."""
        return self.explainer(cache, self.policy(cache, number))


def tag_of(identity: Identity, data: Dataset) -> str:
    """Return the tag of all the cached work of an explainer or a metric on one env."""
    return digest(identity.digest, data.agent.cache_identity)[:TAG]


def seed_globals(seed: int) -> None:
    """Seed the global generators, so that even a plugin which draws from them repeats."""
    random.seed(seed)
    np.random.seed(seed)
    if torch.accelerator.is_available():
        torch.manual_seed(seed)
    else:  # `manual_seed` is slow to queue the seed for devices that are not there.
        torch.default_generator.manual_seed(seed)


def explain_each(
    explainer: Explainer, states: np.ndarray, actions: np.ndarray, device: str
) -> Iterator[Any]:
    """Yield the explainer's output for each uint8 state: singly, unless it has its own batching."""

    def prepared(pixels: np.ndarray) -> Tensor:
        seed_globals(zlib.crc32(pixels.tobytes(), explainer.seed))
        return to_float(pixels).to(device)

    if type(explainer).explain_batch is Explainer.explain_batch:
        for state, action in zip(states, actions, strict=True):
            yield explainer.explain(prepared(state), int(action))
        return
    batch = explainer.explain_batch(prepared(states), torch.tensor(actions, device=device))
    if len(batch) != len(states):
        raise ContractError(f"explain_batch gave {len(batch)} maps for {len(states)} states.")
    yield from batch


@dataclass(frozen=True, eq=False)
class Samples(torch_data.Dataset):
    """(state, action) pairs, kept as uint8 until they are asked for."""

    states: np.ndarray
    actions: np.ndarray
    device: str
    policy: nn.Module
    """The policy of the explainer that is fitted on them."""
    contexts: Sequence[Context]

    def in_context(self, numbers: list[int]) -> AbstractContextManager[None]:
        """Bind the policy to some of the samples for a while."""
        contexts = [self.contexts[number] for number in numbers] if self.contexts else []
        return in_contexts(self.policy, contexts)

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
    def row(self) -> str:
        return self.trial.spec.label

    @property
    def metric_name(self) -> str:
        return self.trial.variant.metric

    @property
    def users_code(self) -> str:
        return self.row if self.trial.spec.is_plugin and self.stage != "score" else ""

    @property
    def tags(self) -> tuple[str, str]:
        return self.trial.tag, NO_TAG

    def warm_up(self, cache: Cache) -> None:
        self.trial.data.agent.policy()
        if not self.trial.spec.imported and self.stage != "score":
            self.trial.spec.load_class()


class ShippedFit(BaseModel):
    """A fit that comes with the package, and all that must be the same for it to be used."""

    file: str
    made_for: dict[str, Any]
    """What `Fit.made_for` was."""
    seconds: float
    hardware: str


@remembered
def shipped_fits() -> list[ShippedFit]:
    return TypeAdapter(list[ShippedFit]).validate_json((SHIPPED / "fits.json").read_bytes())


@dataclass(frozen=True)
class Fit(TrialJob):
    """A learned explainer's `weights` as a safetensors file, with the `seconds` and `hardware`."""

    stage = "fit"
    repeatable = False

    @property
    def made_for(self) -> dict[str, Any]:
        """All that decides a built-in's fit, besides the CPU."""
        trial = self.trial
        identity = trial.spec.identity
        return {
            "explainer": identity.name,
            "version": identity.version,
            "options": identity.options,
            "seed": trial.seed,
            "precision": trial.precision,
            "agent": trial.data.agent.digest,
            "variant": trial.variant.name,
            "variant_needs": [job.identity() for job in trial.variant.needs],
            "testset": trial.data.trace.digest,
            "reference": trial.data.reference_name,
        }

    @cached_property
    def in_package(self) -> ShippedFit | None:
        """The fit that the package has for this very trial."""
        if not self.trial.spec.identity.built_in:
            return None
        return next((fit for fit in shipped_fits() if fit.made_for == self.made_for), None)

    @property
    def shipped(self) -> ShippedFit | None:
        """The package's fit stands in for a new one, except in a run that is told to recompute."""
        return None if self.trial.spec.identity.recomputed else self.in_package

    @property
    def needs(self) -> list[Job]:
        if self.shipped:
            return []
        data = self.trial.data
        recalls = [*data.recalls["train"], *data.recalls["valid"]]
        return [data.train, data.valid, data.background, *recalls, *self.trial.variant.needs]

    @property
    def keyed_needs(self) -> list[Job]:
        """It leaves out the splits' own keys, so that one fit serves whichever split is scored."""
        return [self.trial.data.background, *self.trial.variant.needs]

    def identity(self) -> Any:
        return self.trial.digest, self.in_package and content_digest(SHIPPED / self.in_package.file)

    def compute(self, cache: Cache) -> Arrays:
        if fit := self.shipped:
            return _fit_arrays((SHIPPED / fit.file).read_bytes(), fit.seconds, fit.hardware)
        trial = self.trial
        if not trial.variant.exists(cache):
            return {}
        policy = trial.policy(cache)
        train = trial.samples("train", policy, cache)
        valid = trial.samples("valid", policy, cache)
        explainer = trial.unfitted(policy, trial.data.reference(cache))
        checkpoint = CachedCheckpoint(self, cache, trial.device, hardware(trial.device))
        if explainer.checkpoint is LearnedExplainer.checkpoint:
            explainer.checkpoint = checkpoint
        explainer.fit(train, valid)
        seconds = checkpoint.seconds
        weights = {}
        for name, tensor in explainer.state_dict().items():
            weights[name] = tensor.detach().cpu().contiguous().clone()
        machines = " and ".join(checkpoint.machines)
        arrays = _fit_arrays(safetensors.torch.save(weights), seconds, machines)
        arrays["notes"] = np.array(json.dumps(dict(explainer.fit_notes)))
        cache.write_note(digest("fit", digest(arrays["weights"])), cache.address(self))
        return arrays

    def forecast(self, cache: Cache) -> float:
        if self.shipped:
            return 0.0
        trial = self.trial
        policy = copy.deepcopy(trial.data.bound_to(Context(), device=trial.device))
        explainer = trial.unfitted(policy, trial.data.reference(cache))
        state = to_float(trial.data.states(cache)["states"][0]).to(trial.device)
        return explainer.forecast_fit(state, trial.data.trace.collect.train)

    def is_from_package(self, cache: Cache) -> bool:
        """Tell whether the run rests on the package's fit, and not on one that was made here."""
        return bool(self.shipped) and not (cache.has(self) and "notes" in cache.read(self))

    def with_digest(self, weights_digest: str, cache: Cache) -> Arrays | None:
        """Find a fit by its weights, in the package or in the cache, whatever device made it."""
        candidates = [self.compute(cache)] if self.shipped else []
        address = cache.read_note(digest("fit", weights_digest))
        if address and cache.has(address):
            candidates.append(cache.read(address))
        return next((fit for fit in candidates if digest(fit["weights"]) == weights_digest), None)

    def state_dict(self, cache: Cache) -> dict[str, Tensor]:
        tensors = safetensors.torch.load(cache.read(self)["weights"].tobytes())
        return {name: tensor.to(self.trial.device) for name, tensor in tensors.items()}

    def weights_digest(self, cache: Cache) -> str:
        return digest(cache.read(self)["weights"])

    def notes(self, cache: Cache) -> dict[str, Any]:
        """Return the explainer's `fit_notes`. A shipped fit has none."""
        return json.loads(str(cache.read(self).get("notes", "{}")))


def _fit_arrays(file: bytes, seconds: float, machine: str) -> Arrays:
    weights = np.frombuffer(file, np.uint8)
    return {"weights": weights, "seconds": np.array(seconds), "hardware": np.array(machine)}
