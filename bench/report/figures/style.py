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
from rich.cells import chop_cells

from bench.statistics.scores import GameScores

OKABE_ITO = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
MARKERS = "osD^v<>*X"
DIMMING = 0.6
"""Under a map, the frame is grey and this bright, so that no sprite has a map's colour."""
SETTINGS: Any = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "pdf.fonttype": 42,
    "svg.hashsalt": "bench",
    "text.parse_math": False,  # A name with two dollar signs stays text.
}


def _heat_colours() -> np.ndarray:
    """(256,4) in [0,1]. Zero is clear, and a square root keeps a sparse map's weak pixels seen."""
    strength = np.sqrt(np.linspace(0, 1, 256))
    colours = matplotlib.colormaps["inferno"](0.2 + 0.6 * strength)
    colours[:, 3] = 0.9 * strength
    return colours


HEAT = _heat_colours()


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def render(figure: Figure, kind: str) -> bytes:
    """The same bytes on every run: no date is written."""
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(kind)
    figure.savefig(content := io.BytesIO(), format=kind, dpi=150, metadata=undated)
    figure.set_layout_engine(None)  # Laying out is slow, and once is enough.
    return content.getvalue()


def looks(game: GameScores) -> dict[str, dict[str, Any]]:
    """Each row's colour and dash. Controls are grey."""
    found: dict[str, dict[str, Any]] = {}
    for index, row in enumerate(game.explainers):
        lap, place = divmod(index, len(OKABE_ITO))
        found[row.label] = {"color": OKABE_ITO[place], "linestyle": DASHES[lap % len(DASHES)]}
    for index, row in enumerate(game.controls):
        found[row.label] = {"color": "0.55", "linestyle": DASHES[index % len(DASHES)]}
    return found


def wrapped(text: str, width: int, most_lines: int = 4) -> str:
    """In lines of `width` letters. A wide letter of another script counts as two."""
    lines = [part for line in textwrap.wrap(text, width) for part in chop_cells(line, width)]
    return "\n".join(lines[:most_lines]) + "…" * (len(lines) > most_lines)


def overlaid(screen: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """An (H,W) mask in [0,1] over an (h,w,3) screen. Both cover the same area, edge to edge."""
    levels = Image.fromarray((255 * heat).round().astype(np.uint8))
    colours = HEAT[np.asarray(levels.resize(screen.shape[1::-1], Image.Resampling.NEAREST))]
    grey = DIMMING * np.asarray(Image.fromarray(screen).convert("L"))[..., None]
    opacity = colours[..., 3:]
    return (255 * colours[..., :3] * opacity + grey * (1 - opacity)).round().astype(np.uint8)


def show(axes: Axes, image: np.ndarray) -> None:
    axes.imshow(image, cmap="gray", vmin=0, vmax=255, interpolation="none")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def heat_legend(figure: Figure | SubFigure, axes: Any) -> None:
    over_grey = HEAT[:, :3] * HEAT[:, 3:] + 0.2 * (1 - HEAT[:, 3:])
    scale = ScalarMappable(cmap=ListedColormap(over_grey))
    bar = figure.colorbar(scale, cax=axes, orientation="horizontal", ticks=[0, 1])
    bar.set_ticklabels(["none", "most important"])


def grid_shape(count: int, columns: int) -> tuple[int, int]:
    rows = math.ceil(count / columns)
    return rows, math.ceil(count / rows)
