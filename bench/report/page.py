"""`index.html`: one file that opens offline."""

import base64
import io
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from bench.report import wording
from bench.report.figures import charts, style
from bench.report.figures.frames import pictured
from bench.report.methods import citations, methods_paragraph
from bench.report.paper import cells, claims, study
from bench.report.sweep import rankings
from bench.report.verdicts import verdicts
from bench.results.scores import GameScores
from bench.results.standings import Standings

GROUPS = {
    "auc": "Insertion and deletion",
    "fidelity": "Fidelity",
    "audit": "Audit",
    "timing": "Timing",
}
HEAT_LEVELS = 32


def render_page(name: str, games: list[Standings]) -> str:
    templates = Environment(
        loader=PackageLoader("bench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    records = [r.record for s in games for row in s.game.rows for r in row.results]
    origins = {record.provenance.model_dump_json(): record.provenance for record in records}
    beside = study.comparable([standings.game for standings in games])
    with style.styled():
        return templates.get_template("index.html").render(
            name=name,
            games=games,
            groups=GROUPS,
            wording=wording,
            verdicts=verdicts,
            rankings=rankings,
            paper={
                "findings": claims.findings(beside),
                "grids": {game.name: cells.grid(game) for game in beside},
                "explainers": study.EXPLAINERS,
                "claims": claims,
                "cells": cells,
            },
            curves=_curves,
            gallery={s.game.name: _gallery(s.game) for s in games if pictured(s.game)},
            opacity=round(100 * style.OPACITY),
            scale=[f"rgb({r} {g} {b})" for r, g, b in _palette()[::4]],
            origins=list(origins.values()),
            methods=methods_paragraph([standings.game for standings in games]),
            citations=citations(records),
        )


def _curves(game: GameScores, stacked: bool) -> str | None:
    figure = charts.mean_curves(game, stacked)
    return _data_url(style.render(figure, "svg"), "svg+xml") if figure else None


def _gallery(game: GameScores) -> list[dict[str, Any]]:
    rows = pictured(game)
    first = rows[0][1]
    return [
        {
            "title": f"{first.numbers[i]}: {game.record.agent.action_names[first.actions[i]]}",
            "screen": _data_url(bytes(first.screens[i])),
            "maps": [
                [row.label + " (control)" * row.record.control, _heat(gallery.heat[i])]
                for row, gallery in rows
            ],
        }
        for i in first.drawn
    ]


def _heat(heat: np.ndarray) -> str:
    image = Image.fromarray(heat // (256 // HEAT_LEVELS))
    image.putpalette(_palette().tobytes())
    image.save(content := io.BytesIO(), "PNG")
    return _data_url(content.getvalue())


def _palette() -> np.ndarray:
    return style.HEAT(np.linspace(0, 1, HEAT_LEVELS), bytes=True)[:, :3]


def _data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
