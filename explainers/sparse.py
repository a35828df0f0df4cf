"""Running a plain chain on a batch of masks, and computing only what differs between them.

The batch's pixelwise minimum, its base, takes an ordinary pass. The masks follow as differences
from the base, and each layer carries only the units that differ. docs/speed.md has the reasons.
"""

import numpy as np
import torch
from torch import Tensor, nn

from explainers.chains import Chain
from explainers.differences import DifferenceLayer, Differences

MAX_BATCH = 1024
MAX_FLOATS = 8_000_000
"""The most that one layer's differences may hold, which bounds the batch."""


class SparseChain:
    """A chain's outputs on overlays of one (C,H,W) state and reference, on the CPU."""

    def __init__(self, chain: Chain, state: Tensor, reference: Tensor, live: Tensor) -> None:
        self.chain, self.state, self.reference = chain, state, reference
        self.live = live.numpy()
        self.reference_outputs = self._outputs(reference)
        inputs = [state, *(output[0] for output in self.reference_outputs[:-1])]
        self.layers = [
            DifferenceLayer(stage, values.shape)
            for stage, values in zip(chain.stages, inputs, strict=True)
        ]
        self.layers[0].take_masks(self.live, (state - reference).flatten(1).numpy())

        positions, widest = self.live, max(len(live), 1)
        for layer in self.layers:
            positions = layer.positions_that_see(positions)
            widest = max(widest, len(positions) * layer.outputs)
        self.batch = min(max(MAX_FLOATS // widest, 1), MAX_BATCH)

    def __call__(self, masks: Tensor) -> Tensor:
        """(B,L) masks on the live pixels to (B,K) outputs."""
        by_pixel = masks.T.contiguous().numpy()
        base = by_pixel.min(1, initial=1)
        varying = np.flatnonzero(by_pixel.max(1, initial=0) != base)
        values = np.zeros((len(varying) + 1, len(masks)), np.float32)
        np.subtract(by_pixel[varying], base[varying, None], out=values[:-1])

        differences = Differences(self.live[varying], values)
        outputs = self._outputs(self._overlay(base)) if base.any() else self.reference_outputs
        for layer, output in zip(self.layers, outputs, strict=True):
            differences = layer(differences, output.flatten().numpy())

        last = outputs[-1].relu() if self.chain.stages[-1].rectified else outputs[-1]
        logits = np.tile(last.flatten().numpy(), (len(masks), 1))
        logits[:, differences.units] += differences.values[:-1].T
        for counter in self.chain.counters:
            counter.states += len(masks)
        return torch.from_numpy(logits)

    def _overlay(self, on_live: np.ndarray) -> Tensor:
        mask = np.zeros(self.state.shape[1:], np.float32)
        mask.flat[self.live] = on_live
        return torch.lerp(self.reference, self.state, torch.from_numpy(mask))

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def _outputs(self, image: Tensor) -> list[Tensor]:
        """Each layer's outputs for one image, before its ReLU. This is not a counted query."""
        outputs, features = [], image[None]
        for layer, rectified in self.chain.stages:
            features = layer.forward(features.flatten(1) if type(layer) is nn.Linear else features)
            outputs.append(features)
            features = features.relu() if rectified else features
        return outputs
