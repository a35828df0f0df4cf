"""FastSHAP, from Jethani et al., "FastSHAP: Real-Time Shapley Value Estimation" (ICLR 2022).

A network learns what each pixel adds to each action's probability, from the agent's answers on
masked states alone. With φ the network's map for an action, p that action's probability and M a
random mask of square cells, it regresses

    Σ φ·(2M − 1)   on   p(overlay(s, M)) − p(overlay(s, 1 − M)).

It departs from the paper in three ways. The agent itself is asked, with the reference in place of
hidden pixels, and no surrogate is trained. The cells change their size and place from mask to
mask, so that the map is finer than they are. The masks may have Banzhaf's weights.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from explainers.edits import random_grid
from explainers.maps import FRAME, scaled
from explainers.methods.compact import Compact
from explainers.methods.training import NetworkExplainer, to_channels, to_pixels

PIXEL_SCALE = 0.01
"""The network's outputs are multiplied by this, since some hundred pixels share a probability."""

Cell = Annotated[int, Field(ge=1, le=FRAME)]


class FastShap(NetworkExplainer):
    """A network predicts each pixel's Banzhaf or Shapley value, for every action in one pass.

    The fit needs only the agent's outputs, and no gradients through it.
    """

    title = "FastSHAP"
    signed = True
    citation = """@inproceedings{jethani2022fastshap,
  title={{FastSHAP}: Real-Time {S}hapley Value Estimation},
  author={Jethani, Neil and Sudarshan, Mukund and Covert, Ian and Lee, Su-In and
    Ranganath, Rajesh},
  booktitle={International Conference on Learning Representations}, year={2022}}"""
    check_options = {"steps": 5}  # noqa: RUF012

    @dataclass(frozen=True)
    class Options:
        values: Literal["banzhaf", "shapley"] = "banzhaf"
        """For Banzhaf values, each cell is kept half the time. For Shapley values, masks that
        keep few or most cells are likelier, and a map sums to p(state) − p(reference)."""
        min_cell: Cell = 3
        """The narrowest cells are this many pixels wide in an 84×84 state, and scale with it."""
        max_cell: Cell = 8
        """The widest cells are this many pixels wide."""
        masks: Annotated[int, Field(ge=1, le=256)] = 3
        """Each state of a batch gets this many masks. A mask costs two queries."""
        steps: Annotated[int, Field(ge=1, le=10_000_000)] = 900
        """Training takes this many batches, unless `epochs` is set."""
        epochs: Annotated[int, Field(ge=1, le=10_000)] | None = None
        """Training makes this many passes over the training states."""
        patience: Annotated[int, Field(ge=1)] = 5
        """Training stops after this many epochs without a better validation loss."""
        batch: Annotated[int, Field(ge=2, le=1024)] = 16
        learning_rate: Annotated[float, Field(gt=0, le=1)] = 3e-3
        """The rate rises to this peak, and then falls to zero."""
        weight_decay: Annotated[float, Field(ge=0, le=1000)] = 0.01
        width: Annotated[int, Field(ge=4, le=512)] = 32
        """The network has this many channels."""
        stride: Literal[1, 2, 4] = 1
        """The network's outputs are this many pixels apart."""
        frames: bool = False
        """If true, each frame of the stack is masked by itself, and the map is (C,H,W)."""

        def __post_init__(self) -> None:
            if self.min_cell > self.max_cell:
                raise ValueError("min_cell must not exceed max_cell")

    @torch.no_grad()
    def explain(self, state: Tensor, action: int) -> Tensor:
        self.fitted().to(state.device)
        (contributions,) = self._contributions(state[None], self.reference(state)[None])
        maps = contributions[action].double()
        if not self.options.frames:
            return maps[0]
        channels_per_frame = len(state) // len(maps)
        return to_channels(maps, state) / channels_per_frame

    def loss(self, states: Tensor, actions: Tensor, references: Tensor) -> Tensor:
        """Return the regression's mean squared error over new masks and over all the actions."""
        masks = self._draw_masks(self._live(states, references))
        targets = self._differences(states, references, masks)
        predictions = []
        for contributions, own in zip(self._contributions(states, references), masks, strict=True):
            signs = 2 * own - 1
            predictions.append(signs.flatten(1) @ contributions.flatten(1).T)
        return nn.functional.mse_loss(torch.stack(predictions), targets)

    def validation_loss(self, valid: Any) -> float:
        """Return the loss on the same masks every time, so that epochs can be compared."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            return super().validation_loss(valid)

    def new_network(self, channels: int, maps: int, for_training: bool) -> nn.Module:
        network = Compact(channels, maps, self.options.width, self.options.stride)
        network.start_at(0)
        nn.init.zeros_(network.masks.weight)
        return network

    def _live(self, states: Tensor, references: Tensor) -> Tensor:
        """Return the (B,F,H,W) places where a mask has an effect. F is 1 unless `frames` is set."""
        return (states != references).unflatten(1, (self.maps_per_action, -1)).any(2)

    def _contributions(self, states: Tensor, references: Tensor) -> list[Tensor]:
        """Return each state's (K,F,H,W) maps, which are zero off its live pixels."""
        live = self._live(states, references).to(states.dtype)
        contributions = []
        for outputs, own_live in zip(self.fitted()(states, references), live, strict=True):
            maps = to_pixels(outputs, states).view(-1, *own_live.shape)
            contributions.append(maps * (PIXEL_SCALE * own_live))
        if self.options.values == "shapley":
            totals = self._probabilities(states) - self._probabilities(references)
            return list(map(_with_totals, contributions, totals, live))
        return contributions

    def _draw_masks(self, live: Tensor) -> Tensor:
        """Return (B,masks,F,H,W) random masks for states with these (B,F,H,W) live pixels."""
        options = self.options
        random = np.random.RandomState(int(torch.randint(2**31, ())))
        masks = np.empty((len(live), options.masks, *live.shape[1:]), np.float32)
        for index, own_live in enumerate(live.cpu().numpy()):
            for number in range(options.masks):
                side = random.randint(options.min_cell, options.max_cell + 1)
                cells = _draw_cells(own_live.shape, scaled(side, live.shape[2:]), random)
                if options.values == "shapley":
                    kept = _shapley_subset(cells, own_live, random)
                else:
                    kept = random.rand(cells.max() + 1) < 0.5
                masks[index, number] = kept[cells]
        return torch.from_numpy(masks).to(live.device)

    def _differences(self, states: Tensor, references: Tensor, masks: Tensor) -> Tensor:
        """Return the (B,masks,K) probabilities under each mask, less those under its complement."""
        both = torch.stack([masks, 1 - masks], dim=1).to(states.dtype)
        if self.maps_per_action > 1:  # One mask is broadcast, which is quicker.
            both = to_channels(both, states)
        overlays = torch.lerp(references[:, None, None], states[:, None, None], both)
        probabilities = self._probabilities(overlays.flatten(0, 2))
        kept, removed = probabilities.unflatten(0, both.shape[:3]).unbind(1)
        return kept - removed

    @torch.no_grad()
    def _probabilities(self, states: Tensor) -> Tensor:
        return self.policy(states).float().softmax(1)


