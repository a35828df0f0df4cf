"""What a metric is given."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.references import Reference, to_float
from bench.maps.spec import ExplainerSpec
from bench.metrics.ranking import ranks, soft_mask
from explainers import Explainer, Overlays, overlay
from explainers.maps import as_map, frame_count


@dataclass
class Case:
    """One state, and one explainer's map of an action on it."""

    policy: nn.Module
    """The agent, from (B,C,H,W) in [0,1] to (B,K) logits or Q-values."""
    pixels: np.ndarray
    """The state, as (C,H,W) uint8."""
    reference: Reference
    """From a state or a batch to what it shows when masked out."""
    action: int
    saliency: np.ndarray
    """(H,W): the map."""
    spec: ExplainerSpec
    device: str = "cpu"
    other_maps: Sequence[np.ndarray] = ()
    """The other maps of this state that a built-in metric asked for."""
    explainer: Callable[[], Explainer] | None = None
    """It gives the explainer, ready to call. A file of maps has none."""
    episode: int = 0
    """The number of the state's episode, within its split."""
    step: int = 0
    """The state's step within that episode, from 0."""
    frame_maps: np.ndarray | None = None
    """(F,H,W), if the explainer gave a map for each frame."""

    @property
    def frame_saliency(self) -> np.ndarray:
        """(F,H,W): the map of each frame, oldest first. An (H,W) map serves for every frame."""
        if self.frame_maps is not None:
            return self.frame_maps
        return np.stack([self.saliency] * frame_count(len(self.pixels), self.reference))

    @cached_property
    def state(self) -> Tensor:
        """(C,H,W) in [0,1]."""
        return to_float(self.pixels).to(self.device)

    @cached_property
    def reference_pixels(self) -> np.ndarray:
        """The state's reference, as (C,H,W) uint8."""
        return self.reference.of_pixels(self.pixels)

    @cached_property
    def live(self) -> np.ndarray:
        """(H,W): True where the state differs from its reference."""
        return (self.pixels != self.reference_pixels).any(0)

    @cached_property
    def rank(self) -> np.ndarray:
        """(H,W): each pixel's place in the map's order, from 0 for the most important."""
        return ranks(self.saliency, self.pixels)

    @cached_property
    def mask(self) -> np.ndarray:
        """(H,W) in [0,1]: the map's soft mask."""
        return soft_mask(self.saliency, self.spec.outputs_mask, self.spec.signed)

    @cached_property
    def overlays(self) -> Overlays:
        """The fast path behind `probabilities`."""
        state = to_float(self.pixels).to(self.device)
        reference = to_float(self.reference_pixels).to(self.device)
        return Overlays(self.policy, state, reference)

    def probabilities(self, masks: Any) -> np.ndarray:
        """Return the (B,K) action probabilities under masks, where 1 keeps the state.

        The masks are (B,H,W), or (B,F,H,W) with one for each frame.
        """
        masks = masks if torch.is_tensor(masks) else torch.from_numpy(np.array(masks))
        by_frame = (frame_count(len(self.pixels), self.reference), *self.live.shape)
        if masks.shape[1:] not in (self.live.shape, by_frame):
            raise ValueError(
                f"The masks have the shape {tuple(masks.shape)}. Give a batch of them, each "
                f"{self.live.shape} or {by_frame}."
            )
        return self.overlays.logits(masks).double().softmax(1).cpu().numpy()

    def clean_and_masked(self, masks: Iterable[np.ndarray]) -> Tensor:
        """Return the state, and then its overlay under each (H,W) mask."""
        weights = torch.tensor(np.stack([np.ones(self.live.shape), *masks]), device=self.device)
        state = to_float(self.pixels).to(self.device)
        return overlay(state, weights, to_float(self.reference_pixels).to(self.device))

    def explain(self, state: Any, action: int) -> np.ndarray:
        """Return the same explainer's (H,W) map of any state. A file of maps gives all NaN."""
        if self.explainer is None:
            return np.full(self.saliency.shape, np.nan)
        state = torch.as_tensor(state).to(self.device, torch.float32).detach().clone()
        with torch.enable_grad():
            output = self.explainer().explain(state, int(action))
        return as_map(output, self.pixels.shape, self.spec.outputs_mask)
