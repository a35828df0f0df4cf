"""What the study published, and which of our results can stand beside it."""

import re
import tomllib
from pathlib import Path

import pandas as pd

from bench.statistics.scores import GameScores

HERE = Path(__file__).parent
TABLES = pd.read_csv(HERE / "tables.csv", comment="#")
CLAIMS = tomllib.loads((HERE / "claims.toml").read_text(encoding="utf-8"))
GAMES, EXPLAINERS = (TABLES[column].unique().tolist() for column in ("env", "explainer"))


def study_game(game: GameScores) -> str:
    """Without the agent, or Mario's stage, which the study does not state."""
    return re.sub(r"^mario-\d-\d$", "mario", game.game_name)


def comparable(games: list[GameScores]) -> list[GameScores]:
    """The study's games that have all its explainers under its reference, with those rows alone.

    Leaving out the other rows keeps a plugin from changing the correction of the claims' tests.
    """
    found = []
    for game in games:
        rows = [
            row
            for row in game.rows
            if row.label in EXPLAINERS
            and row.record.status == "ok"
            and row.record.identity.explainer.built_in
            and row.record.identity.explainer.name == row.label
        ]
        reference = game.record.identity.conditions.reference
        alike = study_game(game) in GAMES and reference == "background"
        if alike and not game.on_validation and len(rows) == len(EXPLAINERS):
            found.append(GameScores(rows))
    return found
