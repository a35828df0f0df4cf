"""The few frames, maps and curves that are stored for an explainer's pictures."""

from dataclasses import dataclass

import imageio.v3 as imageio
import numpy as np


@dataclass(frozen=True)
class Gallery:
    """The first `shown` of its m states are drawn by a seed. The rest are the worst cases."""

    shown: np.ndarray
    numbers: np.ndarray
    """(m,) places in the test set."""
    actions: np.ndarray
    screens: np.ndarray
    """(m,) PNG files of the game's colour frames."""
    heat: np.ndarray
    """(m,H,W) soft masks, as uint8."""
    state: np.ndarray
    """(C,H,W): the first of the states, as the agent sees it."""
    reference: np.ndarray
    steps: np.ndarray | None = None
    """(G,) numbers of pixels at which the curves are kept; None if there are no curves."""
    curves: np.ndarray | None = None
    """(m,2,G): insertion, then deletion."""
    curve_sums: np.ndarray | None = None
    """(E,2,G): summed over each episode's states."""
    episode_sizes: np.ndarray | None = None

    @property
    def drawn(self) -> range:
        return range(int(self.shown))

    @property
    def worst(self) -> range:
        return range(int(self.shown), len(self.numbers))

    def screen(self, index: int) -> np.ndarray:
        return imageio.imread(bytes(self.screens[index]), extension=".png")
