"""An agent's states, as jobs see them."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from agents.references import Reference
from bench.datasets.agent import AgentSpec
from bench.datasets.replay import Background, Split
from bench.datasets.trace import SplitName, Trace
from bench.files import Arrays
from bench.identity import digest
from bench.jobs.cache import Cache
from bench.jobs.job import Job


@dataclass(frozen=True)
class Dataset:
    """An agent, its three splits, the one that is scored, and the explainers' reference."""

    agent: AgentSpec
    trace: Trace
    reference_name: str
    split: SplitName = "test"

    @cached_property
    def train(self) -> Split:
        return Split(self.agent.game, self.trace, "train", with_screens=self.split == "train")

    @cached_property
    def valid(self) -> Split:
        return Split(self.agent.game, self.trace, "valid", with_screens=self.split == "valid")

    @cached_property
    def scored(self) -> Split:
        return Split(self.agent.game, self.trace, self.split, with_screens=True)

    @cached_property
    def background(self) -> Background:
        return Background(Split(self.agent.game, self.trace, "train"))

    @property
    def jobs(self) -> list[Job]:
        """What `states` and `reference` read."""
        return [self.scored, self.background]

    def states(self, cache: Cache) -> Arrays:
        """Return the arrays of the whole scored split, which are read-only."""
        return _shared(cache, self.scored.key)

    def reference(self, cache: Cache, name: str | None = None) -> Reference:
        """Return a new copy of the dataset's reference, or of the one called `name`."""
        images = _shared(cache, self.background.key)
        median = images["median"].copy()
        background = images["background"].copy()
        return Reference(name or self.reference_name, self.agent.game, median, background)

    def exported(self, cache: Cache, count: int) -> Arrays:
        """Return what `export` writes: the first `count` states, as a run scores them."""
        split = self.states(cache)
        arrays = {name: split[name][:count] for name in ("states", "actions", "episodes")}
        arrays["references"] = self.reference(cache).of_pixels(arrays["states"])
        return arrays | {"digest": np.array(digest(*arrays.values()))}


@lru_cache(maxsize=2)
def _shared(cache: Cache, address: str) -> Arrays:
    arrays = cache.read(address)
    for array in arrays.values():
        array.flags.writeable = False
    return arrays
