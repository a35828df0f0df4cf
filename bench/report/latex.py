"""This module writes a report's tables, the comparison with the study, and a chosen table."""

import math
from collections.abc import Mapping
from dataclasses import replace

from bench.report import captions, wording
from bench.report import typesetting as tex
from bench.report.cells import (
    GROUPS,
    Cell,
    Spread,
    Table,
    build_table,
    heading,
    in_reading_order,
)
from bench.report.paper import claims, study
from bench.report.paper.tables import StudyTable
from bench.report.typesetting import (
    POINTS_PER_EM,
    SMALLEST,
    WIDTHS,
    Box,
    Grid,
    Line,
    across_pages,
    document,
    floats,
)
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.pooled import PooledLeaderboard
from bench.statistics.scores import EnvScores
from bench.store.columns import Column
from bench.store.roles import PLANTED, REAL

SIZES = ("small", "medium", "large")
"""These parts of `prediction` are sizes of cell. The others are amounts."""
BOLD_WIDTH = 1.16
"""Bold text is this many times as wide as plain text."""
SPREAD_WIDTH = 0.94
"""A spread, in its smaller font, is this many times as wide as plain text."""
SCRIPT_WIDTH = 0.8
"""A spread in the style of a subscript is this many times as wide."""
MARK_EMS = 0.55
STACKED_LINES = 1.35
"""A score with both sides of its interval is this many lines tall."""


def stock_table(name: str, boards: list[EnvLeaderboard]) -> str:
    """Write one of a report's tables, with a part for each env."""
    pooled = PooledLeaderboard([board.env for board in boards])
    column_names = [c for c in in_reading_order(pooled, name) if pooled.columns[c].role.in_latex]
    if not column_names:
        return ""
    table = build_table(boards, column_names)
    grids = [_explainers_in_rows(Table(table.columns, [block]), name) for block in table.blocks]
    parts = [part for grid in grids for part in across_pages(grid)]
    return document(floats(name, parts, captions.stock_caption(name, table)))


def chosen_table(
    table: Table, name: str, caption: str, spread: Spread, span: str, raw: Mapping[str, str]
) -> tuple[str, float]:
    """Write a table at the largest font size that fits.

    The second result is the number of points by which it is too wide even at the smallest size.
    `raw` has LaTeX for the titles of rows, columns and envs.
    """
    for size in POINTS_PER_EM:
        grid = _compact(table, spread, size, raw)
        if (excess := grid.points(size) - WIDTHS[span]) <= 0:
            break
    return document(floats(name, [grid], caption, span, size)), max(excess, 0)


def _compact(table: Table, spread: Spread, size: int, raw: Mapping[str, str]) -> Grid:
    """Lay a table out with one column of names, and each env as a heading above its rows."""

    def titled(key: str, text: str, limit: float) -> Box:
        if key in raw:  # Commands take no room, so this is only a guess.
            return Box(raw[key], min(tex.width(raw[key]), limit) * 0.75)
        return tex.box(text, limit)

    head = [tex.box("Method")]
    body = []
    for block in table.blocks:
        section = None
        if len(table.blocks) > 1:
            section = _italic(titled(block.board.name, block.title, 24))
            body.append(Line([section], ruled=True, spans=True))
        for row in block.rows:
            name = titled(row.label, row.title, 10)
            cells = [_score_box(cell, spread, size) for cell in row.cells]
            boxes = [name if row.kind == "explainer" else _italic(name), *cells]
            body.append(Line(boxes, section=section))
    for index, column in enumerate(table.columns, 1):
        widest = max(line.boxes[index].width for line in body if not line.spans)
        longest_word = max(map(tex.width, column.title.split()), default=0)
        title = titled(column.name, heading(column), max(widest, min(longest_word, 10)) + 0.01)
        if column.name in raw:
            title = replace(title, latex=f"{title.latex} {tex.escape(wording.ARROWS[column.sign])}")
        head.append(title)
    alignment = "".join("r" if column.aggregate == "timing" else "l" for column in table.columns)
    return Grid(head, body, name_columns=1, groups=[""] * len(table.columns), alignment=alignment)


def _explainers_in_rows(table: Table, name: str) -> Grid:
    """Lay out a table of one env, with a line for each explainer."""
    (block,) = table.blocks
    body = []
    for index, row in enumerate(block.rows):
        opens = index == 0 or row.kind != block.rows[index - 1].kind
        heading_box = tex.box(block.title, 8) if index == 0 else Box()
        if opens and index:
            heading_box = _italic(tex.box(GROUPS[row.kind]))
        boxes = [heading_box, tex.box(row.title), *map(_score_box, row.cells)]
        section = block.title if opens else f"{block.title} {GROUPS[row.kind].lower()}"
        body.append(Line(boxes, ruled=opens, section=_italic(tex.box(section, 24))))
    groups, titles = zip(*(_grouped(column, name) for column in table.columns), strict=True)
    head = [tex.box("Env"), tex.box("Method"), *(tex.box(title, 8) for title in titles)]
    return Grid(head, body, name_columns=2, groups=list(groups))


