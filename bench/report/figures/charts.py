"""Curves, confusion matrices, and quality against cost."""

import math
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from bench.report.figures.frames import pictured
from bench.report.figures.style import MARKERS, grid_shape, looks, show, title
from bench.results.scores import GameScores, RowScores
from bench.results.statistics import estimate_ratio

KINDS = ("insertion (higher is better)", "deletion (lower is better)")
QUALITY = {"insertion@0.25": "higher", "deletion@0.25": "lower"}
PLAIN = FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:g}")


def mean_curves(game: GameScores, stacked: bool = False) -> Figure | None:
    """Side by side, or `stacked` for a narrow screen."""
    if not (rows := _with_curves(game)):
        return None
    figure = Figure(figsize=(3.8, 6.8) if stacked else (8, 3.2), layout="constrained")
    panels, styles = figure.subplots(*((2, 1) if stacked else (1, 2))), looks(game)
    for kind, axes in enumerate(panels):
        for row, gallery in rows:
            sums = gallery.curve_sums[:, kind].T
            points = [estimate_ratio(column, gallery.episode_sizes) for column in sums]
            style = styles[row.label]
            axes.plot(gallery.steps, [point.mean for point in points], **style)
            low, high = np.clip([point.interval() for point in points], 0, 1).T
            axes.fill_between(gallery.steps, low, high, color=style["color"], alpha=0.08, lw=0)
        _curve_axes(axes, KINDS[kind], rows[0][1].steps[-1])
    bands = "with 95% intervals" if np.isfinite(low).all() else "(too few episodes for intervals)"
    figure.suptitle(f"{game.name}: mean over states {bands}", weight="bold", size=8)
    _legend(figure, panels[0].lines, [row for row, _ in rows], below=stacked)
    return figure


def state_curves(game: GameScores) -> Figure | None:
    if not (rows := _with_curves(game)):
        return None
    first, styles = rows[0][1], looks(game)
    states = first.drawn[:3]
    figure = Figure(figsize=(9, 0.9 + 2 * len(states)), layout="constrained")
    grid = figure.subplots(len(states), 3, squeeze=False, width_ratios=[1, 2, 2])
    for index, (picture, *panels) in zip(states, grid, strict=True):
        show(picture, first.screen(index))
        action = game.record.agent.action_names[first.actions[index]]
        picture.set_title(f"state {first.numbers[index]}\n{action}")
        for kind, axes in enumerate(panels):
            for row, gallery in rows:
                axes.plot(gallery.steps, gallery.curves[index, kind], **styles[row.label])
            _curve_axes(axes, KINDS[kind], first.steps[-1])
    figure.suptitle(f"{game.name}: single states, drawn by a fixed seed", weight="bold", size=8)
    _legend(figure, grid[0, 1].lines, [row for row, _ in rows])
    return figure


def confusion_matrices(game: GameScores) -> Figure | None:
    rows = [row for row in game.rows if row.tables("accuracy")]
    if not (rows and game.metrics("fidelity")):
        return None
    names = game.record.agent.action_names
    side = 0.6 + 0.07 * len(names)
    height, width = grid_shape(len(rows), 5)
    size = max(4.5, 2 + side * width), 1.5 + (side + 0.3) * height
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(height, width, squeeze=False)
    for index, (axes, row) in enumerate(zip(grid.flat, rows, strict=False)):
        counts = np.sum([row.confusions(table).sum(0) for table in row.tables("accuracy")], axis=0)
        totals = counts.sum(1, keepdims=True)
        shares = np.ma.masked_array(
            counts / np.maximum(totals, 1), np.tile(totals == 0, len(names))
        )
        image = axes.imshow(
            shares, cmap="Blues", vmin=0, vmax=1, interpolation="none", aspect="auto"
        )
        axes.set(title=title(row.label, row.record.control, 20), facecolor="0.88")
        axes.set(xticks=[], yticks=[])
        if index % width == 0:
            axes.set_yticks(range(len(names)), names, size=6)
        if index + width >= len(rows):
            axes.set_xticks(range(len(names)), names, size=6, rotation=90)
    for axes in grid.flat[len(rows) :]:
        axes.set_axis_off()
    figure.colorbar(image, ax=grid, shrink=0.6, aspect=30, label="share of the row")
    figure.supylabel("action on the state (grey: never taken)", size=8)
    figure.supxlabel("action on the soft overlay", size=8)
    figure.suptitle(game.name, weight="bold", size=8)
    return figure


def quality_against_cost(game: GameScores) -> Figure | None:
    needed = ("seconds_per_state", *QUALITY)
    rows = [row for row in game.rows if all(row.summary(metric).known for metric in needed)]
    if not rows:
        return None
    repaid, styles = [repays(row, game) for row in game.explainers], looks(game)
    mixed = "Timed on different machines, so seconds do not compare: see the timing table."
    notes = "\n".join(filter(None, [*repaid, mixed * (len(game.machines) > 1)]))
    figure = Figure(figsize=(8, 3.2 + 0.14 * notes.count("\n")), layout="constrained")
    for axes, (metric, better) in zip(figure.subplots(1, 2), QUALITY.items(), strict=True):
        handles = []
        for row, marker in zip(rows, cycle(MARKERS)):
            score, seconds = row.summary(metric), row.summary("seconds_per_state").mean
            colour = styles[row.label]["color"]
            axes.vlines(seconds, score.ci_low, score.ci_high, color=colour, linewidth=0.8)
            handles += axes.plot(seconds, score.mean, marker, color=colour, markersize=5)
        axes.set(xscale="log", xlabel="seconds per state", ylabel=f"{metric} ({better} is better)")
        axes.xaxis.set(major_formatter=PLAIN, minor_formatter=NullFormatter())
    figure.suptitle(
        f"{game.name}: quality, with 95% intervals, against cost", weight="bold", size=8
    )
    figure.supxlabel(notes, size=7, x=0.01, ha="left")
    _legend(figure, handles, rows)
    return figure


def repays(row: RowScores, game: GameScores) -> str:
    """After how many states a learned explainer has cost less than each slower one."""
    if (own := row.timing) is None:
        return ""
    fit = own.fit_seconds
    savings = {
        other.label: other.timing.seconds_per_state - own.seconds_per_state
        for other in game.explainers
        if other.timing and other.timing.hardware == own.hardware
    }
    counts = sorted((math.ceil(fit / s), label) for label, s in savings.items() if fit > 0 < s)
    listed = ", ".join(f"{count:,} against {label}" for count, label in counts[:4])
    return listed and f"States after which {row.label} repays its {fit:,.0f} s fit: {listed}."


def _with_curves(game: GameScores) -> list[tuple[RowScores, Any]]:
    return [(row, gallery) for row, gallery in pictured(game) if gallery.curves is not None]


def _curve_axes(axes: Axes, name: str, pixels: int) -> None:
    """A logarithmic axis, since most of a curve's change is in its first few pixels."""
    axes.set(xscale="log", xlim=(1, pixels), ylim=(0, 1.02), title=name)
    axes.set(xlabel=f"pixels, of {pixels:,}", ylabel="probability of the action")
    axes.xaxis.set(major_formatter=PLAIN, minor_formatter=NullFormatter())
    axes.set_xticks([], minor=True)


def _legend(figure: Figure, handles: Any, rows: list[RowScores], below: bool = False) -> None:
    labels = [f" {row.label}" + " (control)" * row.record.control for row in rows]
    place: Any = "outside lower center" if below else "outside right center"
    figure.legend(handles, labels, loc=place, ncols=2 if below else 1 + len(rows) // 17)
