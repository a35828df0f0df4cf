"""This module reads what the study published, and sets our matching scores beside it."""

import math
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bench.report import wording
from bench.statistics.scores import EnvScores, RowScores

HERE = Path(__file__).parent
TABLES = pd.read_csv(HERE / "tables.csv", comment="#")
CLAIMS = tomllib.loads((HERE / "claims.toml").read_text(encoding="utf-8"))
GAMES = TABLES["env"].unique().tolist()
EXPLAINERS = TABLES["explainer"].unique().tolist()


def study_game(env: EnvScores) -> str:
    """Name an env's game without the agent, or Mario's stage, which the study does not state."""
    return re.sub(r"^mario-\d-\d$", "mario", env.game_name)


def comparable(envs: list[EnvScores]) -> list[EnvScores]:
    """Return the envs that match the study's setting, with its explainers and their variants.

    Leaving out the other rows keeps a plugin from changing the correction of the claims' tests.
    """
    found = []
    for env in envs:
        rows = [row for row in env.rows if _is_of_the_study(row)]
        is_whole = set(EXPLAINERS) <= {row.label for row in rows}
        reference = env.record.identity.conditions.reference
        alike = study_game(env) in GAMES and reference == "background"
        if alike and not env.on_validation and is_whole:
            found.append(EnvScores(rows))
    return found


def _is_of_the_study(row: RowScores) -> bool:
    """Say whether a finished row is one of the study's built-in explainers, or a variant of one."""
    method = row.record.identity.explainer
    if row.record.status != "ok" or not method.built_in:
        return False
    for name in EXPLAINERS:
        if row.label in (name, *CLAIMS["variants"].get(name, [])):
            return method.name in (name, row.label)
    return False


ABOUT = (
    "Each cell is the value published by Zuo et al. (arXiv 2411.16120v1, Tables 2, 3 and 5), then "
    "the one measured here. The agents, states and hardware may differ. As their figures imply, "
    "Acc. is one-vs-rest and F1 a mean over actions in the first three columns; in the other two "
    "they are plain agreement and the harmonic mean. An action that the agent never takes counts "
    "as 0 in precision, recall and F1. Seconds are for their number of test states, without "
    "training, and theirs are on a GPU."
)


@dataclass(frozen=True)
class StudyCell:
    """A published value and our measurement of it make one line of `paper.csv`."""

    env: str
    explainer: str
    table: int
    published_metric: str
    published_mean: float
    published_std: float
    metric: str
    measured_mean: float
    measured_std: float
    ci_low: float
    ci_high: float
    n: int


def study_cells(env: EnvScores) -> Iterator[StudyCell]:
    """Yield each cell of the study's tables that was measured on an env."""
    for line in TABLES[TABLES["env"] == study_game(env)].itertuples():
        ours = env.row(line.explainer).summary(line.metric)
        if ours.known and line.metric in env.columns:
            states = 1 if math.isnan(line.published_states) else line.published_states
            yield StudyCell(
                env=env.name,
                explainer=line.explainer,
                table=line.table,
                published_metric=line.published_metric,
                published_mean=line.published_mean,
                published_std=line.published_std,
                metric=line.metric,
                measured_mean=ours.mean * states,
                measured_std=ours.std,
                ci_low=ours.ci_low,
                ci_high=ours.ci_high,
                n=ours.n,
            )


def side_by_side(env: EnvScores) -> list[tuple[str, ...]]:
    """Return a line for each published metric: its name, and then each explainer's two values."""
    texts = {}
    for cell in study_cells(env):
        column = env.columns[cell.metric]
        means = (cell.published_mean, cell.measured_mean)
        both = " / ".join(wording.number(mean, column) for mean in means)
        texts[cell.published_metric, cell.explainer] = both
    names = dict.fromkeys(name for name, _ in texts)
    return [(name, *(texts.get((name, label), "–") for label in EXPLAINERS)) for name in names]
