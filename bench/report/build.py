"""Writes `reports/<name>/` from `results/<name>/`."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from bench.files import write_whole
from bench.report import frames
from bench.report.captions import ABOUT
from bench.report.frames import to_csv
from bench.report.latex import stock_table
from bench.report.paper.cells import cells
from bench.report.paper.claims import findings
from bench.report.paper.latex import latex_tables
from bench.report.paper.study import comparable
from bench.statistics.scores import GameScores, read_results
from bench.statistics.standings import Standings


def build_report(results: Path, reports: Path, redraw: bool = True) -> list[GameScores]:
    """Without `redraw`, the figures and the page are left alone if their inputs are unchanged."""
    scores = read_results(results)
    games = [Standings(game) for game in scores]
    write_tables(games, reports)
    stamp, inputs = reports / "figures" / ".inputs", _digest(results)
    page = reports / "index.html"
    if redraw or not (page.exists() and stamp.exists() and stamp.read_text() == inputs):
        from bench.report.figures import write_figures  # Matplotlib is slow to import.
        from bench.report.page import render_page

        write_figures(scores, stamp.parent)
        write_whole(page, render_page(results.name, games, stamp.parent))
        write_whole(stamp, inputs)
    return scores


def write_tables(games: list[Standings], reports: Path) -> None:
    for name, text in _tables(games):
        if text:
            write_whole(reports / name, text)
        else:
            (reports / name).unlink(missing_ok=True)


def _tables(games: list[Standings]) -> Iterator[tuple[str, str]]:
    """Each file's name and text, which is empty if there is nothing to say."""
    scores = [standings.game for standings in games]
    for table in ABOUT:
        having = [standings for standings in games if standings.metrics(table)]
        yield f"{table}.csv", to_csv(frames.table_frame(scores, (table,)))
        yield f"{table}.tex", stock_table(table, having) if having else ""
    yield "summary.csv", to_csv(frames.summary_frame(scores))
    yield "validity.csv", to_csv(frames.validity_frame(scores))
    yield "references.csv", to_csv(frames.reference_frame(scores))
    yield "rankings.csv", to_csv(frames.ranking_frame(scores))
    yield "comparisons.csv", to_csv(frames.comparison_frame(scores))
    yield "hardware.csv", to_csv(frames.hardware_frame(scores))
    study = comparable(scores)
    found = findings(study)
    yield "paper.csv", to_csv(pd.DataFrame(cell for game in study for cell in cells(game)))
    yield "claims.csv", to_csv(pd.DataFrame(found))
    yield "paper.tex", latex_tables(study, found) if found else ""


def _digest(results: Path) -> str:
    """Of the results, and of the code that sums them up and draws them."""
    package = Path(__file__).parents[1]
    code = [*package.glob("report/**/*.*"), *package.glob("statistics/*.py")]
    files = [*results.glob("[!.]*/*.*"), *(path for path in code if path.suffix != ".pyc")]
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, files)):
        digest.update(path.read_bytes())
    return digest.hexdigest()
