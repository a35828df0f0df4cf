"""LIME is from Ribeiro et al. (2016), "Why Should I Trust You?", and runs on the `lime` package.

The samples, the kernel and the regression are the package's. Departures from its defaults: hidden
segments show the reference, and the segmentation suits small grey frames, in which the package's
own finds only a handful of segments.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from explainers.fast.threads import within_torch_threads
from explainers.methods.segments import SegmentExplainer


class Lime(SegmentExplainer):
    """Each pixel gets its segment's coefficient in a local linear model of the probability."""

    title = "LIME"
    version = 2
    citation = """@inproceedings{ribeiro2016why,
  title={``Why Should {I} Trust You?'': Explaining the Predictions of Any Classifier},
  author={Ribeiro, Marco Tulio and Singh, Sameer and Guestrin, Carlos},
  booktitle={KDD}, year={2016}}"""

    @within_torch_threads()
    def explain(self, state: Tensor, action: int) -> Tensor:
        from lime.lime_image import LimeImageExplainer

        segments = torch.from_numpy(self.segment(state))
        count = int(segments.max()) + 1
        stock = LimeImageExplainer(random_state=self.seed)
        kept = stock.random_state.randint(0, 2, (self.options.samples, count))
        kept[0] = 1
        # The intercept absorbs the clean probability, so the changes give the same coefficients.
        changes = self.probability_changes(state, action, segments, torch.from_numpy(kept))
        _, coefficients, _, _ = stock.base.explain_instance_with_data(
            neighborhood_data=kept,
            neighborhood_labels=changes[:, None].numpy(),
            distances=1 - np.sqrt(kept.mean(1)),  # The cosine distance from the first row.
            label=0,
            num_features=count,
            feature_selection="none",
        )
        weights = torch.tensor([weight for _, weight in sorted(coefficients)], dtype=torch.float64)
        return weights[segments].to(state.device)


class StockLime(Lime):
    """This is LIME with the package's default configuration, which the study used.

    Quickshift finds the segments, and a hidden segment shows its own mean.
    """

    title = "LIME (stock)"
    version = 1

    @dataclass(frozen=True)
    class Options(Lime.Options):
        segmenter: Literal["slic", "felzenszwalb", "stock"] = "stock"

    def hidden(self, state: Tensor, segments: Tensor) -> Tensor:
        means = torch.empty_like(state)
        for number in segments.unique():
            inside = (segments == number).to(state.device)
            means[:, inside] = state[:, inside].mean(1, keepdim=True)
        return means
