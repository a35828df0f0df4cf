"""Occlusion is from Zeiler and Fergus, "Visualizing and Understanding Convolutional Networks".

It gives the map of Captum's `Occlusion`, but asks the policy only about squares that hold a live
pixel.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from explainers.base import Explainer
from explainers.maps import channels_per_frame, frame_count, scaled
from explainers.masking import Overlays, batches, live_pixels
from explainers.targets import log_odds


class Occlusion(Explainer):
    """A pixel gets the mean loss of log-probability when a square over it shows the reference."""

    title = "Occlusion"
    version = 2
    stochastic = False
    signed = True
    scales_with_frame = True
    citation = """@inproceedings{zeiler2014visualizing,
  title={Visualizing and Understanding Convolutional Networks},
  author={Zeiler, Matthew D. and Fergus, Rob},
  booktitle={ECCV}, year={2014}}"""

    @dataclass(frozen=True)
    class Options:
        window: Annotated[int, Field(ge=1, le=256)] = 8
        """Pixels on a side of the square in an 84×84 state. It and the stride scale with it."""
        stride: Annotated[int, Field(ge=1, le=256)] = 4
        frames: bool = False
        """Whether to hide a square in one frame at a time, and give a (C,H,W) map."""

        def __post_init__(self) -> None:
            if self.stride > self.window:
                raise ValueError("stride must not exceed window, or pixels would be skipped")

    def explain(self, state: Tensor, action: int) -> Tensor:
        reference = self.reference(state)
        if not self.options.frames:
            return self._losses(state, reference, action)
        per_frame = channels_per_frame(len(state), self.reference)
        maps = []
        for frame in range(frame_count(len(state), self.reference)):
            # This reference equals the state in every other frame, so a square hides nothing there.
            channels = slice(frame * per_frame, (frame + 1) * per_frame)
            frame_reference = state.clone()
            frame_reference[channels] = reference[channels]
            maps.append(self._losses(state, frame_reference, action))
        # The channels of a colour frame are hidden together, and share its loss equally.
        return torch.stack(maps).repeat_interleave(per_frame, dim=0) / per_frame

    def _losses(self, state: Tensor, reference: Tensor, action: int) -> Tensor:
        """Return each pixel's (H,W) mean loss, over the squares that cover it."""
        height, width = state.shape[1:]
        window = min(scaled(self.options.window, (height, width)), height, width)
        stride = min(scaled(self.options.stride, (height, width)), window)
        down = _spans(height, window, stride).to(state)
        across = _spans(width, window, stride).to(state)
        live_counts = down @ live_pixels(state, reference).to(state) @ across.T
        overlays = Overlays(self.policy, reference, state)  # A mask of 1 shows the reference.
        losses = torch.zeros_like(live_counts, dtype=torch.float64)
        for squares in batches(live_counts.nonzero(), height * width):
            rows, columns = squares.T
            masks = down[rows, :, None] * across[columns, None, :]
            logits = overlays.logits(torch.cat([masks.new_zeros(1, height, width), masks]))
            scores = F.logsigmoid(log_odds(logits, action))
            losses[rows, columns] = scores[0] - scores[1:]
        down, across = down.double(), across.double()
        return down.T @ losses @ across / torch.outer(down.sum(0), across.sum(0))


def _spans(size: int, window: int, stride: int) -> Tensor:
    """Return (positions,size) booleans for what the window covers along one side.

    The last position may overhang the edge.
    """
    starts = torch.arange(0, size - window + stride, stride)[:, None]
    return (starts <= torch.arange(size)) & (torch.arange(size) < starts + window)
