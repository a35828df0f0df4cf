"""The unit that draws maps."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from agents.references import to_float
from bench.engine.cache import Cache
from bench.engine.setup import Agent, SetupUnit, seed_globals
from bench.engine.unit import Unit
from bench.files import Arrays
from bench.metrics.audit import middle_action
from explainers import ContractError, Explainer
from explainers.base import Reference
from explainers.maps import as_map

SHARD = 10


def shards(count: int) -> list[range]:
    """Fixed bounds, so that a larger run reuses a smaller one's work."""
    return [range(start, min(start + SHARD, count)) for start in range(0, count, SHARD)]


@dataclass(frozen=True)
class Explain(SetupUnit):
    """(n,H,W) `maps` for a shard of the test states, and the `actions` that they explain."""

    stage = "explain"
    shard: range
    about: Literal["greedy", "middle"] | int = "greedy"
    noisy: bool = False

    @cached_property
    def needs(self) -> list[Unit]:
        return self.setup.needs

    @property
    def turn(self) -> int:
        return self.shard.start

    def identity(self) -> Any:
        return self.setup.identity(), self.shard.start, self.shard.stop, self.about, self.noisy

    def of_agent(self, agent: Agent) -> "Explain":
        return replace(self, setup=replace(self.setup, agent=agent))

    def compute(self, cache: Cache) -> Arrays:
        setup, test = self.setup, self.setup.data.states(cache)
        states = test["states"][self.shard]
        actions = setup.labels(cache, states, test["actions"][self.shard])
        if self.about == "middle":
            actions = np.array([middle_action(q) for q in setup.outputs(cache, states)])
        elif self.about != "greedy":
            actions[:] = self.about
        if setup.row.imported:
            outputs = iter(setup.row.imported.maps()[self.shard])
        else:
            reference: Reference | None = None
            if self.noisy:
                states, reference = with_noise(states, setup.data.reference(cache))
            outputs = draw(setup.explainer(cache, reference), states, actions, setup.device)
        maps = []
        for number in self.shard:
            try:
                maps.append(as_map(next(outputs), states.shape[1:], setup.row.outputs_mask))
            except Exception as error:
                altered = {"intact": "", "randomized": ", randomised agent"}
                error.add_note(f"state {number}{altered.get(setup.agent, ', half-blind agent')}")
                raise
        return {"maps": np.stack(maps), "actions": actions}


def draw(
    explainer: Explainer, states: np.ndarray, actions: np.ndarray, device: str
) -> Iterator[Any]:
    """The explainer's output for each uint8 state: singly, unless it has its own batching."""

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


def with_noise(states: np.ndarray, clean: Any) -> tuple[np.ndarray, Reference]:
    """States moved by ±1 grey level on their live pixels, and a reference that ignores that."""
    noisy, kept = [], {}
    for state, reference in zip(states, clean.of_pixels(states), strict=True):
        signs = np.random.RandomState([zlib.crc32(state.tobytes()), 2]).choice([-1, 1], state.shape)
        noisy.append((state + signs * (state != reference).any(0)).clip(0, 255).astype(np.uint8))
        kept[to_float(noisy[-1]).numpy().tobytes()] = reference

    def lookup(given: Tensor) -> Tensor:
        if given.ndim == 4:
            return torch.stack([lookup(state) for state in given])
        known = kept.get(given.detach().cpu().numpy().tobytes())
        return clean(given) if known is None else to_float(known).to(given.device)

    return np.stack(noisy), lookup
