"""Writes `reports/<name>/` from `results/<name>/`."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from bench.files import write_whole
from bench.report import tidy
from bench.report.latex import latex_table
from bench.report.standings import Standings
from bench.results.scores import read_results
from bench.settings import Family

TABLES: tuple[str, ...] = get_args(Family)


def build_report(results: Path, reports: Path, redraw: bool = True) -> list[Standings]:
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
    return games


def write_tables(games: list[Standings], reports: Path) -> None:
    def write_csv(name: str, by_game: Iterable[Iterable[tidy.Line]]) -> None:
        lines = [line for game in by_game for line in game]
        _write_or_remove(reports / f"{name}.csv", tidy.to_csv(lines) if lines else None)

    for table in TABLES:
        having = [standings for standings in games if standings.game.metrics(table)]
        write_csv(table, (tidy.table_lines(standings.game, table) for standings in having))
        latex = latex_table(table, having) if having else None
        _write_or_remove(reports / f"{table}.tex", latex)
    write_csv("references", (tidy.reference_lines(standings.game) for standings in games))
    write_csv("rankings", (tidy.ranking_lines(standings.game) for standings in games))
    write_csv("comparisons", map(tidy.comparison_lines, games))


def _write_or_remove(path: Path, text: str | None) -> None:
    if text:
        write_whole(path, text)
    else:
        path.unlink(missing_ok=True)


def _digest(results: Path) -> str:
    """Of the results, and of the code that draws them."""
    code = Path(__file__).parent
    files = [*results.glob("*/*.*"), *code.rglob("*.py"), *code.glob("templates/*")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()
