"""This module draws the frames of one state side by side, each under its own map."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bench.files import write_whole
from bench.metrics import Case
from bench.metrics.ranking import soft_mask
from bench.report.figures.style import heat_legend, overlaid, render, show, styled, wrapped

PANEL_INCHES = 2.4


def write_frames(cases: Sequence[Case], to: Path) -> bool:
    """Draw the cases that have a map for each frame, and say whether there were any."""
    by_frame = [case for case in cases if case.frame_maps is not None]
    if by_frame:
        with styled():
            write_whole(to, render(draw(by_frame), to.suffix[1:].lower()))
    return bool(by_frame)


def draw(cases: Sequence[Case]) -> Figure:
    """Draw a line of frames for each case, oldest first. A line's maps share one scale."""
    count = len(cases[0].frame_saliency)
    size = PANEL_INCHES * count, PANEL_INCHES * len(cases) + 0.6
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(cases), count, squeeze=False)
    for line, case in zip(grid, cases, strict=True):
        masks = soft_mask(case.frame_saliency, case.spec.outputs_mask, case.spec.signed)
        for axes, screen, mask in zip(line, grey_frames(case.pixels, count), masks, strict=True):
            show(axes, overlaid(screen, mask, among=masks))
        line[0].set_ylabel(wrapped(case.spec.title or case.spec.label, 30), size=9)
    for number, axes in enumerate(grid[0], 1):
        age = {1: " (oldest)", count: " (newest)"}.get(number, "")
        axes.set_title(f"frame {number}{age}", size=9)
    heat_legend(figure, grid[-1, 0].inset_axes((0.1, -0.07, 0.7, 0.04)))
    return figure


def grey_frames(state: np.ndarray, count: int) -> np.ndarray:
    """Split a (C,H,W) uint8 state into `count` grey images, each (H,W,3)."""
    frames = state.reshape(count, -1, *state.shape[1:]).mean(1).astype(np.uint8)
    return np.stack([frames] * 3, axis=-1)
