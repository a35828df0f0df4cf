"""This path runs a plain chain on a batch of masks, and computes only what differs between them.

The batch's pixelwise minimum, its base, takes an ordinary pass. The masks follow as differences
from the base, and each layer carries only the units that differ.
"""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from explainers.fast.chains import Chain, Stage, patches_of
from explainers.fast.sharing import shared
from explainers.fast.threads import within_torch_threads

MIN_BATCH = 32
"""Fewer masks all take the ordinary pass, which is quicker than finding what differs."""
MAX_BATCH = 2048
MAX_FLOATS = 8_000_000
"""The most that one layer's differences may hold, which bounds the batch."""
GROUP_FLOATS = 2**18
"""The operands and result of one group's matrix products, which should fit a core's cache."""


class SparseChain:
    """This computes a chain's outputs on overlays of one state and reference, on the CPU."""

    def __init__(self, chain: Chain, state: Tensor, reference: Tensor, live: Tensor) -> None:
        self.chain = chain
        self.state = state
        self.reference = reference
        self.live = live.numpy()

    def __call__(self, masks: Tensor) -> Tensor:
        """Return the (B,K) outputs under (B,L) masks of the live pixels."""
        for counter in self.chain.counters:
            counter.states += len(masks)
        return shared(self.chain, (self.state, self.reference, masks), partial(self._passes, masks))

    def _passes(self, masks: Tensor) -> Tensor:
        if len(masks) < MIN_BATCH:
            return self._ordinary_pass(masks)[-1]
        batches = masks.tensor_split(math.ceil(len(masks) / self._batch_size))
        with within_torch_threads():
            return torch.cat([self._sparse_pass(batch) for batch in batches])

    def _sparse_pass(self, masks: Tensor) -> Tensor:
        """Return one batch's (B,K) outputs, as the base's outputs plus their differences."""
        by_pixel = masks.T.to("cpu", torch.float32).contiguous().numpy()
        base = by_pixel.min(1)
        varying = np.flatnonzero(by_pixel.max(1) != base)
        values = np.zeros((len(varying) + 1, len(masks)), np.float32)
        np.subtract(by_pixel[varying], base[varying, None], out=values[:-1])
        differences = Differences(self.live[varying], values)

        if base.any():
            *outputs, last = self._ordinary_pass(torch.from_numpy(base[None]))
        else:
            *outputs, last = self._reference_pass
        for layer, output in zip(self._layers, outputs, strict=True):
            differences = layer(differences, output.reshape(layer.outputs, -1).numpy().T)

        logits = np.tile(last.numpy(), (len(masks), 1))
        positions, channels = np.divmod(differences.units, self._layers[-1].outputs)
        columns = channels * len(self._layers[-1].patches) + positions
        logits[:, columns] += differences.values[:-1].T
        return torch.from_numpy(logits)

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def _ordinary_pass(self, masks: Tensor) -> list[Tensor]:
        """Return each layer's outputs before its ReLU, and then the chain's, for (B,L) masks."""
        whole = self.state.new_zeros(len(masks), 1, *self.state.shape[1:])
        whole.flatten(1)[:, self.live] = masks.to(whole)
        outputs = []
        features = torch.lerp(self.reference, self.state, whole)
        for layer, rectified in self.chain.stages:  # `forward` runs no hook, so nothing is counted.
            features = layer.forward(features.flatten(1) if type(layer) is nn.Linear else features)
            outputs.append(features)
            features = features.relu() if rectified else features
        return [*outputs, features.flatten(1)]

    @cached_property
    def _reference_pass(self) -> list[Tensor]:
        return self._ordinary_pass(torch.zeros(1, len(self.live)))

    @cached_property
    def _layers(self) -> list["DifferenceLayer"]:
        channels, height, width = self.state.shape
        layers = []
        size = (height, width)
        for stage in self.chain.stages:
            layers.append(DifferenceLayer(stage, channels, size))
            channels = layers[-1].outputs
            size = layers[-1].output_size
        layers[0].take_masks(self.live, (self.state - self.reference).flatten(1).numpy())
        return layers

    @cached_property
    def _batch_size(self) -> int:
        """Return the most masks whose differences fit in MAX_FLOATS at every layer."""
        positions = self.live
        widest = max(len(self.live), 1)
        for layer in self._layers:
            positions = layer.positions_that_see(positions)
            widest = max(widest, len(positions) * layer.outputs)
        return min(max(MAX_FLOATS // widest, 1), MAX_BATCH)


class Differences(NamedTuple):
    """These say how B inputs differ from their base. They equal it at every unit not listed."""

    units: np.ndarray
    """(U,) indices into the flattened (H,W,C)."""
    values: np.ndarray
    """(U+1,B). The last row is zeros, for padding."""


class Group(NamedTuple):
    """A group is G output positions, with the units that differ under each, padded to N."""

    positions: np.ndarray
    """(G,)"""
    value_rows: np.ndarray
    """(G,N) rows of `Differences.values`."""
    weight_rows: np.ndarray
    """(G,N) rows of `DifferenceLayer.weights`."""


class DifferenceLayer:
    """This passes a batch's differences from its base through one layer and its ReLU.

    The layer is a convolution from C to O channels, with T taps at each of P positions.

    A linear layer is one with a single position, whose taps cover the whole input.
    """

    def __init__(self, stage: Stage, channels: int, size: tuple[int, int]) -> None:
        layer, self.rectified = stage
        self.channels = channels
        self.pixels = math.prod(size)
        self.outputs = len(layer.weight)
        self.weights = layer.weight.detach().flatten(1).numpy().T  # (C·T,O)
        if isinstance(layer, nn.Conv2d):  # A linear layer's stay a view: few of them are read.
            self.weights = np.ascontiguousarray(self.weights)
        patches = patches_of(layer, size)
        self.output_size = patches.shape[0], patches.shape[1]
        self.patches = patches.reshape(-1, patches.shape[2])  # (P,T)
        self.first_weight_row = np.zeros(len(self.patches), int)

    def take_masks(self, live: np.ndarray, change: np.ndarray) -> None:
        """Take masks as the input, and no longer images. `change` is the (C,H·W) s−r.

        The layer is linear in the mask m of r + m·(s−r). Each position then has weights of its
        own, over one channel in place of C.
        """
        positions = self.positions_that_see(live)
        taps = self.patches.shape[1]
        padded = np.pad(change.T, ((0, 1), (0, 0)))
        seen = padded.take(self.patches[positions].T, axis=0)  # (T,P,C)
        kernels = self.weights.reshape(self.channels, taps, self.outputs).transpose(1, 0, 2)
        weights = np.empty((len(positions), taps, self.outputs), np.float32)
        np.matmul(seen, kernels, out=weights.transpose(1, 0, 2))
        self.channels = 1
        self.weights = weights.reshape(-1, self.outputs)
        self.first_weight_row[positions] = np.arange(len(positions)) * taps

    def positions_that_see(self, pixels: np.ndarray) -> np.ndarray:
        """Return the output positions that have one of these input pixels under a tap."""
        marked = np.zeros(self.pixels + 1, bool)
        marked[pixels] = True
        return np.flatnonzero(marked.take(self.patches).any(1))

    def __call__(self, inputs: Differences, base: np.ndarray) -> Differences:
        """Return the outputs' differences, given the base's (P,O) outputs before the ReLU."""
        if len(inputs.units) == 0:
            return inputs
        positions = self.positions_that_see(inputs.units // self.channels)
        batch = inputs.values.shape[1]
        values = np.empty((len(positions) * self.outputs + 1, batch), np.float32)
        is_kept = np.ones(base.shape, bool)
        done = [positions[:0]]
        filled = 0
        for group in self._groups(inputs, positions):
            kernels = self.weights[group.weight_rows].mT  # (G,O,N)
            change = (kernels @ inputs.values.take(group.value_rows, axis=0)).reshape(-1, batch)
            if self.rectified:
                kept = _rectify(base[group.positions].ravel(), change, out=values[filled:])
                is_kept[group.positions] = kept.reshape(-1, self.outputs)
                filled += int(np.count_nonzero(kept))
            else:
                values[filled : filled + len(change)] = change
                filled += len(change)
            done.append(group.positions)
        values[filled] = 0
        positions = np.concatenate(done)
        units = positions[:, None] * self.outputs + np.arange(self.outputs)
        return Differences(units[is_kept[positions]], values[: filled + 1])

    def _groups(self, inputs: Differences, positions: np.ndarray) -> Iterator[Group]:
        """Group the positions that have similar numbers of differing units, to save padding."""
        zero_row = len(inputs.units)
        batch = inputs.values.shape[1]
        taps = self.patches.shape[1]
        row_of = np.full((self.pixels + 1, self.channels), zero_row, np.int32)
        row_of.ravel()[inputs.units] = np.arange(zero_row)
        seen = row_of.take(self.patches[positions], axis=0)  # (P,T,C)
        differs = seen != zero_row
        counts = differs.sum((1, 2))
        weight_row_of = np.arange(self.channels * taps).reshape(self.channels, taps).T

        is_used = np.arange(counts.max(initial=0)) < counts[:, None]
        value_rows = np.full(is_used.shape, zero_row)
        weight_rows = np.zeros(is_used.shape, int)
        found = np.flatnonzero(differs)
        value_rows[is_used] = seen.take(found)
        weight_rows[is_used] = weight_row_of.take(found % weight_row_of.size)
        weight_rows += self.first_weight_row[positions, None]

        waiting = np.argsort(-counts, kind="stable")
        while len(waiting):
            most = int(counts[waiting[0]])
            floats_each = (most + self.outputs) * batch + most * self.outputs
            size = max(1, GROUP_FLOATS // floats_each)
            chosen, waiting = waiting[:size], waiting[size:]
            yield Group(positions[chosen], value_rows[chosen, :most], weight_rows[chosen, :most])


def _rectify(base: np.ndarray, change: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Write relu(base + change) − relu(base) to `out`, for the units that are ever on.

    `base` is (U,) and `change` (U,B). Returns which units those are, as (U,) booleans.
    """
    # This is a negation, so that a unit which holds NaN is kept.
    kept = ~(np.maximum(change.max(1), 0) <= -base)
    base = base[kept, None]
    out = out[: len(base)]
    change.take(kept.nonzero()[0], axis=0, out=out, mode="clip")  # The default mode copies twice.
    out += np.minimum(base, 0)
    np.maximum(out, -np.maximum(base, 0), out=out)
    return kept
