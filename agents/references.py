"""References: what a state shows where it is masked out.

They are built in uint8, so that a pixel which the reference leaves alone compares equal.
"""

import zlib
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from agents.games import Game
from explainers.maps import scaled_blur

BLUR_SIGMA = 3


def background_images(game: Game, training_states: np.ndarray) -> dict[str, np.ndarray]:
    """Return the (C,H,W) `median` of (n,C,H,W) training states, and the `background`.

    The background is the median without the agent's ghost, and with any gauge empty.
    """
    by_row = [np.median(row, axis=0) for row in training_states.transpose(2, 0, 1, 3)]
    median = np.stack(by_row, axis=1).round().astype(np.uint8)
    if game.kind in ("atari", "mario"):  # The channels are frames: give them all one image.
        median[:] = median[-1]
    background = median.copy()
    if game.open_space:
        rows, columns = game.open_space.within(*median.shape[1:])
        background[:, rows, columns] = np.median(median[:, rows, columns], axis=2, keepdims=True)
    if game.gauge:
        from agents.games.atari import first_frame

        gauge = game.gauge.within(*median.shape[1:])
        background[:, *gauge] = first_frame(game.rom)[gauge]
    return {"median": median, "background": background}


@dataclass(frozen=True, eq=False)
class Reference:
    """Maps a float state in [0,1], or a batch of them, to its reference."""

    name: str
    game: Game
    median: np.ndarray
    background: np.ndarray

    @property
    def channels_per_frame(self) -> int:
        """How many channels make one frame, or 0 if the game does not say."""
        return self.game.channels_per_frame

    def __call__(self, states: Tensor) -> Tensor:
        pixels = (states.detach() * 255).round().clamp(0, 255).byte().cpu().numpy()
        return to_float(self.of_pixels(pixels)).to(states.device)

    def of_pixels(self, states: np.ndarray) -> np.ndarray:
        """Return the uint8 reference of a uint8 state, or of each state in a batch."""
        if states.ndim == 4:
            return np.stack([self.of_pixels(state) for state in states])
        match self.name:
            case "background":
                return self._background(states)
            case "median":
                return self.median.copy()
            case "black":
                return np.zeros_like(states)
            case "blur":
                sigma = scaled_blur(BLUR_SIGMA, states.shape[1:])
                blurred = gaussian_filter(states.astype(float), sigma, axes=(1, 2))
                return blurred.round().astype(np.uint8)
            case "noise":
                random = np.random.RandomState(zlib.crc32(states.tobytes()))
                return random.randint(0, 256, states.shape, dtype=np.uint8)
        raise ValueError(f"Unknown reference {self.name!r}.")

    def _background(self, state: np.ndarray) -> np.ndarray:
        """Replace the state's play area with the game's background."""
        rows = columns = slice(None)
        if self.game.play_area:
            rows, columns = self.game.play_area.within(*state.shape[1:])
        inside = np.s_[:, rows, columns]
        reference = state.copy()
        match self.game.background:
            case "median":
                reference[inside] = self.background[inside]
            case "mode":
                reference[inside] = np.bincount(state[inside].ravel()).argmax()
            case grey:
                reference[inside] = grey
        return reference


def to_float(pixels: np.ndarray) -> Tensor:
    """Return uint8 images as a policy takes them: a new float32 tensor in [0,1]."""
    return torch.tensor(pixels, dtype=torch.float32) / 255
