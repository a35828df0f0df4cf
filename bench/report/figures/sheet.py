"""Pictures of one size in a grid that fits its width. Each block is one image, for speed."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from bench.report.figures.style import heat_legend, wrapped

# In inches.
NARROWEST, WIDEST = 0.56, 1.3
GAP, TEXT_LINE, LETTER, LEGEND = 0.03, 0.105, 0.052, 0.32
FONT_SIZE = 6


@dataclass(frozen=True)
class Column:
    title: str
    pictures: list[np.ndarray]
    """An (h,w,3) image for each line."""
    notes: tuple[str, ...] = ()
    """Text under each."""


def sheet(columns: list[Column], lines: list[str], inches: float, legend: bool = True) -> Figure:
    """`lines` are the titles on the left. Columns that do not fit go on in a block below."""
    margin = TEXT_LINE * max(len(title.splitlines()) for title in lines) + GAP
    blocks = math.ceil(len(columns) / int((inches - margin) / NARROWEST))
    across = math.ceil(len(columns) / blocks)
    step = min((inches - margin) / across, WIDEST)
    height, width = columns[0].pictures[0].shape[:2]
    tall = (step - GAP) * height / width
    down = tall + GAP + 2 * TEXT_LINE * any(column.notes for column in columns)

    titles = [wrapped(column.title, int(step / LETTER)) for column in columns]
    head = TEXT_LINE * max(len(title.splitlines()) for title in titles) + 2 * GAP
    block_height = head + len(lines) * down
    total = blocks * block_height + LEGEND * legend
    figure = Figure(figsize=(inches, total))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, inches), ylim=(total, 0), autoscale_on=False)
    axes.set_axis_off()

    def write(x: float, y: float, text: str, va: str, rotation: int = 0) -> None:
        axes.text(x, y, text, size=FONT_SIZE, ha="center", va=va, rotation=rotation)

    for block, start in enumerate(range(0, len(columns), across)):
        shown, top = columns[start : start + across], block * block_height + head
        scale = width / (step - GAP)
        image = _tiled(shown, round(down * scale), round(step * scale))
        extent = margin, margin + len(shown) * step, top + len(lines) * down, top
        axes.imshow(image, extent=extent, interpolation="none", aspect="auto")
        for line, title in enumerate(lines):
            write(margin / 2, top + line * down + tall / 2, title, "center", rotation=90)
        for place, column in enumerate(shown):
            middle = margin + place * step + (step - GAP) / 2
            write(middle, top - GAP, titles[start + place], "bottom")
            for line, note in enumerate(column.notes):
                write(middle, top + line * down + tall + GAP, note, "top")
    if legend:
        corner = (margin + 0.15) / inches, (LEGEND - 0.1) / total, 1.3 / inches, 0.06 / total
        heat_legend(figure, figure.add_axes(corner))
    return figure


def _tiled(columns: list[Column], down: int, step: int) -> np.ndarray:
    image = np.full((len(columns[0].pictures) * down, len(columns) * step, 3), 255, np.uint8)
    for place, column in enumerate(columns):
        for line, picture in enumerate(column.pictures):
            height, width = picture.shape[:2]
            image[line * down :, place * step :][:height, :width] = picture
    return image
