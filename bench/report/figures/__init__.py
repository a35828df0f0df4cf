"""Figures are for a paper, as PDF and PNG. None has a title: that is the caption's job."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from matplotlib.figure import Figure

from bench.report.evidence import first_questions, worst_questions
from bench.report.figures import answer, charts, screens
from bench.report.figures.style import View, render, styled
from bench.report.written import replace_files
from bench.statistics.pooled import leaderboard_of
from bench.statistics.scores import EnvScores, RowScores


@dataclass(frozen=True)
class FigureKind:
    """A kind of figure is a way of drawing a view, and what a row needs in order to appear."""

    draw: Callable[[View], Figure | None]
    """This leaves out the rows that it cannot show, and returns None if that is all of them."""
    has_data: Callable[[RowScores], object]
    metrics: tuple[str, ...]
    """Running a row with these metrics gives it the data."""
    shows_controls: bool = True

    def reason_to_omit(self, row: RowScores) -> str:
        """Say why the figure cannot show a row, or nothing if it can."""
        if row.kind != "explainer" and not self.shows_controls:
            return f"It is a {row.kind}, and this figure shows only explainers. Leave it out."
        if row.record.status != "ok":
            return f"It has no results: {row.record.reason}"
        if self.has_data(row):
            return ""
        for metric in self.metrics:
            if metric in row.failures:
                return f"The metric {metric} failed on it: {row.failures[metric]}"
        cure = f"Run it with --metrics {','.join(self.metrics)}."
        if all(metric in row.record.measurements for metric in self.metrics):
            return f"Its pictures are missing from {row.folder.path}. {cure}"
        return f"What the figure shows was not measured for it. {cure}"


def _has_curves(row: RowScores) -> bool:
    return row.gallery is not None and row.gallery.curves is not None


FIGURES = {
    "maps": FigureKind(screens.maps, attrgetter("gallery"), ("auc",)),
    "curves": FigureKind(charts.mean_curves, _has_curves, ("auc",)),
    "cost": FigureKind(charts.quality_against_cost, charts.has_quality_and_cost, ("auc", "timing")),
    "truth": FigureKind(screens.truth, first_questions, ("truth",)),
    "questions": FigureKind(screens.questions, worst_questions, ("truth",), shows_controls=False),
    "worst": FigureKind(screens.worst_cases, _has_curves, ("auc",), shows_controls=False),
    "reference": FigureKind(screens.state_and_reference, attrgetter("gallery"), ("auc",)),
    "state-curves": FigureKind(charts.state_curves, _has_curves, ("auc",)),
    "confusion": FigureKind(
        charts.confusion_matrices, attrgetter("confusion_tables"), ("fidelity",)
    ),
}


ANSWER = "answer"
"""This one figure pools the envs. Each of the `FIGURES` shows a single env."""


def write_figures(envs: list[EnvScores], folder: Path, formats: Sequence[str]) -> None:
    """Draw every figure of every env, in place of those that an earlier report drew."""
    files: dict[str, bytes] = {}
    with styled():
        for name, figure in _every_figure(envs):
            files |= {f"{name}.{suffix}": render(figure, suffix) for suffix in formats}
    replace_files(folder, files)


def _every_figure(envs: list[EnvScores]) -> Iterator[tuple[str, Figure]]:
    if figure := answer.quality_against_cost(leaderboard_of(envs), "page"):
        yield ANSWER, figure
    for env in envs:
        for name, kind in FIGURES.items():
            if figure := kind.draw(View(env)):
                yield f"{env.name}-{name}", figure
