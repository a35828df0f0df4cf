"""Lays a grid of boxes out as LaTeX floats that fit their page. They need only booktabs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from bench.report.tex import Box, escape, width

WIDTHS = {"column": 229.0, "page": 469.0}
"""In points, in a two-column article. Most conferences' are a little wider."""
HEIGHT = 530.0
POINTS_PER_EM = {9: 9.25, 8: 8.5, 7: 7.97}
"""By font size. Computer Modern is wider at small sizes."""
SMALLEST = min(POINTS_PER_EM)
PADDING = 3
"""Points on each side of a cell."""
FLOATS_AT_ONCE = 12
"""LaTeX can hold only so many back."""


@dataclass(frozen=True)
class Line:
    boxes: list[Box]
    ruled: bool = False
    """Whether a rule goes above it."""
    spans: bool = False
    """Whether its one box lies across all the columns."""

    @property
    def height(self) -> float:
        return max(box.lines for box in self.boxes) + 0.7 * self.ruled


@dataclass(frozen=True)
class Grid:
    head: list[Box]
    body: list[Line]
    stubs: int
    """How many columns hold names. They are repeated when the grid is split."""
    groups: list[str]
    """For each other column: a heading that it shares with its neighbours, or nothing."""
    alignment: str = ""
    """Of each other column; by default, left."""

    def points(self, size: int) -> float:
        """Its width."""
        lines = [self.head, *(line.boxes for line in self.body if not line.spans)]
        ems = sum(max(box.width for box in column) for column in zip(*lines, strict=True))
        return ems * POINTS_PER_EM[size] + 2 * PADDING * (len(self.head) - 1)

    @property
    def height(self) -> float:
        """In lines."""
        head = max(box.lines for box in self.head) + 1.7 * any(self.groups)
        return 2 + head + sum(line.height for line in self.body)

    def with_columns(self, start: int, stop: int) -> "Grid":
        def kept(boxes: list[Box]) -> list[Box]:
            return boxes[: self.stubs] + boxes[self.stubs :][start:stop]

        body = [replace(line, boxes=kept(line.boxes)) for line in self.body]
        groups, alignment = self.groups[start:stop], self.alignment[start:stop]
        return Grid(kept(self.head), body, self.stubs, groups, alignment)

    def latex(self) -> list[str]:
        figures = self.alignment or "l" * len(self.groups)
        lines = [rf"\begin{{tabular}}{{@{{}}{'l' * self.stubs}{figures}@{{}}}}", r"\toprule"]
        lines += [*self._groups(), _joined([box.latex for box in self.head])]
        for index, line in enumerate(self.body):
            if line.ruled or index == 0:
                lines.append(r"\midrule")
            cells = [box.latex for box in line.boxes]
            if line.spans:
                cells = [rf"\multicolumn{{{len(self.head)}}}{{@{{}}l}}{{{cells[0]}}}"]
            lines.append(_joined(cells))
        return [*lines, r"\bottomrule", r"\end{tabular}"]

    def _groups(self) -> list[str]:
        cells, rules, place = [""] * self.stubs, "", self.stubs
        for name, members in groupby(self.groups):
            count = len(list(members))
            cells.append(rf"\multicolumn{{{count}}}{{c}}{{{escape(name)}}}")
            rules += rf"\cmidrule(lr){{{place + 1}-{place + count}}}" if name else ""
            place += count
        return [_joined(cells), rules] if rules else []


def floats(
    name: str, grids: list[Grid], caption: str, span: str = "page", size: int = SMALLEST
) -> list[str]:
    """As many floats as the grids need. The first has the caption and the label `tab:NAME`."""
    leading = size + 1.5
    caption_lines = 1 + math.ceil(11 * width(caption) / WIDTHS[span])
    room, later_room = ((HEIGHT - 12 * lines) / leading for lines in (caption_lines, 2))
    bodies: list[list[str]] = [[]]
    for grid in grids:
        if bodies[-1] and room < grid.height <= later_room:
            bodies, room = [*bodies, []], later_room
        while grid.body:
            part = replace(grid, body=_first_lines(grid, room))
            if part.body or not bodies[-1]:
                part = part if part.body else replace(grid, body=grid.body[:1])
                bodies[-1] += [r"\par\medskip"] * bool(bodies[-1]) + part.latex()
                grid, room = replace(grid, body=grid.body[len(part.body) :]), room - part.height
            if grid.body:
                bodies, room = [*bodies, []], later_room

    kind = "table*" if span == "page" else "table"
    style = rf"\centering\fontsize{{{size}}}{{{leading}}}\selectfont"
    lines, title = [], rf"\caption{{{escape(caption)}}}\label{{tab:{name}}}"
    for count, body in enumerate(bodies, 1):
        lines += [rf"\begin{{{kind}}}[tp]", title, r"\smallskip"]
        lines += [rf"{style}\setlength{{\tabcolsep}}{{{PADDING}pt}}", *body, rf"\end{{{kind}}}"]
        lines += [r"\clearpage"] * (count % FLOATS_AT_ONCE == 0)
        title = rf"\caption{{Table~\ref{{tab:{name}}}, continued.}}"
    return lines


def across_pages(grid: Grid) -> Iterator[Grid]:
    """The fewest parts that each fit the width of a page, with about as many columns in each."""
    total = len(grid.groups)
    for count in range(1, total + 1):
        step = math.ceil(total / count)
        parts = [grid.with_columns(start, start + step) for start in range(0, total, step)]
        if step == 1 or all(part.points(SMALLEST) <= WIDTHS["page"] for part in parts):
            yield from parts
            return


def document(*parts: list[str]) -> str:
    r"""A file to `\input`."""
    return "\n".join([r"% Needs \usepackage{booktabs}.", *(x for p in parts for x in p)]) + "\n"


def _first_lines(grid: Grid, room: float) -> list[Line]:
    room -= replace(grid, body=[]).height
    for index, line in enumerate(grid.body):
        room -= line.height
        if room < 0:
            ends_in_a_heading = index > 0 and grid.body[index - 1].spans
            return grid.body[: index - ends_in_a_heading]
    return grid.body


def _joined(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
