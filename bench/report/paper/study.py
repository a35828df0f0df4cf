"""This module reads what the study published, and finds the rows nearest to its methods."""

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
METHODS = {
    "visionmask": "VisionMask",
    "lime": "LIME",
    "rise": "RISE",
    "greydanus": "Greydanus",
    "sarfa": "SARFA",
}
NEAREST_FIRST = {
    "visionmask": ["visionmask-resnet50", "visionmask-paper", "visionmask"],
    "lime": ["lime-stock", "lime"],
}
"""Each of these built-ins can stand for the study's method. The other methods have one each."""
ABOUT = (
    "Each cell is the value published by Zuo et al. (arXiv 2411.16120v1, Tables 2, 3 and 5), then "
    "the one measured here. The agents, states and hardware may differ. As their figures imply, "
    "Acc. is one-vs-rest and F1 a mean over actions in the first three columns; in the other two "
    "they are plain agreement and the harmonic mean. An action that the agent never takes counts "
    "as 0 in precision, recall and F1. Seconds are for their number of test states, without "
    "training, and theirs are on a GPU."
)

TextTable = tuple[tuple[str, ...], list[tuple[str, ...]]]
"""A table of plain text has its headings, and then its lines."""


def study_game(env: EnvScores) -> str:
    """Name an env's game without the agent, or Mario's stage, which the study does not state."""
    return re.sub(r"^mario-\d-\d$", "mario", env.game_name)


def comparable(envs: list[EnvScores]) -> list[EnvScores]:
    """Return the envs that match the study's setting, and have a row for each of its methods."""
    found = []
    for env in envs:
        reference = env.record.identity.conditions.reference
        is_alike = study_game(env) in GAMES and reference == "background" and not env.on_validation
        if is_alike and all(stand_ins([env], method) for method in METHODS):
            found.append(env)
    return found


def stand_ins(envs: list[EnvScores], method: str) -> list[RowScores]:
    """Return the finished rows that can stand for one of the study's methods, nearest first.

    Each must have a built-in's own label, unless it has the study's backbone.
    """
    names = NEAREST_FIRST.get(method, [method])
    found = []
    for row in (row for env in envs for row in env.rows):
        identity = row.record.identity.explainer
        is_built_in = row.record.status == "ok" and identity.built_in and identity.name in names
        is_named = row.label in names and identity.name in (method, row.label)
        if is_built_in and (is_named or _has_resnet(row)):
            found.append(row)
    order = [*names, *(row.label for row in found)]
    return sorted(found, key=lambda row: (not _has_resnet(row), order.index(row.label)))


def nearest(env: EnvScores, method: str, column_name: str) -> RowScores | None:
    """Return the nearest row to one of the study's methods that has a score in a column."""
    return next((row for row in stand_ins([env], method) if row.summary(column_name).known), None)


def _has_resnet(row: RowScores) -> bool:
    return row.record.identity.explainer.options.get("backbone") == "resnet50"


def describe(row: RowScores) -> str:
    """Name a row, and say how it stands to the study's method."""
    options = row.record.identity.explainer.options
    facts = []
    if "backbone" in options:
        facts.append("the study's ResNet-50" if _has_resnet(row) else "our compact network")
        has_their_loss = (options.get("area"), options.get("smooth")) == (0.3, 1)
        facts.append("the study's loss weights" if has_their_loss else "our loss weights")
        if _has_resnet(row) and (notes := row.record.fit_notes):
            facts.append(f"{wording.counted(notes['epochs'], 'epoch')} in {notes['dtype']}")
    elif "segmenter" in options:
        is_stock = options["segmenter"] == "stock"
        facts.append("the package as it comes, as in the study" if is_stock else "our segments")
    return f"{row.label} ({', '.join(facts)})" if facts else row.label


def name_rows(envs: list[EnvScores], column_name: str) -> str:
    """Say which rows stand for VisionMask and LIME in a column, and where if the envs differ."""
    sentences = []
    for method in NEAREST_FIRST:
        places: dict[str, list[str]] = {}
        for env in envs:
            if row := nearest(env, method, column_name):
                places.setdefault(describe(row), []).append(env.title)
        rows = [f"{row} on {wording.listed(titles)}" for row, titles in places.items()]
        if named := "; ".join(rows if len(places) > 1 else places):
            sentences.append(f"{METHODS[method]} is the row {named}.")
    return " ".join(sentences)


def about_cells(envs: list[EnvScores]) -> str:
    """Write the caption of the published values beside ours."""
    scored = name_rows(envs, "accuracy") or name_rows(envs, "insertion@0.25")
    timed = name_rows(envs, "seconds_per_state")
    if timed and timed != scored:
        return f"{ABOUT} {scored} Seconds are of the nearest rows that were timed. {timed}"
    return f"{ABOUT} {scored}"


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
    row: str
    """This row of ours stands for the study's `explainer`."""


def study_cells(env: EnvScores) -> Iterator[StudyCell]:
    """Yield each cell of the study's tables that was measured on an env."""
    for line in TABLES[TABLES["env"] == study_game(env)].itertuples():
        if (row := nearest(env, line.explainer, line.metric)) is None:
            continue
        ours = row.summary(line.metric)
        metric, mean = line.metric, ours.mean
        if not math.isnan(states := line.published_states):
            metric, mean = f"seconds_for_{states:.0f}_states", mean * states
        yield StudyCell(
            env=env.name,
            explainer=line.explainer,
            table=line.table,
            published_metric=line.published_metric,
            published_mean=line.published_mean,
            published_std=line.published_std,
            metric=metric,
            measured_mean=mean,
            measured_std=ours.std,
            ci_low=ours.ci_low,
            ci_high=ours.ci_high,
            n=ours.n,
            row=row.label,
        )


def side_by_side(env: EnvScores) -> TextTable:
    """Give each published metric a line, with each method's published and measured value."""
    texts = {}
    for cell in study_cells(env):
        write = wording.significant if cell.table == 5 else "{:.3f}".format
        both = f"{write(cell.published_mean)} / {write(cell.measured_mean)}"
        texts[cell.published_metric, cell.explainer] = both
    lines = []
    for name in dict.fromkeys(name for name, _ in texts):
        lines.append((name, *(texts.get((name, method), "–") for method in METHODS)))
    return ("Metric", *METHODS.values()), lines
