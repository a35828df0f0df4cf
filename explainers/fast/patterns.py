"""This path runs a plain chain on masks that show or hide whole groups of pixels.

A position in a layer sees only a few of the groups, so over a batch of masks it sees only a few
patterns of them. Its outputs are computed once for each pattern, and not once for each mask.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from explainers.fast.chains import Chain, Stage, patches_of
from explainers.fast.sharing import shared
from explainers.fast.threads import within_torch_threads

MAX_BATCH = MAX_GROUPS = 1024
MAX_FLOATS = 64_000_000
"""The most that one layer's outputs may hold, if every mask had a pattern of its own."""
CHUNK_FLOATS = 2**18
"""The patches of one matrix product, which should fit a core's cache."""

Numbering = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the (P,S) groups that each position sees, and the (B,S) groups that each mask shows, to
(P,B) numbers below B. Where a position's numbers are equal, it sees the same pattern."""


class Table(NamedTuple):
    """A table holds a layer's outputs at N places under B masks, and zeros at one more place.

    Under mask b, place n has the row `first_row[n] + numbers[kind[n], b]` of `values`.
    """

    values: np.ndarray
    """(V,R,C), for V views of each mask."""
    first_row: np.ndarray
    """(N+1,)"""
    kind: np.ndarray
    """(N+1,). The last kind is for the places that never change."""
    numbers: np.ndarray
    """(kinds,B)"""
    sees: np.ndarray
    """(kinds,S/8): the groups that each kind sees, as packed bits."""

    def rows(self, places: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return the row of `values` that each place has under its mask."""
        lookups = self.kind.take(places) * self.numbers.shape[1] + masks
        return self.first_row.take(places) + self.numbers.take(lookups)


class Product(NamedTuple):
    """A product of (n,U) features and a (U,O) kernel gives one view's n rows from `start` on."""

    view: int
    start: int
    features: np.ndarray
    kernel: np.ndarray


class PatternChain:
    """This computes a chain's outputs under such masks of one state and reference, on the CPU."""

    def __init__(self, chain: Chain, state: Tensor, reference: Tensor, live: Tensor) -> None:
        self.chain = chain
        self.live = live.numpy()
        self.state = state
        self.reference = reference
        self.patches = []
        self.widest = 1
        size = tuple(state.shape[1:])
        for stage in chain.stages:
            patches = patches_of(stage.layer, size)
            size = patches.shape[:2]
            self.patches.append(patches.reshape(-1, patches.shape[2]))
            self.widest = max(self.widest, math.prod(size) * len(stage.layer.weight))

    @cached_property
    def images(self) -> np.ndarray:
        """(H·W,2,C): each pixel when it is hidden, and when it is shown."""
        both = self.reference, self.state
        return np.stack([image.flatten(1).numpy().T for image in both], axis=1)

    def subsets(self, groups: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """Return (B,K) outputs, given the live pixels' (L,) groups and the (B,S) groups shown."""
        self._count(len(shown))
        inputs = [torch.from_numpy(array) for array in (self.images, groups, shown)]
        return shared(self.chain, inputs, partial(self._subsets, groups, shown)).numpy()

    def _subsets(self, groups: np.ndarray, shown: np.ndarray) -> Tensor:
        outputs = []
        for part in self._batches(shown, views=1):
            outputs.append(self._run([self.images], groups, part, _number_subsets)[0])
        return torch.from_numpy(np.concatenate(outputs))

    def sweeps(self, order: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return (2,B,K) outputs: with the first `counts` live pixels shown, and then hidden."""
        views = [self.images, self.images[:, ::-1]]
        self._count(len(views) * len(counts))
        outputs = []
        for part in self._batches(counts, views=2):
            first_step_shown = np.searchsorted(part, order, side="right")
            shown = np.tri(len(part), dtype=bool)
            outputs.append(self._run(views, first_step_shown, shown, _number_sweep))
        return np.concatenate(outputs, axis=1)

    def _count(self, queries: int) -> None:
        for counter in self.chain.counters:
            counter.states += queries

    def _batches(self, masks: np.ndarray, views: int) -> list[np.ndarray]:
        """Split the masks into even batches whose outputs fit in MAX_FLOATS at every layer."""
        most = min(max(MAX_FLOATS // (views * self.widest), 1), MAX_BATCH)
        return np.array_split(masks, math.ceil(len(masks) / most))

    @within_torch_threads()
    def _run(
        self, views: list[np.ndarray], groups: np.ndarray, shown: np.ndarray, number: Numbering
    ) -> np.ndarray:
        """Return (V,B,K) outputs for V views of one batch. A pixel of group S is always hidden."""
        batch, count = shown.shape
        kind = np.full(len(self.images) + 1, count)
        kind[self.live] = groups
        padding = np.zeros((1, *self.images.shape[1:]), np.float32)
        pixels = [np.concatenate([view, padding]).reshape(2 * len(kind), -1) for view in views]
        table = Table(
            values=np.stack(pixels),
            first_row=2 * np.arange(len(kind)),
            kind=kind,
            numbers=_with_zero_row(shown.T),
            sees=np.packbits(np.eye(count + 1, count, dtype=bool), axis=1),
        )
        for stage, patches in zip(self.chain.stages, self.patches, strict=True):
            table = _next_table(stage, patches, table, shown, number)
        rows = table.rows(np.arange(len(self.patches[-1])), np.arange(batch)[:, None])  # (B,N)
        return table.values[:, rows].mT.reshape(len(views), batch, -1)


def _number_sweep(sees: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Number the patterns of a sweep, in which mask b shows groups 0 to b.

    A pattern's number is how many of the position's groups have been shown since mask 0.
    """
    return sees.cumsum(1, dtype=np.int16) - sees[:, :1]


def _number_subsets(sees: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Number the patterns by reading a position's groups as binary digits.

    A position that sees too many groups takes the mask's own number, which makes fewer rows.
    """
    has_few = sees.sum(1) < len(shown).bit_length()
    digits = np.ldexp(sees[has_few], sees[has_few].cumsum(1) - 1, dtype=np.float32)
    numbers = np.tile(np.arange(len(shown), dtype=np.int16), (len(sees), 1))
    numbers[has_few] = digits @ shown.T.astype(np.float32)
    return numbers


def _next_table(
    stage: Stage, patches: np.ndarray, inputs: Table, shown: np.ndarray, number: Numbering
) -> Table:
    """Return the table of a stage's outputs, from the table of its inputs.

    `patches` has the (P,T) places of `inputs` under each tap at each position.
    """
    sees = np.bitwise_or.reduce(inputs.sees.take(inputs.kind[patches.T], axis=0))
    varying = np.flatnonzero(sees.any(1))
    groups_seen = np.unpackbits(sees[varying], axis=1, count=shown.shape[1]).view(bool)
    numbers = number(groups_seen, shown)

    rows_each = np.ones(len(patches), int)
    rows_each[varying] += numbers.max(1)
    first_row = np.concatenate([[0], rows_each.cumsum()])
    positions = np.repeat(np.arange(len(patches)), rows_each)
    masks = np.zeros(len(positions), int)  # For each row, one of the masks that have its pattern.
    masks[first_row[varying, None] + numbers] = np.arange(len(shown))

    kind = np.full(len(patches) + 1, len(varying))
    kind[varying] = np.arange(len(varying))
    values = _outputs(stage, patches, inputs, positions, masks)
    return Table(values, first_row, kind, _with_zero_row(numbers), _with_zero_row(sees[varying]))


def _outputs(
    stage: Stage, patches: np.ndarray, inputs: Table, positions: np.ndarray, masks: np.ndarray
) -> np.ndarray:
    """Return the stage's (V,R+1,O) outputs at R positions, each under its mask, and then zeros."""
    layer = stage.layer
    taps = patches.shape[1]
    weights = layer.weight.detach().numpy().reshape(len(layer.weight), -1, taps)  # (O,C,T)
    bias = torch.zeros(len(weights)) if layer.bias is None else layer.bias.detach()
    if isinstance(layer, nn.Conv2d):
        products = _convolution_products(weights, patches, inputs, positions, masks)
    else:
        products = _linear_products(weights, patches[0], inputs, masks)

    outputs = torch.empty(len(inputs.values), len(positions) + 1, len(weights), dtype=torch.float32)
    outputs[:, -1] = 0
    for view, start, features, kernel in products:
        out = outputs[view, start : start + len(features)]
        torch.addmm(bias, torch.from_numpy(features), torch.from_numpy(kernel), out=out)
        if stage.rectified:
            out.relu_()
    return outputs.numpy()


def _convolution_products(
    weights: np.ndarray,
    patches: np.ndarray,
    inputs: Table,
    positions: np.ndarray,
    masks: np.ndarray,
) -> Iterator[Product]:
    """Yield a convolution's products in chunks, without the input channels that are never on."""
    channels = np.flatnonzero(np.einsum("vrc->c", np.abs(inputs.values)))  # `any` is slower.
    views = inputs.values.take(channels, axis=2)
    kernel = weights[:, channels].transpose(2, 1, 0).reshape(-1, len(weights))  # (T·C,O)
    step = max(1, CHUNK_FLOATS // weights[0].size)
    for start in range(0, len(positions), step):
        chunk = slice(start, start + step)
        rows = inputs.rows(patches[positions[chunk]], masks[chunk, None])
        for view, values in enumerate(views):
            features = values.take(rows, axis=0).reshape(len(rows), len(kernel))
            yield Product(view, start, features, kernel)


def _linear_products(
    weights: np.ndarray, places: np.ndarray, inputs: Table, masks: np.ndarray
) -> Iterator[Product]:
    """Yield a linear layer's product for each view, without the input units that are never on.

    Such a layer has many weights, and most of its inputs are zero under every mask.
    """
    outputs, channels, taps = weights.shape
    is_on = np.logical_or.reduceat(inputs.values.any(0), inputs.first_row)  # (N+1,C)
    channel, tap = is_on[places].T.nonzero()
    kernel = weights.reshape(outputs, -1).take(channel * taps + tap, axis=1).T  # (U,O)
    first_units = inputs.rows(places[:, None], masks) * channels  # (T,R)
    units = first_units[tap]
    units += channel[:, None]  # (U,R) indices into a view's flattened values.
    for view, values in enumerate(inputs.values):
        yield Product(view, 0, values.take(units).T, kernel)


def _with_zero_row(array: np.ndarray) -> np.ndarray:
    return np.concatenate([array, np.zeros((1, array.shape[1]), array.dtype)])
