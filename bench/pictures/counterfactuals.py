"""This module draws each explainer's map of a state, and what removing its objects does."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import PercentFormatter

from bench.errors import InputError
from bench.files import write_whole
from bench.metrics import Case
from bench.metrics.objects import connected_objects, importance_shares, leading_objects
from bench.pictures.sam import Sam, as_objects
from bench.pictures.viewer import MapViewer
from bench.report.figures.style import OKABE_ITO, heat_legend, overlaid, render, show, styled

MOST_OBJECTS = 3
MOST_ACTIONS = 5


@dataclass(frozen=True)
class Removal:
    """A removal replaces some pixels of a state with the reference's."""

    name: str
    pixels: np.ndarray
    after: np.ndarray
    """These are the (K,) action probabilities without those pixels."""


@dataclass(frozen=True)
class Analysis:
    """An analysis holds one explainer's map of a state, its objects, and the removals.

    Objects are numbered from 1, in an order that does not depend on the explainer.
    """

    label: str
    case: Case
    objects: np.ndarray
    shares: np.ndarray
    before: np.ndarray
    removals: list[Removal]

    def lines(self, names: list[str]) -> list[str]:
        """Describe each removal's effect in a line of text, given the actions' names."""
        action = self.case.action
        taken = names[self.before.argmax()]
        lines = [f"{self.label}, explaining {names[action]} (the agent takes {taken}):"]
        for removal in self.removals:
            lines.append(
                f"  without {removal.name}: p {self.before[action]:.2f} → "
                f"{removal.after[action]:.2f}, and the agent takes {names[removal.after.argmax()]}"
            )
        return lines if self.removals else [*lines, "  no object has 5% of the importance"]


def write_counterfactuals(
    viewer: MapViewer, number: int, action: int | None, remove: list[str], sam: Sam | None, to: Path
) -> list[str]:
    """Draw one test state, and return the same findings as lines of text."""
    state, reference, screen = viewer.state(number)
    live = (state != reference).any(0)
    objects = as_objects(sam.masks(screen), live) if sam else connected_objects(live)
    asked = [region(text, objects) for text in remove]
    analyses = [analyse(case, objects, asked) for case in viewer.cases(number, action)]
    heading = f"{viewer.data.agent.game.title}, state {number}"
    with styled():
        figure = draw(analyses, screen, viewer.action_names, heading)
        write_whole(to, render(figure, to.suffix[1:].lower()))
    return [line for analysis in analyses for line in analysis.lines(viewer.action_names)]


def region(text: str, objects: np.ndarray) -> tuple[str, np.ndarray]:
    """Return the name and pixels of `--remove`: an object's number, or `X0,Y0,X1,Y1` inclusive."""
    height, width = objects.shape[1:]
    parts = [part.strip() for part in text.split(",")]
    if len(parts) not in (1, 4) or not all(part.removeprefix("-").isdecimal() for part in parts):
        raise InputError(f"Write --remove {text} as an object's number, or as X0,Y0,X1,Y1.")
    if len(parts) == 1:
        if not 1 <= int(text) <= len(objects):
            have = f"objects 1 to {len(objects)}" if len(objects) else "no objects"
            raise InputError(f"There is no object {text}: this state has {have}.")
        return f"object {int(text)}", objects[int(text) - 1]
    left, top, right, bottom = map(int, parts)
    if not (0 <= left <= right < width and 0 <= top <= bottom < height):
        raise InputError(
            f"--remove {text} is not a rectangle of the agent's frame, where x runs from 0 to "
            f"{width - 1} and y from 0 to {height - 1}. Give the top left corner first."
        )
    pixels = np.zeros((height, width), bool)
    pixels[top : bottom + 1, left : right + 1] = True
    return f"rectangle {','.join(parts)}", pixels


def analyse(case: Case, objects: np.ndarray, asked: list[tuple[str, np.ndarray]]) -> Analysis:
    """Remove, in turn, each region that was asked for and each of the map's leading objects."""
    shares = importance_shares(case.mask, objects)
    leading = [(f"object {i + 1} ({shares[i]:.0%})", objects[i]) for i in leading_objects(shares)]
    regions = asked + leading[:MOST_OBJECTS]
    before, *after = case.clean_and_masked(~pixels for _, pixels in regions)
    removals = [Removal(name, pixels, p) for (name, pixels), p in zip(regions, after, strict=True)]
    return Analysis(case.spec.label, case, objects, shares, before, removals)


