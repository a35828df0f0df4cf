"""This figure answers "which explainer?": it plots prediction against cost, with names."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import LogLocator, NullLocator
from matplotlib.transforms import Bbox

from bench.report import wording
from bench.report.cells import FIT
from bench.report.figures.charts import PLAIN
from bench.report.figures.style import OKABE_ITO, POINTS_PER_INCH, wrapped
from bench.report.typesetting import WIDTHS
from bench.report.verdicts import summarise_verdicts
from bench.statistics.leaderboard import Leaderboard
from bench.statistics.pooled import where_ranked
from bench.store.roles import PREDICTION

STYLES: dict[str, dict[str, Any]] = {
    "fails no test": {"marker": "o", "color": OKABE_ITO[0]},
    "fails a test": {"marker": "X", "color": OKABE_ITO[3]},
    "not tested": {"marker": "s", "color": "0.45"},
}
FONT_SIZE = 7
REACHES = (4, 10, 17, 25, 34, 46)
"""A name may stand this many points from its marker. Beyond the first, a line joins the two."""
DIRECTIONS = [(math.cos(angle), math.sin(angle)) for angle in np.arange(12) * math.pi / 6]
MARKER_RADIUS = 3
CLEARANCE = 7


def quality_against_cost(
    whole: Leaderboard,
    span: str = "column",
    labels: Sequence[str] = (),
    titles: Mapping[str, str] | None = None,
) -> Figure | None:
    """Plot the score that ranks the explainers against their cost, on the envs that have it.

    One that lacks some of those envs is named as measured "in part". The result is None if no
    explainer has both a score and a cost.
    """
    board = where_ranked(whole)
    plotted = plotted_labels(board, labels)
    if not plotted or (cost := board.cost_column) is None:
        return None
    column = board.columns[board.ranked_by[0]]
    inches = WIDTHS[span] / POINTS_PER_INCH
    height = 3.1 if span == "column" else 3.5
    figure = Figure(figsize=(inches, height), dpi=72)  # At this dpi, a pixel is a point.
    axes = figure.add_axes((0.46 / inches, 0.38 / height, 1 - 0.5 / inches, 1 - 0.58 / height))

    places = []
    names = []
    markers = {}
    for label in plotted:
        score = board.summary(label, column.name)
        spent = board.summary(label, cost.name).mean
        verdict = _verdict(whole, label)
        axes.vlines(spent, score.ci_low, score.ci_high, STYLES[verdict]["color"], lw=0.6)
        (markers[verdict],) = axes.plot(spent, score.mean, ls="", ms=4, **STYLES[verdict])
        places.append((spent, score.mean))
        name = (titles or {}).get(label, board.titles[label])
        if board.summary(label, FIT).mean > 0:
            name += " + fit"
        if not board.competes(label, column.name):
            name += " (in part)"
        names.append(wrapped(name, 26, 2))
    if list(markers) != ["not tested"]:
        spacing = {"borderaxespad": 0, "handletextpad": 0, "columnspacing": 1}
        figure.legend(markers.values(), markers, loc="upper right", ncols=3, **spacing)

    axes.set_xscale("log" if cost.in_seconds else "symlog")
    axes.xaxis.set(major_formatter=PLAIN, minor_locator=NullLocator())
    if cost.in_seconds:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=20))
    axes.set_xlabel(f"{cost.role.cost_unit} per state")
    title = column.role.headline.title.lower() if column.role.headline else column.title
    covered = "" if board is whole else f" (on {len(board.envs)} of {len(whole.envs)})"
    axes.set_ylabel(f"{title} {wording.ARROWS[column.sign]}{covered}")
    axes.margins(0.14, 0.1)
    _name_points(axes, names, places, _draw_levels(axes, board, column.name))
    return figure


def plotted_labels(whole: Leaderboard, labels: Sequence[str] = ()) -> list[str]:
    """Return those of the explainers, or of `labels`, that have the ranking score and a cost."""
    board = where_ranked(whole)
    if board.cost_column is None or not board.ranked_by:
        return []
    needed = board.ranked_by[0], board.cost_column.name
    chosen = [label for label in board.in_order(board.explainers) if not labels or label in labels]
    return [label for label in chosen if all(board.summary(label, name).known for name in needed)]


def _verdict(board: Leaderboard, label: str) -> str:
    verdicts = summarise_verdicts(board, label)
    if verdicts.faults:
        return "fails a test"
    return "fails no test" if verdicts.tested else "not tested"


def _draw_levels(axes: Axes, board: Leaderboard, column_name: str) -> list[Bbox]:
    """Draw the best control's score and `fitted`'s as lines. Return the room that they take."""
    rows = {"best control": board.best(board.controls, column_name)}
    if column_name == PREDICTION:
        rows["fitted"] = board.best(board.of_kind("reference"), column_name)
    levels = {name: board.summary(row, column_name).mean for name, row in rows.items() if row}
    for name, level in levels.items():
        axes.axhline(level, color="0.45", linestyle="--", linewidth=0.8)
        axes.text(1, level, name, transform=axes.get_yaxis_transform(), ha="right", va="bottom")
        axes.update_datalim([(1, level)], updatex=False)
    axes.autoscale_view()
    taken = []
    for name, level in levels.items():
        y = axes.transData.transform((axes.get_xlim()[0], level))[1]
        right = axes.bbox.x1
        width, height = _size(name)
        taken.append(Bbox([[0, y - 0.5], [right, y + 0.5]]))
        taken.append(Bbox([[right - width, y], [right, y + height]]))
    return taken


def _name_points(
    axes: Axes, names: list[str], places: list[tuple[float, float]], taken: list[Bbox]
) -> None:
    """Write each point's name in the nearest free place, starting with the most crowded point."""
    axes.autoscale_view()
    centres = axes.transData.transform(places)
    taken = [*taken, *(Bbox([centre, centre]).padded(MARKER_RADIUS) for centre in centres)]
    neighbours = (np.abs(centres[:, None] - centres) < (45, 12)).all(2).sum(1)
    for index in np.argsort(-neighbours, kind="stable"):
        name = names[index]
        others = np.delete(centres, index, axis=0)
        box, path = _free_place(centres[index], others, _size(name), taken, axes.bbox)
        taken += [box, *path]
        axes.annotate(
            name,
            places[index],
            box.get_points().mean(0) - centres[index],
            textcoords="offset points",
            ha="center",
            va="center",
        )
        if path:
            ends = [path[0].get_points().mean(0), path[-1].get_points().mean(0)]
            xs, ys = axes.transData.inverted().transform(ends).T
            axes.plot(xs, ys, color="0.55", linewidth=0.4, scalex=False, scaley=False)


