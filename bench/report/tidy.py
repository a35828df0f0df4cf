"""The CSV files: one measurement on each line."""

import csv
import io
import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from bench.report.sweep import SWEPT, has_sweep, rankings
from bench.results.format1 import REFERENCES
from bench.results.scores import GameScores, RowScores
from bench.results.standings import Standings

Line = dict[str, Any]


def table_lines(game: GameScores, table: str) -> Iterator[Line]:
    for row in game.rows:
        for metric in game.metrics(table):
            yield _line(row, metric, metric)


def reference_lines(game: GameScores) -> Iterator[Line]:
    for row in game.rows if has_sweep(game) else ():
        for reference in REFERENCES:
            for metric in SWEPT:
                yield _line(row, metric, f"{reference}/{metric}") | {"scoring_reference": reference}


def ranking_lines(game: GameScores) -> Iterator[Line]:
    for ranking in rankings(game):
        for reference in REFERENCES:
            for label, rank in zip(ranking.labels, ranking.ranks(reference), strict=True):
                yield {
                    "env": game.name,
                    "metric": ranking.metric,
                    "scoring_reference": reference,
                    "explainer": label,
                    "rank": rank,
                    "mean_kendall_tau": ranking.agreement,
                }


def comparison_lines(standings: Standings) -> Iterator[Line]:
    """Each pair once, with the earlier row first."""
    game = standings.game
    place = {row.label: index for index, row in enumerate(game.rows)}
    for metric in (m for table in ("fidelity", "auc", "audit") for m in game.metrics(table)):
        pairs = standings.comparisons(metric) if game.columns[metric].sign else {}
        for (label, other), comparison in pairs.items():
            if place[label] < place[other]:
                yield {"env": game.name, "metric": metric} | asdict(comparison)


def hardware_lines(game: GameScores) -> Iterator[Line]:
    for row in game.rows:
        if row.timing:
            machine = {"hardware": row.timing.hardware, "threads": row.timing.threads}
            yield {"env": game.name, "explainer": row.label} | machine


def to_csv(lines: list[Line]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(lines[0])
    writer.writerows([_cell(value) for value in line.values()] for line in lines)
    return text.getvalue()


def _line(row: RowScores, metric: str, column: str) -> Line:
    names = {"env": row.record.env, "explainer": row.label, "metric": metric}
    return names | asdict(row.summary(column))


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{round(value, 12) + 0:.6g}"
    if isinstance(value, str) and value.startswith(tuple("=+-@")):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return value
