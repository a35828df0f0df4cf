"""This module encodes the page's pictures as data URLs, so that the page is one file."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from bench.report.figures import answer, charts, style
from bench.report.figures.style import View
from bench.statistics.leaderboard import Leaderboard
from bench.statistics.scores import EnvScores

HEAT_LEVELS = 32


def answer_plot(board: Leaderboard) -> str:
    """Encode the first screen's plot, or return nothing if there is none."""
    with style.styled():
        figure = answer.quality_against_cost(board)
        return _data_url(style.render(figure, "svg"), "svg+xml") if figure else ""


def curves(env: EnvScores) -> str:
    """Encode an env's mean curves as a PNG with few colours, or return nothing if it has none."""
    with style.styled():
        figure = charts.mean_curves(View(env))
        if figure is None:
            return ""
        content = style.render(figure, "png")
    with Image.open(io.BytesIO(content)) as image:
        return _png_url(image.quantize(128, Image.Quantize.FASTOCTREE))


def gallery(env: EnvScores) -> list[dict[str, Any]]:
    """Return the title, screen and maps of each state that the page's gallery steps through."""
    view = View(env)
    if not view.galleries:
        return []
    _, first = view.galleries[0]
    return [
        {
            "title": view.state_title(first, index).replace("\n", ": "),
            "screen": _data_url(bytes(first.screens[index])),
            "maps": {row.label: heat(stored.heat[index]) for row, stored in view.galleries},
        }
        for index in first.drawn
    ]


def frame(grey: np.ndarray) -> str:
    """Encode an (H,W) uint8 frame."""
    return _png_url(Image.fromarray(grey))


def heat(mask: np.ndarray) -> str:
    """Encode an (H,W) uint8 mask as a PNG whose palette has the figures' colours and opacities."""
    levels = np.sqrt(style.brightened(mask / 255)) * (HEAT_LEVELS - 1)
    shades = (255 * np.linspace(0, 1, HEAT_LEVELS) ** 2).round().astype(int)
    image = Image.fromarray(levels.round().astype(np.uint8))
    image.putpalette((255 * style.HEAT[shades]).astype(np.uint8).tobytes(), "RGBA")
    return _png_url(image)


def _png_url(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "PNG")
    return _data_url(content.getvalue())


def _data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
