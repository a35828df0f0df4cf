"""How much of a map survives one grey level of noise."""

import zlib

import numpy as np
import torch
from torch import Tensor

from agents.references import Reference, to_float
from bench.jobs.cache import Cache
from bench.maps.explaining import Explain
from bench.maps.trial import Trial
from bench.metrics.base import Case, Metric, Score, audited_maps
from bench.metrics.ranking import rank_correlation
from bench.settings import Settings
from bench.store.columns import share
from explainers import Explainer


def with_noise(state: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """A uint8 state, moved by ±1 grey level on its live pixels."""
    signs = np.random.RandomState([zlib.crc32(state.tobytes()), 2]).choice([-1, 1], state.shape)
    return (state + signs * (state != reference).any(0)).clip(0, 255).astype(np.uint8)


class CleanReference:
    """Gives each noisy state the reference of the clean one."""

    def __init__(self, reference: Reference, clean_states: np.ndarray) -> None:
        self.reference = reference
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

    def explainer(self, cache: Cache) -> Explainer:
        states, _ = super().questions(cache)
        reference = CleanReference(self.trial.data.reference(cache), states)
        return self.trial.explainer(cache, reference=reference)


class Stability(Metric):
    columns = (share("audit", "stability", "stability", "none", bounds=(-1.0, 1.0)),)
    every_seed = False
    calls_explainer = True

    def jobs(self, trial: Trial, settings: Settings) -> list[Score]:
        audited = audited_maps(trial, settings)
        return [Score(self, maps, (ExplainNoisyStates(trial, maps.shard),)) for maps in audited]

    def measure(self, case: Case) -> dict[str, float]:
        (other,) = case.other_maps
        return {"stability": rank_correlation(case.saliency, other, case.live)}
