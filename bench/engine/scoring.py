"""The units that score maps, and that pick a few of them for the report."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bench.engine.cache import Cache
from bench.engine.explaining import Explain
from bench.engine.measures import Measure, Scene
from bench.engine.setup import SetupUnit
from bench.engine.unit import Unit
from bench.files import Arrays
from bench.metrics import catalog
from bench.metrics.curves import plotted_steps
from bench.metrics.ranking import soft_mask

SHOWN, WORST = 6, 2


@dataclass(frozen=True)
class Score(Unit):
    """One measure on a shard. It is also given each state's map in `others`, and `options`."""

    stage = "score"
    measure: Measure
    maps: Explain
    others: tuple[Explain, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    reference: str | None = None
    """Another than the explainer was given, for the sweep."""

    @cached_property
    def needs(self) -> list[Unit]:
        return [self.maps, *self.others, *self.maps.setup.data.units]

    @property
    def owner(self) -> str:
        return self.maps.owner

    @property
    def turn(self) -> int:
        return self.maps.turn

    def identity(self) -> Any:
        inputs = [unit.key for unit in (self.maps, *self.others)]
        reference = self.reference or self.maps.setup.data.reference_name
        return catalog.VERSION, self.measure.__name__, self.options, reference, inputs

    def compute(self, cache: Cache) -> Arrays:
        setup, drawn = self.maps.setup, cache.read(self.maps.key)
        states = setup.data.states(cache)["states"][self.maps.shard]
        references = setup.data.reference(cache, self.reference).of_pixels(states)
        others = [cache.read(unit.key)["maps"] for unit in self.others]
        policy, rows = setup.data.subject.policy(setup.device), []
        for state, reference, action, saliency, *rest in zip(
            states, references, drawn["actions"], drawn["maps"], *others, strict=True
        ):
            kind = setup.row.outputs_mask, setup.row.signed
            scene = Scene(policy, setup.device, state, reference, action, saliency, *kind)
            rows.append(self.measure(scene, *rest, **self.options))
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}


@dataclass(frozen=True)
class Gallery(SetupUnit):
    """The arrays of `bench.results.gallery.Gallery`."""

    stage = "score"
    maps: tuple[Explain, ...]
    curves: tuple[Score, ...]

    @cached_property
    def needs(self) -> list[Unit]:
        return [*self.maps, *self.curves, *self.setup.data.units]

    def identity(self) -> Any:
        return [unit.key for unit in (*self.maps, *self.curves)]

    def compute(self, cache: Cache) -> Arrays:
        test, count = self.setup.data.states(cache), self.maps[-1].shard.stop
        shown = np.random.RandomState(0).permutation(count)[:SHOWN]
        numbers, arrays = shown, {}
        if self.curves:
            scores = [cache.read(unit.key) for unit in self.curves]
            curves = np.concatenate([shard["curves"] for shard in scores])
            gains = np.concatenate([s["insertion@0.25"] - s["deletion@0.25"] for s in scores])
            numbers = np.concatenate([shown, np.argsort(gains, kind="stable")[:WORST]])
            members = test["episodes"][:count] == np.unique(test["episodes"][:count])[:, None]
            arrays = {
                "steps": plotted_steps(test["states"][0, 0].size),
                "curves": curves[numbers].astype(np.float16),
                "curve_sums": np.stack([curves[m].sum(0) for m in members]).astype(np.float32),
                "episode_sizes": members.sum(1),
            }
        first = test["states"][shown[0]]
        return arrays | {
            "numbers": numbers,
            "shown": np.array(len(shown)),
            "actions": test["actions"][numbers],
            "screens": test["screens"][numbers],
            "heat": np.stack([self._heat(cache, number) for number in numbers]),
            "state": first,
            "reference": self.setup.data.reference(cache).of_pixels(first),
        }

    def _heat(self, cache: Cache, number: int) -> np.ndarray:
        unit = next(unit for unit in self.maps if number in unit.shard)
        saliency = cache.read(unit.key)["maps"][number - unit.shard.start]
        mask = soft_mask(saliency, self.setup.row.outputs_mask, self.setup.row.signed)
        return (255 * mask).round().astype(np.uint8)
