"""The `table` and `figure` commands write chosen rows and columns, for a paper."""

import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import pandas as pd

from bench.errors import InputError, unknown
from bench.files import write_whole
from bench.lists import as_list
from bench.report import captions, latex, overview
from bench.report.cells import PLAIN_CAUTIONS, SYMBOLS, Cell, Spread, Table, build_table, heading
from bench.report.dataframes import to_csv
from bench.report.typesetting import WIDTHS
from bench.report.wording import escape_markdown
from bench.statistics.leaderboard import Leaderboard
from bench.statistics.pooled import PooledLeaderboard, leaderboard_of
from bench.statistics.scores import EnvScores

if TYPE_CHECKING:
    from matplotlib.figure import Figure


TRUTH = "truth"
"""As the name of a column, this stands for both tests of truth."""
Option = TypeVar("Option", bound=str)
Names = str | Iterable[str] | None


class TooWideWarning(UserWarning):
    """The chosen columns do not fit the chosen width."""


class ForPapers:
    """These are the methods of `Results` that write a table or a figure."""

    _games: list[EnvScores]

    def write_table(
        self,
        to: str | Path,
        *,
        rows: Names = None,
        columns: Names = None,
        env: Names = None,
        titles: Mapping[str, str] | None = None,
        latex_titles: Mapping[str, str] | None = None,
        width: str = "column",
        spread: Spread = "ci",
        pooled: bool = False,
    ) -> None:
        """Write a table as the command `table` does, and warn if it is too wide.

        Args:
            to: A .tex, .csv or .md file.
            rows: Labels or titles, as a list or with commas, in the order to show.
            columns: Scores, likewise. By default they are the headline scores.
            env: Envs, likewise. By default they are all.
            titles: Other names for rows, columns and envs, as plain text.
            latex_titles: The same, as raw LaTeX.
            width: "column" or "page", of a two-column paper.
            spread: What follows ±: "ci", "std" or "none".
            pooled: Whether to give the mean over the envs.
        """
        to = Path(to).expanduser()
        kind = _one_of("kind of file", to.suffix, (".tex", ".csv", ".md"))
        width = _one_of("width", width, WIDTHS)
        spread = _one_of("spread", spread, get_args(Spread))
        envs = _chosen_envs(self._games, env)
        whole = PooledLeaderboard(envs)
        boards: Sequence[Leaderboard] = [whole] if pooled else whole.boards
        column_titles = _column_titles(whole)
        labels = _chosen("row", rows, whole.titles)
        column_names = _chosen_columns(whole, columns)
        stored_titles = whole.titles | column_titles | {board.name: board.title for board in boards}
        titles = _by_name(titles, stored_titles)
        latex_titles = _by_name(latex_titles, stored_titles)

        cautions = SYMBOLS if kind == ".csv" else PLAIN_CAUTIONS
        table = build_table(boards, column_names, labels or None, titles, cautions)
        caption = captions.caption(table, spread)
        if len(boards) == 1:
            about = ", ".join(titles.get(each.name, each.title) for each in envs)
            caption = f"Mean over {about}. {caption}" if len(envs) > 1 else f"{about}. {caption}"
        excess = 0.0
        if kind == ".tex":
            label = re.sub(r"[^A-Za-z0-9]+", "-", to.stem)
            text, excess = latex.chosen_table(table, label, caption, spread, width, latex_titles)
        elif kind == ".md":
            text = markdown_table(table, caption, spread)
        else:
            text = csv_table(table, spread)
        write_whole(to, text)
        if excess:
            wider = "--width page, " if width == "column" else ""
            advice = (
                f"The table is about {excess:.0f} points too wide for a {width}, even at 7 points. "
                f"Try {wider}--spread none, shorter titles or fewer columns."
            )
            warnings.warn(advice, TooWideWarning, stacklevel=2)

    def figure(
        self,
        kind: str,
        to: str | Path | None = None,
        *,
        rows: Names = None,
        env: str | None = None,
        states: str | Iterable[int] | None = None,
        rules: Names = None,
        titles: Mapping[str, str] | None = None,
        width: str = "column",
    ) -> "Figure":
        """Return a Matplotlib figure, as the command `figure` draws it.

        Args:
            kind: One of the figures of docs/pictures.md, such as "answer" or "maps".
            to: A .pdf, .png or .svg file to write it to.
            rows: Labels or titles, as a list or with commas. By default, all that it can show.
            env: The env, if the results have several. "answer" pools them by default.
            states: For "maps", which of the stored states to show.
            rules: For "questions" and "truth", which rules to show.
            titles: Other names for rows, as plain text.
            width: "column" or "page", of a two-column paper.
        """
        from bench.report.figures import ANSWER, FIGURES  # Matplotlib is slow to import.
        from bench.report.figures.style import View, render, styled

        kind = _one_of("figure", kind, [*FIGURES, ANSWER])
        width = _one_of("width", width, WIDTHS)
        path = Path(to).expanduser() if to else None
        if path:
            _one_of("kind of file", path.suffix, (".pdf", ".png", ".svg"))
        numbers = _state_numbers(states)
        if numbers and kind != "maps":
            raise InputError("--states is for the figure `maps`. Leave it out.")
        rule_names = [str(rule).strip().lower() for rule in as_list(rules)] if rules else []
        if rule_names and kind not in ("questions", "truth"):
            raise InputError("--rules is for the figures `questions` and `truth`. Leave it out.")
        envs = _chosen_envs(self._games, env)

        figure: Figure | None
        with styled():
            if kind == ANSWER:
                figure = _draw_answer(leaderboard_of(envs), rows, titles, width)
            else:
                scores = _drawable_rows(envs, kind, rows)
                view = View(scores, width, _by_name(titles, scores.titles), numbers, rule_names)
                figure = FIGURES[kind].draw(view)
                if figure is None:
                    first = scores.rows[0]
                    raise InputError(
                        f"The figure `{kind}` can show none of the rows, such as {first.label}. "
                        f"{FIGURES[kind].reason_to_omit(first)}"
                    )
            if path:
                write_whole(path, render(figure, path.suffix[1:].lower()))
        return figure


