"""Running a plain chain on a batch of masks, and computing only what differs between them.

The batch's pixelwise minimum, its base, takes an ordinary pass. The masks follow as differences
from the base, and each layer carries only the units that differ.
"""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from explainers.fast.chains import Chain
from explainers.fast.differences import DifferenceLayer, Differences

MIN_BATCH = 32
"""Fewer masks all take the ordinary pass, which is quicker than finding what differs."""
MAX_BATCH = 1024
MAX_FLOATS = 8_000_000
"""The most that one layer's differences may hold, which bounds the batch."""


class SparseChain:
    """A chain's outputs on overlays of one (C,H,W) state and reference, on the CPU."""

    def __init__(self, chain: Chain, state: Tensor, reference: Tensor, live: Tensor) -> None:
        self.chain, self.state, self.reference = chain, state, reference
        self.live = live.numpy()

    def __call__(self, masks: Tensor) -> Tensor:
        """(B,L) masks on the live pixels to (B,K) outputs."""
        for counter in self.chain.counters:
            counter.states += len(masks)
        if len(masks) < MIN_BATCH:
            return self._ordinary_pass(masks)[-1]
        batches = masks.tensor_split(math.ceil(len(masks) / self._batch))
        return torch.cat([self._sparse_pass(batch) for batch in batches])

    def _sparse_pass(self, masks: Tensor) -> Tensor:
        by_pixel = masks.T.to("cpu", torch.float32).contiguous().numpy()
        base = by_pixel.min(1)
        varying = np.flatnonzero(by_pixel.max(1) != base)
        values = np.zeros((len(varying) + 1, len(masks)), np.float32)
        np.subtract(by_pixel[varying], base[varying, None], out=values[:-1])
        differences = Differences(self.live[varying], values)

        base_mask = torch.from_numpy(base[None])
        *outputs, last = self._ordinary_pass(base_mask) if base.any() else self._reference_pass
        for layer, output in zip(self._layers, outputs, strict=True):
            differences = layer(differences, output.reshape(layer.outputs, -1).numpy().T)

        logits = np.tile(last.numpy(), (len(masks), 1))
        positions, channels = np.divmod(differences.units, self._layers[-1].outputs)
        logits[:, channels * len(self._layers[-1].patches) + positions] += differences.values[:-1].T
        return torch.from_numpy(logits)

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def _ordinary_pass(self, masks: Tensor) -> list[Tensor]:
        """For (B,L) masks, each layer's outputs before its ReLU, and then the chain's outputs."""
        whole = self.state.new_zeros(len(masks), 1, *self.state.shape[1:])
        whole.flatten(1)[:, self.live] = masks.to(whole)
        outputs, features = [], torch.lerp(self.reference, self.state, whole)
        for layer, rectified in self.chain.stages:  # `forward` runs no hook, so nothing is counted.
            features = layer.forward(features.flatten(1) if type(layer) is nn.Linear else features)
            outputs.append(features)
            features = features.relu() if rectified else features
        return [*outputs, features.flatten(1)]

    @cached_property
    def _reference_pass(self) -> list[Tensor]:
        return self._ordinary_pass(torch.zeros(1, len(self.live)))

    @cached_property
    def _layers(self) -> list[DifferenceLayer]:
        channels, height, width = self.state.shape
        layers, size = [], (height, width)
        for stage in self.chain.stages:
            layers.append(DifferenceLayer(stage, channels, size))
            channels, size = layers[-1].outputs, layers[-1].output_size
        layers[0].take_masks(self.live, (self.state - self.reference).flatten(1).numpy())
        return layers

    @cached_property
    def _batch(self) -> int:
        positions, widest = self.live, max(len(self.live), 1)
        for layer in self._layers:
            positions = layer.positions_that_see(positions)
            widest = max(widest, len(positions) * layer.outputs)
        return min(max(MAX_FLOATS // widest, 1), MAX_BATCH)
