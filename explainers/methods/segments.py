"""LIME and Kernel SHAP share these segments, and this way of hiding them."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from skimage import segmentation
from torch import Tensor

from explainers.base import Explainer
from explainers.maps import frame_scale
from explainers.masking import Overlays
from explainers.targets import log_odds, probability_drop


class SegmentExplainer(Explainer):
    """Hide random sets of segments, and regress the action's probability on those kept."""

    signed = True
    check_options = {"samples": 200}  # noqa: RUF012

    @dataclass(frozen=True)
    class Options:
        samples: Annotated[int, Field(ge=2, le=50_000)] = 1000
        segmenter: Literal["slic", "felzenszwalb", "stock"] = "slic"
        segments: Annotated[int, Field(ge=2, le=1000)] = 120
        """How many segments SLIC aims for."""
        compactness: Annotated[float, Field(gt=0, le=1000)] = 0.3
        """Higher makes SLIC's segments squarer."""
        scale: Annotated[float, Field(gt=0, le=10_000)] = 10.0
        """Higher makes Felzenszwalb's segments larger."""
        min_size: Annotated[int, Field(ge=1, le=10_000)] = 5
        """Pixels in Felzenszwalb's smallest segment. It and `scale` are for an 84×84 state."""

    def segment(self, state: Tensor) -> np.ndarray:
        """Return each pixel's (H,W) segment number, counted from 0 without gaps."""
        options = self.options
        image = state.detach().permute(1, 2, 0).cpu().double().numpy()
        if options.segmenter == "slic":
            labels = segmentation.slic(
                image, options.segments, options.compactness, convert2lab=False
            )
        elif options.segmenter == "felzenszwalb":
            area = frame_scale(image.shape[:2]) ** 2
            min_size = max(1, round(options.min_size * area))
            labels = segmentation.felzenszwalb(
                image.mean(2), options.scale * area, 0, min_size, channel_axis=None
            )
        else:
            rgb = image if image.shape[2] == 3 else image[..., [-1, -1, -1]]
            labels = segmentation.quickshift(
                rgb, ratio=0.2, kernel_size=4, max_dist=200, rng=self.seed
            )
        _, numbers = np.unique(labels, return_inverse=True)
        return numbers.reshape(labels.shape)

    def hidden(self, state: Tensor, segments: Tensor) -> Tensor:
        """Return the (C,H,W) image that hidden segments show."""
        return self.reference(state)

    def probability_changes(
        self, state: Tensor, action: int, segments: Tensor, kept: Tensor
    ) -> Tensor:
        """Return the action's (B,) probability under each row of `kept`, less the first row's.

        `segments` has (H,W) numbers below S, and `kept` has (B,S) ones and zeros.
        """
        overlays = Overlays(self.policy, state, self.hidden(state, segments))
        odds = log_odds(overlays.group_logits(segments, kept.bool()), action).cpu()
        return -probability_drop(odds[0], odds)
