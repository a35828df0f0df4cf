"""A table or a figure of chosen rows, for a paper."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from bench.errors import InputError, unknown
from bench.files import write_whole
from bench.report import captions, latex, plain
from bench.report.cells import Spread, build_table
from bench.report.tabular import WIDTHS
from bench.settings import as_list
from bench.statistics.contest import Contest
from bench.statistics.pooled import Pooled
from bench.statistics.scores import GameScores
from bench.statistics.standings import Standings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

USUAL_COLUMNS = ("localization", "insertion@0.25", "deletion@0.25")
Names = str | Iterable[str] | None


def write_table(
    games: list[GameScores],
    to: Path,
    *,
    rows: Names,
    columns: Names,
    env: Names,
    titles: Mapping[str, str],
    latex_titles: Mapping[str, str],
    width: str,
    spread: Spread,
    pooled: bool,
) -> str:
    """Returns a warning if the table is too wide, or else nothing."""
    kind = _one_of("kind of file", to.suffix, (".tex", ".csv", ".md"))
    width = _one_of("width", width, WIDTHS)
    _one_of("spread", spread, get_args(Spread))
    games = _chosen_games(games, env)
    contests: list[Contest] = [Pooled(games)] if pooled else [Standings(game) for game in games]
    row_titles = {label: title for game in games for label, title in game.titles.items()}
    column_titles = {name: c.title for game in games for name, c in game.columns.items()}
    labels = _chosen("row", rows, row_titles)
    usual = [name for name in USUAL_COLUMNS if name in column_titles] or list(column_titles)[:3]
    metrics = _chosen("column", columns, column_titles) or usual
    everything = row_titles | column_titles | {each.name: each.title for each in contests}
    titles, latex_titles = (_by_name(given, everything) for given in (titles, latex_titles))

    table = build_table(contests, metrics, labels or None, titles)
    caption, excess = captions.caption(table, spread), 0.0
    if len(contests) == 1:
        about = ", ".join(titles.get(game.name, game.title) for game in games)
        caption = f"{'Mean over ' * (len(games) > 1)}{about}. {caption}"
    if kind == ".tex":
        label = re.sub(r"[^A-Za-z0-9]+", "-", to.stem)
        text, excess = latex.chosen_table(table, label, caption, spread, width, latex_titles)
    elif kind == ".md":
        text = plain.markdown_table(table, caption, spread)
    else:
        text = plain.csv_table(table, spread)
    write_whole(to, text)
    if not excess:
        return ""
    wider = "--width page, " * (width == "column")
    return (
        f"The table is about {excess:.0f} points too wide for a {width}, even at 7 points. Try "
        f"{wider}--spread none, shorter titles or fewer columns."
    )


def draw_figure(
    games: list[GameScores],
    kind: str,
    to: Path | None,
    *,
    rows: Names,
    env: str | None,
    states: str | Iterable[int] | None,
    titles: Mapping[str, str],
    width: str,
) -> "Figure":
    from bench.report.figures import FIGURES  # Matplotlib is slow to import.
    from bench.report.figures.style import render, styled
    from bench.report.figures.view import View

    kind, width = _one_of("figure", kind, FIGURES), _one_of("width", width, WIDTHS)
    if to:
        _one_of("kind of file", to.suffix, (".pdf", ".png", ".svg"))
    games = _chosen_games(games, env)
    if len(games) > 1:
        names = ", ".join(game.name for game in games)
        raise InputError(f"A figure shows one game. Choose --env from {names}.")
    (game,) = games
    if labels := _chosen("row", rows, game.titles):
        game = GameScores([game.row(label) for label in labels])
    numbers = _state_numbers(states)
    if numbers and kind != "maps":
        raise InputError("--states is for the figure `maps`. Leave it out.")
    with styled():
        figure = FIGURES[kind](View(game, width, _by_name(titles, game.titles), numbers))
        if figure is None:
            needed = {"cost": "auc,timing", "truth": "truth", "confusion": "fidelity"}
            raise InputError(
                f"These rows lack what the figure `{kind}` shows. Run them with --metrics "
                f"{needed.get(kind, 'auc')}."
            )
        if to:
            write_whole(to, render(figure, to.suffix[1:].lower()))
    return figure


def _chosen_games(games: list[GameScores], env: Names) -> list[GameScores]:
    by_name = {game.name: game for game in games}
    if isinstance(env, str) and env.strip().lower() == "all":
        return games
    names = _chosen("env", env, {game.name: game.title for game in games})
    return [by_name[name] for name in names] or games


def _chosen(kind: str, given: Names, titles: Mapping[str, str]) -> list[str]:
    """The names that `given` means, in its order. A title will do for a name, in any case."""
    spellings = {title.casefold(): name for name, title in titles.items()}
    spellings |= {name.casefold(): name for name in titles} | {name: name for name in titles}
    found = []
    for text in [] if given is None else map(str, as_list(given)):
        if (name := spellings.get(text, spellings.get(text.casefold()))) is None:
            raise unknown(kind, text, titles)
        found.append(name)
    return list(dict.fromkeys(found))


def _by_name(given: Mapping[str, str], titles: Mapping[str, str]) -> dict[str, str]:
    return {_chosen("name to retitle:", [key], titles)[0]: text for key, text in given.items()}


def _one_of(kind: str, given: str, choices: Collection[str]) -> str:
    if given.strip().lower() not in choices:
        raise InputError(f"Unknown {kind} {given!r}. Use {', '.join(choices)}.")
    return given.strip().lower()


def _state_numbers(states: Any) -> list[int]:
    try:
        return [] if states is None else [int(number) for number in as_list(states)]
    except ValueError as error:
        raise InputError(f"Write --states {states} as numbers with commas.") from error
