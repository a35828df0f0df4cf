"""From a folder of records to the scores of its games."""

from itertools import groupby
from pathlib import Path

from bench.errors import InputError
from bench.results.scores import GameScores, RowScores
from bench.results.store import GameFolder, game_folders

GAME_ORDER = ("mario", "enduro", "seaquest", "mspacman")


def read_results(results: Path) -> list[GameScores]:
    """Every game under `results/<name>`, in the paper's order."""
    games = [_read_game(folder) for folder in game_folders(results)]
    if not games:
        raise InputError(
            f"There are no results in {results}. Give a folder results/NAME that `run` wrote."
        )
    order = {name: place for place, name in enumerate(GAME_ORDER)}
    return sorted(games, key=lambda game: (order.get(game.name, len(order)), game.name))


def _read_game(folder: GameFolder) -> GameScores:
    records = sorted(folder.records(), key=lambda r: (r.control, r.position, r.explainer, r.seed))
    for record in records:
        if unlike := record.identity.conditions.differences(records[0].identity.conditions):
            raise InputError(
                f"In {folder.path}, {record.explainer} and {records[0].explainer} differ in "
                f"{' and '.join(unlike)}, so they cannot share a table. Move one's files away."
            )
    by_label = groupby(records, key=lambda record: record.explainer)
    return GameScores(
        [RowScores([folder.result(r) for r in seeds], folder) for _, seeds in by_label]
    )
