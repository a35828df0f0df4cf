"""A chosen table as Markdown and as CSV."""

import re

import pandas as pd

from bench.report.cells import Cell, Spread, Table, heading
from bench.report.frames import to_csv


def markdown_table(table: Table, caption: str, spread: Spread) -> str:
    several = len(table.blocks) > 1
    head = ["Env"] * several + ["Method", *(escape(heading(column)) for column in table.columns)]
    lines = [head, [":--"] * (1 + several) + ["--:"] * len(table.columns)]
    for block in table.blocks:
        for row in block.rows:
            name = f"*{escape(row.title)}*" if row.control else escape(row.title)
            figures = [_figure(cell, spread) for cell in row.cells]
            lines.append([escape(block.title)] * several + [name, *figures])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{escape(caption)}\n"


def csv_table(table: Table, spread: Spread) -> str:
    """A line for each row. After each score come its spread, its boldness and its marks."""
    fields = {"ci": ["ci_low", "ci_high"], "std": ["std"], "none": []}[spread]
    lines = []
    for block in table.blocks:
        for row in block.rows:
            line: dict[str, object] = {"env": block.contest.name, "explainer": row.label}
            line["title"] = row.title
            for cell in row.cells:
                name = cell.column.name
                line[name] = cell.summary.mean
                line |= {f"{name}_{field}": getattr(cell.summary, field) for field in fields}
                line |= {f"{name}_bold": cell.bold, f"{name}_marks": " ".join(cell.cautions)}
            lines.append(line)
    return to_csv(pd.DataFrame(lines))


def escape(text: str) -> str:
    """Text that Markdown shows as it stands."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def _figure(cell: Cell, spread: Spread) -> str:
    mean = f"**{cell.text()}**" if cell.bold else cell.text()
    return " ".join(filter(None, [mean, cell.spread(spread), escape(cell.marks)]))
