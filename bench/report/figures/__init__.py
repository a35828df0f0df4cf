"""Figures are for a paper, as PDF and PNG. None has a title: that is the caption's job."""

from pathlib import Path

from bench.files import write_whole
from bench.report.figures import charts, screens
from bench.report.figures.style import View, render, styled
from bench.statistics.scores import EnvScores

FIGURES = {
    "maps": screens.maps,
    "curves": charts.mean_curves,
    "cost": charts.quality_against_cost,
    "truth": screens.truth,
    "worst": screens.worst_cases,
    "reference": screens.state_and_reference,
    "state-curves": charts.state_curves,
    "confusion": charts.confusion_matrices,
}


def write_figures(envs: list[EnvScores], folder: Path) -> None:
    """Replaces the figures that an earlier report drew."""
    for pattern in (f"*-{name}.{kind}" for name in FIGURES for kind in ("pdf", "png")):
        for path in folder.glob(pattern):
            path.unlink()
    with styled():
        for env in envs:
            for name, draw in FIGURES.items():
                if figure := draw(View(env)):
                    for kind in ("png", "pdf"):
                        write_whole(folder / f"{env.name}-{name}.{kind}", render(figure, kind))
