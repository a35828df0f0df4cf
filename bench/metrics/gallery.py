"""No score, but a few maps and the curves, for the report's pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bench.files import Arrays
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.maps.explaining import SHARD, Explain, shards
from bench.maps.trial import Trial, TrialJob
from bench.metrics.base import Measured, Metric
from bench.metrics.curves import Auc, plotted_steps
from bench.metrics.ranking import soft_mask
from bench.settings import Settings

SHOWN, WORST = 6, 2


@dataclass(frozen=True)
class PickPictures(TrialJob):
    """The arrays of `bench.store.folders.Gallery`."""

    stage = "score"
    metric_name = "gallery"
    maps: Sequence[Explain]
    curves: Sequence[Job]

    @cached_property
    def needs(self) -> list[Job]:
        return [*self.maps, *self.curves, *self.trial.data.jobs]

    def identity(self) -> Any:
        return None

    def compute(self, cache: Cache) -> Arrays:
        split = self.trial.data.states(cache)
        count = self.maps[-1].shard.stop
        shown = np.random.RandomState(0).permutation(count)[:SHOWN]
        numbers = shown
        arrays = {}
        if self.curves:
            scores = [cache.read(job) for job in self.curves]
            curves = np.concatenate([shard["curves"] for shard in scores])
            gains = np.concatenate([s["insertion@0.25"] - s["deletion@0.25"] for s in scores])
            numbers = np.concatenate([shown, np.argsort(gains, kind="stable")[:WORST]])
            members = split["episodes"][:count] == np.unique(split["episodes"][:count])[:, None]
            arrays = {
                "steps": plotted_steps(split["states"][0, 0].size),
                "curves": curves[numbers].astype(np.float16),
                "curve_sums": np.stack([curves[m].sum(0) for m in members]).astype(np.float32),
                "episode_sizes": members.sum(1),
            }
        first = split["states"][shown[0]]
        return arrays | {
            "numbers": numbers,
            "shown": np.array(len(shown)),
            "actions": split["actions"][numbers],
            "screens": split["screens"][numbers],
            "heat": np.stack([self._heat(number, cache) for number in numbers]),
            "state": first,
            "reference": self.trial.data.reference(cache).of_pixels(first),
        }

    def _heat(self, number: int, cache: Cache) -> np.ndarray:
        saliency = cache.read(self.maps[number // SHARD])["maps"][number % SHARD]
        mask = soft_mask(saliency, self.trial.spec.outputs_mask, self.trial.spec.signed)
        return (255 * mask).round().astype(np.uint8)


class Gallery(Metric):
    """No score, but a few maps and the curves, for the report's pictures."""

    name = "gallery"
    every_seed = False

    def jobs(self, trial: Trial, settings: Settings) -> list[PickPictures]:
        maps = [Explain(trial, shard) for shard in shards(settings.states)]
        auc = Auc(settings.curve.model_dump())
        curves = auc.jobs(trial, settings) if auc.name in settings.metrics else []
        return [PickPictures(trial, maps, curves)]

    def collect(self, jobs: Sequence[PickPictures], cache: Cache) -> Measured:
        return Measured(pictures=cache.read(jobs[0]))
