"""These DataFrames have one measurement on each line. The report's CSV files are made of them."""

import math
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from bench.statistics.leaderboard import Comparison, EnvLeaderboard
from bench.statistics.pooled import PooledLeaderboard
from bench.statistics.rankings import (
    agreement_of_tests,
    kendall_tau,
    reference_rankings,
    signed_means,
)
from bench.statistics.scores import EnvScores, Summary
from bench.store.columns import TABLES
from bench.store.roles import PLANTED, REAL, ROLES

SCORE_COLUMNS = ["env", "explainer", "metric", *(field.name for field in fields(Summary))]
COMPARISON_COLUMNS = ["env", "metric", *(field.name for field in fields(Comparison))]
TESTED = ("prediction", "fidelity", "auc", "audit", "truth", "custom")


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
            own_ranks = [*map(float, ranks[name].get(label, {}).values())] or [math.nan]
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
    """List how well each ordinary score orders the rows as truth does. τ is positive if it does.

    The planted test is compared with the score on its own marked states, and the real test with
    the score on the real agent.
    """
    lines = []
    for board in map(EnvLeaderboard, envs):
        labels = board.explainers + board.controls
        planted = signed_means(board, PLANTED, labels)
        real = signed_means(board, REAL, labels)
        for name in (name for name, role in ROLES.items() if role.judged):
            marked_name = f"marked/{name}"
            marked = signed_means(board, marked_name, labels)
            ordinary = signed_means(board, name, labels)
            if not (marked or (ordinary and real)):
                continue
            explainers = signed_means(board, marked_name)
            means = [board.summary(label, marked_name).mean for label in explainers]
            control = board.best(board.controls, marked_name) or ""
            lines.append(
                {
                    "env": board.name,
                    "metric": name,
                    "kendall_tau": kendall_tau(marked, planted),
                    "kendall_tau_real": kendall_tau(ordinary, real),
                    "rows": len(marked.keys() & planted.keys() or ordinary.keys() & real.keys()),
                    "best_control": control,
                    "best_control_mean": board.summary(control, marked_name).mean,
                    "explainers_min": min(means, default=math.nan),
                    "explainers_max": max(means, default=math.nan),
                }
            )
    return pd.DataFrame(lines)


def agreement_frame(envs: list[EnvScores]) -> pd.DataFrame:
    """List how well the two tests of truth agree on each env, and on the mean of several."""
    pooled = PooledLeaderboard(envs)
    lines = []
    for board in [*pooled.boards, pooled] if len(envs) > 1 else pooled.boards:
        if agreement := agreement_of_tests(board):
            lines.append({"env": board.name} | vars(agreement))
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
    """List where each row was timed, and where a learned one was fitted."""
    lines = [
        (env.name, row.label, row.timing.hardware, row.timing.threads, row.timing.fit_hardware)
        for env in envs
        for row in env.rows
        if row.timing
    ]
    return pd.DataFrame(lines, columns=["env", "explainer", "hardware", "threads", "fit_hardware"])


def to_csv(frame: pd.DataFrame) -> str:
    """Write a DataFrame as CSV. The text is empty if the DataFrame has no lines."""
    return "" if frame.empty else frame.map(_field).to_csv(index=False, lineterminator="\n")


def _field(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{round(value, 12) + 0:.6g}"
    if isinstance(value, str) and value.startswith(tuple("=+-@")):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return value
