"""This module fills the study's Tables 2, 3 and 5 with our scores, in the study's own layout."""

from dataclasses import dataclass
from typing import Any

from bench.report import captions, wording
from bench.report.cells import Cell, Row, build_table
from bench.report.paper.study import METHODS, TABLES, name_rows, nearest, study_game
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import EnvScores

FIDELITY = {
    "accuracy": "Acc.",
    "precision_all": "Precision",
    "recall_all": "Recall",
    "f1_harmonic": "F1-score",
}
FRACTIONS = ("0.25", "0.5", "1.0")
CURVES = {"deletion": "↓ del", "insertion": "↑ ins"}
SECONDS = "seconds_per_state"
TIMED = ("visionmask", "lime", "rise")
BOLD = "As in the study, bold marks the best mean, whether or not its lead is significant."


@dataclass(frozen=True)
class StudyTable:
    """A study table has some columns of names, and then its figures."""

    name: str
    caption: str
    head: list[str]
    groups: list[str]
    """Each column of figures has a heading that it shares with its neighbours, or an empty one."""
    lines: list[tuple[list[str], list[Cell] | list[str]]]
    """Each line has its names, and then its figures."""
    records: list[dict[str, Any]]
    """These are the same lines, for the CSV file."""


def study_tables(envs: list[EnvScores]) -> list[StudyTable]:
    """Return each of the three tables for which the envs of `study.comparable` have scores."""
    return [table for build in (_table2, _table3, _table5) if (table := build(envs))]


def _table2(envs: list[EnvScores]) -> StudyTable | None:
    if not (by_env := _nearest_five(envs, list(FIDELITY))):
        return None
    lines: list = []
    records = []
    for env, rows in by_env.items():
        for index, title in enumerate(FIDELITY.values()):
            cells = [row.cells[index] for row in rows]
            lines.append((["" if index else env.title, title], cells))
            record: dict[str, Any] = {"env": env.name, "metric": title}
            for method, cell in zip(METHODS.values(), cells, strict=True):
                record |= {method: cell.summary.mean, f"{method}_std": cell.summary.std}
            visionmask, lime, *_ = rows
            records.append(record | {"VisionMask_row": visionmask.label, "LIME_row": lime.label})
    caption = (
        "Fidelity scores, as the mean ± the standard deviation over seeds; a method with one seed "
        "or none has no ±. Every column follows the study's text: Acc. is plain agreement, "
        "precision and recall are means over all the game's actions, and F1 is their harmonic "
        f"mean. {_sample(by_env)} {name_rows(list(by_env), 'accuracy')} {BOLD}"
    )
    head = ["Env", "Metric", *METHODS.values()]
    return StudyTable("table2", caption, head, [""] * len(METHODS), lines, records)


def _table3(envs: list[EnvScores]) -> StudyTable | None:
    names = [f"{kind}@{fraction}" for fraction in FRACTIONS for kind in CURVES]
    if not (by_env := _nearest_five(envs, names)):
        return None
    lines: list = []
    records = []
    for env, rows in by_env.items():
        for index, row in enumerate(rows):
            lines.append((["" if index else env.title, row.title], row.cells))
            record: dict[str, Any] = {"env": env.name, "method": row.title}
            for name, cell in zip(names, row.cells, strict=True):
                record |= {name: cell.summary.mean, f"{name}_std": cell.summary.std}
            records.append(record | {"row": row.label})
    caption = (
        "Insertion and deletion for the fractions 0.25, 0.5 and 1.0, as the mean ± the standard "
        f"deviation over the test states. {_sample(by_env)} {name_rows(list(by_env), names[0])} "
        f"{BOLD}"
    )
    head = ["Env", "Method", *list(CURVES.values()) * len(FRACTIONS)]
    groups = [fraction for fraction in FRACTIONS for _ in CURVES]
    return StudyTable("table3", caption, head, groups, lines, records)


def _table5(envs: list[EnvScores]) -> StudyTable | None:
    timed = []
    for env in envs:
        rows = [row for method in TIMED if (row := nearest(env, method, SECONDS))]
        if len(rows) == len(TIMED):
            timed.append(EnvScores(rows))
    if not timed:
        return None
    table = build_table([EnvLeaderboard(env) for env in timed], [SECONDS])
    lines: list = []
    records = []
    for env, block in zip(timed, table.blocks, strict=True):
        states = int(TABLES[TABLES["env"] == study_game(env)]["published_states"].max())
        cells = {row.label: row.cells[0] for row in block.rows}
        times = {}
        marked = []
        for method, row in zip(TIMED, env.rows, strict=True):
            cell = cells[row.label]
            time = times[METHODS[method]] = _clock(states * cell.summary.mean)
            marked.append(f"{time} ({cell.machine})" if cell.machine else time)
        lines.append(([env.title], marked))
        labels = {"VisionMask_row": env.rows[0].label, "LIME_row": env.rows[1].label}
        records.append({"env": env.name, **times, "states": states, **labels})
    sizes = wording.span([cell.summary.n for cell in table.cells if cell.summary.n])
    caption = (
        "Time to explain as many states as the study did, 970 in Mario and 4,000 in an Atari game, "
        f"as hh:mm:ss. It is scaled from {sizes} timed states, and leaves out VisionMask's "
        f"training. The rows are the nearest to the study's that were timed. "
        f"{name_rows(timed, SECONDS)} {' '.join(captions.timing(table))}"
    )
    head = ["Env", *(METHODS[method] for method in TIMED)]
    return StudyTable("table5", caption, head, [""] * len(TIMED), lines, records)


def _nearest_five(envs: list[EnvScores], column_names: list[str]) -> dict[EnvScores, list[Row]]:
    """Return the five nearest rows' scores, for each env on which all five have the columns."""
    found: dict[EnvScores, list[Row]] = {}
    for env in envs:
        five = [row for method in METHODS if (row := nearest(env, method, column_names[0]))]
        if len(five) < len(METHODS):
            continue
        board = EnvLeaderboard(EnvScores(five))
        best = {name: board.best(board.labels, name) for name in column_names}
        found[env] = []
        for title, row in zip(METHODS.values(), five, strict=True):
            cells = [Cell(env.columns[n], row.summary(n), best[n] == row.label) for n in best]
            found[env].append(Row(row.label, title, row.kind, cells))
    return found


def _sample(by_env: dict[EnvScores, list[Row]]) -> str:
    """State the number of states, and that of the seeds of the three stochastic methods."""
    summaries = [row.cells[0].summary for rows in by_env.values() for row in rows[:3]]
    states = wording.span([summary.n for summary in summaries])
    seeds = wording.span([summary.seeds for summary in summaries])
    return f"n = {states} test states per game. Seeds for VisionMask, LIME and RISE: {seeds}."


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}"
