"""Insertion and deletion curves, and the metrics that are made from them."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.maps.trial import Trial
from bench.metrics.base import Case, Measured, Metric, Score, joined
from bench.metrics.fidelity import Fidelity
from bench.metrics.ranking import live_ranks, ranks
from bench.settings import Settings
from bench.store.columns import Column, unit_column
from explainers import Overlays

FRACTIONS = (0.25, 0.5, 1.0)
MASKS_AT_ONCE = 128


def curves(
    overlays: Overlays,
    action: int,
    rank: np.ndarray,
    live: np.ndarray,
    max_points: int = 0,
) -> np.ndarray:
    """Return the (2,N+1) probabilities p_0 … p_N for insertion, then for deletion.

    A step on a pixel that is not live changes nothing, so the policy is not asked about it.
    """
    counts = sample_points(int(live.sum()), max_points)
    logits = overlays.sweep_logits(torch.tensor(live_ranks(rank, live)), torch.tensor(counts))
    inserted, deleted = logits.double().softmax(2)[:, :, action].cpu().numpy()
    # Deleting nothing is inserting everything, and the other way round, to the last digit.
    deleted[[0, -1]] = inserted[[-1, 0]]
    live_so_far = np.concatenate([[0], np.cumsum(live.ravel()[np.argsort(rank, axis=None)])])
    return np.stack([np.interp(live_so_far, counts, p) for p in (inserted, deleted)])


def sample_points(live: int, max_points: int) -> np.ndarray:
    """Return all counts from 0 to `live`, or `max_points` of them that are denser at the start."""
    if max_points == 0 or live <= max_points:
        return np.arange(live + 1)
    steps = np.arange(max_points)
    return steps + np.round((live - steps[-1]) * (steps / steps[-1]) ** 2).astype(int)


def areas(both: np.ndarray) -> dict[str, float]:
    """Return the mean of p_1 … p_⌊αN⌋, for each curve and each α."""
    pixels = both.shape[1] - 1
    return {
        f"{kind}@{fraction}": float(curve[1 : int(fraction * pixels) + 1].mean())
        for kind, curve in zip(("insertion", "deletion"), both, strict=True)
        for fraction in FRACTIONS
    }


def plotted_steps(pixels: int) -> np.ndarray:
    """Return the steps at which a curve is kept for the figures."""
    return np.unique(np.geomspace(1, pixels, 64).round().astype(int))


def _columns_at(alpha: float) -> tuple[Column, Column]:
    return (
        unit_column("auc", f"deletion@{alpha}", f"del@{alpha}", "lower", against_controls=True),
        unit_column("auc", f"insertion@{alpha}", f"ins@{alpha}", "higher", against_controls=True),
    )


class Auc(Metric):
    """The areas under the insertion and deletion curves (Petsiuk et al., 2018)."""

    name = "auc"
    columns = tuple(column for alpha in FRACTIONS for column in _columns_at(alpha))
    sections = ("curve",)

    @dataclass(frozen=True)
    class Options:
        max_points: int = 512

    def measure(self, case: Case) -> dict[str, Any]:
        both = curves(case.overlays, case.action, case.rank, case.live, self.options.max_points)
        return areas(both) | {"curves": both[:, plotted_steps(case.live.size)]}


class Overshoot(Metric):
    """How far the insertion curve rises above the action's probability on the whole state."""

    name = "overshoot"
    columns = (unit_column("audit", "overshoot", "overshoot", "none", bounds=(-1.0, 1.0)),)
    sections = Auc.sections
    requires = (*Metric.requires, "auc")
    Options = Auc.Options  # type: ignore[assignment]

    def jobs(self, trial: Trial, settings: Settings) -> list[Job]:
        auc = Auc(asdict(self.options))
        return [*auc.jobs(trial, settings), *Fidelity().jobs(trial, settings)]

    def collect(self, jobs: Sequence[Score], cache: Cache) -> Measured:
        table = joined(job.table(cache) for job in jobs)
        return Measured((table["insertion@1.0"] - table["confidence"]).to_frame("overshoot"))


class FrameCurves(Metric):
    """The areas under the curves that insert and delete the pixels of single frames."""

    name = "frames"
    columns = (
        unit_column("auc", "frame_deletion@0.25", "frame del@0.25", "lower", against_controls=True),
        unit_column(
            "auc", "frame_insertion@0.25", "frame ins@0.25", "higher", against_controls=True
        ),
    )
    sections = Auc.sections
    Options = Auc.Options  # type: ignore[assignment]

    def measure(self, case: Case) -> dict[str, float]:
        saliency = case.frame_saliency
        differs = case.pixels != case.reference_pixels
        live = differs.reshape(len(saliency), -1, *case.live.shape).any(1)
        rank = ranks(saliency, case.pixels)
        quarter = np.argsort(rank, axis=None)[: rank.size // 4]
        live_so_far = np.cumsum(live.ravel()[quarter])
        counts = sample_points(int(live_so_far[-1]), self.options.max_points)

        order = live_ranks(rank, live)
        inserted, deleted = [], []
        for part in np.array_split(counts, math.ceil(len(counts) / MASKS_AT_ONCE)):
            shown = order < part[:, None, None, None]
            inserted += case.probabilities(shown)[:, case.action].tolist()
            deleted += case.probabilities(~shown)[:, case.action].tolist()
        return {
            "frame_deletion@0.25": float(np.interp(live_so_far, counts, deleted).mean()),
            "frame_insertion@0.25": float(np.interp(live_so_far, counts, inserted).mean()),
        }