def _column_titles(board: Leaderboard) -> dict[str, str]:
    titles = {name: column.title for name, column in board.columns.items()}
    return titles | {name: h.terminal_title for name, h in board.headlines("truth").items()}


def _chosen_columns(board: Leaderboard, given: Names) -> list[str]:
    """Name the columns that `given` means, or the usual ones. `truth` stands for both tests."""
    names = []
    for name in _chosen("column", given, {TRUTH: TRUTH} | _column_titles(board)):
        if name in board.columns:
            names.append(name)
        elif board.headlines("truth"):
            names += board.headlines("truth")
        else:
            raise InputError(overview.missing_truth(board))
    usual = list(board.headlines("ranking", "truth", "study")) or list(board.columns)[:3]
    return list(dict.fromkeys(names)) or usual


def _draw_answer(
    board: Leaderboard, rows: Names, titles: Mapping[str, str] | None, width: str
) -> "Figure":
    """Plot the ranking score against cost, as a mean over the leaderboard's envs."""
    from bench.report.figures import answer

    needs = "It shows explainers that were run with --metrics timing, and prediction or auc."
    labels = _chosen("row", rows, board.titles)
    plotted = answer.plotted_labels(board)
    for label in labels:
        if label not in plotted:
            raise InputError(f"The figure `answer` cannot show {label}. {needs}")
    figure = answer.quality_against_cost(board, width, labels, _by_name(titles, board.titles))
    if figure is None:
        raise InputError(f"The figure `answer` can show none of the rows. {needs}")
    return figure


