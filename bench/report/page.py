"""The page, `index.html`, is one file that opens offline."""

from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from bench.report import captions, cells, embedded, evidence, glossary, overview, verdicts, wording
from bench.report.cells import PLAIN_CAUTIONS, Table, build_table
from bench.report.dataframes import validity_frame
from bench.report.figures import style
from bench.report.methods import citations, methods_paragraph
from bench.report.paper import claims, study
from bench.report.paper.tables import study_tables
from bench.statistics.leaderboard import EnvLeaderboard, Leaderboard
from bench.statistics.pooled import PooledLeaderboard
from bench.statistics.rankings import reference_rankings
from bench.store.published import RUNS, published_folder
from bench.store.records import Provenance, distinct

TABLES = {
    "prediction": "Prediction, by size and amount",
    "truth": "Truth, rule by rule",
    "auc": "Insertion and deletion",
    "fidelity": "Fidelity",
    "custom": "Your metrics",
    "audit": "Audit",
    "timing": "Timing",
}
MAPS_AT_FIRST = 5


def render_page(name: str, boards: list[EnvLeaderboard]) -> str:
    """Return the page's HTML."""
    templates = Environment(
        loader=PackageLoader("bench.report"),
        extensions=["jinja2.ext.do"],
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        address=address,
        build_table=build_table,
        captions=captions,
        claims=claims,
        embedded=embedded,
        evidence_for=evidence.evidence_for,
        first_table=first_table,
        glossary=glossary,
        heading=cells.heading,
        in_reading_order=cells.in_reading_order,
        outlines=evidence.outlines,
        overview=overview,
        reference_rankings=reference_rankings,
        score_tables=score_tables,
        study=study,
        study_tables=study_tables,
        validity=lambda env: validity_frame([env]).to_dict("records"),
        verdicts=verdicts,
        wording=wording,
    )
    envs = [board.env for board in boards]
    pooled = PooledLeaderboard(envs)
    records = [result.record for env in envs for result in env.results]
    beside = study.comparable(envs)
    findings = claims.findings(beside)
    origins = distinct(origin for record in records for origin in record.provenances)
    published = name if _is_published(envs[0].rows[0].folder.path.parent) else ""
    has_only_the_study = not pooled.headlines("ranking", "truth")
    return templates.get_template("index.html").render(
        name=name,
        boards=boards,
        pooled=pooled if len(envs) > 1 else None,
        tables=TABLES,
        first_maps=pooled.in_order()[:MAPS_AT_FIRST],
        beside=beside,
        findings=findings,
        style=style,
        published=published,
        leads_with_study=bool(findings) and (published == "standard" or has_only_the_study),
        origins=origins,
        packages=_versions(origins),
        methods=methods_paragraph(envs),
        citations=citations(records),
    )


def _is_published(results: Path) -> bool:
    return results.resolve() in [published_folder(name).resolve() for name in RUNS.values()]


def _versions(origins: list[Provenance]) -> dict[str, list[str]]:
    """Return each package once, with every version of it that was used."""
    found: dict[str, set[str]] = {}
    for origin in origins:
        for package, version in origin.packages.items():
            found.setdefault(package, set()).add(version)
    return {package: sorted(versions) for package, versions in found.items()}


def address(game: str, *sections: str) -> str:
    """Return the link to a game's view with some sections open. It leads to the last of them."""
    return f"#{urlencode({'game': game, 'open': sections}, doseq=True)}"


def first_table(board: Leaderboard) -> Table:
    """Build the first screen's table: the leading scores and the cost, with only one control."""
    names = [*board.leading_columns, *board.headlines("cost")]
    weaker_controls = board.in_order(board.controls)[1:]
    labels = [label for label in board.in_order() if label not in weaker_controls]
    return build_table([board], names, labels, _titles(board), PLAIN_CAUTIONS)


def score_tables(board: Leaderboard) -> list[Table]:
    """Build the tables of the study's scores and the user's: one, or one a score over the envs."""
    names = [*board.headlines("study", "context"), *board.column_names("custom")]
    boards = board.boards if isinstance(board, PooledLeaderboard) else [board]
    groups = [[name] for name in names] if len(boards) > 1 else [names]
    titles = _titles(board)
    return [build_table(boards, g, board.in_order(), titles, PLAIN_CAUTIONS) for g in groups if g]


def _titles(board: Leaderboard) -> dict[str, str]:
    headlines = board.headlines("ranking", "truth", "study", "budget", "context", "cost")
    return {name: headline.title for name, headline in headlines.items()}
