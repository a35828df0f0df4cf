"""LaTeX tables, laid out like the paper's Tables 2, 3 and 5."""

import math
from collections.abc import Iterator
from itertools import groupby

from bench.report import wording
from bench.report.tex import Tabular, document, escape, floats, line, tabular
from bench.results.format1 import COLUMNS as METRICS
from bench.results.format1 import FRACTIONS
from bench.results.scores import RowScores
from bench.results.standings import Standings

COLUMNS = 5
"""What fits the width of an article's page."""
FIDELITY = ("accuracy", "precision", "recall", "f1", "mask_area", "degenerate")
ARROWS = {1: r"$\uparrow$\,", -1: r"$\downarrow$\,", 0: ""}
CAPTIONS = {
    "fidelity": (
        "Fidelity: how well the action on the soft overlay matches the action on the state. "
        r"Mean $\pm$ standard deviation over seeds, where there are several. Read it beside the "
        "mask's area, since keeping everything scores 1."
    ),
    "auc": (
        "Area under the deletion and insertion curves, up to three fractions of the pixels. "
        r"Mean $\pm$ standard deviation over states."
    ),
    "timing": "Time, and states passed through the policy. * marks an extrapolated total.",
    "audit": (
        r"The audit. Mean $\pm$ standard deviation over states. A heading's $n$ is the most that "
        "any row has: a state where a metric is undefined is left out, and n/a means all were."
    ),
}


def latex_table(table: str, games: list[Standings]) -> str:
    """One or more `table*` floats."""
    if table == "auc":
        tabulars = [_auc(game) for game in games]
    elif table == "audit":
        tabulars = [each for game in games for each in _audit(game)]
    else:
        metrics = FIDELITY if table == "fidelity" else games[0].game.metrics(table)
        tabulars = list(_explainers_in_columns(games, list(metrics)))
    return document(floats(table, tabulars, _caption(table, games)))


def _explainers_in_columns(games: list[Standings], metrics: list[str]) -> Iterator[Tabular]:
    records = {row.label: row.record for standings in games for row in standings.game.rows}
    ordered = sorted(records.values(), key=lambda r: (r.control, r.position, r.explainer))
    marks = wording.machine_marks([standings.game for standings in games])
    for control, group in groupby(ordered, key=lambda record: record.control):
        for labels in _chunks([record.explainer for record in group], COLUMNS):
            body = []
            for standings in games:
                rows = {row.label: row for row in standings.game.rows}
                body.append(r"\midrule")
                for metric in metrics:
                    game = escape(standings.game.name) if metric == metrics[0] else ""
                    cells = [_cell(standings, rows.get(label), metric, marks) for label in labels]
                    body.append(line(game, METRICS[metric].title, *cells))
            head = [line("Env", "Metric", *map(escape, labels))]
            if control:
                span = rf"\multicolumn{{{len(labels)}}}{{c}}{{\emph{{Controls}}}}"
                head.insert(0, line("", "", span))
            yield tabular(len(labels), [*head, *body])


def _auc(standings: Standings) -> Tabular:
    metrics = standings.game.metrics("auc")
    spans = (rf"\multicolumn{{2}}{{c}}{{{fraction}}}" for fraction in FRACTIONS)
    kinds = (ARROWS[METRICS[metric].sign] + metric[:3] for metric in metrics)
    head = [line("Env", "Method", *spans), line("", "", *kinds)]
    return tabular(len(metrics), head + _explainers_in_rows(standings, metrics))


def _audit(standings: Standings) -> Iterator[Tabular]:
    for metrics in _chunks(standings.game.metrics("audit"), COLUMNS + 1):
        titles = (ARROWS[METRICS[m].sign] + METRICS[m].title for m in metrics)
        sizes = (f"$n={max(row.summary(m).n for row in standings.game.rows)}$" for m in metrics)
        head = [line("Env", "Method", *titles), line("", "", *sizes)]
        yield tabular(len(metrics), head + _explainers_in_rows(standings, metrics))


def _explainers_in_rows(standings: Standings, metrics: list[str]) -> list[str]:
    game, lines = standings.game, []
    for title, rows in ((escape(game.name), game.explainers), (r"\emph{Controls}", game.controls)):
        lines += [r"\midrule"] if rows else []
        for row in rows:
            cells = [_cell(standings, row, metric, {}) for metric in metrics]
            lines.append(line(title if row is rows[0] else "", escape(row.label), *cells))
    return lines


def _cell(standings: Standings, row: RowScores | None, metric: str, marks: dict[str, str]) -> str:
    if row is None:
        return "--"
    summary = row.summary(metric)
    text = wording.cell(summary, metric).replace("–", "--")
    if summary.known and summary.mean < 0:
        text = text.replace("-", "$-$")
    if standings.leads(row, metric):
        text = rf"\textbf{{{text}}}"
    if standings.trails_controls(row, metric):
        text += r"$^\dagger$"
    if mark := wording.machine_mark(row, metric, marks):
        text += rf"\textsuperscript{{{mark}}}"
    if not math.isnan(summary.std):
        text += rf"{{\tiny$\pm${summary.std:.3f}}}".replace("$0.", "$.")
    return text


def _caption(table: str, games: list[Standings]) -> str:
    sizes = {standings.game.record.identity.conditions.states for standings in games}
    seeds = max(len(row.results) for standings in games for row in standings.game.rows)
    parts = [CAPTIONS[table]]
    if table == "timing":
        parts += [escape(wording.about_timing([standings.game for standings in games]))]
        parts += [f"The test split has $n={max(sizes)}$ states. Bold marks the lowest, untested."]
    else:
        parts += [f"$n={max(sizes)}$ states per game; {seeds} seed{'s' * (seeds > 1)}."]
        parts += map(escape, wording.missing_seeds([standings.game for standings in games]))
        parts += [escape(wording.MARKS), wording.DAGGER if table != "fidelity" else ""]
        few = (standings.game.name for standings in games if not standings.has_intervals)
        parts += [escape(f"{name} {wording.NO_INTERVALS}") for name in few]
    parts.append("Controls never look at the agent.")
    for record in (row.record for standings in games for row in standings.game.rows):
        if record.status != "ok":
            what = "failed" if record.status == "failed" else "was skipped"
            parts.append(
                escape(f"{record.explainer} {what} on {record.env}: {record.reason[:160]}")
            )
    return " ".join(filter(None, parts))


def _chunks(items: list[str], size: int) -> list[list[str]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
