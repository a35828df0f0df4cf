"""What `reliance` found on one env: a table, a few sentences, and a figure."""

import math
from collections.abc import Mapping
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bench.report.wording import listed, significant

WIDTH = 100


def print_reliance(
    table: pd.DataFrame, title: str, states: int, games: int, console: Console
) -> None:
    """Print a line for each region, and then what the table says in words."""
    shares = [column for column in table if column.startswith("share:")]
    headings = ["region", "action changes", *(["score change"] if games else []), "area"]
    shown = Table(*headings, box=SIMPLE_HEAD)
    for column in shares:
        shown.add_column(Text(column.removeprefix("share:")))
    for line in table.to_dict("records"):
        cells = [line["region"], _action_changes(line)]
        if games:
            cells.append(_score_change(line))
        cells += [_percent(line[column]) for column in ("area", *shares)]
        shown.add_row(*map(Text, cells))
    played = f" and in {games} games" if games else ""
    heading = f"{title}: each region is swapped for another state's, on {states} states{played}."
    console.print(f"\n{heading} Brackets hold 95% intervals.")
    console.print(shown, width=max(WIDTH, 60 + 14 * len(shares)))
    console.print(fill(" ".join(sentences(table)), WIDTH))


def sentences(table: pd.DataFrame) -> list[str]:
    """Say which regions decide the action, which cost points, and where the maps lie."""
    lines = table.sort_values("action_changes", ascending=False, kind="stable").to_dict("records")
    found = []
    deciding = [line for line in lines if line["action_changes"] > 0]
    if deciding:
        parts = [f"{line['region']} ({_percent(line['action_changes'])})" for line in deciding[:3]]
        found.append(f"The action changes most often with {listed(parts)}.")
    if ignored := [line["region"] for line in lines if line["action_changes"] == 0]:
        found.append(f"It never changed with {listed(ignored)}.")

    if not math.isnan(lines[0]["score"]):
        found.append(f"With nothing swapped, the agent scores {significant(lines[0]['score'])}.")
        by_effect: dict[str, list[str]] = {}
        for line in lines:
            by_effect.setdefault(_effect(line), []).append(line["region"])
        for effect in ("lowers", "raises"):
            if effect in by_effect:
                found.append(
                    f"Swapping {listed(by_effect[effect], last='or')} {effect} that score."
                )
        if "unclear" in by_effect:
            found.append(f"The effect of {listed(by_effect['unclear'])} on it is unclear.")

    for column in table:
        if column.startswith("share:") and table[column].notna().any():
            line = table.loc[table[column].idxmax()]
            found.append(
                f"{column.removeprefix('share:')} puts most of its map on {line['region']} "
                f"({_percent(line[column])}), which is {_percent(line['area'])} of the frame."
            )
    return found


def draw_reliance(
    table: pd.DataFrame, regions: Mapping[str, Any], screen: np.ndarray, shape: tuple[int, ...]
) -> bytes:
    """Return a PNG of the frame with its regions shaded by reliance, beside bars with intervals."""
    from matplotlib.figure import Figure  # It is slow to import.
    from matplotlib.patches import Rectangle
    from matplotlib.ticker import PercentFormatter

    from bench.report.figures.style import OKABE_ITO, render, styled

    has_games = table["score"].notna().any()
    height, width = shape[-2:]
    with styled():
        size = (9.5 if has_games else 6.8, max(3.8, 0.3 * len(table)))
        figure = Figure(figsize=size, layout="constrained")
        frame, changes, *scores = figure.subplots(1, 3 if has_games else 2)
        frame.imshow(screen, extent=(0, width, height, 0))
        frame.set_aspect(screen.shape[0] / screen.shape[1] * width / height)
        frame.set(xticks=[], yticks=[], title="redder: the action changes more often")
        for line in table.to_dict("records"):
            left, top, right, bottom = regions[line["region"]]
            shade = (1, 0.1, 0.1, 0.7 * line["action_changes"])
            sides = right - left + 1, bottom - top + 1
            frame.add_patch(Rectangle((left, top), *sides, fc=shade, ec="white", lw=0.7))
            box = {"facecolor": "black", "alpha": 0.65, "pad": 1, "linewidth": 0}
            name = line["region"]
            frame.text(left + 1, top + 0.8, name, color="white", size=7, va="top", bbox=box)

        _draw_bars(changes, table, "action_changes", OKABE_ITO[3])
        changes.set(xlim=(0, 1), title="states whose action changes")
        changes.xaxis.set_major_formatter(PercentFormatter(1))
        for axes in scores:
            _draw_bars(axes, table, "score_change", OKABE_ITO[0])
            axes.axvline(0, color="black", linewidth=0.7)
            axes.set(title=f"change in the score, from {significant(table['score'][0])}")
        return render(figure, "png")


def _draw_bars(axes: Any, table: pd.DataFrame, column: str, colour: str) -> None:
    places = np.arange(len(table))
    axes.barh(places, table[column], 0.6, color=colour)
    axes.hlines(places, table[f"{column}_low"], table[f"{column}_high"], color="black", linewidth=1)
    axes.set_yticks(places, table["region"])
    axes.invert_yaxis()


def _effect(line: Mapping[Any, Any]) -> str:
    """Say what a swap does to the score. It is unclear if the interval holds zero."""
    if line["score_change_high"] < 0:
        return "lowers"
    if line["score_change_low"] > 0:
        return "raises"
    return "none" if line["score_change_low"] == line["score_change_high"] == 0 else "unclear"


def _action_changes(line: Mapping[Any, Any]) -> str:
    text = _percent(line["action_changes"])
    if math.isnan(line["action_changes_low"]):
        return text
    low = _percent(line["action_changes_low"])
    return f"{text} ({low} to {_percent(line['action_changes_high'])})"


def _score_change(line: Mapping[Any, Any]) -> str:
    effect = _effect(line)
    if effect == "none":
        return "none"
    text = _signed(line["score_change"])
    if not math.isnan(line["score_change_low"]):
        text += f" ({_signed(line['score_change_low'])} to {_signed(line['score_change_high'])})"
    return f"{text}, unclear" if effect == "unclear" else text


def _signed(value: float) -> str:
    return f"{value:+,.0f}" if abs(value) >= 10 else f"{value:+.2g}"


def _percent(share: float) -> str:
    if math.isnan(share):
        return "–"
    return f"{share:.1%}" if 0 < share < 0.01 else f"{share:.0%}"
