"""One colour-blind-safe style for every picture."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure, SubFigure
from PIL import Image

from bench.results.scores import GameScores

OKABE_ITO = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
MARKERS = "osD^v<>*X"
HEAT = matplotlib.colormaps["viridis"]
OPACITY = 0.6
SETTINGS: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,
    "svg.hashsalt": "bench",
    "text.parse_math": False,  # A name with two dollar signs stays text.
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def render(figure: Figure, kind: str) -> bytes:
    """The same bytes on every run: no date is written."""
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(kind)
    figure.savefig(content := io.BytesIO(), format=kind, dpi=150, metadata=undated)
    figure.set_layout_engine("none")  # Laying out is slow, and once is enough.
    return content.getvalue()


def looks(game: GameScores) -> dict[str, dict[str, Any]]:
    """Each row's colour and dash, the same in all figures. Controls are grey."""
    found: dict[str, dict[str, Any]] = {}
    for index, row in enumerate(game.explainers):
        turn, place = divmod(index, len(OKABE_ITO))
        found[row.label] = {"color": OKABE_ITO[place], "linestyle": DASHES[turn % len(DASHES)]}
    for index, row in enumerate(game.controls):
        found[row.label] = {"color": "0.55", "linestyle": DASHES[index % len(DASHES)]}
    return found


def title(label: str, control: bool = False, width: int = 14) -> str:
    return textwrap.fill(label, width) + "\n(control)" * control


def overlaid(screen: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """An (H,W) mask in [0,1] over an (h,w,3) screen. Both cover the same area, edge to edge."""
    colours = Image.fromarray(HEAT(heat.astype(float), bytes=True)[..., :3])
    stretched = colours.resize(screen.shape[1::-1], Image.Resampling.NEAREST)
    return np.asarray(Image.blend(Image.fromarray(screen), stretched, OPACITY))


def show(axes: Axes, image: np.ndarray) -> None:
    axes.imshow(image, cmap="gray", vmin=0, vmax=255, interpolation="none")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def heat_legend(figure: Figure | SubFigure, axes: Any) -> None:
    over_grey = OPACITY * HEAT(np.arange(256))[:, :3] + (1 - OPACITY) * 0.5
    scale = ScalarMappable(cmap=ListedColormap(over_grey))
    bar = figure.colorbar(scale, cax=axes, orientation="horizontal", ticks=[0, 1])
    bar.set_ticklabels(["least", "most important"])


def grid_shape(count: int, columns: int) -> tuple[int, int]:
    rows = math.ceil(count / columns)
    return rows, math.ceil(count / rows)