def draw(analyses: list[Analysis], screen: np.ndarray, names: list[str], heading: str) -> Figure:
    """Draw the analyses of one state, each below the last."""
    columns = max(4, *(len(analysis.removals) for analysis in analyses))
    heights = [6.2 if analysis.removals else 2.7 for analysis in analyses]
    figure = Figure(figsize=(2.4 * columns, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(analyses), squeeze=False, height_ratios=heights)[:, 0]
    for part, analysis in zip(parts, analyses, strict=True):
        _draw_one(part, analysis, screen, names, columns)
        action = names[analysis.case.action]
        part.suptitle(f"{heading}: {analysis.label}, explaining {action}", weight="bold", size=10)
    return figure


def _draw_one(
    part: SubFigure, analysis: Analysis, screen: np.ndarray, names: list[str], columns: int
) -> None:
    case = analysis.case
    ratios = [1, 0.9, 0.6] if analysis.removals else [1]
    grid = part.subplots(len(ratios), columns, squeeze=False, height_ratios=ratios)
    frame, heat, objects, shares = grid[0, :4]
    show(frame, screen)
    frame.set_title(f"the agent takes {names[analysis.before.argmax()]}")
    show(heat, overlaid(screen, case.mask))
    heat.set_title("the map")
    heat_legend(part, heat.inset_axes((0.1, -0.07, 0.7, 0.04)))
    _draw_objects(objects, analysis)
    _draw_shares(shares, analysis.shares)
    for column, removal in enumerate(analysis.removals):
        show(grid[1, column], np.where(removal.pixels, case.reference_pixels, case.pixels)[-1])
        _outline(grid[1, column], removal.pixels, OKABE_ITO[1])
        grid[1, column].set_title(f"without {removal.name}\ntakes {names[removal.after.argmax()]}")
        _draw_probabilities(grid[2, column], analysis, removal, names)
    for axes in (*grid[0, 4:], *grid[1:, len(analysis.removals) :].flat):
        axes.set_axis_off()


def _draw_objects(axes: Axes, analysis: Analysis) -> None:
    show(axes, analysis.case.pixels[-1])
    height, width = analysis.objects.shape[1:]
    axes.set(title="objects (orange: 5% or more)", xticks=[0, width - 1], yticks=[0, height - 1])
    leading = leading_objects(analysis.shares)
    count = len(analysis.objects)
    outlined = range(count) if count <= 20 else leading
    for index in outlined:
        colour = OKABE_ITO[1] if index in leading else OKABE_ITO[5]
        _outline(axes, analysis.objects[index], colour)
        y, x = np.argwhere(analysis.objects[index])[0]
        box = {"facecolor": "black", "pad": 0.6, "linewidth": 0, "alpha": 0.7}
        place = min(x, width - 6), max(y - 2, 4)
        axes.text(*place, str(index + 1), color=colour, size=7, weight="bold", bbox=box)


def _outline(axes: Axes, pixels: np.ndarray, colour: str) -> None:
    """Outline a region along its pixels' own edges."""
    fine = np.pad(np.kron(pixels, np.ones((4, 4))), 1)
    y, x = ((np.arange(size) - 0.5) / 4 - 0.5 for size in fine.shape)
    limits = axes.axis()
    axes.contour(x, y, fine, [0.5], colors=colour, linewidths=0.7)
    axes.axis(limits)


def _draw_shares(axes: Axes, shares: np.ndarray) -> None:
    leading = leading_objects(shares)
    bars = axes.barh([f"object {i + 1}" for i in leading], shares[leading], color=OKABE_ITO[1])
    axes.bar_label(bars, fmt="{:.0%}", padding=2)
    axes.set(
        title="share of the importance", xlim=(0, 1.15), ylim=(max(len(leading), 5) - 0.5, -0.5)
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if not leading:
        axes.set(yticks=[], xticks=[])
        axes.text(0.5, 0.5, "no object has 5%", ha="center", transform=axes.transAxes)


def _draw_probabilities(axes: Axes, analysis: Analysis, removal: Removal, names: list[str]) -> None:
    likeliest = np.argsort(-np.maximum(analysis.before, removal.after))
    actions = list(dict.fromkeys([analysis.case.action, *likeliest]))[:MOST_ACTIONS]
    places = np.arange(len(actions))
    axes.barh(places - 0.2, analysis.before[actions], 0.4, color="0.6", label="before")
    axes.barh(places + 0.2, removal.after[actions], 0.4, color=OKABE_ITO[0], label="after")
    axes.set_yticks(places, [names[action] for action in actions], size=6)
    axes.set(xlim=(0, 1), xlabel="probability")
    axes.invert_yaxis()
    axes.legend(loc="lower right", fontsize=6)
