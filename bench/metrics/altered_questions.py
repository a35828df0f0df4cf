"""The metrics of the deep audit that alter the action, the state or the reference."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from agents.references import Reference, to_float
from bench.jobs.cache import Cache
from bench.maps.explaining import Explain
from bench.maps.trial import Trial
from bench.metrics.audit import Budgets
from bench.metrics.base import Case, Measured, Metric, Score, audited_maps, joined
from bench.metrics.curves import Auc
from bench.metrics.fidelity import Fidelity
from bench.metrics.ranking import rank_correlation, top_share
from bench.settings import REFERENCES, Settings
from bench.store.columns import unit_column
from explainers import Explainer
from explainers.targets import is_masked

BUDGET = 25


def middle_action(outputs: np.ndarray) -> int:
    """Return the action at index ⌊K/2⌋ of the K that are not masked, by descending logit."""
    legal = int((~is_masked(torch.tensor(outputs))).sum())
    return int(np.argsort(-outputs, kind="stable")[legal // 2])


class ExplainMiddleAction(Explain):
    metric_name = "steering"

    def questions(self, cache: Cache) -> tuple[np.ndarray, np.ndarray]:
        states, _ = super().questions(cache)
        outputs = self.trial.outputs(states, self.contexts(cache), cache)
        return states, np.array([middle_action(each) for each in outputs])


class Steering(Metric):
    """Whether a map of an action that the agent did not choose can make it choose that action."""

    name = "steering"
    version = 2
    columns = (unit_column("audit", "steering", "steering", "none"),)
    every_seed = False
    calls_explainer = True

    def jobs(self, trial: Trial, settings: Settings) -> list[Score]:
        audited = audited_maps(trial, settings)
        return [Score(self, ExplainMiddleAction(trial, maps.shard)) for maps in audited]

    def measure(self, case: Case) -> dict[str, float]:
        (p,) = case.probabilities([top_share(case.rank, case.live, BUDGET)])
        return {"steering": float(p.argmax() == case.action) if case.live.any() else math.nan}


def with_noise(state: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return a uint8 state, moved by ±1 grey level on its live pixels."""
    signs = np.random.RandomState([zlib.crc32(state.tobytes()), 2]).choice([-1, 1], state.shape)
    return (state + signs * (state != reference).any(0)).clip(0, 255).astype(np.uint8)


class CleanReference:
    """This gives each noisy state the reference of the clean one."""

    def __init__(self, reference: Reference, clean_states: np.ndarray) -> None:
        self.reference = reference
        self.channels_per_frame = reference.channels_per_frame
        self.known = {}
        for state, image in zip(clean_states, reference.of_pixels(clean_states), strict=True):
            self.known[to_float(with_noise(state, image)).numpy().tobytes()] = image

    def __call__(self, states: Tensor) -> Tensor:
        if states.ndim == 4:
            return torch.stack([self(state) for state in states])
        image = self.known.get(states.detach().cpu().numpy().tobytes())
        return self.reference(states) if image is None else to_float(image).to(states.device)


class ExplainNoisyStates(Explain):
    metric_name = "stability"

    def questions(self, cache: Cache) -> tuple[np.ndarray, np.ndarray]:
        states, actions = super().questions(cache)
        references = self.trial.data.reference(cache).of_pixels(states)
        return np.stack(list(map(with_noise, states, references))), actions

    def explainer(self, cache: Cache, number: int) -> Explainer:
        states, _ = super().questions(cache)
        reference = CleanReference(self.trial.data.reference(cache), states)
        return self.trial.explainer(cache, self.trial.policy(cache, number), reference)


class Stability(Metric):
    """How much of a map survives one grey level of noise."""

    name = "stability"
    columns = (unit_column("audit", "stability", "stability", "none", bounds=(-1.0, 1.0)),)
    every_seed = False
    calls_explainer = True

    def jobs(self, trial: Trial, settings: Settings) -> list[Score]:
        audited = audited_maps(trial, settings)
        return [Score(self, maps, (ExplainNoisyStates(trial, maps.shard),)) for maps in audited]

    def measure(self, case: Case) -> dict[str, float]:
        (other,) = case.other_maps
        return {"stability": rank_correlation(case.saliency, other, case.live)}


ACCURACY = Fidelity.columns[0]


class References(Metric):
    """The same maps, scored under each of the references."""

    name = "references"
    columns = tuple(
        column.model_copy(update={"name": f"{reference}/{column.name}", "table": "references"})
        for reference in REFERENCES
        for column in (ACCURACY, *Auc.columns, *Budgets.columns)
    )
    sections = Auc.sections
    every_seed = False
    Options = Auc.Options  # type: ignore[assignment]

    def jobs(self, trial: Trial, settings: Settings) -> list[Score]:
        metrics = Fidelity(), Auc(asdict(self.options)), Budgets()
        return [
            Score(metric, maps, reference_name=reference)
            for maps in audited_maps(trial, settings)
            for reference in REFERENCES
            for metric in metrics
        ]

    def collect(self, jobs: Sequence[Score], cache: Cache) -> Measured:
        tables = (job.table(cache).add_prefix(f"{job.reference_name}/") for job in jobs)
        return Measured(joined(tables))
