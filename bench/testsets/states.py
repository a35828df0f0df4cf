"""A test set as the units of work see it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from agents.references import VERSION, Reference
from bench.digests import digest
from bench.engine.cache import Cache
from bench.engine.subject import Subject
from bench.engine.unit import Unit
from bench.files import Arrays
from bench.testsets.replay import Scenery, Split
from bench.testsets.trace import Trace


@dataclass(frozen=True)
class StateSet:
    """An agent, its three splits, and the reference that explainers are given."""

    subject: Subject
    trace: Trace
    reference_name: str

    @cached_property
    def train(self) -> Split:
        return Split(self.subject.game, self.trace, "train")

    @cached_property
    def valid(self) -> Split:
        return Split(self.subject.game, self.trace, "valid")

    @cached_property
    def test(self) -> Split:
        return Split(self.subject.game, self.trace, "test")

    @cached_property
    def scenery(self) -> Scenery:
        return Scenery(self.train)

    @property
    def units(self) -> list[Unit]:
        """What `states` and `reference` read."""
        return [self.test, self.scenery]

    @cached_property
    def key(self) -> str:
        return digest(self.trace.digest, self.reference_name, VERSION)

    def states(self, cache: Cache) -> Arrays:
        """The whole test split, read-only."""
        return _shared(cache, self.test.key)

    def reference(self, cache: Cache, name: str | None = None) -> Reference:
        images = {kind: image.copy() for kind, image in _shared(cache, self.scenery.key).items()}
        return Reference(name or self.reference_name, self.subject.game, **images)

    def exported(self, cache: Cache, count: int) -> Arrays:
        """What `export` writes: the first `count` states, as a run scores them."""
        test = self.states(cache)
        arrays = {name: test[name][:count] for name in ("states", "actions", "episodes")}
        arrays["references"] = self.reference(cache).of_pixels(arrays["states"])
        return arrays | {"digest": np.array(digest(*arrays.values()))}


@lru_cache(maxsize=2)
def _shared(cache: Cache, key: str) -> Arrays:
    arrays = cache.read(key)
    for array in arrays.values():
        array.flags.writeable = False
    return arrays
