"""Figures for a paper, as PDF and PNG."""

from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from bench.files import write_whole
from bench.report.figures import charts, frames
from bench.report.figures.style import render, styled
from bench.results.scores import GameScores
from bench.results.standings import Standings

FIGURES = {
    "maps": frames.maps,
    "worst": frames.worst_cases,
    "reference": frames.state_and_reference,
    "curves": charts.mean_curves,
    "state-curves": charts.state_curves,
    "confusion": charts.confusion_matrices,
    "cost": charts.quality_against_cost,
}


def write_figures(games: list[Standings], folder: Path) -> None:
    """Replaces the figures that an earlier report drew."""
    for pattern in (f"*-{name}.{kind}" for name in FIGURES for kind in ("pdf", "png")):
        for path in folder.glob(pattern):
            path.unlink()
    with styled():
        for standings in games:
            for name, figure in _figures(standings.game):
                for kind in ("png", "pdf"):
                    path = folder / f"{standings.game.name}-{name}.{kind}"
                    write_whole(path, render(figure, kind))


def _figures(game: GameScores) -> Iterator[tuple[str, Figure]]:
    for name, draw in FIGURES.items():
        if figure := draw(game):
            yield name, figure
