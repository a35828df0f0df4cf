"""The records of the published tables, which `run --published` adds rows to."""

from pathlib import Path

from bench.errors import InputError
from bench.results.store import GameFolder, game_folders

PACKAGE = Path(__file__).resolve().parents[1]
IN_WHEEL = PACKAGE / "published"
FOLDER = IN_WHEEL if IN_WHEEL.is_dir() else PACKAGE.parent / "results" / "standard"


def published_game(name: str) -> GameFolder:
    games = {folder.path.name: folder for folder in game_folders(FOLDER)}
    if name not in games:
        others = f"Choose --env from {', '.join(games)}, or" if games else "Instead,"
        raise InputError(
            f"This release has no published records for {name}. {others} leave out --published "
            "and compute the baselines."
        )
    return games[name]
