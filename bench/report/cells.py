"""One model of a table of scores. LaTeX, Markdown, CSV, the page and the terminal render it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from string import ascii_lowercase
from typing import Literal

from bench.report import wording
from bench.statistics.contest import Caution, Contest
from bench.statistics.scores import GameScores, Summary
from bench.store.columns import Column

Spread = Literal["ci", "std", "none"]
SYMBOLS: dict[Caution, str] = {"controls": "†", "steering": "‡", "overshoot": "§", "partial": "¶"}


@dataclass(frozen=True)
class Cell:
    column: Column
    summary: Summary
    bold: bool = False
    cautions: tuple[Caution, ...] = ()
    machine: str = ""
    """A letter for where it was timed, if the table has several machines."""

    def text(self, decimals: int = 3) -> str:
        """The mean, or why there is none."""
        if self.summary.known:
            return wording.number(self.summary.mean, self.column, decimals)
        return {"failed": "failed", "ok": "n/a"}.get(self.summary.status, "–")

    def spread(self, kind: Spread = "ci") -> str:
        """Such as `±.016`; empty if there is none."""
        value = {"ci": self.summary.reach, "std": self.summary.std, "none": math.nan}[kind]
        if math.isnan(value):
            return ""
        return f"±{wording.number(value, self.column)}".replace("±0.", "±.")

    @property
    def interval(self) -> str:
        ends = self.summary.ci_low, self.summary.ci_high
        shown = ends if self.summary.has_interval else ()
        return " to ".join(wording.number(end, self.column) for end in shown)

    @property
    def marks(self) -> str:
        extrapolated = "*" * (self.summary.status == "extrapolated")
        return "".join(SYMBOLS[caution] for caution in self.cautions) + extrapolated + self.machine


@dataclass(frozen=True)
class Row:
    label: str
    title: str
    control: bool
    cells: list[Cell]


@dataclass(frozen=True)
class Block:
    """The rows of one game, or of several pooled."""

    contest: Contest
    title: str
    rows: list[Row]


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    blocks: list[Block]

    @property
    def games(self) -> list[GameScores]:
        return [game for block in self.blocks for game in block.contest.games]

    @property
    def rows(self) -> list[Row]:
        return [row for block in self.blocks for row in block.rows]

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.cells]


def heading(column: Column) -> str:
    return f"{column.title} {wording.ARROWS[column.sign]}".strip()


def build_table(
    contests: Sequence[Contest],
    metrics: Sequence[str],
    labels: Sequence[str] | None = None,
    titles: Mapping[str, str] | None = None,
) -> Table:
    """With `labels`, only those rows, in that order, and bold is worked out among them.

    `titles` rename rows, columns and games.
    """
    titles = titles or {}
    known = {name: column for contest in contests for name, column in contest.columns.items()}
    columns = [
        known[name].model_copy(update={"title": titles.get(name, known[name].title)})
        for name in metrics
    ]
    row_titles = {label: title for each in contests for label, title in each.titles.items()}
    controls = {label for contest in contests for label in contest.controls}
    letters = machine_letters([game for contest in contests for game in contest.games])

    blocks = []
    for contest in contests:
        bold = {name: contest.bold(name, labels) for name in metrics}
        rows = []
        for label in labels or contest.labels:
            cells = [
                Cell(
                    column,
                    contest.summary(label, column.name),
                    bold=label in bold[column.name],
                    cautions=tuple(contest.cautions(label, column.name)),
                    machine=_machine(contest, label, letters) if column.in_seconds else "",
                )
                for column in columns
            ]
            title = titles.get(label, contest.titles.get(label, row_titles[label]))
            rows.append(Row(label, title, label in controls, cells))
        blocks.append(Block(contest, titles.get(contest.name, contest.title), rows))
    return Table(columns, blocks)


def machine_letters(games: list[GameScores]) -> dict[str, str]:
    """A letter for each machine that rows were timed on, if there are several."""
    machines = sorted({machine for game in games for machine in game.machines})
    return dict(zip(machines, cycle(ascii_lowercase))) if len(machines) > 1 else {}


def _machine(contest: Contest, label: str, letters: dict[str, str]) -> str:
    timings = [game.row(label).timing for game in contest.games if label in game.titles]
    return "".join(sorted({letters.get(timing.hardware, "") for timing in timings if timing}))
