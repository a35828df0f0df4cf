"""`make twins`: train the published agents' twins, and write them into the package."""

import sys

import numpy as np

from agents import find_game
from bench.datasets.preparing import prepared
from bench.files import to_npz, write_whole
from bench.settings import resolve_settings
from bench.truth.jobs import SHIPPED, ShippedCard, Twins, shipped_file
from bench.truth.rules import RULES
from bench.truth.training import STEPS

LONGER = {"mario": 7000}
"""Its narrow network needs these steps for half of the validation states to pass each rule."""


def ship(name: str) -> None:
    game, settings = find_game(name), resolve_settings("standard")
    steps = LONGER.get(game.name, STEPS)
    card_file = SHIPPED / f"{game.name}.json"
    card_file.unlink(missing_ok=True)  # Or the shipped twins would be loaded.
    with prepared(name, None, settings, cache=None, weights=None, jobs=None) as (data, scheduler):
        twins, cache = Twins(data, steps), scheduler.cache
        scheduler.run([twins], game.name)
    for twin, job in enumerate(twins.sources):
        write_whole(shipped_file(game.name, twin), to_npz(cache.read(job)))
    card = ShippedCard(
        agent=data.agent.digest,
        steps=steps,
        testset=data.trace.digest,
        certified=np.flatnonzero(cache.read(twins)["passed"]).tolist(),
    )
    write_whole(card_file, card.model_dump_json() + "\n")
    print(game.name, *(f"{rule.name} {twins.share(rule, cache):.0%}" for rule in RULES))


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        ship(argument)
