"""What is measured on one state and its map. Each measure gives columns of the per-state table."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from agents.references import to_float
from bench.metrics import audit
from bench.metrics.catalog import BUDGETS
from bench.metrics.curves import areas, curves, plotted_steps
from bench.metrics.objects import connected_objects, importance_shares
from bench.metrics.ranking import is_constant, ranks, soft_mask, top_share
from explainers import Overlays

MAX_RANDOM_OBJECTS = 32
Columns = dict[str, Any]


@dataclass
class Scene:
    """A uint8 state and reference, the intact float32 policy, and one map of an action."""

    policy: nn.Module
    device: str
    state: np.ndarray
    reference: np.ndarray
    action: int
    saliency: np.ndarray
    outputs_mask: bool
    signed: bool = False

    @cached_property
    def live(self) -> np.ndarray:
        return (self.state != self.reference).any(0)

    @cached_property
    def rank(self) -> np.ndarray:
        return ranks(self.saliency, self.state)

    @cached_property
    def mask(self) -> np.ndarray:
        return soft_mask(self.saliency, self.outputs_mask, self.signed)

    @cached_property
    def overlays(self) -> Overlays:
        state, reference = (to_float(x).to(self.device) for x in (self.state, self.reference))
        return Overlays(self.policy, state, reference)

    def probabilities(self, masks: Any) -> np.ndarray:
        """(B,H,W) masks to the (B,K) action probabilities on their overlays."""
        logits = self.overlays.logits(torch.from_numpy(np.asarray(masks)))
        return logits.double().softmax(1).cpu().numpy()

    def with_clean(self, masks: Any) -> np.ndarray:
        """The same, after a first row for the unmasked state."""
        return self.probabilities([np.ones(self.live.shape), *masks])


def fidelity(scene: Scene) -> Columns:
    clean, masked = scene.with_clean([scene.mask])
    return {
        "confidence": clean[scene.action],
        "predicted": masked.argmax(),
        "mask_area": scene.mask.mean(),
        "degenerate": int(is_constant(scene.saliency)),
    }


def auc(scene: Scene, max_points: int) -> Columns:
    both = curves(scene.overlays, scene.action, scene.rank, scene.live, max_points)
    return areas(both) | {"curves": both[:, plotted_steps(scene.live.size)]}


def budgets(scene: Scene) -> Columns:
    clean, *kept = scene.with_clean(top_share(scene.rank, scene.live, b) for b in BUDGETS)
    columns = {}
    for budget, p in zip(BUDGETS, kept, strict=True):
        columns[f"agreement@{budget}"] = float(p.argmax() == scene.action)
        columns[f"distance@{budget}"] = audit.total_variation(clean, p)
    return columns if scene.live.any() else dict.fromkeys(columns, math.nan)


def sparsity(scene: Scene) -> Columns:
    return {"sparsity": audit.gini(scene.mask)}


def counterfactual(scene: Scene) -> Columns:
    """Whether removing the top object changes the action, and how often a random one does."""
    objects = connected_objects(scene.live)
    shares = importance_shares(scene.mask, objects)
    top, chance = math.nan, math.nan
    if shares.any():
        random = np.random.RandomState([zlib.crc32(scene.state.tobytes()), 3])
        drawn = random.permutation(len(objects))
        removed = [drawn[shares[drawn].argmax()], *drawn[:MAX_RANDOM_OBJECTS]]
        flips = scene.probabilities(~objects[removed]).argmax(1) != scene.action
        top, chance = float(flips[0]), flips[1:].mean()
    return {"counterfactual_flip": top, "counterfactual_flip_random": chance}


def steering(scene: Scene) -> Columns:
    """The scene's action is the middle-ranked one."""
    (p,) = scene.probabilities([top_share(scene.rank, scene.live, 25)])
    return {"steering": float(p.argmax() == scene.action) if scene.live.any() else math.nan}


def blind_share(scene: Scene, left: np.ndarray, right: np.ndarray) -> Columns:
    """From the maps of the agent when blind on the left, and when blind on the right."""
    shares = [
        audit.blind_share(ranks(saliency, scene.state), scene.live, audit.half(side, *left.shape))
        for side, saliency in (("left", left), ("right", right))
        if not is_constant(saliency)
    ]
    return {"blind_share": np.mean(shares) if shares else math.nan}


def randomization(scene: Scene, other: np.ndarray) -> Columns:
    return {"randomization": abs(audit.rank_correlation(scene.saliency, other, scene.live))}


def stability(scene: Scene, other: np.ndarray) -> Columns:
    return {"stability": audit.rank_correlation(scene.saliency, other, scene.live)}


Measure = Callable[..., Columns]
