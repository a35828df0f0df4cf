"""The scores as DataFrames, with one measurement on each line. The CSV files are these."""

import math
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from bench.report.sweep import rankings
from bench.statistics.contest import Comparison
from bench.statistics.pooled import Pooled
from bench.statistics.rankings import kendall_tau, merits
from bench.statistics.scores import GameScores, Summary
from bench.statistics.standings import Standings
from bench.store.columns import TABLES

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
    for standings in map(Standings, games):
        place = {label: index for index, label in enumerate(standings.labels)}
        metrics = [metric for table in TESTED for metric in standings.metrics(table)]
        for metric in filter(standings.is_ranked, metrics):
            for (label, other), comparison in standings.comparisons(metric).items():
                if place[label] < place[other]:
                    lines.append({"env": standings.name, "metric": metric} | vars(comparison))
    return pd.DataFrame(lines, columns=COMPARISON_COLUMNS)


def summary_frame(games: list[GameScores]) -> pd.DataFrame:
    """Each score over all the games, which weigh alike. Controls are not ranked."""
    pooled = Pooled(games)
    metrics = [metric for table in (*TESTED, "timing") for metric in pooled.metrics(table)]
    ranks = {metric: pooled.ranks(metric) for metric in metrics}
    agreement = {metric: pooled.agreement(metric) for metric in metrics}
    lines = []
    for label in pooled.labels:
        for metric in metrics:
            summary, own = pooled.summary(label, metric), ranks[metric].get(label, [math.nan])
            lines.append(
                {
                    "explainer": label,
                    "metric": metric,
                    "mean": summary.mean,
                    "ci_low": summary.ci_low,
                    "ci_high": summary.ci_high,
                    "mean_rank": np.mean(own),
                    "best_rank": min(own),
                    "worst_rank": max(own),
                    "envs": len(pooled.games_of(label, metric)),
                    "mean_kendall_tau": agreement[metric],
                }
            )
    return pd.DataFrame(lines)


def validity_frame(games: list[GameScores]) -> pd.DataFrame:
    """Whether each metric orders the rows as the truth does. τ is positive where it does."""
    lines = []
    for standings in map(Standings, games):
        truth = merits(standings, "localization", standings.labels)
        for metric in filter(standings.has, standings.metrics("validity")):
            scores = merits(standings, metric, standings.labels)
            means = [standings.summary(label, metric).mean for label in merits(standings, metric)]
            control = standings.best(standings.controls, metric) or ""
            lines.append(
                {
                    "env": standings.name,
                    "metric": standings.columns[metric].base_name,
                    "kendall_tau": kendall_tau(scores, truth),
                    "rows": len(scores.keys() & truth.keys()),
                    "best_control": control,
                    "best_control_mean": standings.summary(control, metric).mean,
                    "explainers_min": min(means, default=math.nan),
                    "explainers_max": max(means, default=math.nan),
                }
            )
    return pd.DataFrame(lines)


def reference_frame(games: list[GameScores]) -> pd.DataFrame:
    frame = table_frame(games, ("references",))
    names = [name.partition("/") for name in frame["metric"]]
    return frame.assign(metric=[n[2] for n in names], scoring_reference=[n[0] for n in names])


def ranking_frame(games: list[GameScores]) -> pd.DataFrame:
    lines = []
    for game in games:
        for ranking in rankings(Standings(game)):
            for reference in ranking.scores:
                for label, rank in ranking.ranks(reference).items():
                    lines.append(
                        {
                            "env": game.name,
                            "metric": ranking.metric,
                            "scoring_reference": reference,
                            "explainer": label,
                            "rank": rank,
                            "mean_kendall_tau": ranking.agreement,
                        }
                    )
    return pd.DataFrame(lines)


def hardware_frame(games: list[GameScores]) -> pd.DataFrame:
    lines = [
        (game.name, row.label, row.timing.hardware, row.timing.threads)
        for game in games
        for row in game.rows
        if row.timing
    ]
    return pd.DataFrame(lines, columns=["env", "explainer", "hardware", "threads"])


def to_csv(frame: pd.DataFrame) -> str:
    """Empty if there are no lines."""
    return "" if frame.empty else frame.map(_field).to_csv(index=False, lineterminator="\n")


def _field(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{round(value, 12) + 0:.6g}"
    if isinstance(value, str) and value.startswith(tuple("=+-@")):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return value
