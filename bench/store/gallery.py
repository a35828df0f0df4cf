"""A gallery holds the few frames, maps and curves that are stored for an explainer's pictures."""

from dataclasses import dataclass

import imageio.v3 as imageio
import numpy as np


@dataclass(frozen=True)
class Gallery:
    """The first `shown` of a gallery's m states are drawn by a seed. The rest are its worst."""

    shown: np.ndarray
    numbers: np.ndarray
    """These are the states' (m,) places in the test set."""
    actions: np.ndarray
    screens: np.ndarray
    """These are (m,) PNG files of the game's colour frames."""
    heat: np.ndarray
    """These are the (m,H,W) soft masks, as uint8."""
    state: np.ndarray
    """This is the first of the states, (C,H,W), as the agent sees it."""
    reference: np.ndarray
    steps: np.ndarray | None = None
    """The curves are kept at these (G,) numbers of pixels. It is None if there are no curves."""
    curves: np.ndarray | None = None
    """These (m,2,G) curves are each state's insertion, then its deletion."""
    curve_sums: np.ndarray | None = None
    """These (E,2,G) curves are summed over all the states of each episode."""
    episode_sizes: np.ndarray | None = None

    @property
    def drawn(self) -> range:
        """Return the indices of the states that were drawn by the seed."""
        return range(int(self.shown))

    @property
    def worst(self) -> range:
        """Return the indices of the explainer's worst states."""
        return range(int(self.shown), len(self.numbers))

    def screen(self, index: int) -> np.ndarray:
        """Decode the colour frame of one of the gallery's states."""
        return imageio.imread(bytes(self.screens[index]), extension=".png")
