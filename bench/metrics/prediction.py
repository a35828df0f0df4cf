"""Whether a map predicts what happens when parts of the state are hidden."""

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Any

import numpy as np

from agents.references import to_float
from bench.datasets.dataset import DataJob
from bench.files import Arrays
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.maps.explaining import Explain, Sharded, shards
from bench.maps.trial import Trial
from bench.metrics.base import Measured, Metric, Score
from bench.settings import Settings
from bench.store.columns import unit_column
from explainers.edits import AMOUNTS, EDITS, SIZES, Family, falls, families, standard_ranks
from explainers.maps import FRAME

PARTS = (*SIZES, *AMOUNTS)


def edits_of(pixels: np.ndarray, reference: np.ndarray, seed: int) -> list[Family]:
    """Return the edits of a uint8 state, which are the same for every explainer."""
    live = (pixels != reference).any(0)
    draw = _kept_families if live.size <= FRAME**2 else _families
    return draw(live.tobytes(), live.shape, (seed, zlib.crc32(pixels.tobytes())))


def _families(live: bytes, frame: tuple[int, ...], seeds: tuple[int, int]) -> list[Family]:
    return families(np.frombuffer(live, bool).reshape(frame), seeds)


_kept_families = lru_cache(maxsize=200)(_families)
"""Every row is scored on the same edits. Those of larger frames would take too much memory."""


def scores(
    saliency: np.ndarray, edits: list[Family], effects: Iterable[np.ndarray]
) -> dict[str, float]:
    """Return a map's mean correlation over the families, and over those of each size and amount.

    `effects` has each family's falls in log-odds, which may be padded at their end.
    """
    found: dict[str, list[float]] = {"prediction": []}
    found |= {f"prediction@{part}": [] for part in PARTS}
    for family, padded in zip(edits, effects, strict=False):
        sums = family.sums(saliency)
        correlation = standard_ranks(sums) @ standard_ranks(padded[: len(sums)])
        for name in ("prediction", f"prediction@{family.size}", f"prediction@{family.amount}"):
            found[name].append(min(max(correlation, -1.0), 1.0))
    return {name: fmean(values) if values else math.nan for name, values in found.items()}


@dataclass(frozen=True)
class Falls(Sharded, DataJob):
    """The agent's (n,9,64) `falls` in log-odds under the edits of a shard. All rows share them."""

    shard: range
    seed: int
    device: str

    def identity(self) -> Any:
        agent = self.data.agent.cache_identity, self.device.partition(":")[0]
        return agent, self.data.reference_name, self.shard.start, self.shard.stop, self.seed

    def warm_up(self, cache: Cache) -> None:
        self.data.agent.policy()
        self.data.states(cache)

    def compute(self, cache: Cache) -> Arrays:
        split = self.data.states(cache)
        reference = self.data.reference(cache)
        padded = np.zeros((len(self.shard), len(SIZES) * len(AMOUNTS), EDITS))
        for index, number in enumerate(self.shard):
            pixels = split["states"][number]
            hidden = reference.of_pixels(pixels)
            edits = edits_of(pixels, hidden, self.seed)
            policy = self.data.policy(cache, number, self.device)
            images = to_float(pixels).to(self.device), to_float(hidden).to(self.device)
            action = int(split["actions"][number])
            for place, own in enumerate(falls(edits, policy, *images, action)):
                padded[index, place, : len(own)] = own
        return {"falls": padded}


@dataclass(frozen=True)
class ScorePrediction(Score):
    """This job scores a shard of maps against the falls, and asks the agent nothing."""

    @cached_property
    def answers(self) -> Falls:
        trial = self.maps.trial
        return Falls(trial.data, self.maps.shard, self.metric.options.seed, trial.device)

    @cached_property
    def needs(self) -> list[Job]:
        return [self.maps, self.answers, *self.maps.needs]

    def compute(self, cache: Cache) -> Arrays:
        rows = []
        for case, own in zip(self.cases(cache), cache.read(self.answers)["falls"], strict=True):
            edits = edits_of(case.pixels, case.reference_pixels, self.metric.options.seed)
            rows.append(scores(case.saliency, edits, own))
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}


class Prediction(Metric):
    """This is the linear datamodeling score (Park et al., 2023), on square cells of pixels."""

    name = "prediction"
    columns = tuple(
        unit_column("prediction", name, title, "higher", against_controls=True, bounds=(-1.0, 1.0))
        for name, title in [("prediction", "Prediction"), *((f"prediction@{p}", p) for p in PARTS)]
    )
    sections = ("prediction",)
    every_seed = False

    @dataclass(frozen=True)
    class Options:
        states: int = 200
        seed: int = 0

    def jobs(self, trial: Trial, settings: Settings) -> list[Job]:
        """Take whole shards, so that the maps are those that the other metrics score."""
        wanted = [shard for shard in shards(settings.states) if shard.start < self.options.states]
        return [ScorePrediction(self, Explain(trial, shard)) for shard in wanted]

    def collect(self, jobs: Sequence[Any], cache: Cache) -> Measured:
        table = super().collect(jobs, cache).table
        return Measured(table[table.index < self.options.states])
