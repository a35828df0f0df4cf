"""Passing a batch's differences from its base through one layer."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from explainers.chains import Stage

GROUP_FLOATS = 2**17
"""The operands and result of one group's matrix products, which should fit a core's cache."""


class Differences(NamedTuple):
    """How B inputs differ from their base. They equal it at every unit that is not listed."""

    units: np.ndarray
    """(U,) indices into the flattened (C,H,W)."""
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

    def __init__(self, stage: Stage, input_shape: Sequence[int]) -> None:
        layer, self.rectified = stage
        self.channels, self.pixels = input_shape[0], math.prod(input_shape[1:])
        self.outputs = len(layer.weight)
        self.weights = layer.weight.detach().flatten(1).numpy().T  # (C·T,O)
        if isinstance(layer, nn.Conv2d):
            geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation
            self.patches = _patches(tuple(input_shape[1:]), *geometry)
            self.weights = np.ascontiguousarray(self.weights)
        else:  # Its weights stay a view: they are many, and few of them are read.
            self.patches = np.arange(self.pixels)[None]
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

    def positions_that_see(self, units: np.ndarray) -> np.ndarray:
        marked = np.zeros(self.pixels + 1, bool)
        marked[units % self.pixels] = True
        return np.flatnonzero(marked[self.patches].any(1))

    def __call__(self, inputs: Differences, base: np.ndarray) -> Differences:
        """`base` is the layer's (O·P,) outputs for the base, before the ReLU."""
        if len(inputs.units) == 0:
            return inputs
        positions, batch = self.positions_that_see(inputs.units), inputs.values.shape[1]
        units = np.empty(len(positions) * self.outputs, int)
        values = np.empty((len(units) + 1, batch), np.float32)
        channel_starts = np.arange(self.outputs) * len(self.patches)
        filled = 0
        for group in self._groups(inputs, positions):
            kernels = self.weights[group.weight_rows].mT  # (G,O,N)
            change = (kernels @ inputs.values.take(group.value_rows, axis=0)).reshape(-1, batch)
            changed = (group.positions[:, None] + channel_starts).ravel()
            if self.rectified:
                changed = changed[_rectify(base[changed], change, out=values[filled:])]
            else:
                values[filled : filled + len(changed)] = change
            units[filled : filled + len(changed)] = changed
            filled += len(changed)
        values[filled] = 0
        return Differences(units[:filled], values[: filled + 1])

    def _groups(self, inputs: Differences, positions: np.ndarray) -> Iterator[Group]:
        """Positions with similar numbers of differing units go together, so little is padding."""
        zero_row, batch = len(inputs.units), inputs.values.shape[1]
        row_of = np.full((self.channels, self.pixels + 1), zero_row, np.int32)
        row_of[np.divmod(inputs.units, self.pixels)] = np.arange(zero_row)
        seen = row_of.take(self.patches[positions], axis=1).transpose(1, 0, 2)
        seen = seen.reshape(len(positions), len(row_of) * self.patches.shape[1])  # (P,C·T)

        found = np.flatnonzero(seen != zero_row)
        found_at, found_taps = np.divmod(found, seen.shape[1])
        counts = np.bincount(found_at, minlength=len(positions))
        is_used = np.arange(counts.max(initial=0)) < counts[:, None]
        value_rows, weight_rows = np.full(is_used.shape, zero_row), np.zeros(is_used.shape, int)
        value_rows[is_used], weight_rows[is_used] = seen.ravel()[found], found_taps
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

    `base` is (U,) and `change` (U,B). Returns those units' indices.
    """
    always_off = (base <= 0) & (change.max(1) <= -base)
    kept = np.flatnonzero(~always_off)
    base, out = base[kept, None], out[: len(kept)]
    change.take(kept, axis=0, out=out, mode="clip")  # The default mode copies twice.
    out += np.minimum(base, 0)
    np.maximum(out, -np.maximum(base, 0), out=out)
    return kept


@lru_cache(maxsize=32)
def _patches(shape: tuple[int, int], kernel: tuple[int, int], *geometry: Any) -> np.ndarray:
    """(P,T): the pixel under each tap at each position, or −1 for padding."""
    numbers = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64).view(1, *shape)
    one_per_tap = torch.eye(math.prod(kernel), dtype=torch.float64).view(-1, 1, *kernel)
    seen = F.conv2d(numbers, one_per_tap, None, *geometry)
    return (seen.flatten(1).T.round().long() - 1).contiguous().numpy()
