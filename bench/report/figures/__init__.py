"""Figures for a paper, as PDF and PNG. None has a title: that is the caption's job."""

from pathlib import Path

from bench.files import write_whole
from bench.report.figures import charts, frames
from bench.report.figures.style import render, styled
from bench.report.figures.view import View
from bench.statistics.scores import GameScores

FIGURES = {
    "maps": frames.maps,
    "curves": charts.mean_curves,
    "cost": charts.quality_against_cost,
    "truth": frames.truth,
    "worst": frames.worst_cases,
    "reference": frames.state_and_reference,
    "state-curves": charts.state_curves,
    "confusion": charts.confusion_matrices,
}


def write_figures(games: list[GameScores], folder: Path) -> None:
    """Replaces the figures that an earlier report drew."""
    for pattern in (f"*-{name}.{kind}" for name in FIGURES for kind in ("pdf", "png")):
        for path in folder.glob(pattern):
            path.unlink()
    with styled():
        for game in games:
            for name, draw in FIGURES.items():
                if figure := draw(View(game)):
                    for kind in ("png", "pdf"):
                        write_whole(folder / f"{game.name}-{name}.{kind}", render(figure, kind))
