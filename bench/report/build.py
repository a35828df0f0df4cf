"""This module writes `reports/<name>/` from `results/<name>/`."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from bench.report import dataframes
from bench.report.captions import ABOUT
from bench.report.dataframes import to_csv
from bench.report.latex import beside_the_study, stock_table, study_table
from bench.report.paper.claims import findings
from bench.report.paper.study import comparable, study_cells
from bench.report.paper.tables import study_tables
from bench.report.written import replace_files
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import EnvScores, read_results

PAGE = "index.html"


def build_report(results: Path, reports: Path, redraw: bool = True) -> list[EnvScores]:
    """Write the tables and the page of a folder of results, and return its scores.

    Without `redraw`, the page is left alone if its inputs are unchanged. If they have changed,
    the figures that an earlier report drew are out of date, and go.
    """
    envs = read_results(results)
    boards = [EnvLeaderboard(env) for env in envs]
    page = reports / PAGE
    stamp = f"\n<!-- {_digest(results)} -->\n".encode()
    is_current = page.exists() and page.read_bytes().endswith(stamp)
    if not is_current and (reports / "figures").is_dir():
        replace_files(reports / "figures", {})
    new_page = None
    if redraw or not is_current:
        from bench.report.page import render_page  # Matplotlib is slow to import.

        new_page = render_page(results.name, boards).encode() + stamp
    write_tables(boards, reports, new_page)
    return envs


def write_tables(boards: list[EnvLeaderboard], reports: Path, page: bytes | None = None) -> None:
    """Write each CSV and LaTeX table that has something to say, and the page if it is new."""
    tables = {name: text.encode() for name, text in _tables(boards) if text}
    replace_files(reports, tables | {PAGE: page})


def _tables(boards: list[EnvLeaderboard]) -> Iterator[tuple[str, str]]:
    """Yield each table's file name and text. The text is empty if there is nothing to say."""
    envs = [board.env for board in boards]
    for table in ABOUT:
        having = [board for board in boards if board.column_names(table)]
        yield f"{table}.csv", to_csv(dataframes.table_frame(envs, (table,)))
        yield f"{table}.tex", stock_table(table, having) if having else ""
    yield "summary.csv", to_csv(dataframes.summary_frame(envs))
    yield "validity.csv", to_csv(dataframes.validity_frame(envs))
    yield "truth_agreement.csv", to_csv(dataframes.agreement_frame(envs))
    yield "references.csv", to_csv(dataframes.reference_frame(envs))
    yield "rankings.csv", to_csv(dataframes.ranking_frame(envs))
    yield "comparisons.csv", to_csv(dataframes.comparison_frame(envs))
    yield "hardware.csv", to_csv(dataframes.hardware_frame(envs))
    study = comparable(envs)
    found = findings(study)
    yield "paper.csv", to_csv(pd.DataFrame(cell for env in study for cell in study_cells(env)))
    yield "claims.csv", to_csv(pd.DataFrame(found))
    yield "paper.tex", beside_the_study(study, found) if found else ""
    for each in study_tables(study):
        yield f"paper/{each.name}.csv", to_csv(pd.DataFrame(each.records))
        yield f"paper/{each.name}.tex", study_table(each)


def _digest(results: Path) -> str:
    """Return a digest of the results, and of the code that sums them up and draws them."""
    package = Path(__file__).parents[1]
    code = [*package.glob("report/**/*.*"), *package.glob("statistics/*.py")]
    code += package.glob("store/*.py")
    files = [*results.glob("[!.]*/*.*"), *(path for path in code if path.suffix != ".pyc")]
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, files)):
        digest.update(path.read_bytes())
    return digest.hexdigest()
