"""Writes `reports/<name>/` from `results/<name>/`."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from bench.files import write_whole
from bench.report import tidy
from bench.report.latex import latex_table
from bench.report.paper.cells import cells
from bench.report.paper.claims import findings
from bench.report.paper.latex import latex_tables
from bench.report.paper.study import comparable
from bench.results.reading import read_results
from bench.results.scores import GameScores
from bench.results.standings import Standings

TABLES: tuple[str, ...] = ("fidelity", "auc", "timing", "audit")


def build_report(results: Path, reports: Path, redraw: bool = True) -> list[GameScores]:
    """Without `redraw`, the figures and the page are left alone if their inputs are unchanged."""
    games = [Standings(game) for game in read_results(results)]
    write_tables(games, reports)
    stamp, inputs = reports / "figures" / ".inputs", _digest(results)
    page = reports / "index.html"
    if redraw or not (page.exists() and stamp.exists() and stamp.read_text() == inputs):
        from bench.report.figures import write_figures  # Matplotlib is slow to import.
        from bench.report.page import render_page

        write_figures(games, stamp.parent)
        write_whole(page, render_page(results.name, games))
        write_whole(stamp, inputs)
    return [standings.game for standings in games]


def write_tables(games: list[Standings], reports: Path) -> None:
    for name, text in _tables(games):
        if text:
            write_whole(reports / name, text)
        else:
            (reports / name).unlink(missing_ok=True)


def _tables(games: list[Standings]) -> Iterator[tuple[str, str]]:
    """Each file's name and text, which is empty if there is nothing to say."""
    scores = [standings.game for standings in games]
    for table in TABLES:
        having = [standings for standings in games if standings.game.metrics(table)]
        yield f"{table}.csv", _csv(tidy.table_lines(standings.game, table) for standings in having)
        yield f"{table}.tex", latex_table(table, having) if having else ""
    yield "references.csv", _csv(map(tidy.reference_lines, scores))
    yield "rankings.csv", _csv(map(tidy.ranking_lines, scores))
    yield "comparisons.csv", _csv(map(tidy.comparison_lines, games))
    yield "hardware.csv", _csv(map(tidy.hardware_lines, scores))
    study = comparable(scores)
    found = findings(study)
    yield "paper.csv", _csv(map(asdict, cells(game)) for game in study)
    yield "claims.csv", _csv([map(asdict, found)])
    yield "paper.tex", latex_tables(study, found) if found else ""


def _csv(by_game: Iterable[Iterable[tidy.Line]]) -> str:
    lines = [line for game in by_game for line in game]
    return tidy.to_csv(lines) if lines else ""


def _digest(results: Path) -> str:
    """Of the results, and of the code that draws them."""
    code = Path(__file__).parent
    files = [*results.glob("*/*.*"), *(p for p in code.rglob("*.*") if p.suffix != ".pyc")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()
