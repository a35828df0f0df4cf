"""`paper.tex`."""

from bench.report import tex
from bench.report.paper import cells, claims
from bench.report.paper.study import EXPLAINERS
from bench.results.scores import GameScores


def latex_tables(games: list[GameScores], findings: list[claims.Finding]) -> str:
    beside = [
        _tabular(
            ("Env", "Metric", *EXPLAINERS),
            [(game.name if texts is grid[0] else "", *texts) for texts in grid],
        )
        for game in games
        if (grid := cells.grid(game))
    ]
    outcomes = _tabular(claims.HEADINGS, [finding.texts for finding in findings])
    sizes = f" Here $n={games[0].record.identity.conditions.states}$ states per game."
    return tex.document(
        tex.floats("paper", beside, tex.escape(cells.ABOUT) + sizes),
        tex.floats("claims", [outcomes], tex.escape(claims.ABOUT) + sizes),
    )


def _tabular(head: tuple[str, ...], body: list[tuple[str, ...]]) -> tex.Tabular:
    first, *rest = (tex.line(*map(tex.escape, texts)) for texts in (head, *body))
    return tex.tabular(len(head) - 2, [first, r"\midrule", *rest])
