"""The page, `index.html`, is one file that opens offline."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from bench.report import captions, cells, overview, verdicts, wording
from bench.report.cells import Table, build_table
from bench.report.dataframes import validity_frame
from bench.report.figures import style
from bench.report.figures.style import View
from bench.report.methods import citations, methods_paragraph
from bench.report.paper import claims, study
from bench.statistics.leaderboard import EnvLeaderboard, Leaderboard
from bench.statistics.pooled import PooledLeaderboard
from bench.statistics.rankings import reference_rankings
from bench.statistics.scores import EnvScores
from bench.statistics.truth import by_truth
from bench.store.records import distinct

TABLES = {
    "truth": "Ground truth",
    "auc": "Insertion and deletion",
    "fidelity": "Fidelity",
    "custom": "Your metrics",
    "audit": "Audit",
    "timing": "Timing",
}


HEAT_LEVELS = 32


@dataclass(frozen=True)
class SummaryGrid:
    """The first screen's table has some columns for each env, and some over all the envs."""

    parts: Table
    overall: Table

    @classmethod
    def of(cls, board: Leaderboard) -> "SummaryGrid":
        boards = board.boards if isinstance(board, PooledLeaderboard) else [board]
        by_env = {name: h.title for name, h in board.headlines("truth", "study").items()}
        context = {name: h.title for name, h in board.headlines("context").items()}
        overall = [*board.column_names("custom")[:3], *context]
        return cls(
            parts=build_table(boards, list(by_env), by_truth(board), titles=by_env),
            overall=build_table([board], overall, by_truth(board), titles=context),
        )

    @property
    def legend(self) -> list[str]:
        marks = captions.marks(self.parts) + captions.marks(self.overall)
        return [*dict.fromkeys(marks), *captions.machine_key(self.overall)]


def render_page(name: str, boards: list[EnvLeaderboard], figures: Path) -> str:
    """Return the page's HTML. It embeds the curves and the picture of truth from `figures`."""
    templates = Environment(
        loader=PackageLoader("bench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )

    def picture(env: EnvScores, figure: str) -> str:
        path = figures / f"{env.name}-{figure}.png"
        return _data_url(_smaller(path)) if path.exists() else ""

    templates.globals.update(
        build_table=build_table,
        captions=captions,
        heading=cells.heading,
        grid_of=SummaryGrid.of,
        overview=overview,
        picture=picture,
        reference_rankings=reference_rankings,
        tables=TABLES,
        validity=lambda env: validity_frame([env]).to_dict("records"),
        verdicts=verdicts,
        wording=wording,
    )
    envs = [board.env for board in boards]
    records = [result.record for env in envs for result in env.results]
    beside = study.comparable(envs)
    return templates.get_template("index.html").render(
        name=name,
        boards=boards,
        pooled=PooledLeaderboard(envs) if len(envs) > 1 else None,
        claims=claims,
        findings=claims.table(beside, claims.findings(beside)),
        beside={env.name: study.side_by_side(env) for env in beside},
        about_beside=study.ABOUT,
        beside_head={g.name: ["Metric", *map(g.titles.get, study.EXPLAINERS)] for g in beside},
        galleries={env.name: _gallery(View(env)) for env in envs},
        dimming=style.DIMMING,
        origins=distinct(origin for record in records for origin in record.provenances),
        methods=methods_paragraph(envs),
        citations=citations(records),
    )


def _gallery(view: View) -> list[dict[str, Any]]:
    """Return the title, screen and maps of each state that the page's gallery steps through."""
    if not view.galleries:
        return []
    _, first = view.galleries[0]
    return [
        {
            "title": view.state_title(first, index).replace("\n", ": "),
            "screen": _data_url(bytes(first.screens[index])),
            "maps": {row.label: _heat(gallery.heat[index]) for row, gallery in view.galleries},
        }
        for index in first.drawn
    ]


def _heat(heat: np.ndarray) -> str:
    """Encode a map as a PNG whose palette has the figures' colours and opacities."""
    levels = np.sqrt(heat / 255) * (HEAT_LEVELS - 1)
    shades = (255 * np.linspace(0, 1, HEAT_LEVELS) ** 2).round().astype(int)
    image = Image.fromarray(levels.round().astype(np.uint8))
    image.putpalette((255 * style.HEAT[shades]).astype(np.uint8).tobytes(), "RGBA")
    content = io.BytesIO()
    image.save(content, "PNG")
    return _data_url(content.getvalue())


def _smaller(path: Path) -> bytes:
    """Encode a PNG file again with fewer colours, to keep the page small."""
    content = io.BytesIO()
    with Image.open(path) as image:
        image.quantize(128, Image.Quantize.FASTOCTREE).save(content, "PNG")
    return content.getvalue()


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
