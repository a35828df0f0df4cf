"""The summary that a run ends with."""

from collections.abc import Collection

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bench.report import wording
from bench.report.sweep import rankings
from bench.report.verdicts import verdicts
from bench.results.scores import GameScores
from bench.results.standings import Standings

SHOWN = {
    "fidelity": {"accuracy": "acc ↑", "f1": "F1 ↑", "mask_area": "area"},
    "auc": {"insertion@0.25": "ins@.25 ↑", "deletion@0.25": "del@.25 ↓"},
    "timing": {"seconds_per_state": "s/state"},
}
TONES = {"good": ("+", "green"), "note": ("·", ""), "adverse": ("!", "red")}


def print_summary(
    games: list[GameScores], console: Console, envs: Collection[str] | None = None
) -> None:
    """`games` are what `build_report` returned. All of them are shown, unless `envs` chooses."""
    for standings in map(Standings, games):
        if envs is None or standings.game.name in envs:
            _print_game(standings, console)


def _print_game(standings: Standings, console: Console) -> None:
    game = standings.game
    console.print(f"\n{game.name}", style="bold")
    console.print(wording.about_agent(game))
    shown = {
        m: title for table in SHOWN if game.metrics(table) for m, title in SHOWN[table].items()
    }
    if shown:
        console.print(_table(standings, shown))
        console.print("† does not beat the best control. Controls never look at the agent.")
    if len(game.machines) > 1:
        console.print(wording.about_timing([game]))
    if not standings.has_intervals:
        console.print(f"{game.name} {wording.NO_INTERVALS}")
    for row in game.explainers:
        if found := verdicts(row, standings):
            console.print(row.label, style="bold")
        for verdict in found:
            sign, style = TONES[verdict.tone]
            console.print(f"  {sign} {verdict.text}", style=style)
    for ranking in rankings(game):
        title = f"{ranking.metric} by reference (mean Kendall's τ {ranking.agreement:.2f})"
        console.print(title, style="bold")
        for reference in ranking.scores:
            console.print(f"  {reference}: {ranking.order(reference)}")


def _table(standings: Standings, shown: dict[str, str]) -> Table:
    table = Table(box=SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("explainer", overflow="fold")
    for title in shown.values():
        table.add_column(title, no_wrap=True)
    marks = wording.machine_marks([standings.game])
    for row in standings.game.rows:
        if row in standings.game.controls[:1]:
            table.add_row(Text("controls:", "italic"))
        cells = (
            Text(
                wording.cell(row.summary(m), m)
                + "†" * standings.trails_controls(row, m)
                + (f" ({mark})" if (mark := wording.machine_mark(row, m, marks)) else ""),
                "bold" if standings.leads(row, m) else "",
            )
            for m in shown
        )
        table.add_row(Text(row.label), *cells)
    return table
