"""This module draws each explainer's map of a state, and what removing its objects does."""

import copy
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import PercentFormatter

from agents.play import action_probabilities
from agents.regions import fits, pixels_of
from bench.errors import InputError
from bench.files import write_whole
from bench.metrics import Case
from bench.metrics.audit import connected_objects, importance_shares, leading_objects
from bench.report.figures.style import OKABE_ITO, heat_legend, overlaid, render, show, styled
from bench.viewing.sam import Sam, as_objects
from bench.viewing.viewer import MapViewer

MOST_OBJECTS = 3
MOST_ACTIONS = 5


@dataclass(frozen=True)
class Removal:
    """A removal replaces some pixels of a state with the reference's, or the median frame's."""

    name: str
    pixels: np.ndarray
    state: np.ndarray
    """This is the uint8 state without those pixels."""
    uses_median: bool
    after: np.ndarray
    """These are the (K,) action probabilities on that state."""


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
    unchanged: list[str]
    """These regions were asked for, but removing them changes no pixel."""

    def lines(self, names: list[str]) -> list[str]:
        """Describe each removal's effect in a line of text, given the actions' names."""
        action = self.case.action
        taken = names[self.before.argmax()]
        lines = [f"{self.label}, explaining {names[action]} (the agent takes {taken}):"]
        for name in self.unchanged:
            lines.append(f"  {name} cannot be removed: even the median frame is the same there")
        for removal in self.removals:
            lines.append(
                f"  without {removal.name}: p {self.before[action]:.2f} → "
                f"{removal.after[action]:.2f}, and the agent takes {names[removal.after.argmax()]}"
            )
            if removal.uses_median:
                lines[-1] += " (the reference equals the state there, so the median frame is used)"
        if not leading_objects(self.shares):
            lines.append("  no object has 5% of the importance")
        if not math.isnan(self.on_no_object):
            lines.append(f"  {self.on_no_object:.0%} of the map lies on no object")
        return lines

    @property
    def on_no_object(self) -> float:
        """The share of the soft mask that the objects' shares leave out. It is NaN for no mask."""
        mask = self.case.mask
        return mask[~self.objects.any(0)].sum() / mask.sum() if mask.any() else math.nan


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
    if not fits((left, top, right, bottom), (height, width)):
        raise InputError(
            f"--remove {text} is not a rectangle of the agent's frame, where x runs from 0 to "
            f"{width - 1} and y from 0 to {height - 1}. Give the top left corner first."
        )
    return f"rectangle {','.join(parts)}", pixels_of((left, top, right, bottom), (height, width))


def analyse(case: Case, objects: np.ndarray, asked: list[tuple[str, np.ndarray]]) -> Analysis:
    """Remove, in turn, each region that was asked for and each of the map's leading objects."""
    shares = importance_shares(case.mask, objects)
    leading = [(f"object {i + 1} ({shares[i]:.0%})", objects[i]) for i in leading_objects(shares)]
    policy = copy.deepcopy(case.policy).cpu()
    removals = []
    unchanged = []
    for name, pixels in asked + leading[:MOST_OBJECTS]:
        by_reference = np.where(pixels, case.reference_pixels, case.pixels)
        state = np.where(_beyond_the_reference(case, pixels), case.reference.median, by_reference)
        if (state == case.pixels).all():
            unchanged.append(name)
            continue
        uses_median = bool((state != by_reference).any())
        after = action_probabilities(policy, state)
        removals.append(Removal(name, pixels, state, uses_median, after))
    before = action_probabilities(policy, case.pixels)
    return Analysis(case.spec.label, case, objects, shares, before, removals, unchanged)


def _beyond_the_reference(case: Case, pixels: np.ndarray) -> np.ndarray:
    """Return the part of a region that the reference cannot remove.

    That is all of it if no pixel is live, and else any part outside the area that is masked.
    """
    if not case.live[pixels].any():
        return pixels
    area = case.reference.game.play_area
    if area is None or case.reference.name != "background":
        return np.zeros_like(pixels)
    outside = pixels.copy()
    outside[area.within(*pixels.shape)] = False
    return outside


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
    if not math.isnan(analysis.on_no_object):
        shares.set_xlabel(f"{analysis.on_no_object:.0%} of the map is on no object")
    for column, removal in enumerate(analysis.removals):
        show(grid[1, column], removal.state[-1])
        _outline(grid[1, column], removal.pixels, OKABE_ITO[1])
        how = ", by the median" if removal.uses_median else ""
        taken = names[removal.after.argmax()]
        grid[1, column].set_title(f"without {removal.name}\ntakes {taken}{how}")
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
