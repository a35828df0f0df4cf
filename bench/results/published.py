"""The records of the published tables, which `run --published` adds rows to."""

from bench.errors import InputError
from bench.launch import ROOT
from bench.results.store import GameFolder, game_folders

IN_WHEEL = ROOT / "bench" / "published"
FOLDER = IN_WHEEL if IN_WHEEL.is_dir() else ROOT / "results" / "standard"


def published_game(name: str) -> GameFolder:
    games = {folder.path.name: folder for folder in game_folders(FOLDER)}
    if name not in games:
        others = f"Choose --env from {', '.join(games)}, or" if games else "Instead,"
        raise InputError(
            f"This release has no published records for {name}. {others} leave out --published "
            "and compute the baselines."
        )
    return games[name]
