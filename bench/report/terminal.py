"""A run ends with a summary: one table, a line for each explainer at fault, and the answer."""

from collections.abc import Collection, Iterator
from textwrap import fill

from rich.box import SIMPLE_HEAD
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segments
from rich.table import Table as RichTable
from rich.text import Text

from bench.report import captions, overview, wording
from bench.report.cells import (
    GROUPS,
    PLAIN_CAUTIONS,
    Cell,
    Row,
    Spread,
    Table,
    build_table,
    heading,
)
from bench.report.verdicts import summarise_verdicts
from bench.statistics.leaderboard import Leaderboard
from bench.statistics.pooled import PooledLeaderboard, leaderboard_of
from bench.statistics.scores import EnvScores
from bench.store.roles import CHANCE

WIDTH = 100
NAME_WIDTH = 32
MOST_FAULTS = 2


Columns = dict[str, list[Text]]


def print_summary(
    envs: list[EnvScores], console: Console, names: Collection[str] | None = None
) -> None:
    """Print the summary of all the envs, or of the named ones. Several envs are pooled."""
    if names is not None:
        envs = [env for env in envs if env.name in names]
    if not envs:
        return
    board = leaderboard_of(envs)
    width = min(WIDTH, max(console.width, 60)) if console.is_terminal else WIDTH
    headlines = board.headlines("ranking", "truth", "study", "context", "cost")
    headlines = headlines or board.headlines("budget")
    titles = {name: headline.terminal_title for name, headline in headlines.items()}
    first = [*board.leading_columns, *board.column_names("custom"), *board.headlines("cost")]
    column_names = list(dict.fromkeys([*first, *headlines]))
    table = build_table([board], column_names, board.in_order(), titles, PLAIN_CAUTIONS)
    columns, left_out = _fitted(table, width)

    console.print()
    for note in _notes(table, board, left_out):
        console.print(Text(fill(note, width)), soft_wrap=True)
    if columns:
        _print_table(table.rows, columns, console, width)
    for row in table.rows:
        if line := _line(board, row):
            console.print(Text(line), soft_wrap=True)
    for paragraph in filter(None, [" ".join(overview.answer(board)), *overview.standings(board)]):
        console.print(Text(f"\n{fill(paragraph, width)}"), soft_wrap=True)


def _notes(table: Table, board: Leaderboard, left_out: list[str]) -> Iterator[str]:
    """Yield the sentences that go above the table."""
    envs = board.envs
    for env in envs:
        yield f"{env.title}: {wording.agent_score(env)}"
    missing = overview.missing_prediction(board), overview.missing_truth(board)
    yield from filter(None, [wording.outside_the_mask(envs), *missing])
    if board.headlines("ranking"):
        yield "Prediction is how well a map foretells the effect of hiding squares; 1 is best."
    if board.headlines("truth"):
        yield f"Truth is how often a map prefers a known cause to a decoy; {CHANCE} is chance."
    for env in envs:
        yield from captions.skipped_rules(env)
    if key := captions.machine_key(table):
        yield " ".join(key)
    yield from [*captions.about_rows(table), *captions.fits(table), *captions.marks(table)]
    if left_out:
        yield f"There is no room here for {wording.listed(left_out, 4)}: see the report."
    means = captions.means_over(board, table) if isinstance(board, PooledLeaderboard) else "Means"
    sentence = f"{means} on {wording.split(envs)} states"
    if any(cell.interval for cell in table.cells):
        sentence += ", with their 95% intervals where there is room"
    if captions.lacks_intervals(table):
        sentence += "; some have too few episodes for intervals"
    yield f"{sentence}."


def _fitted(table: Table, width: int) -> tuple[Columns, list[str]]:
    """Return the columns that fit, and the headings of those that do not.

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
    """Return the texts of each column, by its heading."""
    return {
        heading(column): [_text(row.cells[index], spreads[index]) for row in table.rows]
        for index, column in enumerate(table.columns)
    }


def _text(cell: Cell, spread: Spread) -> Text:
    mean = (cell.text(), "bold" if cell.bold else "")
    return Text.assemble(mean, (cell.spread(spread), "dim"), cell.marks)


def _width(columns: Columns) -> int:
    return sum(
        2 + max(cell_len(title), *(text.cell_len for text in texts))
        for title, texts in columns.items()
    )


def _name_width(rows: list[Row]) -> int:
    return min(NAME_WIDTH, max(len("explainer"), *(cell_len(row.title) for row in rows)))


def _print_table(rows: list[Row], columns: Columns, console: Console, width: int) -> None:
    table = RichTable(box=SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("explainer", overflow="fold", width=_name_width(rows))
    for title in columns:
        table.add_column(Text(title), no_wrap=True)
    for index, row in enumerate(rows):
        if GROUPS[row.kind] and not (index and rows[index - 1].kind == row.kind):
            table.add_row(Text(f"{GROUPS[row.kind].lower()}:", "italic"))
        table.add_row(Text(row.title), *(texts[index] for texts in columns.values()))
    # A console that writes to a file claims 80 columns, and would squeeze the table into them.
    segments = console.render(table, console.options.update_width(width))
    console.print(Segments(segments), crop=False)


def _line(board: Leaderboard, row: Row) -> str:
    """Say what went wrong in running a row, or else which tests it fails."""
    own = [EnvScores([env.row(row.label)]) for env in board.envs if row.label in env.titles]
    problems = captions.problems(own)
    if len(problems) > 1:
        return f"{problems[0]} The report has {len(problems) - 1} more."
    if problems:
        return problems[0]
    verdicts = summarise_verdicts(board, row.label)
    if row.kind != "explainer" or not verdicts.faults:
        return ""
    words = [fault.text for fault in verdicts.faults]
    more = f", and {len(words) - MOST_FAULTS} more" if len(words) > MOST_FAULTS else ""
    return fill(
        f"{row.title}: {', '.join(words[:MOST_FAULTS])}{more}", WIDTH, subsequent_indent="  "
    )
