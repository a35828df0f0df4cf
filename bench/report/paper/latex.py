"""`paper.tex`."""

from bench.report import tex
from bench.report.paper import cells, claims
from bench.report.paper.study import EXPLAINERS
from bench.report.tabular import Grid, Line, across_pages, document, floats
from bench.statistics.scores import GameScores


def latex_tables(games: list[GameScores], findings: list[claims.Finding]) -> str:
    beside: list[Grid] = []
    for game in games:
        if grid := cells.grid(game):
            head = ("Env", "Metric", *(game.titles[label] for label in EXPLAINERS))
            body = [(game.title if texts is grid[0] else "", *texts) for texts in grid]
            beside += across_pages(_grid(head, body))
    outcomes = _grid(claims.HEADINGS, [finding.texts(games) for finding in findings])
    sizes = f" Here n = {games[0].record.identity.conditions.states:,} test states per game."
    return document(
        floats("paper", beside, cells.ABOUT + sizes) if beside else [],
        floats("claims", [outcomes], claims.ABOUT + sizes),
    )


def _grid(head: tuple[str, ...], body: list[tuple[str, ...]]) -> Grid:
    lines = [Line([tex.box(text, 10) for text in texts]) for texts in body]
    return Grid([tex.box(text) for text in head], lines, 2, [""] * (len(head) - 2))
