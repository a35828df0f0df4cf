"""Figures of the game's frames: the paper's Table 1 and Figure 4, and the worst cases."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from bench.report.figures.style import heat_legend, overlaid, show, title
from bench.results.gallery import Gallery
from bench.results.scores import GameScores, RowScores

CELL, GAP, MARGIN = 1.15, 0.06, 0.45
"""Inches."""


@dataclass(frozen=True)
class Panel:
    image: np.ndarray
    above: str = ""
    left: str = ""
    below: str = ""


def sheet(panels: list[list[Panel]], heading: str) -> Figure:
    """Pictures of one size in a grid, over the heat's scale."""
    height, width = panels[0][0].image.shape[:2]
    tall = CELL * height / width
    step = tall + GAP + (0.32 if any(panel.below for row in panels for panel in row) else 0)
    top = 0.45 + 0.14 * max(panel.above.count("\n") + 1 for panel in panels[0])
    size = max(4.5, 2 * MARGIN + len(panels[0]) * (CELL + GAP)), top + len(panels) * step + MARGIN
    figure = Figure(figsize=size)

    def place(x: float, y: float, w: float, h: float) -> tuple[float, float, float, float]:
        return x / size[0], 1 - (y + h) / size[1], w / size[0], h / size[1]

    for r, row in enumerate(panels):
        for c, panel in enumerate(row):
            axes = figure.add_axes(place(MARGIN + c * (CELL + GAP), top + r * step, CELL, tall))
            show(axes, panel.image)
            axes.set(ylabel=panel.left, xlabel=panel.below)
            axes.set_title(panel.above, y=1)
    figure.text(MARGIN / size[0], 1 - 0.22 / size[1], heading, weight="bold")
    heat_legend(figure, figure.add_axes(place(MARGIN + 0.2, size[1] - MARGIN + 0.08, 1.8, 0.08)))
    return figure


def pictured(game: GameScores) -> list[tuple[RowScores, Gallery]]:
    return [(row, row.gallery) for row in game.rows if row.gallery]


def maps(game: GameScores) -> Figure | None:
    if not (rows := pictured(game)):
        return None
    first, panels = rows[0][1], []
    for index in first.drawn[:4]:
        screen, heads = first.screen(index), index == 0
        line = [Panel(screen, "frame" * heads, left=_caption(game, first, index))]
        for row, gallery in rows:
            above = title(row.label, row.record.control) * heads
            line.append(Panel(overlaid(screen, gallery.heat[index] / 255), above))
        panels.append(line)
    return sheet(panels, f"{game.name}: states drawn by a fixed seed")


def worst_cases(game: GameScores) -> Figure | None:
    rows = [(row, g) for row, g in pictured(game) if g.worst and not row.record.control]
    if not rows:
        return None
    panels = [
        [
            Panel(
                overlaid(gallery.screen(index), gallery.heat[index] / 255),
                above=title(row.label) * (index == gallery.worst[0]),
                below=_caption(game, gallery, index),
            )
            for row, gallery in rows
        ]
        for index in rows[0][1].worst
    ]
    return sheet(panels, f"{game.name}: lowest insertion@0.25 − deletion@0.25")


def state_and_reference(game: GameScores) -> Figure | None:
    if not (rows := pictured(game)):
        return None
    gallery, reference = rows[0][1], game.record.identity.conditions.reference
    live = (gallery.state != gallery.reference).any(0)
    images = {
        f"{game.name}\nstate {gallery.numbers[0]}": gallery.screen(0),
        "what the agent sees\n(last channel)": gallery.state[-1],
        f"reference\n({reference})": gallery.reference[-1],
        f"live pixels\n({live.mean():.0%})": 200 * live,  # White would merge with the page.
    }
    figure = Figure(figsize=(6.5, 2.4), layout="constrained")
    for axes, (name, image) in zip(figure.subplots(1, 4), images.items(), strict=True):
        show(axes, image)
        axes.set_title(name)
        axes.set_anchor("N")
    return figure


def _caption(game: GameScores, gallery: Gallery, index: int) -> str:
    action = game.record.agent.action_names[gallery.actions[index]]
    return f"state {gallery.numbers[index]}\n{action}"
