"""Each cell of the study's tables, beside our measurement under the matching definition."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from bench.report import wording
from bench.report.paper.study import EXPLAINERS, TABLES, study_game
from bench.statistics.scores import GameScores

ABOUT = (
    "Each cell is the value published by Zuo et al. (arXiv 2411.16120v1, Tables 2, 3 and 5), then "
    "the one measured here. The agents, states and hardware may differ. As their figures imply, "
    "Acc. is one-vs-rest and F1 a mean over actions in the first three columns; in the other two "
    "they are plain agreement and the harmonic mean. An action that the agent never takes counts "
    "as 0 in precision, recall and F1. Seconds are for their number of test states, without "
    "training, and theirs are on a GPU."
)


@dataclass(frozen=True)
class Cell:
    """One line of `paper.csv`."""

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


def cells(game: GameScores) -> Iterator[Cell]:
    for line in TABLES[TABLES["env"] == study_game(game)].itertuples():
        ours = game.row(line.explainer).summary(line.metric)
        if ours.known and line.metric in game.columns:
            states = 1 if math.isnan(line.published_states) else line.published_states
            yield Cell(
                env=game.name,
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


def grid(game: GameScores) -> list[tuple[str, ...]]:
    """A line for each metric: the study's name for it, then its explainers' cells."""
    texts = {}
    for cell in cells(game):
        column, means = game.columns[cell.metric], (cell.published_mean, cell.measured_mean)
        both = " / ".join(wording.number(mean, column) for mean in means)
        texts[cell.published_metric, cell.explainer] = both
    names = dict.fromkeys(name for name, _ in texts)
    return [(name, *(texts.get((name, label), "–") for label in EXPLAINERS)) for name in names]
