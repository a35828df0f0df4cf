"""Every picture shares one colour-blind-safe style, and a `View` says what a figure shows."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure, SubFigure
from PIL import Image
from rich.cells import chop_cells

from bench.report.typesetting import WIDTHS
from bench.statistics.scores import EnvScores, RowScores
from bench.store.folders import Gallery

OKABE_ITO = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
MARKERS = "osD^v<>*X"
CAUSE_COLOUR, DECOY_COLOUR = "#00e6aa", "#ebebeb"
SATURATED = 0.003
"""This share of a map's pixels gets the top colour, so that one spike does not hide the rest."""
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
    """Return the (256,4) colours of a map, in [0,1].

    Zero is clear, and a square root keeps the weak pixels of a sparse map visible.
    """
    strength = np.sqrt(np.linspace(0, 1, 256))
    colours = matplotlib.colormaps["inferno"](0.2 + 0.6 * strength)
    colours[:, 3] = 0.9 * strength
    return colours


HEAT = _heat_colours()


@contextmanager
def styled() -> Iterator[None]:
    """Apply the style to the figures that are drawn and rendered within the block."""
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def render(figure: Figure, kind: str) -> bytes:
    """Encode a figure without a date, so that its bytes are the same on every run."""
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(kind)
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=150, metadata=undated)
    figure.set_layout_engine(None)  # Laying out is slow, and once is enough.
    return content.getvalue()


def line_styles(env: EnvScores) -> dict[str, dict[str, Any]]:
    """Return each row's colour and dash, by label. Those that are not ranked are grey."""
    found: dict[str, dict[str, Any]] = {}
    for index, row in enumerate(env.explainers):
        lap, place = divmod(index, len(OKABE_ITO))
        found[row.label] = {"color": OKABE_ITO[place], "linestyle": DASHES[lap % len(DASHES)]}
    for index, row in enumerate(row for row in env.rows if row.kind != "explainer"):
        found[row.label] = {"color": "0.55", "linestyle": DASHES[index % len(DASHES)]}
    return found


def wrapped(text: str, width: int, most_lines: int = 4) -> str:
    """Wrap text in lines of `width` letters. A wide letter of another script counts as two."""
    lines = []
    for line in textwrap.wrap(text, width):
        lines += chop_cells(line, width)
    kept = "\n".join(lines[:most_lines])
    return f"{kept}…" if len(lines) > most_lines else kept


def brightened(heat: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
    """Scale a sparse mask in [0,1] up, so that its top few pixels are as bright as its peak.

    A mask that is one of several, such as a frame's, takes the scale of all those it is `among`.
    """
    whole = heat if among is None else among
    top = np.quantile(whole, 1 - SATURATED)
    return np.minimum(heat / top, 1) * whole.max() if top > 0 else heat


def overlaid(screen: np.ndarray, heat: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
    """Draw an (H,W) mask in [0,1] over an (h,w,3) screen that covers the same area."""
    levels = Image.fromarray((255 * brightened(heat, among)).round().astype(np.uint8))
    colours = HEAT[np.asarray(levels.resize(screen.shape[1::-1], Image.Resampling.NEAREST))]
    grey = DIMMING * np.asarray(Image.fromarray(screen).convert("L"))[..., None]
    opacity = colours[..., 3:]
    return (255 * colours[..., :3] * opacity + grey * (1 - opacity)).round().astype(np.uint8)


def show(axes: Axes, image: np.ndarray) -> None:
    """Draw an image without ticks or a frame."""
    axes.imshow(image, cmap="gray", vmin=0, vmax=255, interpolation="none")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def heat_legend(figure: Figure | SubFigure, axes: Any) -> None:
    """Draw the colour bar of the maps in the given axes."""
    over_grey = HEAT[:, :3] * HEAT[:, 3:] + 0.2 * (1 - HEAT[:, 3:])
    scale = ScalarMappable(cmap=ListedColormap(over_grey))
    bar = figure.colorbar(scale, cax=axes, orientation="horizontal", ticks=[0, 1])
    bar.set_ticklabels(["none", "most important"])


def grid_shape(count: int, columns: int) -> tuple[int, int]:
    """Return the rows and columns of an even grid that has at most so many columns."""
    rows = math.ceil(count / columns)
    return rows, math.ceil(count / rows)


POINTS_PER_INCH = 72.27


@dataclass(frozen=True)
class View:
    """A view says what a figure shows, and how much room it has."""

    env: EnvScores
    """The env has only the rows to show, in their order."""
    span: str = "page"
    """The figure spans a "column" or a "page" of a two-column paper."""
    titles: Mapping[str, str] = field(default_factory=dict)
    """These titles, by label, replace the rows' own."""
    states: Sequence[int] = ()
    """A figure of maps shows these states, or by default the first few that are stored."""
    rules: Sequence[str] = ()
    """A figure of questions shows these rules, or by default all."""

    @property
    def inches(self) -> float:
        return WIDTHS[self.span] / POINTS_PER_INCH

    @property
    def is_narrow(self) -> bool:
        return self.span == "column"

    @property
    def galleries(self) -> list[tuple[RowScores, Gallery]]:
        """Return each row that has a gallery, together with that gallery."""
        return [(row, row.gallery) for row in self.env.rows if row.gallery]

    def title(self, row: RowScores) -> str:
        if row.label in self.titles:
            return self.titles[row.label]
        title = self.env.titles[row.label]
        return title if row.kind == "explainer" else f"{title} ({row.kind})"

    def state_title(self, gallery: Gallery, index: int) -> str:
        action = self.env.record.agent.action_names[gallery.actions[index]]
        return f"state {gallery.numbers[index]}\n{action}"
