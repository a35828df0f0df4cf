"""Passing a batch's differences from its base through one layer."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import nn

from explainers.fast.chains import Stage, patches_of

GROUP_FLOATS = 2**18
"""The operands and result of one group's matrix products, which should fit a core's cache."""


class Differences(NamedTuple):
    """How B inputs differ from their base. They equal it at every unit that is not listed."""

    units: np.ndarray
    """(U,) indices into the flattened (H,W,C)."""
    values: np.ndarray
    """(U+1,B). The last row is zeros, for padding."""


class Group(NamedTuple):
    """G output positions, and the units that differ under each, padded to one number N."""

    positions: np.ndarray
    """(G,)"""
    value_rows: np.ndarray
    """(G,N) rows of `Differences.values`."""
    weight_rows: np.ndarray
    """(G,N) rows of `DifferenceLayer.weights`."""


class DifferenceLayer:
    """A convolution from C to O channels, with T taps at each of P positions, and its ReLU.

    A linear layer is one with a single position, whose taps cover the whole input.
    """

    def __init__(self, stage: Stage, channels: int, size: tuple[int, int]) -> None:
        layer, self.rectified = stage
        self.channels, self.pixels, self.outputs = channels, math.prod(size), len(layer.weight)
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
        positions, taps = self.positions_that_see(live), self.patches.shape[1]
        padded = np.pad(change.T, ((0, 1), (0, 0)))
        seen = padded.take(self.patches[positions].T, axis=0)  # (T,P,C)
        kernels = self.weights.reshape(self.channels, taps, self.outputs).transpose(1, 0, 2)
        weights = np.empty((len(positions), taps, self.outputs), np.float32)
        np.matmul(seen, kernels, out=weights.transpose(1, 0, 2))
        self.channels, self.weights = 1, weights.reshape(-1, self.outputs)
        self.first_weight_row[positions] = np.arange(len(positions)) * taps

    def positions_that_see(self, pixels: np.ndarray) -> np.ndarray:
        marked = np.zeros(self.pixels + 1, bool)
        marked[pixels] = True
        return np.flatnonzero(marked.take(self.patches).any(1))

    def __call__(self, inputs: Differences, base: np.ndarray) -> Differences:
        """`base` is the layer's (P,O) outputs for the base, before the ReLU."""
        if len(inputs.units) == 0:
            return inputs
        positions = self.positions_that_see(inputs.units // self.channels)
        batch = inputs.values.shape[1]
        values = np.empty((len(positions) * self.outputs + 1, batch), np.float32)
        is_kept = np.ones(base.shape, bool)
        done, filled = [positions[:0]], 0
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
        """Positions with similar numbers of differing units go together, so little is padding."""
        zero_row, batch = len(inputs.units), inputs.values.shape[1]
        taps = self.patches.shape[1]
        row_of = np.full((self.pixels + 1, self.channels), zero_row, np.int32)
        row_of.ravel()[inputs.units] = np.arange(zero_row)
        seen = row_of.take(self.patches[positions], axis=0)  # (P,T,C)
        differs = seen != zero_row
        counts = differs.sum((1, 2))
        weight_row_of = np.arange(self.channels * taps).reshape(self.channels, taps).T

        is_used = np.arange(counts.max(initial=0)) < counts[:, None]
        value_rows, weight_rows = np.full(is_used.shape, zero_row), np.zeros(is_used.shape, int)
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
    kept = ~(np.maximum(change.max(1), 0) <= -base)
    base = base[kept, None]
    out = out[: len(base)]
    change.take(kept.nonzero()[0], axis=0, out=out, mode="clip")  # The default mode copies twice.
    out += np.minimum(base, 0)
    np.maximum(out, -np.maximum(base, 0), out=out)
    return kept