def _grouped(column: Column, table: str) -> tuple[str, str]:
    """Return the heading that a column shares with its neighbours, and then its own."""
    kind, _, part = column.name.partition("@")
    arrow = wording.ARROWS[column.sign]
    if table == "auc":
        return part, f"{kind[:3]} {arrow}"
    if table == "prediction" and part:
        return f"By {'size' if part in SIZES else 'amount'} {arrow}", part
    if table == "truth":
        if column.name in (PLANTED, REAL):
            return f"Truth {arrow}", column.title
        group = "planted" if kind == PLANTED else kind
        return f"{group.capitalize()} {arrow}", part or "all rules"
    return "", heading(column)


def _score_box(cell: Cell, spread: Spread = "ci", size: int = SMALLEST) -> Box:
    """Typeset a score with its spread and its marks."""
    latex = tex.escape(cell.text())
    width = tex.width(cell.text())
    lines = 1.0
    if cell.bold:
        latex = rf"\textbf{{{latex}}}"
        width *= BOLD_WIDTH
    if text := cell.spread(spread):
        small = min(7, size - 1)
        typeset = tex.escape(text)
        if "/" in text:  # The two sides of an interval go one above the other.
            above, below = typeset.replace("$", "").split("/")
            typeset = rf"$^{{{above}}}_{{{below}}}$\rule[-4pt]{{0pt}}{{11pt}}"
            lines = STACKED_LINES
        latex += rf"{{\fontsize{{{small}}}{{{small}}}\selectfont{typeset}}}"
        width += max(map(tex.width, text.split("/"))) * SPREAD_WIDTH
    if cell.marks:
        latex += rf"\textsuperscript{{{tex.escape(cell.marks).replace('$$', '{}')}}}"
        width += MARK_EMS * len(cell.marks)
    return Box(latex, width, lines)


def _italic(box: Box) -> Box:
    return replace(box, latex=rf"\emph{{{box.latex}}}", width=box.width * 1.05)


def study_table(table: StudyTable) -> str:
    """Write one of the study's tables with our scores, which have four decimals as its own do."""
    body = []
    for names, figures in table.lines:
        boxes = [tex.box(name, 8) for name in names]
        for figure in figures:
            boxes.append(tex.box(figure) if isinstance(figure, str) else _mean_and_std(figure))
        body.append(Line(boxes, ruled=len(names) > 1 and bool(names[0])))
    head = [tex.box(text) for text in table.head]
    grid = Grid(head, body, name_columns=len(head) - len(table.groups), groups=table.groups)
    fitting = [size for size in POINTS_PER_EM if grid.points(size) <= WIDTHS["page"]]
    size = max(fitting, default=SMALLEST)
    return document(floats(table.name, list(across_pages(grid)), table.caption, size=size))


def _mean_and_std(cell: Cell) -> Box:
    mean = cell.text(4)
    latex = rf"\textbf{{{mean}}}" if cell.bold else mean
    if math.isnan(cell.summary.std):
        return Box(latex, tex.width(mean) * BOLD_WIDTH)
    std = f"{cell.summary.std:.4f}"
    width = tex.width(mean) * BOLD_WIDTH + tex.width(f"±{std}") * SCRIPT_WIDTH
    return Box(rf"{latex}$\scriptstyle\pm{std}$", width)


def beside_the_study(envs: list[EnvScores], findings: list[claims.Finding]) -> str:
    """Write `paper.tex`: our scores beside the study's, and whether its claims hold."""
    beside: list[Grid] = []
    for env in envs:
        head, lines = study.side_by_side(env)
        if lines:
            body = [(env.title if texts is lines[0] else "", *texts) for texts in lines]
            beside += across_pages(_text_grid(("Env", *head), body))
    sizes = f" Here n = {envs[0].record.identity.conditions.states:,} test states per game."
    outcomes = [_text_grid(*claims.tally(findings)), _text_grid(*claims.table(envs, findings))]
    caption = f"{claims.outcome(envs, findings)} {claims.ABOUT}{sizes}"
    return document(
        floats("paper", beside, study.about_cells(envs) + sizes) if beside else [],
        floats("claims", outcomes, caption),
    )


def _text_grid(head: tuple[str, ...], body: list[tuple[str, ...]]) -> Grid:
    """Lay out a table of plain text, whose first two columns hold names."""
    lines = []
    for texts in body:
        lines.append(Line([tex.box(text, 13) for text in texts]))
    headings = [tex.box(text, 10) for text in head]
    return Grid(headings, lines, name_columns=2, groups=[""] * (len(head) - 2))
