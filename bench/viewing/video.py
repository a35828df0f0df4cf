"""A video shows an episode of play, with the explainers' maps side by side."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import imageio.v2 as imageio
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from bench.metrics.ranking import soft_mask
from bench.report.figures.style import OKABE_ITO, brightened, grid_shape, overlaid

STEPS_PER_SECOND = 15
PANEL_WIDTH, CAPTION, GAP = 240, 20, 4
MOST_COLUMNS = 6
MOST_ACTIONS = 6
AGAINST = np.array([60, 190, 255])
"""This is the colour of evidence against."""

Panel = tuple[str, np.ndarray]
"""A caption, and an (h,w,3) picture."""


def with_map(
    screen: np.ndarray, saliency: np.ndarray, outputs_mask: bool, signed: bool
) -> np.ndarray:
    """Draw a map over a screen. A signed map's evidence against is blue, on the same scale."""
    if not (signed and saliency.any()):
        return overlaid(screen, soft_mask(saliency, outputs_mask, signed))
    shares = saliency / np.abs(saliency).max()
    picture = overlaid(screen, shares.clip(min=0), np.abs(shares))
    against = Image.fromarray(brightened((-shares).clip(min=0), np.abs(shares)).astype(np.float32))
    strength = np.asarray(against.resize(screen.shape[1::-1], Image.Resampling.NEAREST))
    opacity = 0.9 * np.sqrt(strength)[..., None]
    return (AGAINST * opacity + picture * (1 - opacity)).round().astype(np.uint8)


def gauges(screen: np.ndarray, value: float | None, probabilities: dict[str, float]) -> Panel:
    """Draw the likeliest actions' probabilities as bars, under the value if the agent has one."""
    canvas = Image.new("RGB", _panel_size(screen), "white")
    pen = ImageDraw.Draw(canvas)
    line = max(16, min(canvas.height // MOST_ACTIONS, 36))
    likeliest = sorted(probabilities.items(), key=lambda item: -item[1])[:MOST_ACTIONS]
    for place, (name, probability) in enumerate(likeliest):
        top = place * line
        right = 3 + probability * (PANEL_WIDTH - 6)
        pen.rectangle((3, top + 2, right, top + line - 2), OKABE_ITO[5])
        pen.text((6, top + line / 2), f"{probability:.2f}  {name}", "black", _font(), anchor="lm")
    return "no value" if value is None else f"value {value:.3g}", np.asarray(canvas)


def compose(lines: list[list[Panel]]) -> np.ndarray:
    """Draw one frame, with a line of panels for each agent. Its sides are even, as H.264 needs."""
    width, height = _panel_size(lines[0][0][1])
    rows_each, columns = grid_shape(max(map(len, lines)), MOST_COLUMNS)
    size = columns * (width + GAP), len(lines) * rows_each * (height + CAPTION)
    canvas = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(canvas)
    for number, panels in enumerate(lines):
        for index, (text, picture) in enumerate(panels):
            row, column = divmod(index, columns)
            x = column * (width + GAP)
            y = (number * rows_each + row) * (height + CAPTION)
            pen.text((x + 3, y + 2), text[:32], "black", _font())
            scaled = Image.fromarray(picture).resize((width, height), Image.Resampling.NEAREST)
            canvas.paste(scaled, (x, y + CAPTION))
    return np.asarray(canvas)


def _panel_size(screen: np.ndarray) -> tuple[int, int]:
    return PANEL_WIDTH, 2 * round(PANEL_WIDTH * screen.shape[0] / screen.shape[1] / 2)


@cache
def _font() -> Any:
    return ImageFont.load_default(14)


def write_video(frames: Iterable[np.ndarray], path: Path, every: int) -> None:
    """Write a video at the game's own speed, given one frame for `every` so many steps."""
    rate = STEPS_PER_SECOND / every
    gif = {"duration": 1000 / rate, "loop": 0}
    settings = gif if path.suffix.lower() == ".gif" else {"fps": rate, "macro_block_size": 2}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}{path.suffix.lower()}")
    try:
        with imageio.get_writer(partial, **settings) as writer:  # type: ignore[arg-type]
            for frame in frames:
                writer.append_data(frame)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