def _draw_cells(shape: tuple[int, ...], side: int, random: np.random.RandomState) -> np.ndarray:
    """Number (F,H,W) pixels by their cell, in a grid of squares at a random offset.

    The frames share the grid, but each has its own cells.
    """
    frames, height, width = shape
    cells = random_grid((height, width), side, random)
    return cells + (cells[-1, -1] + 1) * np.arange(frames)[:, None, None]


def _shapley_subset(
    cells: np.ndarray, live: np.ndarray, random: np.random.RandomState
) -> np.ndarray:
    """Say which cells to keep. Of n cells with live pixels, s are kept with weight 1/(s(n−s))."""
    kept = np.zeros(cells.max() + 1, bool)
    players = np.flatnonzero(np.bincount(cells[live]))
    if len(players) < 2:
        return kept
    sizes = np.arange(1, len(players))
    weights = 1 / (sizes * (len(players) - sizes))
    size = random.choice(sizes, p=weights / weights.sum())
    kept[random.permutation(players)[:size]] = True
    return kept


def _with_totals(maps: Tensor, totals: Tensor, live: Tensor) -> Tensor:
    """Shift the live pixels of (K,F,H,W) maps alike, so that the maps sum to the (K,) totals."""
    missing = totals - maps.sum((1, 2, 3))
    per_pixel = missing / live.sum().clamp(min=1)
    return maps + per_pixel[:, None, None, None] * live
