"""Tables of scores in LaTeX: the stock ones, laid out like the study's, and a chosen one."""

from collections.abc import Mapping
from dataclasses import replace

from bench.report import captions, tex, wording
from bench.report.cells import Cell, Row, Spread, Table, build_table, heading
from bench.report.tabular import (
    POINTS_PER_EM,
    SMALLEST,
    WIDTHS,
    Grid,
    Line,
    across_pages,
    document,
    floats,
)
from bench.report.tex import Box
from bench.statistics.standings import Standings
from bench.store.columns import Column

FIDELITY = ("accuracy", "precision", "recall", "f1", "mask_area", "degenerate")
BOLD, SMALL, MARK = 1.16, 0.94, 0.55
"""Widths: of bold and of a spread, against plain text; and of a mark, in ems."""


def stock_table(name: str, games: list[Standings]) -> str:
    """The study's Tables 2 and 5 have the explainers in columns, and its Table 3 in rows."""
    metrics = list(dict.fromkeys(metric for game in games for metric in game.metrics(name)))
    if name == "fidelity":
        metrics = [metric for metric in metrics if metric in FIDELITY]
    if name == "truth":
        metrics.sort(key=lambda metric: (not metric.startswith("pointing"), "@" in metric))
    if name == "auc":
        metrics.sort(key=lambda metric: metric.split("@")[::-1])
    table = build_table(games, metrics)
    if name in ("fidelity", "timing"):
        grids = [_explainers_in_columns(table)]
    else:
        grids = [_explainers_in_rows(replace(table, blocks=[b]), name) for b in table.blocks]
    parts = [part for grid in grids for part in across_pages(grid)]
    return document(floats(name, parts, f"{captions.ABOUT[name]} {captions.caption(table)}"))


def chosen_table(
    table: Table, name: str, caption: str, spread: Spread, span: str, raw: Mapping[str, str]
) -> tuple[str, float]:
    """At the largest size that fits, and by how many points it is too wide even at the smallest.

    `raw` has LaTeX for the titles of rows, columns and games.
    """
    for size in POINTS_PER_EM:
        grid = _compact(table, spread, size, raw)
        if (excess := grid.points(size) - WIDTHS[span]) <= 0:
            break
    return document(floats(name, [grid], caption, span, size)), max(excess, 0)


def _compact(table: Table, spread: Spread, size: int, raw: Mapping[str, str]) -> Grid:
    """One column of names. Each game is a heading above its rows."""

    def titled(key: str, text: str, limit: float) -> Box:
        if key in raw:  # Commands take no room, so this is only a guess.
            return Box(raw[key], min(tex.width(raw[key]), limit) * 0.75)
        return tex.box(text, limit)

    body, head = [], [tex.box("Method")]
    for block in table.blocks:
        if len(table.blocks) > 1:
            title = titled(block.contest.name, block.title, 24)
            body.append(Line([_italic(title)], ruled=True, spans=True))
        for row in block.rows:
            name = titled(row.label, row.title, 10)
            cells = [_figure(cell, spread, size) for cell in row.cells]
            body.append(Line([_italic(name) if row.control else name, *cells]))
    for index, column in enumerate(table.columns, 1):
        widest = max(line.boxes[index].width for line in body if not line.spans)
        longest_word = max(map(tex.width, column.title.split()), default=0)
        title = titled(column.name, heading(column), max(widest, min(longest_word, 10)) + 0.01)
        if column.name in raw:
            title = replace(title, latex=f"{title.latex} {tex.escape(wording.ARROWS[column.sign])}")
        head.append(title)
    alignment = "".join("r" if column.aggregate == "timing" else "l" for column in table.columns)
    return Grid(head, body, 1, [""] * len(table.columns), alignment)


def _explainers_in_rows(table: Table, name: str) -> Grid:
    (block,) = table.blocks
    body = []
    for index, row in enumerate(block.rows):
        opens = index == 0 or row.control != block.rows[index - 1].control
        env = tex.box(block.title, 8) if index == 0 else Box()
        if opens and row.control and index:
            env = _italic(tex.box("Controls"))
        body.append(Line([env, tex.box(row.title), *map(_figure, row.cells)], ruled=opens))
    groups, titles = zip(*(_grouped(column, name) for column in table.columns), strict=True)
    head = [tex.box("Env"), tex.box("Method"), *(tex.box(title, 8) for title in titles)]
    return Grid(head, body, 2, list(groups))


def _grouped(column: Column, table: str) -> tuple[str, str]:
    """The heading that it shares, and its own."""
    kind, _, part = column.name.partition("@")
    arrow = wording.ARROWS[column.sign]
    if table == "auc":
        return part, f"{kind[:3]} {arrow}"
    if table == "truth":
        return f"{kind.capitalize()} {arrow}", part or "all rules"
    return "", heading(column)


def _explainers_in_columns(table: Table) -> Grid:
    everyone = {row.label: row for row in table.rows}.values()
    rows: list[Row] = sorted(everyone, key=lambda row: row.control)
    body = []
    for block in table.blocks:
        cells = {row.label: row.cells for row in block.rows}
        for index, column in enumerate(table.columns):
            names = [tex.box(block.title, 8) if index == 0 else Box(), tex.box(heading(column))]
            figures = [
                _figure(cells[row.label][index]) if row.label in cells else tex.box("–")
                for row in rows
            ]
            body.append(Line(names + figures, ruled=index == 0))
    head = [tex.box("Env"), tex.box("Metric"), *(tex.box(row.title, 8) for row in rows)]
    return Grid(head, body, 2, ["Controls" * row.control for row in rows])


def _figure(cell: Cell, spread: Spread = "ci", size: int = SMALLEST) -> Box:
    latex, width = tex.escape(cell.text()), tex.width(cell.text())
    if cell.bold:
        latex, width = rf"\textbf{{{latex}}}", width * BOLD
    if text := cell.spread(spread):
        small = min(7, size - 1)
        latex += rf"{{\fontsize{{{small}}}{{{small}}}\selectfont{tex.escape(text)}}}"
        width += tex.width(text) * SMALL
    if cell.marks:
        latex += rf"\textsuperscript{{{tex.escape(cell.marks).replace('$$', '{}')}}}"
        width += MARK * len(cell.marks)
    return Box(latex, width)


def _italic(box: Box) -> Box:
    return replace(box, latex=rf"\emph{{{box.latex}}}", width=box.width * 1.05)