def _free_place(
    centre: np.ndarray, others: np.ndarray, size: np.ndarray, taken: list[Bbox], room: Bbox
) -> tuple[Bbox, list[Bbox]]:
    """Return the nearest box of a size that covers the least, and the dots of a line to it.

    A box without a line must also be clear of the `others` points, or it would seem to name them.
    """
    corners = np.array([box.extents for box in taken])

    def covered(box: Bbox) -> int:
        overlaps = (corners[:, :2] < box.max) & (corners[:, 2:] > box.min)
        return int(overlaps.all(1).sum())

    candidates = []
    for reach, direction in product(REACHES, np.array(DIRECTIONS)):
        middle = centre + reach * direction + size / 2 * np.clip(2 * direction, -1, 1)
        box = Bbox([middle - size / 2, middle + size / 2])
        path = []
        if reach > REACHES[0]:
            for step in np.linspace(MARKER_RADIUS + 1.5, reach, reach // 3):
                path.append(Bbox([centre + step * direction] * 2).padded(0.1))
        is_inside = room.contains(*box.min) and room.contains(*box.max)
        cost = 100 * (not is_inside) + 10 * covered(box) + sum(map(covered, path))
        if not path:
            cost += 5 * box.padded(CLEARANCE).count_contains(others)
        if cost == 0:
            return box, path
        candidates.append((cost, box, path))
    return min(candidates, key=lambda candidate: candidate[0])[1:]


def _size(text: str) -> np.ndarray:
    """Return the width and height of a text, in points."""
    font = FontProperties(size=FONT_SIZE)
    lines = text.splitlines() or [""]
    widths = [text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines]
    return np.array([max(widths) + 1, 1.15 * FONT_SIZE * len(lines)])
