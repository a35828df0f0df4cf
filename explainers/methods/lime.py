"""LIME, from Ribeiro et al., "Why Should I Trust You?", on the `lime` package.

The samples, the kernel and the regression are the package's. Departures from its defaults:
hidden segments show the reference, and the segmentation suits small grey frames, in which the
package's own finds only a handful of segments.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from skimage import segmentation
from torch import Tensor

from explainers.base import Explainer
from explainers.masking import BATCH, Overlays


class Lime(Explainer):
    """Gives each pixel its segment's coefficient in a local linear model of the probability."""

    title = "LIME"
    signed = True
    citation = """@inproceedings{ribeiro2016why,
  title={``Why Should {I} Trust You?'': Explaining the Predictions of Any Classifier},
  author={Ribeiro, Marco Tulio and Singh, Sameer and Guestrin, Carlos},
  booktitle={KDD}, year={2016}}"""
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
        """Pixels in Felzenszwalb's smallest segment."""

    def explain(self, state: Tensor, action: int) -> np.ndarray:
        from lime.lime_image import LimeImageExplainer

        segments = self.segment(state)
        count = int(segments.max()) + 1
        stock = LimeImageExplainer(random_state=self.seed)
        kept = stock.random_state.randint(0, 2, (self.options.samples, count))
        kept[0] = 1
        overlays = Overlays(self.policy, state, self.reference(state))
        pixels = torch.from_numpy(segments).flatten()
        logits = [
            overlays.logits(batch.index_select(1, pixels).view(-1, *segments.shape))
            for batch in torch.from_numpy(kept).float().split(BATCH)
        ]
        probabilities = torch.cat(logits).double().softmax(1).cpu().numpy()
        cosine_distances = 1 - np.sqrt(kept.mean(1))
        _, coefficients, _, _ = stock.base.explain_instance_with_data(
            kept, probabilities, cosine_distances, action, count, feature_selection="none"
        )
        return np.array([weight for _, weight in sorted(coefficients)])[segments]

    def segment(self, state: Tensor) -> np.ndarray:
        """(H,W) segment numbers, from 0 without gaps."""
        options = self.options
        image = state.detach().permute(1, 2, 0).cpu().double().numpy()
        if options.segmenter == "slic":
            labels = segmentation.slic(
                image, options.segments, options.compactness, convert2lab=False
            )
        elif options.segmenter == "felzenszwalb":
            labels = segmentation.felzenszwalb(
                image.mean(2), options.scale, 0, options.min_size, channel_axis=None
            )
        else:
            rgb = image if image.shape[2] == 3 else image[..., [-1, -1, -1]]
            labels = segmentation.quickshift(
                rgb, ratio=0.2, kernel_size=4, max_dist=200, rng=self.seed
            )
        return np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
