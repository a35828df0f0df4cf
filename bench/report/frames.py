"""The scores as DataFrames, with one measurement on each line. The CSV files are these."""

from dataclasses import asdict, fields

import pandas as pd

from bench.results.columns import TABLES
from bench.results.scores import GameScores, Summary
from bench.results.standings import Comparison, Standings

SCORE_COLUMNS = ["env", "explainer", "metric", *(field.name for field in fields(Summary))]
COMPARISON_COLUMNS = ["env", "metric", *(field.name for field in fields(Comparison))]
TESTED = ("fidelity", "auc", "audit", "truth", "custom")


def table_frame(games: list[GameScores], tables: tuple[str, ...] = TABLES) -> pd.DataFrame:
    """Every score of `tables`. One under another reference is named like `blur/accuracy`."""
    lines = []
    for game in games:
        metrics = [metric for table in tables for metric in game.metrics(table)]
        for row in game.rows:
            for metric in metrics:
                names = {"env": game.name, "explainer": row.label, "metric": metric}
                lines.append(names | vars(row.summary(metric)))
    return pd.DataFrame(lines, columns=SCORE_COLUMNS)


def comparison_frame(games: list[GameScores]) -> pd.DataFrame:
    """The paired tests: each pair of rows once, with the earlier row first."""
    lines = []
    for game in games:
        standings = Standings(game)
        place = {row.label: index for index, row in enumerate(game.rows)}
        metrics = [metric for table in TESTED for metric in game.metrics(table)]
        for metric in (metric for metric in metrics if game.columns[metric].sign):
            for (label, other), comparison in standings.comparisons(metric).items():
                if place[label] < place[other]:
                    lines.append({"env": game.name, "metric": metric} | asdict(comparison))
    return pd.DataFrame(lines, columns=COMPARISON_COLUMNS)
