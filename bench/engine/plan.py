"""Which units make up one explainer's results, and how they become a per-state table."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bench.engine import measures
from bench.engine.cache import Cache
from bench.engine.explaining import Explain, shards
from bench.engine.rows import Row
from bench.engine.scoring import Gallery, Score
from bench.engine.setup import Setup
from bench.engine.timing import Time
from bench.engine.unit import Unit
from bench.settings import REFERENCES, Settings
from bench.testsets.states import StateSet


@dataclass(frozen=True)
class Plan:
    """The work behind one record. Only the first seed is timed, pictured and audited in depth."""

    setup: Setup
    scores: list[Score]
    timing: Time | None
    gallery: Gallery | None

    @property
    def units(self) -> list[Unit]:
        return [unit for unit in (*self.scores, self.timing, self.gallery) if unit]

    def table(self, cache: Cache, count: int) -> pd.DataFrame:
        """One row per state. A column of the sweep is named `reference/metric`."""
        test = self.setup.data.states(cache)
        columns: defaultdict[str, np.ndarray] = defaultdict(lambda: np.full(count, np.nan))
        columns["state"] = np.arange(count)
        columns["episode"], columns["action"] = test["episodes"][:count], test["actions"][:count]
        for score in self.scores:
            prefix = f"{score.reference}/" if score.reference else ""
            for name, values in cache.read(score.key).items():
                if values.ndim == 1:
                    columns[prefix + name][score.maps.shard] = values
        if "sparsity" in columns:
            columns["overshoot"] = columns["insertion@1.0"] - columns["confidence"]
        return pd.DataFrame(dict(columns))


def plans(
    data: StateSet, row: Row, settings: Settings, device: str, hardware: str
) -> Iterator[Plan]:
    for index, seed in enumerate(settings.seeds if row.stochastic else [0]):
        setup = Setup(data, row, seed, device, settings.precision)
        maps = tuple(Explain(setup, shard) for shard in shards(settings.states))
        scores = [score for unit in maps for score in _reusing_maps(unit, settings)]
        if index > 0:
            yield Plan(setup, scores, None, None)
            continue
        gallery = Gallery(setup, maps, tuple(s for s in scores if s.measure is measures.auc))
        if "audit" in settings.metrics and settings.audit.deep:
            for shard in shards(min(settings.states, settings.audit.states)):
                scores += _sweep(Explain(setup, shard), settings)
                scores += [] if row.imported else _explaining_again(Explain(setup, shard))
        timed = "timing" in settings.metrics and not row.imported
        timing = Time(setup, min(settings.states, settings.timing.states), hardware)
        yield Plan(setup, scores, timing if timed else None, gallery)


def _reusing_maps(maps: Explain, settings: Settings) -> Iterator[Score]:
    yield Score(measures.fidelity, maps)  # Always: it costs two queries, and checks every map.
    if {"auc", "audit"} & set(settings.metrics):
        yield Score(measures.auc, maps, options=settings.curve.model_dump())
    if "audit" in settings.metrics:
        for measure in (measures.budgets, measures.sparsity, measures.counterfactual):
            yield Score(measure, maps)


def _explaining_again(maps: Explain) -> list[Score]:
    return [
        Score(measures.steering, replace(maps, about="middle")),
        Score(measures.blind_share, maps, (maps.of_agent("left"), maps.of_agent("right"))),
        Score(measures.randomization, maps, (maps.of_agent("randomized"),)),
        Score(measures.stability, maps, (replace(maps, noisy=True),)),
    ]


def _sweep(maps: Explain, settings: Settings) -> Iterator[Score]:
    for reference in REFERENCES:
        yield Score(measures.fidelity, maps, reference=reference)
        yield Score(measures.auc, maps, options=settings.curve.model_dump(), reference=reference)
        yield Score(measures.budgets, maps, reference=reference)
