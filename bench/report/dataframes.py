"""These DataFrames have one measurement on each line. The report's CSV files are made of them."""

import math
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from bench.statistics.leaderboard import Comparison, EnvLeaderboard
from bench.statistics.pooled import PooledLeaderboard
from bench.statistics.rankings import kendall_tau, reference_rankings, signed_means
from bench.statistics.scores import EnvScores, Summary
from bench.store.columns import TABLES

SCORE_COLUMNS = ["env", "explainer", "metric", *(field.name for field in fields(Summary))]
COMPARISON_COLUMNS = ["env", "metric", *(field.name for field in fields(Comparison))]
TESTED = ("fidelity", "auc", "audit", "truth", "custom")


def table_frame(envs: list[EnvScores], tables: tuple[str, ...] = TABLES) -> pd.DataFrame:
    """List every score of `tables`. One under another reference is named like `blur/accuracy`."""
    lines = []
    for env in envs:
        column_names = [column_name for table in tables for column_name in env.column_names(table)]
        for row in env.rows:
            for column_name in column_names:
                names = {"env": env.name, "explainer": row.label, "metric": column_name}
                lines.append(names | vars(row.summary(column_name)))
    return pd.DataFrame(lines, columns=SCORE_COLUMNS)


def comparison_frame(envs: list[EnvScores]) -> pd.DataFrame:
    """List the paired tests, with each pair of rows once and the earlier row first."""
    lines = []
    for board in map(EnvLeaderboard, envs):
        place = {label: index for index, label in enumerate(board.labels)}
        for column_name in filter(board.is_ranked, board.column_names(*TESTED)):
            for (label, other), comparison in board.comparisons(column_name).items():
                if place[label] < place[other]:
                    lines.append({"env": board.name, "metric": column_name} | vars(comparison))
    return pd.DataFrame(lines, columns=COMPARISON_COLUMNS)


def summary_frame(envs: list[EnvScores]) -> pd.DataFrame:
    """List each score over all the envs, which weigh alike. Controls are not ranked."""
    pooled = PooledLeaderboard(envs)
    column_names = pooled.column_names(*TESTED, "timing")
    ranks = {name: pooled.ranks(name) for name in column_names}
    agreement = {name: pooled.agreement(name) for name in column_names}
    lines = []
    for label in pooled.labels:
        for name in column_names:
            summary = pooled.summary(label, name)
            own_ranks = ranks[name].get(label, [math.nan])
            lines.append(
                {
                    "explainer": label,
                    "metric": name,
                    "mean": summary.mean,
                    "ci_low": summary.ci_low,
                    "ci_high": summary.ci_high,
                    "mean_rank": np.mean(own_ranks),
                    "best_rank": min(own_ranks),
                    "worst_rank": max(own_ranks),
                    "envs": len(pooled.envs_of(label, name)),
                    "mean_kendall_tau": agreement[name],
                }
            )
    return pd.DataFrame(lines)


def validity_frame(envs: list[EnvScores]) -> pd.DataFrame:
    """List how well each column orders the rows as the truth does. τ is positive if it does."""
    lines = []
    for board in map(EnvLeaderboard, envs):
        truth_names = list(board.headlines("truth"))
        truth = signed_means(board, truth_names[0], board.labels) if truth_names else {}
        for column_name in filter(board.has, board.column_names("validity")):
            scores = signed_means(board, column_name, board.labels)
            means = [
                board.summary(label, column_name).mean for label in signed_means(board, column_name)
            ]
            control = board.best(board.controls, column_name) or ""
            lines.append(
                {
                    "env": board.name,
                    "metric": board.columns[column_name].base_name,
                    "kendall_tau": kendall_tau(scores, truth),
                    "rows": len(scores.keys() & truth.keys()),
                    "best_control": control,
                    "best_control_mean": board.summary(control, column_name).mean,
                    "explainers_min": min(means, default=math.nan),
                    "explainers_max": max(means, default=math.nan),
                }
            )
    return pd.DataFrame(lines)


def reference_frame(envs: list[EnvScores]) -> pd.DataFrame:
    """List the scores under each reference, with the reference in a column of its own."""
    frame = table_frame(envs, ("references",))
    references = [name.partition("/")[0] for name in frame["metric"]]
    base_names = [name.partition("/")[2] for name in frame["metric"]]
    return frame.assign(metric=base_names, scoring_reference=references)


def ranking_frame(envs: list[EnvScores]) -> pd.DataFrame:
    """List each explainer's rank under each reference."""
    lines = []
    for env in envs:
        for ranking in reference_rankings(EnvLeaderboard(env)):
            for reference in ranking.scores:
                for label, rank in ranking.ranks(reference).items():
                    lines.append(
                        {
                            "env": env.name,
                            "metric": ranking.column_name,
                            "scoring_reference": reference,
                            "explainer": label,
                            "rank": rank,
                            "mean_kendall_tau": ranking.agreement,
                        }
                    )
    return pd.DataFrame(lines)


def hardware_frame(envs: list[EnvScores]) -> pd.DataFrame:
    """List where each row was timed."""
    lines = [
        (env.name, row.label, row.timing.hardware, row.timing.threads)
        for env in envs
        for row in env.rows
        if row.timing
    ]
    return pd.DataFrame(lines, columns=["env", "explainer", "hardware", "threads"])


def to_csv(frame: pd.DataFrame) -> str:
    """Write a DataFrame as CSV. The text is empty if the DataFrame has no lines."""
    return "" if frame.empty else frame.map(_field).to_csv(index=False, lineterminator="\n")


def _field(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{round(value, 12) + 0:.6g}"
    if isinstance(value, str) and value.startswith(tuple("=+-@")):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return value
