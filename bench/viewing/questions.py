"""This module draws one question of truth, with each explainer's answer to it."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from bench.files import write_whole
from bench.maps.spec import ExplainerSpec
from bench.metrics.answers import Answer
from bench.metrics.ranking import soft_mask
from bench.report.evidence import SITUATIONS, outlines
from bench.report.figures.style import (
    CAUSE_COLOUR,
    DECOY_COLOUR,
    grid_shape,
    heat_legend,
    overlaid,
    render,
    show,
    styled,
    wrapped,
)
from bench.truth.questions import Question
from bench.truth.rules import WHEN
from bench.viewing.frames import grey_frames
from bench.viewing.viewer import MapViewer
from explainers.maps import frame_count

PANEL_INCHES = 2.6
MOST_ACROSS = 4


def write_question(viewer: MapViewer, rule: str, index: int, to: Path) -> list[str]:
    """Draw a rule's question with that number, and return the same findings as lines of text."""
    answers = viewer.answers(rule, index)
    specs = [trial.spec for trial in viewer.trials]
    question = answers[0].question
    lines = [
        f"{viewer.data.agent.game.title}, rule {question.rule}, question {index}: "
        f"why {question.action_name}?",
        SITUATIONS[question.rule],
    ]
    with styled():
        figure = draw(answers, specs, lines)
        write_whole(to, render(figure, to.suffix[1:].lower()))
    for spec, answer in zip(specs, answers, strict=True):
        lines.append(f"  {spec.label}: {judgement(answer.score)}")
    return lines


def judgement(score: float) -> str:
    """Put the score of one answer into words."""
    if score == 1:
        return "right"
    return "wrong" if score == 0 else f"not right (it scores {score:g} of 1)"


def draw(answers: list[Answer], specs: list[ExplainerSpec], heading: list[str]) -> Figure:
    """Draw the state and then each map. Under the rule `when`, each has two frames."""
    question = answers[0].question
    frames: dict[str, int | None] = {"": None}
    if question.rule == WHEN.name:
        frames = {", oldest frame": 0, ", newest frame": -1}
    stack = grey_frames(question.pixels, frame_count(len(question.pixels), question.reference))
    screens = {None: np.dstack([question.picture] * 3), 0: stack[0], -1: stack[-1]}

    panels = [(f"the state{name}", screens[frame], frame) for name, frame in frames.items()]
    for answer, spec in zip(answers, specs, strict=True):
        for name, frame in frames.items():
            screen = screens[frame]
            if frame is None or answer.frame_maps is None:
                image = overlaid(screen, soft_mask(answer.saliency, spec.outputs_mask, spec.signed))
            else:
                masks = soft_mask(answer.frame_maps, spec.outputs_mask, spec.signed)
                image = overlaid(screen, masks[frame], among=masks)
            title = wrapped(f"{spec.title or spec.label}{name}", 36, 2)
            panels.append((f"{title}\n{judgement(answer.score)}", image, frame))

    down, across = grid_shape(len(panels), MOST_ACROSS if len(frames) == 1 else len(frames))
    size = PANEL_INCHES * across, (PANEL_INCHES + 0.3) * down + 0.9
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(down, across, squeeze=False)
    for axes, (title, image, frame) in zip(grid.flat, panels, strict=False):
        show(axes, image)
        axes.set_title(title, size=9)
        _name_regions(axes, question, frame)
    for axes in grid.flat[len(panels) :]:
        axes.set_axis_off()
    heat_legend(figure, grid[-1, 0].inset_axes((0.1, -0.07, 0.7, 0.04)))
    figure.suptitle("\n".join(wrapped(line, 36 * across) for line in heading), size=9)
    return figure


def _name_regions(axes: Axes, question: Question, frame: int | None) -> None:
    """Outline and name the causes and decoys, or only the one that lies in a given frame."""
    causes = question.causes.max(0)
    decoys = question.decoys.max(0)
    heeded = 0 if question.twin == 0 else -1
    if frame == heeded:
        decoys = np.zeros_like(decoys)
    elif frame is not None:
        causes = np.zeros_like(causes)
    backing = {"facecolor": "black", "pad": 0.8, "linewidth": 0, "alpha": 0.7}
    for outline in outlines(causes, decoys):
        colour, dashes = (CAUSE_COLOUR, "-") if outline.name == "cause" else (DECOY_COLOUR, ":")
        rows, columns = outline.rows, outline.columns
        corner = columns.start - 1, rows.start - 1
        sides = columns.stop - columns.start + 1, rows.stop - rows.start + 1
        axes.add_patch(Rectangle(corner, *sides, fill=False, color=colour, linestyle=dashes))
        place = outline.x - 0.5, outline.y - 0.5
        axes.text(*place, outline.name, color=colour, ha="center", va="center", bbox=backing)
