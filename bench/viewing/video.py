"""A video shows an episode of play, with the explainers' maps side by side."""

from collections.abc import Iterable
from pathlib import Path
from uuid import uuid4

import imageio.v2 as imageio
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from bench.report.figures.style import grid_shape, overlaid

STEPS_PER_SECOND = 15
PANEL_WIDTH, CAPTION, GAP = 240, 20, 4


def compose(screen: np.ndarray, caption: str, masks: dict[str, np.ndarray]) -> np.ndarray:
    """Draw one frame of the video. Its sides are even, as H.264 needs."""
    panels = [(caption, screen), *((name, overlaid(screen, m)) for name, m in masks.items())]
    height = 2 * round(PANEL_WIDTH * screen.shape[0] / screen.shape[1] / 2)
    rows, columns = grid_shape(len(panels), 6)
    canvas = Image.new("RGB", (columns * (PANEL_WIDTH + GAP), rows * (height + CAPTION)), "white")
    pen = ImageDraw.Draw(canvas)
    font = ImageFont.load_default(14)
    for index, (text, picture) in enumerate(panels):
        row, column = divmod(index, columns)
        x = column * (PANEL_WIDTH + GAP)
        y = row * (height + CAPTION)
        pen.text((x + 3, y + 2), text[:32], "black", font)
        scaled = Image.fromarray(picture).resize((PANEL_WIDTH, height), Image.Resampling.NEAREST)
        canvas.paste(scaled, (x, y + CAPTION))
    return np.asarray(canvas)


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
