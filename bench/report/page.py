"""`index.html`: one file that opens offline."""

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
from bench.report.figures import style
from bench.report.figures.view import View
from bench.report.frames import validity_frame
from bench.report.methods import citations, methods_paragraph
from bench.report.paper import cells as paper_cells
from bench.report.paper import claims, study
from bench.report.sweep import rankings
from bench.statistics.contest import Contest
from bench.statistics.pooled import Pooled
from bench.statistics.scores import GameScores
from bench.statistics.standings import Standings
from bench.store.records import distinct

TABLES = {
    "truth": "Ground truth",
    "auc": "Insertion and deletion",
    "fidelity": "Fidelity",
    "custom": "Your metrics",
    "audit": "Audit",
    "timing": "Timing",
}
BY_GAME = {"localization": "Truth", "insertion@0.25": "Insertion", "deletion@0.25": "Deletion"}
OVERALL = {"accuracy": "Accuracy", "mask_area": "Area", "seconds_per_state": "s/state"}
HEAT_LEVELS = 32


@dataclass(frozen=True)
class Grid:
    """The first screen's table. Each of `parts` is one game, and `overall` is all of them."""

    parts: Table
    overall: Table

    @classmethod
    def of(cls, contest: Contest) -> "Grid":
        games = contest.parts if isinstance(contest, Pooled) else [contest]
        others = [*contest.metrics("custom")[:3], *filter(contest.has, OVERALL)]
        return cls(
            build_table(games, list(filter(contest.has, BY_GAME)), contest.labels, BY_GAME),
            build_table([contest], others, titles=OVERALL),
        )

    @property
    def legend(self) -> list[str]:
        marks = captions.marks(self.parts) + captions.marks(self.overall)
        return [*dict.fromkeys(marks), *captions.machine_key(self.overall)]


def render_page(name: str, games: list[Standings], figures: Path) -> str:
    """It takes the curves and the picture of truth from `figures`."""
    templates = Environment(
        loader=PackageLoader("bench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )

    def picture(game: GameScores, figure: str) -> str:
        path = figures / f"{game.name}-{figure}.png"
        return _data_url(_smaller(path)) if path.exists() else ""

    templates.globals.update(
        build_table=build_table,
        captions=captions,
        heading=cells.heading,
        grid_of=Grid.of,
        overview=overview,
        picture=picture,
        rankings=rankings,
        tables=TABLES,
        validity=lambda game: validity_frame([game]).to_dict("records"),
        verdicts=verdicts,
        wording=wording,
    )
    scores = [standings.game for standings in games]
    records = [result.record for game in scores for row in game.rows for result in row.results]
    beside = study.comparable(scores)
    return templates.get_template("index.html").render(
        name=name,
        games=games,
        pooled=Pooled(scores) if len(scores) > 1 else None,
        claims=claims,
        findings=[finding.texts(beside) for finding in claims.findings(beside)],
        beside={game.name: paper_cells.grid(game) for game in beside},
        about_beside=paper_cells.ABOUT,
        beside_head={g.name: ["Metric", *map(g.titles.get, study.EXPLAINERS)] for g in beside},
        galleries={game.name: _gallery(View(game)) for game in scores},
        dimming=style.DIMMING,
        origins=distinct(origin for record in records for origin in record.provenances),
        methods=methods_paragraph(scores),
        citations=citations(records),
    )


def _gallery(view: View) -> list[dict[str, Any]]:
    rows = view.pictured
    return [
        {
            "title": view.state_title(rows[0][1], index).replace("\n", ": "),
            "screen": _data_url(bytes(rows[0][1].screens[index])),
            "maps": {row.label: _heat(gallery.heat[index]) for row, gallery in rows},
        }
        for index in (rows[0][1].drawn if rows else ())
    ]


def _heat(heat: np.ndarray) -> str:
    """A PNG whose palette has the figures' colours and opacities."""
    levels = np.sqrt(heat / 255) * (HEAT_LEVELS - 1)
    shades = (255 * np.linspace(0, 1, HEAT_LEVELS) ** 2).round().astype(int)
    image = Image.fromarray(levels.round().astype(np.uint8))
    image.putpalette((255 * style.HEAT[shades]).astype(np.uint8).tobytes(), "RGBA")
    image.save(content := io.BytesIO(), "PNG")
    return _data_url(content.getvalue())


def _smaller(path: Path) -> bytes:
    with Image.open(path) as image:
        image.quantize(128, Image.Quantize.FASTOCTREE).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
