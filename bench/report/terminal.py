"""The summary that a run ends with: one table, then at most one line for each explainer."""

from collections.abc import Collection, Iterator
from textwrap import fill, shorten

from rich.box import SIMPLE_HEAD
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segments
from rich.table import Table as RichTable
from rich.text import Text

from bench.report import captions, wording
from bench.report.cells import Cell, Row, Spread, Table, build_table
from bench.report.overview import contest_of, faults_of, missing_truth
from bench.statistics.contest import Contest
from bench.statistics.pooled import Pooled
from bench.statistics.scores import GameScores

WIDTH = 100
NAME_WIDTH = 32
SHOWN = {
    "localization": "truth",
    "insertion@0.25": "ins@.25",
    "deletion@0.25": "del@.25",
    "accuracy": "accuracy",
    "mask_area": "area",
    "seconds_per_state": "s/state",
}
WITHOUT_THOSE = {"agreement@25": "agree@25", "distance@25": "dist@25"}

Columns = dict[str, list[Text]]


def print_summary(
    games: list[GameScores], console: Console, envs: Collection[str] | None = None
) -> None:
    """Of all the games, unless `envs` chooses. Several are pooled, as in `summary.csv`."""
    if not (games := [game for game in games if envs is None or game.name in envs]):
        return
    contest, width = contest_of(games), min(WIDTH, max(console.width, 60))
    if not console.is_terminal:
        width = WIDTH
    metrics = [m for m in SHOWN if contest.has(m)] or [m for m in WITHOUT_THOSE if contest.has(m)]
    table = build_table(
        [contest], contest.metrics("custom") + metrics, titles=SHOWN | WITHOUT_THOSE
    )
    columns, left_out = _fitted(table, width)

    console.print()
    for note in _notes(table, contest, left_out):
        console.print(Text(fill(note, width)), soft_wrap=True)
    if columns:
        _print_table(table.rows, columns, console, width)
    for row in table.rows:
        if line := _line(contest, row):
            console.print(Text(line), soft_wrap=True)


def _notes(table: Table, contest: Contest, left_out: list[str]) -> Iterator[str]:
    games = contest.games
    for game in games:
        yield f"{game.title}: {wording.agent_score(game)}"
    if reason := missing_truth(contest):
        yield reason
    for game in games:
        yield from captions.skipped_rules(game)
    if key := captions.machine_key(table):
        yield " ".join(key)
    yield from captions.marks(table)
    if left_out:
        yield f"There is no room here for {wording.listed(left_out, 4)}: see the report."
    pooled = f"Mean over {len(games)} {wording.envs(games)}" if len(games) > 1 else "Means"
    sampled = [cell.summary for cell in table.cells if cell.column.aggregate != "timing"]
    few = any(summary.known and not summary.has_interval for summary in sampled)
    spread = "there are too few episodes for intervals" if few else "± is half the 95% interval"
    yield f"{pooled} on {wording.split(games)} states; {spread}."


def _fitted(table: Table, width: int) -> tuple[Columns, list[str]]:
    """The columns that fit, and the headings of those that do not.

    Intervals give way first, from the right, and then whole columns.
    """
    spreads: list[Spread] = ["ci"] * len(table.columns)
    room = width - _name_width(table.rows)
    columns = _columns(table, spreads)
    for index in reversed(range(len(spreads))):
        if _width(columns) > room:
            spreads[index] = "none"
            columns = _columns(table, spreads)
    left_out: list[str] = []
    while _width(columns) > room:
        left_out.insert(0, columns.popitem()[0].rstrip(" ↑↓"))
    return columns, left_out


def _columns(table: Table, spreads: list[Spread]) -> Columns:
    contest, found = table.blocks[0].contest, {}
    for index, column in enumerate(table.columns):
        heading = f"{column.title} {wording.ARROWS[column.sign]}".strip()
        found[heading] = [_text(row.cells[index], spreads[index]) for row in table.rows]
        if index == 0 and isinstance(contest, Pooled) and (ranks := contest.ranks(column.name)):
            found["its rank"] = [Text(_span(ranks.get(row.label, []))) for row in table.rows]
    return found


def _text(cell: Cell, spread: Spread) -> Text:
    mean = (cell.text(), "bold" if cell.bold else "")
    return Text.assemble(mean, (cell.spread(spread), "dim"), cell.marks)


def _span(ranks: list[int]) -> str:
    return "–".join(map(str, sorted({min(ranks), max(ranks)}))) if ranks else ""


def _width(columns: Columns) -> int:
    return sum(
        2 + max(cell_len(heading), *(text.cell_len for text in texts))
        for heading, texts in columns.items()
    )


def _name_width(rows: list[Row]) -> int:
    return min(NAME_WIDTH, max(len("explainer"), *(cell_len(row.title) for row in rows)))


def _print_table(rows: list[Row], columns: Columns, console: Console, width: int) -> None:
    table = RichTable(box=SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("explainer", overflow="fold", width=_name_width(rows))
    for heading in columns:
        table.add_column(Text(heading), no_wrap=True)
    for index, row in enumerate(rows):
        if row.control and not (index and rows[index - 1].control):
            table.add_row(Text("controls:", "italic"))
        table.add_row(Text(row.title), *(texts[index] for texts in columns.values()))
    # A console that writes to a file claims 80 columns, and would squeeze the table into them.
    segments = console.render(table, console.options.update_width(width))
    console.print(Segments(segments), crop=False)


def _line(contest: Contest, row: Row) -> str:
    """What went wrong in running it; or else the tests that it fails."""
    own = [GameScores([game.row(row.label)]) for game in contest.games if row.label in game.titles]
    if troubles := captions.troubles(own):
        return troubles[0] + (f" The report has {len(troubles) - 1} more." * (len(troubles) > 1))
    if row.control or not (words := faults_of(contest, row.label).words):
        return ""
    return shorten(f"{row.title}: {', '.join(words)}", WIDTH, placeholder=" …")
