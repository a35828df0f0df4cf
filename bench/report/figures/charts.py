"""These figures plot curves, confusion matrices, and quality against cost."""

import math
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from bench.report.cells import heading
from bench.report.figures.style import MARKERS, View, grid_shape, line_styles, show, wrapped
from bench.statistics.confusion import confusion
from bench.statistics.estimates import estimate_ratio
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import RowScores
from bench.store.columns import headlines

KINDS = ("insertion ↑", "deletion ↓")

PLAIN = FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:g}")
LEGEND_LETTERS = 22
LEGEND_LINE_INCHES = 0.14


def mean_curves(view: View) -> Figure | None:
    """Plot the mean insertion and deletion curves, with 95% bands if episodes are enough."""
    if not (rows := _with_curves(view)):
        return None
    figure = _figure(view, 1.6 if view.is_narrow else 2.2)
    styles = line_styles(view.env)
    panels = figure.subplots(1, 2, sharey=True)
    for kind, axes in enumerate(panels):
        for row, gallery in rows:
            sums = gallery.curve_sums[:, kind].T
            points = [estimate_ratio(column, gallery.episode_sizes) for column in sums]
            style = styles[row.label]
            axes.plot(gallery.steps, [point.mean for point in points], **style)
            low, high = np.clip([point.interval() for point in points], 0, 1).T
            axes.fill_between(gallery.steps, low, high, color=style["color"], alpha=0.1, lw=0)
        _curve_axes(axes, rows[0][1].steps[-1])
        axes.set_xlabel(f"pixels, {KINDS[kind]}")
    panels[0].set_ylabel("probability of the action")
    _legend(figure, panels[0].lines, [view.title(row) for row, _ in rows])
    return figure


def state_curves(view: View) -> Figure | None:
    """Plot the insertion and deletion curves of three states, each beside its frame."""
    if not (rows := _with_curves(view)):
        return None
    _, first = rows[0]
    styles = line_styles(view.env)
    states = first.drawn[:3]
    figure = _figure(view, 0.3 + 1.4 * len(states))
    grid = figure.subplots(len(states), 3, squeeze=False, width_ratios=[1, 2, 2])
    for index, (picture, *panels) in zip(states, grid, strict=True):
        show(picture, first.screen(index))
        picture.set_ylabel(view.state_title(first, index))
        for kind, axes in enumerate(panels):
            for row, gallery in rows:
                axes.plot(gallery.steps, gallery.curves[index, kind], **styles[row.label])
            _curve_axes(axes, first.steps[-1])
        panels[0].set_ylabel("probability")
    for name, axes in zip(KINDS, grid[-1, 1:], strict=True):
        axes.set_xlabel(f"pixels, {name}")
    _legend(figure, grid[0, 1].lines, [view.title(row) for row, _ in rows])
    return figure


def confusion_matrices(view: View) -> Figure | None:
    """Draw, for each row, the action on the soft overlay against the action on the state."""
    rows = [row for row in view.env.rows if row.confusion_tables]
    if not rows:
        return None
    names = view.env.record.agent.action_names
    down, across = grid_shape(len(rows), 2 if view.is_narrow else 4)
    side = min((view.inches - 1.8) / across, 1.6)
    margin = 1.1
    height = margin + (side + 0.3) * down
    figure = Figure(figsize=(view.inches, height))
    edges = {"left": margin / view.inches, "right": (margin + side * across) / view.inches}
    edges |= {"bottom": margin / height, "top": 1 - 0.3 / height, "hspace": 0.3 / side}
    grid = figure.subplots(down, across, squeeze=False, gridspec_kw=edges | {"wspace": 0.08})
    font_size = min(6, 66 * side / len(names))
    for index, (axes, row) in enumerate(zip(grid.flat, rows, strict=False)):
        shares = _confusion_shares(row, len(names))
        image = axes.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="none", aspect="auto")
        axes.set_title(wrapped(view.title(row), int(17 * side), 2), y=1, pad=2)
        axes.set(xticks=[], yticks=[], facecolor="0.88")
        if index % across == 0:
            axes.set_yticks(range(len(names)), names, size=font_size)
        if index + across >= len(rows):
            axes.set_xticks(range(len(names)), names, size=font_size, rotation=90)
    for axes in grid.flat[len(rows) :]:
        axes.set_axis_off()
    bar = figure.add_axes((edges["right"] + 0.02, edges["bottom"], 0.015, side / height))
    figure.colorbar(image, cax=bar, label="share of the row", ticks=[0, 1])
    figure.supylabel("action on the state (grey: never taken)", size=7, x=0.005)
    figure.supxlabel("action on the soft overlay", size=7)
    return figure


