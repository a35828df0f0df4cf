"""This figure answers "which explainer?": it plots truth against cost, and names each point."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import NullLocator
from matplotlib.transforms import Bbox

from bench.report import overview, wording
from bench.report.figures.charts import PLAIN
from bench.report.figures.style import OKABE_ITO, POINTS_PER_INCH, wrapped
from bench.report.typesetting import WIDTHS
from bench.statistics.leaderboard import Leaderboard
from bench.statistics.truth import TRUTH, TruthLeaderboard
from bench.store.roles import CHANCE

FONT_SIZE = 7
REACHES = (4, 10, 17, 25, 34, 46)
"""A name may stand this many points from its marker. Beyond the first, a line joins the two."""
DIRECTIONS = [(math.cos(angle), math.sin(angle)) for angle in np.arange(12) * math.pi / 6]
MARKER_RADIUS = 3
CLEARANCE = 7


def quality_against_cost(
    board: Leaderboard,
    span: str = "column",
    labels: Sequence[str] = (),
    titles: Mapping[str, str] | None = None,
) -> Figure | None:
    """Plot each explainer's truth, or else its first headline score, against its cost.

    One that lacks a test or an env is named as measured "in part". The result is None if no
    explainer has both a score and a cost.
    """
    plotted = plotted_labels(board, labels)
    cost = overview.cost_column(board)
    if not plotted or cost is None:
        return None
    scores, column_name = _quality(board)
    inches = WIDTHS[span] / POINTS_PER_INCH
    height = 3.1 if span == "column" else 3.5
    figure = Figure(figsize=(inches, height), dpi=72)  # At this dpi, a pixel is a point.
    axes = figure.add_axes((0.46 / inches, 0.38 / height, 1 - 0.5 / inches, 1 - 0.58 / height))

    points = {}
    for name, style, members in _kinds(board, plotted):
        for label in members:
            score = scores.summary(label, column_name)
            points[label] = board.summary(label, cost.name).mean, score.mean
            axes.vlines(points[label][0], score.ci_low, score.ci_high, style["color"], lw=0.6)
        xs, ys = zip(*(points[label] for label in members), strict=True)
        axes.plot(xs, ys, linestyle="", markersize=4, label=name, **style)
    if board.headlines("truth"):
        figure.legend(loc="upper right", ncols=3, borderaxespad=0, handletextpad=0, columnspacing=1)

    is_seconds = cost.role.cost_unit == "seconds"
    axes.set_xscale("log" if is_seconds else "symlog")
    axes.xaxis.set(major_formatter=PLAIN, minor_locator=NullLocator())
    axes.set_xlabel(f"{cost.role.cost_unit} per state")
    axes.margins(0.14, 0.12)
    baseline = _draw_baseline(axes, scores, column_name)
    names = [(titles or {}).get(label, board.titles[label]) for label in plotted]
    for index, label in enumerate(plotted):
        if not scores.competes(label, column_name):
            names[index] += " (in part)"
    places = [points[label] for label in plotted]
    _name_points(axes, [wrapped(name, 24, 2) for name in names], places, baseline)
    return figure


def plotted_labels(board: Leaderboard, labels: Sequence[str] = ()) -> list[str]:
    """Return those of the explainers, or of `labels`, that have a quality and a cost."""
    cost = overview.cost_column(board)
    if cost is None or not board.headlines("truth", "study"):
        return []
    scores, column_name = _quality(board)
    found = []
    for label in scores.best_first(labels or board.explainers, column_name):
        has_both = (
            scores.summary(label, column_name).known and board.summary(label, cost.name).known
        )
        if has_both and label not in board.controls:
            found.append(label)
    return found


def _quality(board: Leaderboard) -> tuple[Leaderboard, str]:
    """Return the leaderboard and the column that the vertical axis shows."""
    if board.headlines("truth"):
        return TruthLeaderboard(board), TRUTH
    return board, next(iter(board.headlines("study")))


def _kinds(board: Leaderboard, labels: list[str]) -> list[tuple[str, dict, list[str]]]:
    """Part the explainers by their verdicts, each part with its name and its style."""
    if not board.headlines("truth"):
        return [("", {"marker": "o", "color": OKABE_ITO[0]}, labels)]
    groups = overview.groups(board)
    kinds = [
        ("fails no test", {"marker": "o", "color": OKABE_ITO[0]}, groups.right),
        ("fails a test", {"marker": "X", "color": OKABE_ITO[3]}, groups.failing),
        ("undecided", {"marker": "s", "color": "0.45"}, groups.unclear),
    ]
    found = []
    for name, style, members in kinds:
        if shown := [label for label in members if label in labels]:
            found.append((name, style, shown))
    return found


def _draw_baseline(axes: Axes, scores: Leaderboard, column_name: str) -> list[Bbox]:
    """Label the vertical axis and draw the line to beat. Return the room that the line takes."""
    if isinstance(scores, TruthLeaderboard):
        tests = [scores.board.headlines("truth")[test].terminal_title for test in scores.tests]
        axes.set_ylabel(f"truth ({wording.listed(tests)} causes)")
        level, name = CHANCE, "chance"
        low = min(axes.dataLim.y0, CHANCE) - 0.05
        axes.set(yticks=np.arange(11) / 10, ylim=(low, 1.09))
        axes.spines.left.set_bounds(low, 1)
    else:
        arrow = wording.ARROWS[scores.columns[column_name].sign]
        axes.set_ylabel(f"{scores.headlines('study')[column_name].title.lower()} {arrow}")
        control = scores.best(scores.controls, column_name)
        if control is None:
            return []
        level, name = scores.summary(control, column_name).mean, "best control"
    axes.axhline(level, color="0.45", linestyle="--", linewidth=0.8)
    axes.text(1, level, name, transform=axes.get_yaxis_transform(), ha="right", va="bottom")
    axes.autoscale_view()
    y = axes.transData.transform((axes.get_xlim()[0], level))[1]
    right = axes.bbox.x1
    width, height = _size(name)
    return [Bbox([[0, y - 0.5], [right, y + 0.5]]), Bbox([[right - width, y], [right, y + height]])]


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
