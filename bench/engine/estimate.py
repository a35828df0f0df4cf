"""A rough forecast of the seconds that units will take, from one trial of each explainer."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from agents.references import Reference, to_float
from bench.engine import measures
from bench.engine.explaining import Explain
from bench.engine.rows import Row
from bench.engine.scoring import Score
from bench.engine.setup import Fit
from bench.engine.timing import Time
from bench.engine.unit import Unit, isolated
from bench.settings import Collect
from bench.testsets.replay import Replay
from bench.testsets.states import StateSet
from explainers import Overlays
from explainers.options import resolve_options

TRIAL_STEPS = 200


@dataclass
class Forecast:
    """Tries things on a state from a short spell of random play, and writes nothing."""

    data: StateSet
    device: str
    _explaining: dict[str, float] = field(default_factory=dict)

    def seconds(self, unit: Unit) -> float:
        """On one core. NaN if there is no telling."""
        match unit:
            case Replay():
                return len(unit.episode.actions) * self._play[0]
            case Fit():
                return self._fit_seconds(unit.setup.row)
            case Explain():
                return len(unit.shard) * self._explain_seconds(unit.setup.row)
            case Time():
                return (unit.count + 1) * self._explain_seconds(unit.setup.row)
            case Score() if unit.measure is measures.auc:
                state, reference = self._scene
                local = (unit.reference or self.data.reference_name) in ("background", "median")
                live = int((state != reference(state)).any(0).sum()) if local else state[0].numel()
                points = min(live, unit.options["max_points"] or live)
                return len(unit.maps.shard) * 2 * points * self._query
            case Score():
                return len(unit.maps.shard) * 20 * self._query
        return 0.0

    def collecting(self, collect: Collect) -> float:
        """For a test set that is yet to be played, if every episode runs to its cap."""
        episodes = collect.train_episodes + collect.valid_episodes + collect.test_episodes
        return episodes * collect.max_steps * (self._play[0] + 2 * self._query)

    @cached_property
    def _play(self) -> tuple[float, np.ndarray]:
        """Seconds per step, and the states seen."""
        states, random = [], np.random.RandomState(0)
        with self.data.subject.game.make() as env:
            env.reset(seed=0)
            actions, start = len(self.data.subject.game.action_names(env)), time.perf_counter()
            for _ in range(TRIAL_STEPS):
                state, _, terminated, truncated, _ = env.step(random.randint(actions))
                states.append(np.array(state))
                if terminated or truncated:
                    break
        return (time.perf_counter() - start) / len(states), np.stack(states)

    @cached_property
    def _scene(self) -> tuple[torch.Tensor, Reference]:
        states = self._play[1]
        median = np.median(states, axis=0).astype(np.uint8)
        reference = Reference(self.data.reference_name, self.data.subject.game, median, median)
        return to_float(states[-1]).to(self.device), reference

    @cached_property
    def _query(self) -> float:
        state, reference = self._scene
        overlays = Overlays(self.data.subject.policy(self.device), state, reference(state))
        return _warm_seconds(lambda: overlays.logits(torch.ones(128, *state.shape[1:]))) / 128

    def _create(self, row: Row) -> Any:
        cls, policy = row.explainer_class(), self.data.subject.policy(self.device)
        return cls(policy, self._scene[1], seed=0, options=resolve_options(cls, row.options))

    def _fit_seconds(self, row: Row) -> float:
        try:
            with isolated():
                return self._create(row).forecast_fit(self._scene[0], self.data.trace.collect.train)
        except Exception:  # The run itself reports what is wrong.
            return np.nan

    def _explain_seconds(self, row: Row) -> float:
        if row.learned or row.imported:
            return 10 * self._query
        if row.label not in self._explaining:
            try:
                explainer, state = self._create(row), self._scene[0]
                seconds = _warm_seconds(lambda: explainer.explain(state.clone(), 0))
            except Exception:
                seconds = np.nan
            self._explaining[row.label] = seconds
        return self._explaining[row.label]


def _warm_seconds(call: Callable[[], object]) -> float:
    with isolated():
        call()
        start = time.perf_counter()
        call()
        return time.perf_counter() - start