def quality_against_cost(view: View) -> Figure | None:
    """Plot the headline scores against seconds, or against queries if machines differ."""
    env = view.env
    if (cost := EnvLeaderboard(env).cost_column) is None:
        return None
    timed = [row for row in env.rows if row.summary(cost.name).known]
    column_names = []
    for name in headlines(env.columns, "ranking", "truth", "study"):
        if any(row.summary(name).known for row in timed):
            column_names.append(name)
    if not column_names:
        return None
    figure = _figure(view, 1.6 if view.is_narrow else 2.2)
    styles = line_styles(env)
    column_names = column_names[: 2 if view.is_narrow else 3]
    (panels,) = figure.subplots(1, len(column_names), squeeze=False)
    for axes, name in zip(panels, column_names, strict=True):
        for row, marker in zip(timed, cycle(MARKERS)):
            score = row.summary(name)
            spent = row.summary(cost.name).mean
            colour = styles[row.label]["color"]
            axes.vlines(spent, score.ci_low, score.ci_high, color=colour, linewidth=0.8)
            axes.plot(spent, score.mean, marker, color=colour, markersize=4)
        axes.set_xscale("log" if cost.in_seconds else "symlog")
        axes.set(xlabel=f"{cost.role.cost_unit} per state", ylabel=heading(env.columns[name]))
        axes.xaxis.set(major_formatter=PLAIN, minor_locator=NullLocator())
        axes.locator_params("x", numticks=4)
    _legend(figure, axes.lines, [view.title(row) for row in timed])
    return figure


def has_quality_and_cost(row: RowScores) -> bool:
    """Say whether a row was timed, and has a headline score to plot against its cost."""
    names = headlines(row.columns, "ranking", "truth", "study")
    return row.timing is not None and any(row.summary(name).known for name in names)


def _confusion_shares(row: RowScores, actions: int) -> np.ma.MaskedArray:
    """Return the confusion matrix with rows that sum to 1, masking actions never taken."""
    pairs = pd.concat(row.confusion_tables)[["action", "predicted"]].dropna().to_numpy(int)
    counts = confusion(pairs[:, 0], pairs[:, 1], actions)
    totals = counts.sum(1, keepdims=True)
    return np.ma.masked_array(counts / np.maximum(totals, 1), np.tile(totals == 0, actions))


def _with_curves(view: View) -> list[tuple[RowScores, Any]]:
    return [(row, gallery) for row, gallery in view.galleries if gallery.curves is not None]


def _figure(view: View, height: float) -> Figure:
    return Figure(figsize=(view.inches, height), layout="constrained")


def _curve_axes(axes: Axes, pixels: int) -> None:
    """Make the axis logarithmic, since most of a curve's change is in its first few pixels."""
    axes.set(xscale="log", xlim=(1, pixels), ylim=(0, 1.02))
    axes.xaxis.set(major_formatter=PLAIN, minor_locator=NullLocator())


def _legend(figure: Figure, handles: Any, titles: list[str]) -> None:
    """Put a legend below the plots, and grow the figure so that they keep their height."""
    labels = [f" {wrapped(title, LEGEND_LETTERS, 3)}" for title in titles]  # "_x" would be hidden.
    letters = max(len(line) for label in labels for line in label.splitlines())
    across = max(1, min(len(labels), int(figure.get_figwidth() / (0.45 + 0.06 * letters))))
    columns = np.array_split([len(label.splitlines()) for label in labels], across)
    lines = max(map(sum, columns))
    figure.set_figheight(figure.get_figheight() + LEGEND_LINE_INCHES * math.ceil(lines + 0.5))
    figure.legend(handles, labels, loc="outside lower center", ncols=across, columnspacing=1)