def _drawable_rows(envs: list[EnvScores], kind: str, rows: Names) -> EnvScores:
    """Return the one env with only the chosen rows, which the figure must be able to show."""
    from bench.report.figures import FIGURES

    if len(envs) > 1:
        names = ", ".join(each.name for each in envs)
        raise InputError(f"A figure shows one game. Choose --env from {names}.")
    (scores,) = envs
    labels = _chosen("row", rows, scores.titles)
    for label in labels:
        if reason := FIGURES[kind].reason_to_omit(scores.row(label)):
            raise InputError(f"The figure `{kind}` cannot show {label}. {reason}")
    return EnvScores([scores.row(label) for label in labels]) if labels else scores


def _chosen_envs(envs: list[EnvScores], env_names: Names) -> list[EnvScores]:
    by_name = {env.name: env for env in envs}
    if isinstance(env_names, str) and env_names.strip().lower() == "all":
        return envs
    names = _chosen("env", env_names, {env.name: env.title for env in envs})
    return [by_name[name] for name in names] or envs


def _chosen(kind: str, given: Names, titles: Mapping[str, str]) -> list[str]:
    """Return the names that `given` means, in order. A title will do for a name, in any case."""
    if given is None:
        return []
    spellings = {title.casefold(): name for name, title in titles.items()}
    spellings |= {name.casefold(): name for name in titles}
    found = []
    for text in map(str, as_list(given)):
        name = text if text in titles else spellings.get(text.casefold())
        if name is None:
            raise unknown(kind, text, titles)
        found.append(name)
    return list(dict.fromkeys(found))


def _by_name(given: Mapping[str, str] | None, titles: Mapping[str, str]) -> dict[str, str]:
    """Key a user's new titles by the exact names of what they rename."""
    pairs = (given or {}).items()
    return {_chosen("name to retitle:", [key], titles)[0]: text for key, text in pairs}


def _one_of(kind: str, given: str, choices: Collection[Option]) -> Option:
    """Return the choice that `given` means, whatever its case."""
    for choice in choices:
        if choice == str(given).strip().lower():
            return choice
    raise InputError(f"Unknown {kind} {given!r}. Use {', '.join(choices)}.")


def _state_numbers(states: Any) -> list[int]:
    try:
        return [] if states is None else [int(number) for number in as_list(states)]
    except (TypeError, ValueError) as error:
        raise InputError(f"Write --states {states} as numbers with commas.") from error


def markdown_table(table: Table, caption: str, spread: Spread) -> str:
    """Write a table as Markdown. It has a column of envs if there are several."""
    several = len(table.blocks) > 1
    name_headings = ["Env", "Method"] if several else ["Method"]
    score_headings = [escape_markdown(heading(column)) for column in table.columns]
    alignments = [":--"] * len(name_headings) + ["--:"] * len(score_headings)
    lines = [name_headings + score_headings, alignments]
    for block in table.blocks:
        for row in block.rows:
            title = escape_markdown(row.title)
            line = [escape_markdown(block.title)] if several else []
            line.append(title if row.kind == "explainer" else f"*{title}*")
            line += [_markdown_cell(cell, spread) for cell in row.cells]
            lines.append(line)
    body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{body}\n{escape_markdown(caption)}\n"


def csv_table(table: Table, spread: Spread) -> str:
    """Write a line of CSV for each row. After each score come its spread, boldness and marks."""
    fields = {"ci": ["ci_low", "ci_high"], "std": ["std"], "none": []}[spread]
    lines = []
    for block in table.blocks:
        for row in block.rows:
            line: dict[str, object] = {"env": block.board.name, "explainer": row.label}
            line["title"] = row.title
            for cell in row.cells:
                name = cell.column.name
                line[name] = cell.summary.mean
                line |= {f"{name}_{field}": getattr(cell.summary, field) for field in fields}
                line |= {f"{name}_bold": cell.bold, f"{name}_marks": " ".join(cell.cautions)}
            lines.append(line)
    return to_csv(pd.DataFrame(lines))


def _markdown_cell(cell: Cell, spread: Spread) -> str:
    mean = f"**{cell.text()}**" if cell.bold else cell.text()
    return " ".join(filter(None, [mean, cell.spread(spread), escape_markdown(cell.marks)]))
