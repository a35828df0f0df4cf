"""A table of scores has one model, which LaTeX, Markdown, CSV, page and terminal all render."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from string import ascii_lowercase
from typing import Literal

from bench.report import wording
from bench.statistics.leaderboard import Caution, Leaderboard
from bench.statistics.scores import EnvScores, RowKind, Summary
from bench.store.columns import Column, headlines
from bench.store.roles import PLANTED, PREDICTION, REAL

Spread = Literal["ci", "std", "none"]
FIT = "fit_seconds"
SYMBOLS: dict[Caution, str] = {"controls": "†", "steering": "‡", "overshoot": "§", "partial": "¶"}
GROUPS: dict[RowKind, str] = {"explainer": "", "reference": "Reference", "control": "Controls"}
PLAIN_CAUTIONS: tuple[Caution, ...] = ("controls", "partial")
"""Only the detailed tables mark any others."""


@dataclass(frozen=True)
class Cell:
    column: Column
    summary: Summary
    bold: bool = False
    cautions: tuple[Caution, ...] = ()
    machine: str = ""
    """This letter says where the row was timed, if the table has several machines."""

    def text(self, decimals: int = 3) -> str:
        """Write the mean, or why there is none."""
        if self.summary.known:
            return wording.number(self.summary.mean, self.column, decimals)
        return {"failed": "failed", "ok": "n/a"}.get(self.summary.status, "–")

    def spread(self, kind: Spread = "ci") -> str:
        """Write the spread, such as `±.016`, or nothing if there is none.

        An interval that a bound cuts has both of its sides, such as `+0/−.016`.
        """
        summary = self.summary
        if kind == "std" and not math.isnan(summary.std):
            return f"±{self._size(summary.std)}"
        if kind != "ci" or not summary.has_interval:
            return ""
        above = self._size(summary.ci_high - summary.mean)
        below = self._size(summary.mean - summary.ci_low)
        return f"±{above}" if above == below else f"+{above}/−{below}"

    def _size(self, value: float) -> str:
        text = wording.spread(max(value, 0), self.column)
        return text.removeprefix("0") if text.startswith("0.") else text

    @property
    def interval(self) -> str:
        ends = self.summary.ci_low, self.summary.ci_high
        shown = ends if self.summary.has_interval else ()
        return " to ".join(wording.number(end, self.column) for end in shown)

    @property
    def marks(self) -> str:
        extrapolated = "*" if self.summary.status == "extrapolated" else ""
        return "".join(SYMBOLS[caution] for caution in self.cautions) + extrapolated + self.machine


@dataclass(frozen=True)
class Row:
    label: str
    title: str
    kind: RowKind
    cells: list[Cell]


@dataclass(frozen=True)
class Block:
    """A block holds the rows of one env, or of several pooled."""

    board: Leaderboard
    title: str
    rows: list[Row]


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    blocks: list[Block]

    @property
    def envs(self) -> list[EnvScores]:
        return [env for block in self.blocks for env in block.board.envs]

    @property
    def rows(self) -> list[Row]:
        return [row for block in self.blocks for row in block.rows]

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.cells]


def heading(column: Column) -> str:
    return f"{column.title} {wording.ARROWS[column.sign]}".strip()


def build_table(
    boards: Sequence[Leaderboard],
    column_names: Sequence[str],
    labels: Sequence[str] | None = None,
    titles: Mapping[str, str] | None = None,
    cautions: Collection[Caution] = tuple(SYMBOLS),
) -> Table:
    """Build a table with one block for each leaderboard.

    With `labels`, it has only those rows, in that order, and bold starts from the best of them.
    Otherwise the rows are ranked, if prediction was measured or the table shows truth. `titles`
    rename rows, columns and envs, and only the given `cautions` are marked.
    """
    titles = titles or {}
    known = {name: column for board in boards for name, column in board.columns.items()}
    titles = {name: h.terminal_title for name, h in headlines(known, "truth").items()} | {**titles}
    columns = [
        known[name].model_copy(update={"title": titles.get(name, known[name].title)})
        for name in column_names
    ]
    has_truth = any(column.table == "truth" for column in columns)
    row_titles = {label: title for each in boards for label, title in each.titles.items()}
    kinds = {label: kind for board in boards for label, kind in board.kinds.items()}
    letters = machine_letters([env for board in boards for env in board.envs])

    blocks = []
    for board in boards:
        bold = {name: board.leaders(name, labels) for name in column_names}
        rows = []
        is_sorted = has_truth or PREDICTION in board.ranked_by
        for label in labels or (board.in_order() if is_sorted else board.labels):
            cells = [
                Cell(
                    column,
                    board.summary(label, column.name),
                    bold=label in bold[column.name],
                    cautions=tuple(c for c in board.cautions(label, column.name) if c in cautions),
                    machine=_machine(board, label, column, letters),
                )
                for column in columns
            ]
            title = titles.get(label, board.titles.get(label, row_titles[label]))
            rows.append(Row(label, title, kinds[label], cells))
        blocks.append(Block(board, titles.get(board.name, board.title), rows))
    return Table(columns, blocks)


def in_reading_order(board: Leaderboard, table: str) -> list[str]:
    """Name the columns of a detailed table: the headlines of truth first, and like with like."""
    names = board.column_names(table)
    if table == "truth":
        families = [PLANTED, REAL, "localization"]
        names.sort(key=lambda name: (families.index(name.partition("@")[0]), "@" in name))
        names.sort(key=lambda name: name not in (PLANTED, REAL))
    if table == "auc":
        names.sort(key=lambda name: (not board.columns[name].role.in_latex, name.split("@")[::-1]))
    return names


def machine_letters(envs: list[EnvScores]) -> dict[str, str]:
    """Give a letter to each machine that rows were timed on, if there are several."""
    machines = sorted({machine for env in envs for machine in env.machines})
    return dict(zip(machines, cycle(ascii_lowercase))) if len(machines) > 1 else {}


def _machine(board: Leaderboard, label: str, column: Column, letters: dict[str, str]) -> str:
    """Return the letters of the machines behind a time. The caption names that of a shipped fit."""
    if not column.in_seconds:
        return ""
    found = set()
    for env in board.envs:
        timing = env.row(label).timing if label in env.titles else None
        if timing and not (column.name == FIT and wording.other_fit_machine(timing)):
            found.add(letters.get(timing.hardware, ""))
    return "".join(sorted(found))
